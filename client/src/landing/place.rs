//! Careful changes to the user's folder: whole files, and never through a link.

use super::error::LandError;
use sapwood_plan::blob_of;
use sapwood_protocol::{Blob, Content};
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

/// Writes a blob's bytes to a file.
pub(crate) type WriteBlob<'a> = dyn FnMut(Blob, &mut File) -> io::Result<()> + 'a;

pub(crate) fn failed(path: &Path) -> impl Fn(io::Error) -> LandError {
    move |cause| LandError::Io { path: path.to_owned(), cause }
}

/// What is at the path itself, be it a link.
pub(crate) fn look(path: &Path) -> Result<Option<Metadata>, LandError> {
    match fs::symlink_metadata(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some).map_err(failed(path)),
    }
}

/// Whether `folder` exists under `out` as real folders; with `create`, they are made.
pub(crate) fn reach(out: &Path, folder: &str, create: bool) -> Result<bool, LandError> {
    let mut path = out.to_owned();
    for name in folder.split('/').filter(|name| !name.is_empty()) {
        path.push(name);
        let why = match look(&path)? {
            Some(found) if found.is_dir() => continue,
            Some(found) if found.is_symlink() => "it is a link, and outputs are never written through one",
            Some(_) => "it is a file, and a folder is needed",
            None if !create => return Ok(false),
            None => match fs::create_dir(&path) {
                Err(cause) if !look(&path)?.is_some_and(|found| found.is_dir()) => {
                    return Err(failed(&path)(cause));
                }
                _ => continue,
            },
        };
        return Err(LandError::Blocked { path, why });
    }
    Ok(true)
}

pub(crate) fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

pub(crate) fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// Whether the file at `path`, described by `found`, has this content.
pub(crate) fn holds(path: &Path, found: &Metadata, content: &Content) -> bool {
    found.is_file()
        && found.len() == content.size()
        && match content {
            Content::Inline(bytes) => fs::read(path).is_ok_and(|there| there == *bytes),
            Content::Blob(blob) => {
                File::open(path).and_then(|file| blob_of(&file)).is_ok_and(|there| there == *blob)
            }
        }
}

/// A complete file under a hidden name, which goes away unless it is published.
pub(crate) struct Staged(PathBuf);

impl Staged {
    pub fn write(
        beside: &Path,
        content: &Content,
        executable: bool,
        write: &mut WriteBlob,
    ) -> io::Result<Staged> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let (staged, mut file) = loop {
            let name =
                format!(".sapwood-{}-{}.part", std::process::id(), SERIAL.fetch_add(1, Ordering::Relaxed));
            let path = beside.with_file_name(name);
            let mode = if executable { 0o777 } else { 0o666 };
            match OpenOptions::new().read(true).write(true).create_new(true).mode(mode).open(&path) {
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
                file => break file.map(|file| (Staged(path), file))?,
            }
        };
        match content {
            Content::Inline(bytes) => file.write_all(bytes)?,
            Content::Blob(blob) => write(*blob, &mut file)?,
        }
        match file.metadata()?.len() {
            size if size == content.size() => Ok(staged),
            size => Err(io::Error::other(format!("{size} of its {} bytes arrived", content.size()))),
        }
    }

    pub fn publish(self, path: &Path, replace: bool) -> Result<(), LandError> {
        rename(&self.0, path, replace)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Without `replace`, a file that appeared since the caller looked is kept.
pub(crate) fn rename(from: &Path, to: &Path, replace: bool) -> Result<(), LandError> {
    if !replace {
        match fs::hard_link(from, to) {
            Ok(()) => return fs::remove_file(from).map_err(failed(from)),
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                return Err(LandError::Clash(to.to_owned()));
            }
            // Some filesystems have no hard links.
            Err(_) => {}
        }
    }
    fs::rename(from, to).map_err(failed(to))
}

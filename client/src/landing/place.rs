//! Careful changes to the user's folder: whole files, and never through a link.

use super::error::LandError;
use sapwood_plan::blob_of;
use sapwood_protocol::{Blob, Content};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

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

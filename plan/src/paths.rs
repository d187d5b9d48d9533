//! Paths inside a task's folder.

use sapwood_protocol::is_safe_path;
use std::path::{Path, PathBuf};

/// The folders that stand for `/` and `..` in a task's folder.
const ROOT: &str = "_root";
const PARENT: &str = "_up";

/// The path, then each folder that it is in.
pub(crate) fn with_folders(path: &str) -> impl Iterator<Item = &str> {
    std::iter::once(path).chain(path.rmatch_indices('/').map(|(slash, _)| &path[..slash]))
}

pub(crate) fn is_within(path: &str, folder: &str) -> bool {
    folder.is_empty()
        || path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Without `.`, doubled or trailing slashes, or a `..` that undoes a folder.
pub(crate) fn tidy(path: String) -> String {
    if is_safe_path(&path) {
        return path;
    }
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        match parts.last() {
            Some(&last) if part == ".." && last != ".." => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    [if path.starts_with('/') { "/" } else { "" }, &parts.join("/")].concat()
}

pub(crate) fn is_outside(path: &str) -> bool {
    path.starts_with('/') || (path.contains("..") && is_within(&tidy(path.to_owned()), ".."))
}

/// Where a path of the user's is in a task's folder.
pub(crate) fn inside(path: &str, cwd: &Path) -> String {
    let path = tidy(path.to_owned());
    if path.starts_with('/') {
        let relative = Path::new(&path).strip_prefix(cwd).ok().and_then(Path::to_str);
        return relative.map_or_else(|| tidy(format!("{ROOT}{path}")), str::to_owned);
    }
    if !is_within(&path, "..") {
        return path;
    }
    path.split('/').map(|part| if part == ".." { PARENT } else { part }).collect::<Vec<_>>().join("/")
}

/// Undoes [`inside`] for a path that came from outside.
pub(crate) fn origin(path: &str) -> Option<String> {
    if is_within(path, ROOT) {
        return Some(format!("/{}", path[ROOT.len()..].trim_start_matches('/')));
    }
    let ups = path.split('/').take_while(|part| *part == PARENT).count();
    (ups > 0).then(|| path.replacen(PARENT, "..", ups))
}

pub(crate) fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

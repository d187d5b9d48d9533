//! The folders that a task's declared outputs need.

use super::fault::{Fault, check_path, fault_at};
use sapwood_protocol::{Declared, TaskSpec};
use std::fs;
use std::path::Path;

/// For a glob, these are the folders before its first wildcard.
pub fn make_output_parents(folder: &Path, spec: &TaskSpec) -> Result<(), Fault> {
    for output in &spec.outputs {
        let (Declared::Path(text) | Declared::Glob(text)) = output;
        check_path(text)?;
        let fixed = if let Declared::Glob(_) = output { literal_start(text) } else { text.clone() };
        if let Some((parent, _)) = fixed.rsplit_once('/') {
            check_path(parent)?;
            let parent = folder.join(parent);
            fs::create_dir_all(&parent).map_err(fault_at(&parent))?;
        }
    }
    Ok(())
}

/// The text that every match of a glob starts with.
pub fn literal_start(glob: &str) -> String {
    let (mut literal, mut rest) = (String::new(), glob);
    loop {
        let mut chars = rest.chars();
        match (chars.next(), chars.clone().next()) {
            (Some('\\'), Some(_)) => literal.extend(chars.next()),
            // `globset::escape` writes a special character as a class of one.
            (Some('['), Some(only)) if !"!^".contains(only) && chars.clone().nth(1) == Some(']') => {
                literal.push(only);
                chars.nth(1);
            }
            (None | Some('*' | '?' | '[' | '{'), _) => return literal,
            (Some(plain), _) => literal.push(plain),
        }
        rest = chars.as_str();
    }
}

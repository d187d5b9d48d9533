//! The commonest slips of a newcomer: a file that the command names, or what is piped in, is not sent to its task.

use sapwood_plan::{Plan, Sources};
use sapwood_protocol::{Blob, Declared, FileEntry, TaskIndex, is_safe_path};
use std::io::IsTerminal;
use std::path::Path;

/// Enough to see a task's paths before anything is hashed.
struct Unhashed;

impl Sources for Unhashed {
    fn file(&self, _: u32) -> Option<Blob> {
        Some(Blob::default())
    }

    fn outputs(&self, _: TaskIndex) -> Option<&[FileEntry]> {
        None
    }
}

/// Whether something waits on stdin, which planning has not read. A terminal may hold what was typed ahead.
pub fn stdin_warning() -> Option<&'static str> {
    let stdin = std::io::stdin();
    (!stdin.is_terminal() && rustix::io::ioctl_fionread(&stdin).is_ok_and(|bytes| bytes > 0)).then_some(
        "tasks do not get this command's stdin; --pipe cuts it into blocks for them, and `--each-line -` takes \
         its lines for items",
    )
}

/// Looks at the first task of a job that is one command.
pub fn warning(plan: &Plan, folder: &Path) -> Option<String> {
    let spec = plan.spec(0, &Unhashed).ok().filter(|spec| spec.cwd.is_none() && !plan.is_workflow())?;
    let is_written = |word: &str| {
        spec.outputs
            .iter()
            .any(|output| matches!(output, Declared::Glob(_)) || *output == Declared::Path(word.into()))
    };
    let is_unsent = |word: &&str| {
        let is_input = spec.inputs.iter().any(|input| input.path == *word);
        is_safe_path(word)
            && word.contains(['.', '/'])
            && !is_input
            && !is_written(word)
            && folder.join(word).is_file()
    };
    let word = spec.argv.iter().skip(1).map(|word| word.trim_start_matches("./")).find(is_unsent)?;
    Some(format!(
        "`{word}` is a file here, but a task sees only its inputs; if it reads it, add --input, or use --cwd ."
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use sapwood_plan::{JobOptions, prepare};

    #[test]
    fn a_script_that_is_not_an_input_is_pointed_out() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("fit.py"), "").unwrap();
        let warn =
            |options: &JobOptions| warning(&prepare(options, folder.path()).unwrap().plan, folder.path());
        let mut options =
            JobOptions { command: vec!["python3".into(), "./fit.py".into()], ..JobOptions::default() };
        assert!(warn(&options).unwrap().starts_with("`fit.py` is a file here"));
        options.step.input.push("fit.py".into());
        assert_eq!(warn(&options), None);
    }
}

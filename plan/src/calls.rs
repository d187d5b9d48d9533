//! Plans whose tasks are calls of functions.

use crate::command::Command;
use crate::plan::{Plan, Stdin};
use crate::source::Source;
use crate::template::Template;
use rustc_hash::FxHashMap;

/// The runner puts the inputs in this folder within reach of one call, and all others in its process's folder.
const CALL_INPUTS: &str = ".sapwood/call";

/// These change a plan of one command without items, which says how its process runs.
#[doc(hidden)]
impl Plan {
    /// Runs these very words, in which no brace is a placeholder.
    pub fn set_words(&mut self, words: &[String]) {
        for step in &mut self.steps {
            step.command = Command::Words(words.iter().map(|word| Template::literal(word)).collect());
        }
    }

    pub fn add_file(&mut self, size: u64) -> u32 {
        self.inputs.sizes.push(size);
        self.inputs.executable.push(false);
        self.file_count() - 1
    }

    /// Every task gets the file at this path.
    pub fn share_file(&mut self, path: &str, file: u32) {
        let group = self.add_group([(path.to_owned(), file)]);
        self.steps.iter_mut().for_each(|step| step.shared_groups.push(group));
    }

    /// Makes each call a task, and the command a process that answers them. A call is its request, and the
    /// files that this refers to, by the numbers that [`Plan::add_file`] gave.
    pub fn set_calls(&mut self, calls: Vec<(Vec<u8>, Vec<u32>)>) {
        let Some(mut step) = self.steps.pop() else { return };
        step.settings.framed = true;
        step.count = calls.len() as u32;
        step.sources = vec![Source::Range { start: 1, step: 1, count: step.count, digits: 0 }];
        let mut groups: FxHashMap<Vec<u32>, u32> = FxHashMap::default();
        for (request, files) in calls {
            let group = groups.entry(files).or_insert_with_key(|files| {
                // A task's inputs are sorted by path, which must keep this order.
                self.add_group(
                    files.iter().enumerate().map(|(at, &file)| (format!("{CALL_INPUTS}/{at:06}"), file)),
                )
            });
            step.own_groups.push(&[*group]);
            step.stdin.push(Stdin::Inline(request));
        }
        self.steps.push(step);
    }

    fn add_group(&mut self, entries: impl IntoIterator<Item = (String, u32)>) -> u32 {
        for (path, file) in entries {
            self.inputs.paths.push(&path);
            self.inputs.files.push(file);
        }
        self.inputs.group_ends.push(self.inputs.files.len() as u32);
        self.inputs.group_ends.len() as u32 - 1
    }
}

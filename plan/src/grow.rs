//! Jobs that grow: the plan that one begins with, and all its parts as one plan.

use crate::arena::Lists;
use crate::plan::{FOLDER, JobSettings, Plan, Stdin};

impl Lists {
    fn append(&mut self, other: &Lists, lists: u32, shift: u32) {
        for at in 0..lists {
            self.push(&other.get(at).iter().map(|value| value + shift).collect::<Vec<_>>());
        }
    }
}

impl Plan {
    /// For a job whose tasks all come later.
    pub fn empty(name: String, settings: JobSettings) -> Plan {
        Plan { name, settings, ..Plan::default() }
    }

    /// Makes `{#}` go on from so many tasks. In a workflow it counts within a step, and stays.
    pub fn follow(&mut self, tasks: u32) {
        self.steps.iter_mut().filter(|_| !self.workflow).for_each(|step| step.earlier_tasks = tasks);
    }

    /// Puts the other plan's tasks and files after this one's, for a client that reads a whole job.
    pub fn append(&mut self, mut other: Plan) {
        other.follow(self.len());
        let (tasks, files, groups) = (self.len(), self.file_count(), self.inputs.group_ends.len() as u32);
        if self.workflow || other.workflow {
            for (own, theirs) in [(&mut self.parents, &other.parents), (&mut self.children, &other.children)]
            {
                own.append(&Lists::default(), tasks - own.len() as u32, 0);
                own.append(theirs, other.len(), tasks);
            }
            self.workflow = true;
        }
        let (own, theirs) = (&mut self.inputs, other.inputs);
        let entries = own.files.len() as u32;
        theirs.paths.iter().for_each(|path| own.paths.push(path));
        own.files.extend(theirs.files.iter().map(|&file| if file == FOLDER { file } else { file + files }));
        own.group_ends.extend(theirs.group_ends.iter().map(|end| end + entries));
        own.attributes.resize(own.sizes.len(), (None, None));
        own.attributes.extend(theirs.attributes);
        own.sizes.extend(theirs.sizes);
        own.executable.extend(theirs.executable);
        for mut step in other.steps {
            step.first += tasks;
            step.shared_groups
                .iter_mut()
                .chain(&mut step.own_groups.values)
                .for_each(|group| *group += groups);
            for stdin in &mut step.stdin {
                if let Stdin::File(file) = stdin {
                    *file += files;
                }
            }
            self.steps.push(step);
        }
    }
}

use crate::{Folder, Job, file};
use sapwood_plan::{describe, stored};

#[test]
fn a_plan_with_any_byte_changed_is_refused_or_safe_to_use() {
    let folder = Folder::with(&["é.x", "b.x"]);
    let steps = "[[task]]\neach-file='{n}.x'\nrange='1..2'\nshell='e \"{n}\" {2}'\noutput='{n}{2}.o'\n\
                 [[task]]\ninput='*.o'\ncommand=['e', '{#}']\nenv='A=b'";
    folder.write("w.toml", steps);
    let mut job: Job = folder.job("w.toml");
    job.left = (0..5).map(|task| (task, vec![file("b1.o", "")])).collect();
    change_each_byte(&job.stored(), &job);
    change_each_byte(include_bytes!("../stored/format-1/workflow.bin"), &job);
}

fn change_each_byte(bytes: &[u8], job: &Job) {
    let (mut refused, mut used) = (0, 0);
    for (at, value) in
        (0..bytes.len()).flat_map(|at| [0, 1, 2, 3, 9, b'/', b'[', 250, 252].map(|value| (at, value)))
    {
        let mut changed = bytes.to_vec();
        changed[at] = value;
        let Ok((plan, _)) = stored::read(&mut &changed[..]) else {
            refused += 1;
            continue;
        };
        used += 1;
        let _ = (plan.likeness(), plan.warnings(), plan.declared_paths().count());
        for task in (0..plan.len()).chain([u32::MAX]) {
            assert!(plan.step_of(task) < plan.steps.len());
            assert!(plan.parents(task).iter().all(|&parent| plan.children(parent).contains(&task)));
            assert!(plan.files_of(task).iter().all(|&file| file < plan.file_count()));
            let inputs = plan.spec(task, job).map_or(Vec::new(), |spec| spec.inputs);
            assert!(inputs.iter().all(|entry| sapwood_protocol::is_safe_path(&entry.path)));
            let _ = (plan.task_name(task), describe(&plan, task), plan.input_bytes(task));
            plan.hash_task(task, &mut std::hash::DefaultHasher::new());
            let _ = plan.check_outputs(task, &[file("b1.o", "")]);
        }
    }
    assert!(refused > 100 && used > 100, "{refused} refused, {used} used");
}

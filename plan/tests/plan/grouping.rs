//! `-0`, `--link` and `--batch`.

use crate::{Folder, Job};
use sapwood_protocol::Declared;

#[test]
fn what_stands_between_nuls_is_an_item_as_written() {
    let folder = Folder::with(&[]);
    folder.write("list", "a\nb\0 \0\0\u{feff}c\r\0");
    let job = folder.job("-0 --each-line list -- e");
    let items: Vec<String> = (0..job.plan.len()).map(|task| job.spec(task).argv.remove(1)).collect();
    assert_eq!(items, ["a\nb", " ", "", "\u{feff}c\r"]);
    folder.refuses("--each-line list -- e", "needs -0");
    folder.refuses("-0 --each-line list --persistent -- e", "has a line break");
    folder.write("list", b"a\0\xff");
    folder.refuses("-0 --each-line list -- e", "list, line 2: the encoding");
}

#[test]
fn linked_sources_go_side_by_side() {
    let folder = Folder::with(&[]);
    let job = folder.job("--link --range 1..3 --range 7..9 -- e {1} {2}");
    assert_eq!((job.commands().join(","), job.plan.warnings().len()), ("e 1 7,e 2 8,e 3 9".into(), 0));
    let job = folder.job("--link --range 1..2 --range 7..9 -- e {1} {2}");
    assert_eq!(job.commands().join(","), "e 1 7,e 2 8,e 1 9");
    assert!(job.plan.warnings()[0].contains("the shorter starts over"));
}

#[test]
fn a_batch_repeats_each_word_and_path_that_holds_an_item() {
    let folder = Folder::with(&["a.c", "b b.c", "d.c"]);
    let mut job = folder.job("--batch 2 --each-file *.c --output {.}.o -- e {#} -i{} end");
    job.plan = sapwood_plan::stored::read(&mut &job.stored()[..]).unwrap().0;
    assert_eq!(job.commands(), ["e 1 -ia.c '-ib b.c' end", "e 2 -id.c end"]);
    assert_eq!((job.inputs(0), job.inputs(1)), (vec!["a.c".into(), "b b.c".into()], vec!["d.c".into()]));
    assert_eq!(job.spec(0).outputs, ["a.o", "b b.o"].map(|path| Declared::Path(path.into())));
    assert_eq!(folder.job("--batch 9 --range 1..5 -- e {}").plan.task_name(0), "1 … 5");

    let script = folder.job("--batch 2 --each-file *.c --shell -- printf '<%s>' {#} {.} $(echo {#}) {}");
    let argv = script.spec(0).argv;
    let printed = std::process::Command::new(&argv[0]).args(&argv[1..]).output().unwrap().stdout;
    assert_eq!(String::from_utf8(printed).unwrap(), "<1><a><b b><1><a.c><b b.c>");
    for (flags, cause) in [
        ("--shell -- e {}.o", "stands alone"),
        ("--shell -- e \" {} \"", "stands alone"),
        ("--env A={} -- e", "--env can hold none"),
        ("--range 1..2 -- e", "one source"),
        ("--persistent -- e", "--persistent"),
    ] {
        folder.refuses(&format!("--batch 2 --each-file *.c {flags}"), cause);
    }
    folder.refuses("--batch 0 --range 1..2 -- e", "from 1 to");
}

#[test]
fn a_batch_in_a_workflow_waits_for_the_makers_of_its_items() {
    let folder = Folder::with(&[]);
    let steps = "[[task]]\nrange = '1..3'\nshell = 'e'\noutput = '{}.n'\n\
        [[task]]\neach-file = '*.n'\nbatch = 2\nshell = 'e'\noutput = '{.}.m'\n\
        [[task]]\ninput = '2.m'\nshell = 'e'";
    folder.write("w.toml", steps);
    let Job { plan, .. } = folder.job("w.toml");
    assert_eq!([3, 4, 5].map(|task| plan.parents(task)), [&[0, 1][..], &[2], &[3]]);
}

//! Guesses that would drop or change an item without a word, and text that is made to be slow or large.

use crate::Folder;
use sapwood_plan::limits::{STEP_TEXT_MAX, STEPS_MAX};

#[test]
fn a_guess_that_may_be_wrong_is_told() {
    let folder = Folder::with(&["a.txt", "a.sorted.txt", "old.n"]);
    folder.write("split", "a\nb\rc\n");
    folder.write("headless", "ash,1\nelm,2\n");
    folder.write("own.toml", "[[task]]\neach-file = '*.txt'\nshell = 'e'\noutput = '{.}.sorted.txt'");
    folder.write(
        "made.toml",
        "[[task]]\nshell = 'e'\noutput = 'new.n'\n[[task]]\neach-file = '*.n'\nshell = 'e'",
    );
    folder.write("mac", "a\rb\r");
    folder.write("dos", "a\r\nb\r\r\n");
    folder.write("wide", b"\xff\xfea\0\r\0\n\0b\0\r\0\n\0");
    for (line, warning) in [
        ("--each-line split -- e", "split, line 2: a carriage return"),
        ("--each-row headless -- e {}", "`ash,1`, is the header, and no task"),
        ("own.toml", "makes `a.sorted.txt` itself"),
        ("made.toml", "the file `old.n` is no item"),
        ("-- echo ::: a b", "--each-line"),
        ("--shell -- echo :::: list", "--each-line"),
        ("--each-file *.txt -- rm {}", "--cwd ."),
        ("--each-file *.txt --shell -- /bin/mv {} x", "--cwd ."),
        ("--each-file *.txt --cwd . -- rm {}", ""),
        ("-- parallel echo ::: a b", ""),
        ("--each-row headless -- e {ash}", ""),
        ("--each-line mac --each-line dos --each-line wide -- e", ""),
    ] {
        let warnings = folder.job(line).plan.warnings();
        assert_eq!(warnings.len(), usize::from(!warning.is_empty()), "{line}: {warnings:?}");
        assert!(warnings.concat().contains(warning), "{line}: {warnings:?}");
    }
}

#[test]
fn a_match_that_cannot_be_looked_at_is_not_passed_over() {
    let folder = Folder::with(&["a/data", "b/other"]);
    std::os::unix::fs::symlink("data", folder.path.join("b/data")).unwrap();
    folder.refuses("--each-file */data -- e", "cannot look for b/data");
}

/// In the square of its length, each would take hours.
#[test]
fn braces_that_never_close_are_text() {
    let folder = Folder::with(&[]);
    for unit in ["{", "${", "{{ ", "(\n"] {
        let text = unit.repeat(1_000_000 / unit.len());
        folder.write("w.toml", format!("[[task]]\nshell = '''{text}'''"));
        assert_eq!(folder.job("w.toml").spec(0).argv.pop().unwrap(), text);
    }
}

#[test]
fn a_table_has_a_lower_limit_than_a_list() {
    let folder = Folder::with(&[]);
    std::fs::File::create(folder.path.join("big")).unwrap().set_len(250_000_001).unwrap();
    folder.refuses("--each-row big -- e", "over the limit of 250");
    folder.refuses("-0 --each-line big -- e", "over the limit of 250");
}

#[test]
fn a_workflow_file_is_parsed_in_pieces_of_bounded_size() {
    let folder = Folder::with(&[]);
    folder.write("w.toml", format!("[[task]]\nshell = 'e'\n[[task]]{}", "\n".repeat(STEP_TEXT_MAX)));
    folder.refuses("w.toml", "w.toml, line 3: no [[task]] follows within the limit");
    folder.write("w.toml", format!("[[task]]\nx = [{}]", "{a.b=1},".repeat(500_001)));
    folder.refuses("w.toml", "dots and braces");
    // A line that only looks like the start of a step.
    let (padding, script) = ("#\n".repeat(40_000), "cat <<E\n[[task]]\nE");
    folder.write(
        "w.toml",
        format!("[[task]]\n{padding}shell = '''{script}'''\n [[ task ]]\n{padding}shel = 1"),
    );
    folder.refuses("w.toml", "line 80006: `shel`");
    folder.write("w.toml", "[[task]]\n".repeat(STEPS_MAX + 1));
    folder.refuses("w.toml", "more than the limit of 250000 steps");
    folder.write("w.toml", format!("env = 'A={}'\n{}", "a".repeat(1_000_000), "[[task]]\n".repeat(600)));
    folder.refuses("w.toml", "line 501: the steps' words");
}

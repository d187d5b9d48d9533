use crate::{Folder, Job, seeded};
use proptest::prelude::*;
use sapwood_protocol::Mode;
use std::process::Command;

#[test]
fn each_placeholder_keeps_its_part() {
    let folder = Folder::with(&["d.v/a.tar.gz", "d.v/.rc", "-n"]);
    let words = |glob: &str| {
        folder.job(&format!("--each-file {glob} -- e {{}} {{.}} {{/}} {{/.}} {{//}}")).commands()
    };
    assert_eq!(words("d.v/a*"), ["e d.v/a.tar.gz d.v/a.tar a.tar.gz a.tar d.v"]);
    assert_eq!(words("d.v/.r*"), ["e d.v/.rc d.v/.rc .rc .rc d.v"]);
    assert_eq!(folder.job("--each-file ?n -- e {} x{}").commands(), ["e ./-n x-n"]);
}

#[test]
fn other_braces_are_left_alone() {
    let folder = Folder::with(&["a.x"]);
    let job =
        folder.job(r#"--range 7..7 -- e ${HOME} ${x:-{}} {print} a{3} {a,b} {"k":{"n":{}}} {{}} {{#}} {"#);
    let expected =
        ["e", "${HOME}", "${x:-{}}", "{print}", "a{3}", "{a,b}", r#"{"k":{"n":7}}"#, "{}", "{#}", "{"];
    assert_eq!(job.spec(0).argv, expected);
    assert_eq!(folder.job("-- find -exec {} {#}").spec(0).argv, ["find", "-exec", "{}", "1"]);
    folder.refuses("--each-file {stem}.x -- awk {print}", "write {{print}}");
}

#[test]
fn only_a_file_or_line_is_appended() {
    let folder = Folder::with(&["a b"]);
    assert_eq!(folder.job("--range 1..1 --each-file a* -- wc -l").commands(), ["wc -l 'a b'"]);
    assert_eq!(folder.job("--each-file a* --shell -- wc -l").commands(), ["wc -l 'a b'"]);
    assert_eq!(folder.job("--each-file a* -- echo {#}").commands(), ["echo 1"]);
}

#[test]
fn a_persistent_command_is_the_same_for_all_tasks() {
    let folder = Folder::with(&[]);
    folder.write("list", "a\nb\n");
    let spec = folder.job("--each-line list --range 4..5 --persistent -- cat").spec(2);
    assert_eq!(
        (spec.argv, spec.mode),
        (vec!["cat".to_owned()], Mode::Persistent { line: "b\t4".to_owned() })
    );
    folder.refuses("--each-line list --persistent -- cat {}", "no placeholder");
}

#[test]
fn settings_are_kept_and_contradictions_refused() {
    let folder = Folder::with(&[]);
    let job = folder
        .job("--range 3..3 --env A=x --env A={} --env PATH --needs mem=1GB --on b,a --priority -2 -- e");
    assert_eq!(job.spec(0).env, [("A".into(), "3".into()), ("PATH".into(), std::env::var("PATH").unwrap())]);
    let settings = &job.plan.steps[0].settings;
    assert_eq!((settings.needs.to_string().as_str(), job.plan.settings.priority), ("cpu=1,mem=1GB", -2));
    assert_eq!(settings.on, ["a", "b"]);
    for (flags, cause) in [
        ("--env SAPWOOD_NEVER_SET", "cannot forward"),
        ("--width 2 --min-width 3", "--min-width must"),
        ("--leader-only", "need --width"),
        ("--value 3", "go together"),
        ("--cwd /x --speculate", "two copies"),
        ("--timeout 5", "needs a unit"),
    ] {
        folder.refuses(&format!("{flags} -- e"), cause);
    }
    folder.refuses("gzip a", "goes after `--`");
    assert!(folder.try_args(&["--", "echo hi | wc"]).unwrap_err().contains("add --shell"));
}

#[test]
fn places_where_an_item_could_not_stay_text_are_refused() {
    let folder = Folder::with(&[]);
    folder.write("list", "4\na[1]\n");
    folder.refuses("--each-line list --shell -- echo $(({}+1))", "`a[1]` is used inside");
    folder.refuses("--each-line list --shell -- cat <<'E'\n{}\nE", "here-document");
    let job = folder.job("--range 6..6 --shell -- echo $(( ({} + 1) * 2 )) '{}'");
    assert_eq!(run(&folder, &job), "14 6\n");
}

fn run(folder: &Folder, job: &Job) -> String {
    let argv = job.spec(0).argv;
    let output = Command::new(&argv[0]).args(&argv[1..]).current_dir(&folder.path).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{argv:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Prints the item in each kind of place; `p` brackets each word that it gets.
const SCRIPT: &str = r#"p() { printf '<%s>' "$@"; } # it's {v}
p {v} "{v}" '{v}' a{v}"b{v}"'c{v}' \'{v} "\"'{v}" x#'{v}'
f() { set -- x; p {v}; }; f
p "$(p {v} "{v}" '{v}')" "`p {v}`"
p "$(case a in a) p {v};; esac)"
cat <<END
'{v}" #
END
p {v}"#;
const PRINTED: &str = "<@><@><@><a@b@c@><'@><\"'@><x#@><@><<@><@><@>><<@>><<@>>'@\" #\n<@>";

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn an_item_stays_one_word_of_text(item in r#"(([ab'"\\$`*?;&|<>(){}#~!=é-]|\$\(ls\)|\$HOME| . |\nx){1,10})?"#) {
        prop_assume!(!item.contains(['\0', '\r']) && item.trim() == item);
        let folder = Folder::with(&[]);
        folder.write("g.csv", format!("n,v\n1,\"{}\"\n", item.replace('"', "\"\"")));
        folder.write("w.toml", format!("[[task]]\neach-row = 'g.csv'\nshell = '''\n{SCRIPT}'''"));
        for args in [&["--each-row", "g.csv", "--shell", "--", SCRIPT][..], &["w.toml"]] {
            let job = Job::new(folder.try_args(args).unwrap());
            prop_assert_eq!(run(&folder, &job), PRINTED.replace('@', &item));
        }
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn any_text_gives_a_plan_or_a_message(text in r#"([{}$#/.*?\[\]\\,'"`()<\n é12a-]|\{\}|\*\*/|<<){1,14}"#) {
        let folder = Folder::with(&["a/é.1"]);
        // A leading slash or `..` would walk the machine's own folders.
        let path = format!("a/{}", text.replace("..", "."));
        for args in [
            &["--each-file", "a/{a}", "--shell", "--", &text][..],
            &["--each-file", &path, "--", "e", &text],
            &["--range", "1..2", "--input", &path, "--", "e"],
            &["--each-file", "a/*", "--output", &path, "--", "e"],
        ] {
            match folder.try_args(args) {
                Ok(prepared) => prop_assert!(!Job::new(prepared).spec(0).argv.is_empty()),
                Err(message) => prop_assert!(!message.is_empty() && !message.contains('\n')),
            }
        }
    }
}

//! Help, man pages and completions.

mod common;

use common::*;
use std::fs;
use std::process::Command;

/// Each command's words after `sapwood`, with its help.
fn helps(pool: &Pool, words: &[&str]) -> Vec<(Vec<String>, String)> {
    let help = pool.run(&[words, &["--help"]].concat()).exits(0).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let below = names.filter(|name| !["", "help"].contains(name));
    let mut all: Vec<_> = below.flat_map(|name| helps(pool, &[words, &[name]].concat())).collect();
    all.push((words.iter().map(|&word| word.to_owned()).collect(), help));
    all
}

#[test]
fn every_command_has_an_example_in_its_help_and_in_its_man_page() {
    let pool = Pool::empty();
    let helps = helps(&pool, &[]);
    assert!(helps.iter().any(|(words, _)| words == &["sim", "tree"]));
    let pages = pool.run(&["man", "man1", "--json"]).exits(0).json();
    assert_eq!(pages["pages"].as_array().unwrap().len(), helps.len());
    for (words, help) in helps {
        let command = [&["sapwood".to_owned()], &words[..]].concat();
        let example = help.split_once("\nExample").map_or("", |(_, example)| example);
        assert!(example.contains(&command.join(" ")), "`{}` has no example:\n{help}", command.join(" "));
        let page = fs::read_to_string(pool.work(&format!("man1/{}.1", command.join("-")))).unwrap();
        assert!(page.contains(".SH EXAMPLES\n.nf\n") && page.contains(r"\-\-json"), "{page}");
    }
}

#[test]
fn bash_completes_commands_and_options() {
    let pool = Pool::empty();
    pool.write("completions", pool.run(&["completions", "bash"]).exits(0).stdout);
    let script = r#". ./completions; COMP_WORDS=(sapwood "$@"); COMP_CWORD=$#
        _sapwood sapwood "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"; echo "${COMPREPLY[*]}""#;
    for (typed, offered) in [(&["subm"][..], "submit\n"), (&["run", "--each-f"], "--each-file\n")] {
        let mut bash = Command::new("bash");
        bash.args(["-c", script, "bash"]).args(typed).current_dir(pool.work(""));
        assert_eq!(pool.finish(&mut bash).exits(0).stdout, offered);
    }
    for shell in ["zsh", "fish"] {
        assert!(pool.run(&["completions", shell]).exits(0).stdout.contains("each-file"));
    }
    pool.run(&["man", "completions/man1"]).exits(2).says("completions/man1");
}

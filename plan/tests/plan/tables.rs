//! Which rows of a table become tasks.

use crate::{Folder, seeded};
use proptest::prelude::*;

fn names_and_warnings(text: &str, flags: &str) -> (Vec<String>, Vec<String>) {
    let folder = Folder::with(&[]);
    folder.write("g.csv", text);
    let plan = folder.job(&format!("--each-row g.csv {flags}")).plan;
    ((0..plan.len()).map(|task| plan.task_name(task)).collect(), plan.warnings())
}

#[test]
fn a_cell_that_the_command_names_does_not_become_the_header() {
    let text = "alpha,depth\n0.1,8\n0.2,4\n0.3,2\n0.4,1\n";
    let (names, warnings) = names_and_warnings(text, "--range 1..5 -- echo {} --seed {2}");
    assert_eq!((names.len(), names[0].as_str(), warnings.len()), (20, "0.1,8 1", 0));
}

#[test]
fn every_row_that_is_left_out_is_named() {
    for (text, rows, warning) in [
        ("Grid\na,b\n1,2\n", "1,2", "g.csv, line 1: `Grid` is taken for a title"),
        ("\n# by hand\na,b\nx,y\n", "x,y", "line 2: `# by hand` is taken for a title"),
        ("Runs, as of May\n\na,b,c\nx,y,z\n", "x,y,z", "line 1: `Runs as of May` is taken"),
        ("Sales by year\n\nshop;2020\nx;2\n", "x,2", "line 1: `Sales by year` is taken"),
        ("a,b\n1,2\na,b\n3,4\n", "1,2 3,4", "line 3 repeats the header; such rows (1 in all) are no tasks"),
        ("a,b\nb,c\na,b\n", "b,c a,b", "line 3 repeats the header; such rows (1 in all) run as tasks"),
        ("1,2\n3,4\n", "3,4", "line 1 is the header, and no task"),
        (",value\nx,y\nz,1\n", "x,y z,1", ""),
        ("name\n\na\nb\n", "a b", ""),
        ("filter\na|b\nc|d\ne|f\n", "a|b c|d e|f", ""),
    ] {
        let (names, warnings) = names_and_warnings(text, "-- e");
        assert_eq!(
            (names.join(" ").as_str(), warnings.len()),
            (rows, usize::from(!warning.is_empty())),
            "{text}"
        );
        assert!(warnings.concat().contains(warning), "{warnings:?}");
    }
}

#[test]
fn a_first_row_that_may_be_the_header_is_never_dropped() {
    let folder = Folder::with(&[]);
    for text in ["rate\n0,1\n0,2\n0,3\n", "full name\nLee, Ann\nRoe, Bo\n", "a,b\n1,2,3\n4,5,6\n7,8,9\n"] {
        folder.write("g.csv", text);
        folder.refuses("--each-row g.csv -- e", "g.csv, line 2: ");
    }
}

fn table() -> impl Strategy<Value = Vec<Vec<String>>> {
    let cell = || {
        prop_oneof!["[1-3]", "0\\.[0-9]", "[a-c#]", "[a-c][ ,;|\t\"][a-c1]", "k[0-3]x?", Just(String::new())]
    };
    (1..5usize).prop_flat_map(move |width| prop::collection::vec(prop::collection::vec(cell(), width), 1..40))
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_table_gives_exactly_its_rows_under_any_command(
        mut rows in table(),
        separator in prop::sample::select(&b",;\t|"[..]),
        title in prop::sample::select(&["", "", "Runs of May\n\n", "# made by a script\n"][..]),
        words in prop::collection::vec("\\{([1-3#]|0\\.[0-9]|a b|k0|/)?\\}|[a-c]|\\$\\{[a-c]\\}", 0..4),
    ) {
        let width = rows[0].len();
        let header: Vec<String> = (0..width).map(|column| format!("k{column}")).collect();
        rows.retain(|row| *row != header && row.iter().any(|cell| !cell.is_empty()));
        prop_assume!(!rows.is_empty());
        // One column has no separator to show, and nothing tells a title from its header.
        let (separator, title) = if width == 1 { (b',', "") } else { (separator, title) };
        let mut csv = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::from(title));
        [&header].into_iter().chain(&rows).for_each(|row| csv.write_record(row).unwrap());
        let folder = Folder::with(&[]);
        folder.write("g.csv", csv.into_inner().unwrap());
        let columns = header.iter().map(|name| format!("{{{name}}}"));
        let command: Vec<String> = columns.chain(words).collect();
        let mut args = vec!["--each-row", "g.csv", "--range", "1..1", "--", "e"];
        args.extend(command.iter().map(String::as_str));
        let job = crate::Job::new(folder.try_args(&args).unwrap());
        let tasks: Vec<_> = (0..job.plan.len()).map(|task| job.spec(task).argv[1..=width].to_vec()).collect();
        prop_assert_eq!(tasks, rows);
        let titles = job.plan.warnings().iter().filter(|warning| warning.contains("a title")).count();
        prop_assert_eq!(titles, usize::from(!title.is_empty()));
    }
}

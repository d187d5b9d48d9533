use super::super::folder::size;
use super::super::format::Format;
use super::super::schema::{connect, look_at};
use super::super::upgrade::STEPS;
use super::super::{Fault, draft};
use super::*;
use sapwood_protocol::codec;
use sapwood_schedulers::utility::Learner;

fn format(path: &Path) -> Format {
    Format::of(&look_at(path).unwrap()).unwrap().unwrap()
}

/// Every row, in words.
fn rows(path: &Path) -> Vec<String> {
    let (db, mut rows) = (look_at(path).unwrap(), Vec::new());
    for table in ["jobs", "results", "refs", "memos", "tally"] {
        let mut select = db.prepare(&format!("SELECT * FROM {table}")).unwrap();
        rows.extend(select.query_map([], |row| Ok(format!("{row:?}"))).unwrap().map(Result::unwrap));
    }
    rows
}

#[test]
fn an_upgrade_that_is_stopped_after_any_step_loses_nothing() {
    let whole = Folder::of_format_1();
    let before = rows(&whole.path);
    whole.start().unwrap();
    let after = rows(&whole.path);
    assert!(before.len() > 100 && before != after);
    for (steps, is_torn) in (0..=STEPS.len()).flat_map(|steps| [(steps, false), (steps, true)]) {
        let folder = Folder::of_format_1();
        // Twice, since the start after a kill may be killed too.
        for _ in 0..if steps < STEPS.len() { 2 } else { 1 } {
            STEPS[..steps].iter().for_each(|step| step(&folder.path).unwrap());
        }
        if is_torn {
            std::fs::write(draft::path_of(&folder.path), "SQLite format 3\0, cut").unwrap();
        }
        let expected = if steps < STEPS.len() { (Format::One, &before) } else { (Format::Two, &after) };
        assert!((format(&folder.path), &rows(&folder.path)) == expected, "after {steps} steps");
        folder.start().unwrap();
        assert!(rows(&folder.path) == after, "after {steps} steps");
        assert!(rows(&folder.path.with_extension("format-1")) == before, "after {steps} steps");
    }
}

#[test]
fn a_copy_that_differs_is_not_taken() {
    let harms = [
        "DELETE FROM jobs WHERE id = 2",
        "DELETE FROM results WHERE done",
        "DELETE FROM refs",
        "DELETE FROM memos WHERE name = 'epoch'",
        "UPDATE results SET record = x'00'",
    ];
    for harm in harms {
        let (folder, [copy, check, ..]) = (Folder::of_format_1(), STEPS);
        copy(&folder.path).unwrap();
        connect(&draft::path_of(&folder.path)).unwrap().execute_batch(harm).unwrap();
        assert!(matches!(check(&folder.path), Err(Fault::BadCopy { .. } | Fault::Damaged { .. })), "{harm}");
    }
}

#[test]
fn a_journal_that_is_open_elsewhere_is_not_replaced() {
    let folder = Folder::of_format_1();
    let other = connect(&folder.path).unwrap();
    Format::of(&other).unwrap();
    assert!(folder.start().err().unwrap().to_string().contains("another program has it open"));
    assert_eq!((format(&folder.path), size(&draft::path_of(&folder.path))), (Format::One, 0));
}

#[test]
fn a_forget_that_was_under_way_is_completed() {
    let folder = Folder::of_format_1();
    let forget = "DELETE FROM jobs WHERE id = 1; INSERT INTO forgotten VALUES (1)";
    connect(&folder.path).unwrap().execute_batch(forget).unwrap();
    let reader = folder.start().unwrap();
    assert_eq!([1, 4].map(|job| reader.after(job, 0).unwrap().0.len()), [0, 3]);
}

#[test]
fn each_memo_of_format_1_keeps_its_values() {
    let folder = Folder::of_format_1();
    let memos = folder.start().unwrap().stored().unwrap().memos;
    let old = look_at(&folder.path.with_extension("format-1")).unwrap();
    let bytes = |name| {
        old.query_row("SELECT value FROM memos WHERE name = ?", [name], |row| row.get::<_, Vec<u8>>(0))
    };
    // The first release wrote these public types by their serde layout.
    assert_eq!(bytes("value-learner-1"), Ok(codec::encode(&Learner::from(memos.lessons.clone()))));
    assert_eq!(bytes("times-1"), Ok(codec::encode(&memos.task_times)));
    assert_eq!((memos.lessons.windows, memos.lessons.window.len()), (1, 5));
    assert_eq!((memos.epoch, memos.next_job, memos.revoked.len()), (2, 116, 2));
    assert_eq!((memos.receipts.len(), memos.receipts[&6].earned, memos.totals.on_time), (105, 3.0, 105));
    assert_eq!(memos.workflow_times.len(), 2);
    assert!(memos.site_speeds[&Some("east".into())] > memos.site_speeds[&Some("west".into())]);
    let (gang, reservation) = (&memos.gangs[&(114, 1)], &memos.reservations["cpu"]);
    assert_eq!((gang.copies.len(), gang.copies[3].job, gang.copies[3].task), (4, 114, 1));
    assert!(reservation.task == (114, 2) && gang.ends.is_some() && !gang.leader_only);
    for claim in [&gang.claim, &reservation.claim] {
        let seats = claim.seats.iter().map(|seat| (seat.site.as_deref().unwrap(), seat.copies));
        assert_eq!(std::collections::BTreeMap::from_iter(seats), [("east", 2), ("west", 2)].into());
        assert!(claim.seats.iter().all(|seat| memos.roster.contains(&(seat.worker.node, true))));
        assert_eq!(claim.needs, sapwood_protocol::Slots::cpus(1));
    }
}

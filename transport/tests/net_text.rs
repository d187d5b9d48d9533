//! Tickets, addresses and frames as text and bytes.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use sapwood_transport::*;

fn ticket(addresses: Vec<String>) -> Ticket {
    static AUTHORITY: std::sync::LazyLock<Authority> =
        std::sync::LazyLock::new(|| Authority::open(tempfile::tempdir().unwrap().path()).unwrap());
    AUTHORITY.issue(Role::Node, addresses, Some(Duration::from_secs(60))).unwrap()
}

#[test]
fn an_authority_is_private_lasts_and_notices_damage() {
    let dir = tempfile::tempdir().unwrap();
    let issue =
        || Authority::open(dir.path()).map(|authority| authority.issue(Role::Client, vec![], None).unwrap());
    let racers = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(issue)).map(|racer| racer.join().unwrap().unwrap())
    });
    assert!(racers.iter().all(|racer| racer.pool() == racers[0].pool()));
    assert_ne!(racers[0].id(), racers[1].id());
    assert_ne!(racers[0].pool(), ticket(vec![]).pool());

    racers[0].save(&dir.path().join("client.ticket")).unwrap();
    let modes = dir
        .path()
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes.collect::<Vec<_>>(), [0o600, 0o600]);

    std::fs::write(dir.path().join("authority.key"), [0; 400]).unwrap();
    assert!(issue().unwrap_err().to_string().contains("authority.key: the pool's key is damaged"));
}

#[test]
fn a_ticket_survives_editors_and_mail() {
    let ticket = ticket(vec!["root.example:7447".into()]);
    let line = ticket.to_line();
    let wrapped: String =
        line.as_bytes().chunks(72).map(|part| format!("> {}\r\n", str::from_utf8(part).unwrap())).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    for text in
        [format!("\u{feff}{line}\r\n"), format!("The sapwood pool:\n\n'{line}'\n# until May\n"), wrapped]
    {
        assert_eq!(Ticket::load(&text).unwrap(), ticket);
        for bytes in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(Ticket::load(file.path().to_str().unwrap()).unwrap(), ticket);
        }
    }
}

#[test]
fn a_ticket_of_the_first_release_keeps_its_bytes() {
    let line = include_str!("golden/format-1.ticket").trim_end();
    let ticket = Ticket::parse(line).unwrap();
    assert_eq!((ticket.role(), ticket.expires(), ticket.to_line().as_str()), (Role::Node, None, line));
    assert!(matches!(ticket.addresses(), [address] if address.starts_with("127.0.0.1:")));
}

#[test]
fn what_is_no_ticket_gets_its_cause() {
    let line = ticket(vec![]).to_line();
    for (text, words) in [
        ("missing.ticket", "cannot read the ticket missing.ticket"),
        ("/dev/zero", "not a ticket"),
        (&line[..300], "cut short"),
        (&line[300..], "not a ticket"),
        (&format!("{line}\n{line}"), "several"),
        (&line.replacen("sapwood1", "sapwood2", 1), "format 2"),
    ] {
        let message = Ticket::load(text).unwrap_err().to_string();
        assert!(message.contains(words) && message.len() < 120, "{message}");
    }
}

#[test]
fn addresses_are_read_as_people_type_them() {
    for (text, wanted) in [
        ("7000", "0.0.0.0:7000"),
        (":7000", "0.0.0.0:7000"),
        ("[::]:0", "[::]:0"),
        ("localhost:9", "127.0.0.1:9"),
    ] {
        assert_eq!(parse_listen(text).unwrap().to_string(), wanted);
    }
    for text in ["127.0.0.1", "::1", "[::1]"] {
        assert_eq!(parse_listen(text).unwrap().port(), DEFAULT_PORT);
    }
    for text in ["", "70000", "host:port", "[::1", "http://host", "a b"] {
        assert!(parse_listen(text).is_err(), "{text}");
    }
    assert_eq!(["a", "a:1", "::1"].map(|text| with_port(text, 5).unwrap()), ["a:5", "a:1", "[::1]:5"]);
}

#[test]
fn a_wildcard_is_advertised_with_loopback_last() {
    let all = advertised(parse_listen("[::]:9").unwrap());
    assert!(all.ends_with(&[format!("{}:9", host_name()), "127.0.0.1:9".to_owned()]), "{all:?}");
    assert_eq!(advertised(parse_listen("[::1]:9").unwrap()), ["[::1]:9"]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_ticket_comes_back_whole_and_no_change_passes(addresses: Vec<String>, at: prop::sample::Index, new in "[A-Za-z0-9]") {
        let ticket = ticket(addresses);
        let line = ticket.to_line();
        prop_assert_eq!(Ticket::parse(&line).unwrap(), ticket);
        let at = at.index(line.len());
        let changed = format!("{}{new}{}", &line[..at], &line[at + 1..]);
        prop_assert_eq!(Ticket::parse(&changed).is_ok(), changed == line);
        prop_assert!(Ticket::parse(&line[..at]).is_err());
    }

    #[test]
    fn other_text_is_no_ticket(text in "(sapwood[0-9]{0,12}_)?.{0,200}") {
        prop_assert!(Ticket::parse(&text).is_err());
    }

    #[test]
    fn frames_split_the_same_however_the_bytes_come(bodies: Vec<Vec<u8>>, step in 1..50usize) {
        let stream: Vec<u8> = bodies.iter().flat_map(|body| [&(body.len() as u32).to_le_bytes(), &body[..]].concat()).collect();
        let (mut buffer, mut found) = (Vec::new(), Vec::new());
        for piece in stream.chunks(step) {
            buffer.extend(piece);
            while let Some((body, size)) = split_frame(&buffer, 100).unwrap() {
                found.push(body.to_vec());
                buffer.drain(..size);
            }
        }
        prop_assert_eq!((found, buffer), (bodies, vec![]));
    }

    #[test]
    fn a_length_over_the_limit_is_refused_before_its_bytes(length in 0..2000u32) {
        prop_assert_eq!(split_frame(&length.to_le_bytes(), 1000).is_err(), length > 1000);
    }
}

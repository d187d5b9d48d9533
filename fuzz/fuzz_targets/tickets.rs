//! Any text is refused as a ticket, or is one that reads back the same.
#![no_main]

use sapwood_transport::Ticket;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(ticket) = Ticket::parse(&String::from_utf8_lossy(bytes)) {
        let again = Ticket::parse(&ticket.to_line()).expect("our own line is read");
        let facts = |it: &Ticket| (it.role(), it.id(), it.pool(), it.expires(), it.addresses().to_vec());
        assert_eq!(facts(&again), facts(&ticket));
    }
});

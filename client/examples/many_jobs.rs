//! Submits one command as many jobs, without starting a `sapwood submit` for each.
//!
//! `cargo run --release -p sapwood-client --example many_jobs -- client.ticket 1000 true`

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use sapwood_client::{Client, ClientError};
use sapwood_plan::{JobOptions, Prepared, prepare};
use sapwood_transport::Ticket;

/// Each waits for its job to be committed, so it takes many to keep a root busy.
const SUBMITTERS: usize = 32;

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [ticket, count, command @ ..] = &words[..] else {
        return Err("usage: many_jobs TICKET COUNT COMMAND...".into());
    };
    let (ticket, count) = (Ticket::load(ticket)?, count.parse::<usize>()?);
    let options = JobOptions { command: command.to_vec(), ..JobOptions::default() };
    let Prepared { plan, files } = prepare(&options, Path::new("."))?;
    let plan = Arc::new(plan);
    let submit_share = |first: usize| -> Result<(), ClientError> {
        let client = Client::connect(ticket.clone())?;
        (first..count)
            .step_by(SUBMITTERS)
            .try_for_each(|_| client.submit(plan.clone(), &files, &|_| {}).map(drop))
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..SUBMITTERS).map(|first| scope.spawn(move || submit_share(first))).collect();
        threads.into_iter().try_for_each(|thread| Ok(thread.join().map_err(|_| "a submitter panicked")??))
    })
}

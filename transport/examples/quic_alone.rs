//! How fast a link carries bytes over loopback with nothing else to do: no disk, hash or scheduler.
//!
//! `cargo run --release -p sapwood-transport --example quic_alone -- 1000000000` prints the seconds taken.

use std::error::Error;
use std::time::{Duration, Instant};

use bytes::Bytes;
use sapwood_transport::{Authority, LinkSettings, Listener, Role, Ticket, dial, parse_listen};

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

const CHUNK: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

/// Each end has one thread, as in a pool.
fn on_this_thread<T>(work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

async fn receive(ticket: Ticket, size: usize) -> Outcome<()> {
    let peer = dial(ticket.addresses(), &ticket, &[Role::Root], LinkSettings::default(), PATIENCE).await?;
    let (mut stream, mut received) = (peer.connection.accept_uni().await?, 0);
    while let Some(chunk) = stream.read_chunk(usize::MAX, true).await? {
        received += chunk.bytes.len();
    }
    peer.close().await;
    if received == size { Ok(()) } else { Err(format!("{received} of {size} bytes arrived").into()) }
}

async fn send(size: usize) -> Outcome<Duration> {
    let folder = tempfile::tempdir()?;
    let authority = Authority::open(folder.path())?;
    let own = authority.issue(Role::Root, Vec::new(), None)?;
    let mut listener = Listener::bind(parse_listen("127.0.0.1:0")?, &own, LinkSettings::default())?;
    let ticket = authority.issue(Role::Node, vec![listener.local_addr().to_string()], None)?;
    let receiver = std::thread::spawn(move || on_this_thread(receive(ticket, size)));
    let peer = tokio::time::timeout(PATIENCE, listener.accept()).await?.ok_or("nobody connected")?;

    let (chunk, began) = (Bytes::from(vec![1; CHUNK]), Instant::now());
    let mut stream = peer.connection.open_uni().await?;
    for offset in (0..size).step_by(CHUNK) {
        stream.write_chunk(chunk.slice(..CHUNK.min(size - offset))).await?;
    }
    stream.finish()?;
    peer.connection.closed().await;
    let taken = began.elapsed();
    receiver.join().map_err(|_| "the receiver panicked")??;
    Ok(taken)
}

fn main() -> Outcome<()> {
    let size = std::env::args().nth(1).and_then(|size| size.parse().ok()).ok_or("usage: quic_alone BYTES")?;
    println!("{}", on_this_thread(send(size))?.as_secs_f64());
    Ok(())
}

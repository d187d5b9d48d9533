//! Waits on hundreds of sockets. tokio's timers have steps of a millisecond, which is too coarse for a link.

#[cfg(target_os = "linux")]
use rustix::event::epoll;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use std::io;
use std::net::UdpSocket;
use std::time::Duration;

/// How many of `watched` can be read. A signal counts as none.
fn poll(watched: &mut [PollFd<'_>], limit: Duration) -> io::Result<usize> {
    let limit = Timespec::try_from(limit).map_err(io::Error::other)?;
    match rustix::event::poll(watched, Some(&limit)) {
        Err(Errno::INTR) => Ok(0),
        polled => Ok(polled?),
    }
}

pub struct Poller {
    #[cfg(target_os = "linux")]
    epoll: (std::os::fd::OwnedFd, Vec<epoll::Event>),
}

#[cfg(target_os = "linux")]
impl Poller {
    pub fn new(sockets: &[UdpSocket]) -> io::Result<Poller> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for (at, socket) in (0..).zip(sockets) {
            epoll::add(&epoll, socket, epoll::EventData::new_u64(at), epoll::EventFlags::IN)?;
        }
        Ok(Poller { epoll: (epoll, Vec::with_capacity(sockets.len())) })
    }

    /// The places of the sockets that can be read, once there are any or `limit` has passed.
    pub fn wait(&mut self, _: &[UdpSocket], limit: Duration) -> io::Result<Vec<usize>> {
        let (epoll, events) = &mut self.epoll;
        // epoll's own timeout is in milliseconds.
        if poll(&mut [PollFd::new(epoll, PollFlags::IN)], limit)? > 0 {
            epoll::wait(&*epoll, rustix::buffer::spare_capacity(events), Some(&Timespec::default()))?;
        }
        Ok(events.drain(..).map(|event| event.data.u64() as usize).collect())
    }
}

#[cfg(not(target_os = "linux"))]
impl Poller {
    pub fn new(_: &[UdpSocket]) -> io::Result<Poller> {
        Ok(Poller {})
    }

    pub fn wait(&mut self, sockets: &[UdpSocket], limit: Duration) -> io::Result<Vec<usize>> {
        let mut watched: Vec<_> = sockets.iter().map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
        poll(&mut watched, limit)?;
        Ok((0..watched.len()).filter(|&at| !watched[at].revents().is_empty()).collect())
    }
}

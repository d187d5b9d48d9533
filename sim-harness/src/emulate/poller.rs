//! Waits on hundreds of sockets. tokio's timers have steps of a millisecond, which is too coarse for a link.

use std::io;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::time::Duration;

/// A count, where a signal counts as nothing.
fn checked(result: libc::c_int) -> io::Result<usize> {
    usize::try_from(result).or_else(|_| match io::Error::last_os_error() {
        error if error.kind() == io::ErrorKind::Interrupted => Ok(0),
        error => Err(error),
    })
}

#[cfg(target_os = "linux")]
pub struct Poller {
    epoll: std::os::fd::OwnedFd,
    events: Vec<libc::epoll_event>,
}

#[cfg(target_os = "linux")]
impl Poller {
    pub fn new(sockets: &[UdpSocket]) -> io::Result<Poller> {
        use std::os::fd::FromRawFd;
        // SAFETY: the descriptor is new, so nothing else owns it.
        let epoll = unsafe {
            std::os::fd::OwnedFd::from_raw_fd(checked(libc::epoll_create1(libc::EPOLL_CLOEXEC))? as i32)
        };
        let mut events = Vec::new();
        for (at, socket) in (0..).zip(sockets) {
            let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: at };
            // SAFETY: `event` outlives the call.
            checked(unsafe {
                libc::epoll_ctl(epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, socket.as_raw_fd(), &mut event)
            })?;
            events.push(event);
        }
        Ok(Poller { epoll, events })
    }

    /// The places of the sockets that can be read. `limit` is under a second.
    pub fn wait(&mut self, limit: Duration) -> io::Result<impl Iterator<Item = usize>> {
        let mut any = libc::pollfd { fd: self.epoll.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let limit = libc::timespec { tv_sec: 0, tv_nsec: limit.subsec_nanos() as _ };
        // SAFETY: each pointer is to live memory of the length given with it.
        let count = unsafe {
            match checked(libc::ppoll(&mut any, 1, &limit, std::ptr::null()))? {
                0 => 0,
                _ => {
                    checked(libc::epoll_wait(any.fd, self.events.as_mut_ptr(), self.events.len() as i32, 0))?
                }
            }
        };
        Ok(self.events[..count].iter().map(|event| event.u64 as usize))
    }
}

#[cfg(not(target_os = "linux"))]
pub struct Poller(Vec<libc::pollfd>);

#[cfg(not(target_os = "linux"))]
impl Poller {
    pub fn new(sockets: &[UdpSocket]) -> io::Result<Poller> {
        Ok(Poller(
            sockets
                .iter()
                .map(|socket| libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLIN, revents: 0 })
                .collect(),
        ))
    }

    pub fn wait(&mut self, limit: Duration) -> io::Result<impl Iterator<Item = usize>> {
        // SAFETY: the pointer and the length describe the vector.
        checked(unsafe {
            libc::poll(self.0.as_mut_ptr(), self.0.len() as _, limit.as_millis().max(1) as _)
        })?;
        Ok((0..self.0.len()).filter(|&at| self.0[at].revents != 0))
    }
}

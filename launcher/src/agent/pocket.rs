//! Keeping a descriptor open past the agent's death, while leaving it to the agent to close it.
//!
//! The descriptor lies unread in a socket's queue, and so lasts as long as any holder of that socket.
//! If the agent is the only one, the kernel still gets to it after all the agent's own descriptors,
//! and so after the lifeline has killed the ranks.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

pub(super) struct Pocket {
    opening: UnixDatagram,
    queue: UnixDatagram,
}

impl Pocket {
    pub fn new() -> io::Result<Pocket> {
        let (opening, queue) = UnixDatagram::pair()?;
        queue.set_nonblocking(true).map(|()| Pocket { opening, queue })
    }

    pub fn put(&self, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        let descriptors = [descriptor];
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut room);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        rustix::net::sendmsg(
            &self.opening,
            &[IoSlice::new(&[0])],
            &mut control,
            SendFlags::empty(),
        )?;
        Ok(())
    }

    /// A descriptor that is received with no room for it is closed.
    pub fn empty(&self) {
        while self.queue.recv(&mut [0]).is_ok() {}
    }

    /// For another process, which need only hold it.
    pub fn share(&self) -> io::Result<OwnedFd> {
        self.queue.try_clone().map(Into::into)
    }
}

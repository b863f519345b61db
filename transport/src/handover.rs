//! Passing a socket's descriptor from a daemon to its rank.
//!
//! The rank writes on the desk what it wants, and connects to a Unix socket that has no file. Any
//! process could do the latter, so each side has the kernel say who the other is.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::rand::{GetRandomFlags, getrandom};
use undying_log::Desk;
use undying_os::{descriptor, process};
use undying_protocol::Rank;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const BACKLOG: i32 = 8;

fn unix_socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?)
}

fn address(name: u64) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(format!("undying-{name:016x}").as_bytes())?)
}

/// Whether the other end is the process `pid`, and this user's.
fn is_held_by(socket: &OwnedFd, pid: i32) -> bool {
    net::sockopt::socket_peercred(socket).is_ok_and(|other| {
        other.pid.as_raw_nonzero().get() == pid && other.uid == rustix::process::geteuid()
    })
}

/// A descriptor with a number that the program will not come to, or none.
fn out_of_the_way(descriptor: OwnedFd) -> io::Result<OwnedFd> {
    Ok(rustix::io::fcntl_dupfd_cloexec(descriptor, descriptor::first_high())?)
}

/// The daemon's listener.
pub struct Counter(OwnedFd);

/// Dropping it declines.
pub struct Request {
    pub peer: Rank,
    socket: OwnedFd,
}

impl Counter {
    pub fn open(desk: &Desk, registry: &Registry, token: Token) -> io::Result<Counter> {
        let (socket, mut name) = (unix_socket()?, [0; 8]);
        getrandom(&mut name[..], GetRandomFlags::empty())?;
        net::bind(&socket, &address(u64::from_le_bytes(name))?)?;
        net::listen(&socket, BACKLOG)?;
        registry.register(&mut SourceFd(&socket.as_raw_fd()), token, Interest::READABLE)?;
        desk.name.store(u64::from_le_bytes(name), SeqCst);
        desk.lender.store(process::real_pid(), SeqCst);
        Ok(Counter(socket))
    }

    pub fn accept(&self, desk: &Desk) -> Option<Request> {
        let mut callers = std::iter::from_fn(|| net::accept_with(&self.0, FLAGS).ok());
        let socket = callers.find(|socket| is_held_by(socket, desk.asker.load(SeqCst)))?;
        Some(Request { peer: Rank(desk.asked.load(SeqCst)), socket })
    }
}

impl Request {
    pub fn answer(self, permit: u64, lent: &impl AsFd) {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, descriptors) = (SendAncillaryBuffer::new(&mut space), [lent.as_fd()]);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        let bytes = permit.to_le_bytes();
        // If this fails, the rank sees that it was declined.
        let _ =
            net::sendmsg(&self.socket, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL);
    }
}

/// The rank's end of a request.
pub struct Asking {
    pub peer: Rank,
    socket: OwnedFd,
}

impl Asking {
    pub fn new(desk: &Desk, peer: Rank) -> io::Result<Asking> {
        desk.asked.store(peer.0, SeqCst);
        desk.asker.store(process::real_pid(), SeqCst);
        let socket = out_of_the_way(unix_socket()?)?;
        net::connect(&socket, &address(desk.name.load(SeqCst))?)?;
        match is_held_by(&socket, desk.lender.load(SeqCst)) {
            true => Ok(Asking { peer, socket }),
            false => Err(Errno::PERM.into()),
        }
    }

    /// The permit and the socket. `None` until the daemon has answered.
    pub fn poll(&self) -> io::Result<Option<(u64, OwnedFd)>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, mut permit) = (RecvAncillaryBuffer::new(&mut space), [0; 8]);
        let room = &mut [IoSliceMut::new(&mut permit)];
        match net::recvmsg(&self.socket, room, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
            received => received?,
        };
        let lent = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        Ok(Some((u64::from_le_bytes(permit), out_of_the_way(lent.ok_or(Errno::CONNREFUSED)?)?)))
    }
}

//! Nonblocking TCP sockets that remember what the last edge-triggered event said.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use mio::event::Event;
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendAncillaryBuffer, SendFlags, Shutdown};
use socket2::{Domain, Type};
use undying_protocol::control::Settings;
use undying_protocol::{Rank, link};

const BACKLOG: i32 = 4096;
/// A connection whose bytes go unacknowledged for this long is given up and dialed again. TCP by
/// itself would try ever more rarely, and be minutes late in noticing that the network is back.
const SILENCE_LIMIT: Duration = Duration::from_secs(4);

fn listen_at(address: SocketAddr) -> io::Result<TcpListener> {
    let socket =
        socket2::Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // The connections of a dead daemon must not keep its successor off a port.
    socket.set_reuse_address(address.port() != 0)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(TcpListener::from_std(socket.into()))
}

/// On every interface if the job has several hosts, and otherwise on loopback.
pub fn listen(settings: &Settings, rank: Rank) -> io::Result<TcpListener> {
    let is_taken = |error: &io::Error| error.kind() == ErrorKind::AddrInUse;
    let listen_on = |port| match settings.several_hosts {
        false => listen_at((Ipv4Addr::LOCALHOST, port).into()),
        true => match listen_at((Ipv6Addr::UNSPECIFIED, port).into()) {
            Err(error) if !is_taken(&error) => listen_at((Ipv4Addr::UNSPECIFIED, port).into()),
            result => result,
        },
    };
    let Some(ports) = &settings.ports else { return listen_on(0) };
    // Each rank starts at a port of its own, so that few try more than one.
    let turn = ports.clone().cycle().skip(rank.index() % ports.len().max(1)).take(ports.len());
    turn.map(listen_on).find(|result| !result.as_ref().is_err_and(is_taken)).unwrap_or_else(|| {
        let (first, last) = (ports.start(), ports.end());
        let text = format!(
            "every port from {first} to {last} is taken; give --port-range a free port for each \
             rank of a host"
        );
        Err(io::Error::new(ErrorKind::AddrInUse, text))
    })
}

/// Both ends then read the end of the stream, however many processes hold a descriptor.
pub fn shut_down(socket: &impl AsFd) {
    let _ = net::shutdown(socket, Shutdown::Both);
}

/// A socket about which nothing is remembered.
pub struct Wire<'s> {
    socket: BorrowedFd<'s>,
    /// The last write was taken whole.
    pub took_all: bool,
}

impl Wire<'_> {
    pub fn new(socket: &impl AsFd) -> Wire<'_> {
        Wire { socket: socket.as_fd(), took_all: true }
    }
}

/// A call that would block has moved nothing.
#[inline]
fn moved(call: impl FnMut() -> rustix::io::Result<usize>) -> io::Result<usize> {
    match rustix::io::retry_on_intr(call) {
        Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
        Err(Errno::AGAIN) => Ok(0),
        result => Ok(result?),
    }
}

impl link::Socket for Wire<'_> {
    fn is_readable(&self) -> bool {
        true
    }

    fn is_writable(&self) -> bool {
        true
    }

    #[inline]
    fn read(&mut self, pieces: &mut [IoSliceMut]) -> io::Result<usize> {
        moved(|| match pieces {
            [only] => Ok(net::recv(self.socket, &mut only[..], RecvFlags::empty())?.0),
            _ => rustix::io::readv(self.socket, pieces),
        })
    }

    /// A peer's death must not raise a signal in whoever holds the socket.
    #[inline]
    fn write(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        let control = &mut SendAncillaryBuffer::default();
        let count = moved(|| net::sendmsg(self.socket, pieces, control, SendFlags::NOSIGNAL))?;
        self.took_all = count == pieces.iter().map(|piece| piece.len()).sum();
        Ok(count)
    }
}

pub struct Socket {
    stream: TcpStream,
    token: Token,
    is_muted: bool,
    readable: bool,
    writable: bool,
    /// No event will follow, so read until the end shows.
    ending: bool,
}

const INTERESTS: Interest = Interest::READABLE.add(Interest::WRITABLE);

impl Socket {
    pub fn new(mut stream: TcpStream, registry: &Registry, token: Token) -> io::Result<Socket> {
        stream.set_nodelay(true)?;
        socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(SILENCE_LIMIT))?;
        registry.register(&mut stream, token, INTERESTS)?;
        Ok(Socket { stream, token, is_muted: false, readable: true, writable: true, ending: false })
    }

    /// Whether something has answered the call, whoever it is.
    pub fn is_connected(&self) -> bool {
        self.stream.peer_addr().is_ok()
    }

    /// A muted socket raises no events, and is not read.
    pub fn mute(&mut self, is_muted: bool, registry: &Registry) -> io::Result<()> {
        match (self.is_muted, is_muted) {
            (false, false) => return Ok(()),
            (false, true) => registry.deregister(&mut self.stream)?,
            (true, false) => registry.register(&mut self.stream, self.token, INTERESTS)?,
            (true, true) => {}
        }
        (self.is_muted, self.readable, self.writable) = (is_muted, !is_muted, true);
        Ok(())
    }

    pub fn handle_event(&mut self, event: &Event) {
        self.ending |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.ending;
        self.writable |= event.is_writable();
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl link::Socket for Socket {
    fn is_readable(&self) -> bool {
        self.readable
    }

    fn is_writable(&self) -> bool {
        self.writable
    }

    fn read(&mut self, pieces: &mut [IoSliceMut]) -> io::Result<usize> {
        let count = if self.readable { Wire::new(self).read(pieces)? } else { 0 };
        // A short read has emptied the socket, which saves the call that would say so.
        let is_full = count == pieces.iter().map(|piece| piece.len()).sum();
        self.readable = is_full || self.ending && count > 0;
        Ok(count)
    }

    fn write(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        let count = if self.writable { Wire::new(self).write(pieces)? } else { 0 };
        self.writable = count > 0;
        Ok(count)
    }
}

impl Drop for Socket {
    /// Closing is not enough while the rank or a fork holds a copy.
    fn drop(&mut self) {
        shut_down(self);
    }
}

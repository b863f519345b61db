//! Nonblocking TCP sockets that remember what the last edge-triggered event said.

use std::io::{self, ErrorKind, IoSlice, Read};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::time::Duration;

use mio::event::Event;
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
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

pub struct Socket {
    stream: TcpStream,
    readable: bool,
    writable: bool,
    /// No event will follow, so read until the end shows.
    ending: bool,
}

/// A call that would block has moved nothing, and clears `ready`.
fn moved(ready: &mut bool, mut call: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    while *ready {
        match call() {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => *ready = false,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result,
        }
    }
    Ok(0)
}

impl Socket {
    pub fn new(mut stream: TcpStream, registry: &Registry, token: Token) -> io::Result<Socket> {
        stream.set_nodelay(true)?;
        socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(SILENCE_LIMIT))?;
        registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Socket { stream, readable: true, writable: true, ending: false })
    }

    /// Whether something has answered the call, whoever it is.
    pub fn is_connected(&self) -> bool {
        self.stream.peer_addr().is_ok()
    }

    /// Both ends then read the end of the stream.
    pub fn shut_down(&self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }

    pub fn handle_event(&mut self, event: &Event) {
        self.ending |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.ending;
        self.writable |= event.is_writable();
    }
}

impl link::Socket for Socket {
    fn is_readable(&self) -> bool {
        self.readable
    }

    fn is_writable(&self) -> bool {
        self.writable
    }

    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let count = moved(&mut self.readable, || self.stream.read(room))?;
        // A short read has emptied the socket, which saves the call that would say so.
        self.readable &= count == room.len() || self.ending;
        Ok(count)
    }

    fn write(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        let socket = socket2::SockRef::from(&self.stream);
        moved(&mut self.writable, || socket.send_vectored_with_flags(pieces, NO_SIGPIPE))
    }
}

/// `MSG_NOSIGNAL`: a peer's death must not raise a signal in whoever holds the socket.
const NO_SIGPIPE: i32 = rustix::net::SendFlags::NOSIGNAL.bits() as i32;

impl Drop for Socket {
    /// Closing is not enough while a fork holds a copy.
    fn drop(&mut self) {
        self.shut_down();
    }
}

//! Nonblocking TCP sockets that remember what the last edge-triggered event said.

use std::io::{self, ErrorKind, IoSlice, Read};
use std::net::{Ipv4Addr, Shutdown, SocketAddr};

use mio::event::Event;
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use socket2::{Domain, Type};
use undying_protocol::link;

const BACKLOG: i32 = 4096;

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

pub fn listen() -> io::Result<TcpListener> {
    let socket = socket2::Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
    socket.bind(&loopback(0).into())?;
    socket.listen(BACKLOG)?;
    Ok(TcpListener::from_std(socket.into()))
}

/// Begins a connection. Until it is made, reads and writes move nothing.
pub fn dial(port: u16) -> io::Result<TcpStream> {
    TcpStream::connect(loopback(port))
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
        registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Socket { stream, readable: true, writable: true, ending: false })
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

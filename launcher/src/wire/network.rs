//! This host's addresses, and finding one at which the launcher answers.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::ops::RangeInclusive;
use std::sync::mpsc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use super::handshake::{self, Key};

const BACKLOG: i32 = 4096;
/// How long each address has to itself before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(15);

/// The addresses that other hosts may be able to reach, IPv4 first.
pub fn addresses(iface: Option<&str>) -> io::Result<Vec<IpAddr>> {
    let is_wanted = |found: &if_addrs::Interface| match iface {
        Some(name) => found.name == name,
        None => !found.is_loopback() && found.is_oper_up(),
    };
    let interfaces = if_addrs::get_if_addrs()?.into_iter().filter(is_wanted);
    let is_routable = |ip: &IpAddr| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    let mut found: Vec<_> = interfaces.map(|it| it.ip()).filter(is_routable).collect();
    found.sort_by_key(IpAddr::is_ipv6);
    match iface.filter(|_| found.is_empty()) {
        Some(name) => {
            Err(io::Error::other(format!("it has no interface {name:?} with an address")))
        }
        None => Ok(found),
    }
}

/// Listens where all of `addresses` lead.
pub fn listen(addresses: &[IpAddr], ports: Option<RangeInclusive<u16>>) -> io::Result<TcpListener> {
    let ip = match addresses {
        [only] => *only,
        _ if addresses.iter().any(IpAddr::is_ipv6) => Ipv6Addr::UNSPECIFIED.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    for port in ports.unwrap_or(0..=0) {
        let address = SocketAddr::new(ip, port);
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        if ip.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        match socket.bind(&address.into()).and_then(|()| socket.listen(BACKLOG)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            other => return other.map(|()| socket.into()),
        }
    }
    Err(io::Error::other("every port of --port-range is in use"))
}

/// How to reach a launcher.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contact {
    pub addresses: Vec<IpAddr>,
    pub port: u16,
    pub key: Key,
    pub who: u32,
}

impl Contact {
    /// One attempt. A launcher that is only stopped is waited for, as long as its host answers.
    pub fn dial(&self, address: IpAddr, limit: Duration) -> io::Result<TcpStream> {
        let stream = TcpStream::connect_timeout(&(address, self.port).into(), limit)?;
        let second = Duration::from_secs(1);
        let probes = TcpKeepalive::new().with_time(second).with_interval(second).with_retries(2);
        SockRef::from(&stream).set_tcp_keepalive(&probes)?;
        SockRef::from(&stream).set_tcp_user_timeout(Some(3 * second))?;
        if !handshake::call(&stream, &self.key, self.who)? {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        SockRef::from(&stream).set_tcp_user_timeout(None)?;
        SockRef::from(&stream).set_keepalive(false)?;
        Ok(stream)
    }

    /// The first of the addresses at which the launcher answers.
    pub fn find(&self) -> io::Result<TcpStream> {
        let (sender, attempts) = mpsc::channel();
        let mut failure = io::Error::from(io::ErrorKind::TimedOut);
        let mut open = 0;
        for (index, &address) in self.addresses.iter().enumerate() {
            let (contact, sender) = (self.clone(), sender.clone());
            std::thread::Builder::new()
                .spawn(move || sender.send(contact.dial(address, PATIENCE)))?;
            open += 1;
            let is_last = index + 1 == self.addresses.len();
            while open > 0
                && let Ok(attempt) =
                    attempts.recv_timeout(if is_last { PATIENCE } else { HEAD_START })
            {
                match attempt {
                    Ok(stream) => return Ok(stream),
                    Err(error) => (failure, open) = (error, open - 1),
                }
            }
        }
        Err(failure)
    }
}

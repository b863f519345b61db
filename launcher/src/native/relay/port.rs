//! Keeping other users away from a PMI port. The protocol has no secret, so the kernel is asked.

use std::net::{SocketAddr, TcpStream};

use undying_os::machine;

/// As `/proc/net/tcp` writes it.
fn spelled(address: SocketAddr) -> Option<String> {
    let SocketAddr::V4(address) = address else { return None };
    Some(format!("{:08X}:{:04X}", u32::from_ne_bytes(address.ip().octets()), address.port()))
}

fn user_at_other_end(socket: &TcpStream) -> Option<u32> {
    let (theirs, ours) = (spelled(socket.peer_addr().ok()?)?, spelled(socket.local_addr().ok()?)?);
    machine::read("/proc/net/tcp").lines().find_map(|line| {
        const ESTABLISHED: &str = "01";
        let fields: Vec<_> = line.split_whitespace().collect();
        (fields.get(1..4)? == [&theirs, &ours, ESTABLISHED]).then(|| fields.get(7)?.parse().ok())?
    })
}

pub fn is_from_this_user(socket: &TcpStream) -> bool {
    // The table is read in pieces, and a line can slip between two while sockets come and go.
    (0..3).find_map(|_| user_at_other_end(socket)) == Some(rustix::process::geteuid().as_raw())
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn only_a_live_socket_of_ours_passes() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let caller = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (answered, _) = listener.accept().unwrap();
        assert!(is_from_this_user(&answered));
        drop(caller);
        assert!(!is_from_this_user(&answered));
    }
}

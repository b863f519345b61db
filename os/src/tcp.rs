//! What the kernel knows of the other end of a TCP connection.

use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::time::Duration;

/// The kernel keeps its times to about this.
const GRAIN: Duration = Duration::from_millis(10);

/// Whether the other end's kernel has answered within `span`, whatever its process is doing. One
/// whose buffer is full is asked less often, and counts as long as it has answered the last time.
pub fn is_answering(socket: &TcpStream, span: Duration) -> bool {
    // SAFETY: all zeros is a `tcp_info`, and the kernel writes no more than its size.
    let (status, info) = unsafe {
        let (mut info, mut size) =
            (std::mem::zeroed::<libc::tcp_info>(), size_of::<libc::tcp_info>() as u32);
        let room = (&raw mut info).cast();
        (
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                room,
                &mut size,
            ),
            info,
        )
    };
    let is_full = info.tcpi_backoff > 0 && info.tcpi_unacked == 0 && info.tcpi_probes == 0;
    status == 0
        && (is_full || Duration::from_millis(info.tcpi_last_ack_recv.into()) <= span + GRAIN)
}

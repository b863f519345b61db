//! A link copies a stream from one daemon to another, in each direction, over one connection.
//!
//! [`Link`] says when to connect and which connection to keep, a [`Handshake`] opens each
//! connection, and frames follow. No frame is acknowledged: a new connection starts with how far
//! each side has received, and the other replays its log from there.

mod channel;
mod connection;
mod frame;
mod handshake;
mod inbox;
mod outbox;
mod reconnect;

pub use channel::{Channel, STAGING_BYTES, Station};
pub use connection::{Connection, Peer, Socket};
pub use frame::{EncodedHeader, HEADER_BYTES, Header, MAX_FRAME_BYTES};
pub use handshake::{Credentials, Handshake, Nonce, Proven, Side};
pub use inbox::{Collected, Inbox, Intake};
pub use outbox::Sent;
pub use reconnect::Link;

/// Why a connection is closed. Nothing else is harmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("the peer does not speak this version of the protocol")]
    Foreign,
    #[error("the connection is between other ranks")]
    Misdirected,
    #[error("the peer does not know the job's secret")]
    WrongSecret,
    #[error("the peer has been replaced by a later incarnation")]
    Stale,
    #[error("both sides connected at once, and the other connection is kept")]
    Crossed,
    #[error("a frame was damaged on its way")]
    Damaged,
    #[error("a frame does not continue the stream")]
    OutOfPlace,
    #[error("the peer asks for part of the log that is gone")]
    Gone,
}

impl LinkError {
    pub fn of(error: &std::io::Error) -> Option<LinkError> {
        error.get_ref()?.downcast_ref().copied()
    }
}

impl From<LinkError> for std::io::Error {
    fn from(error: LinkError) -> std::io::Error {
        std::io::Error::new(std::io::ErrorKind::InvalidData, error)
    }
}

/// Takes the next fixed-size field off a message whose size is known to hold it.
fn field<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    let (field, rest) = bytes.split_first_chunk().expect("the message holds all of its fields");
    *bytes = rest;
    *field
}

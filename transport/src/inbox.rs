//! The local copy of the stream that one peer sends.

use std::sync::Arc;

use undying_log::{Pool, Writer};
use undying_protocol::link::{Frame, LinkError};
use undying_protocol::stream::{StreamId, StreamWriter};
use undying_protocol::{Position, Rank};

pub struct Inbox(Writer);

impl Inbox {
    /// Continues what earlier incarnations received.
    pub fn reopen(pool: Arc<Pool>, peer: Rank) -> Inbox {
        let mut writer = Writer::new(pool, StreamId::From(peer));
        writer.reopen();
        Inbox(writer)
    }

    pub fn received(&self) -> Position {
        self.0.tail()
    }

    /// Publishes the frame's flits, at the positions that they have in the sender's log.
    pub fn scatter(&mut self, frame: Frame) -> Result<(), LinkError> {
        if frame.follows != self.received() || !self.0.place_at(frame.start, frame.bytes.len()) {
            return Err(LinkError::OutOfPlace);
        }
        for (word, body) in frame.records() {
            self.0.append(word, |room| room.copy_from_slice(body));
        }
        Ok(())
    }
}

//! The local copy of the stream that one peer sends.

use super::{Frame, LinkError};
use crate::Position;
use crate::stream::StreamWriter;

pub trait Inbox: StreamWriter {
    /// Makes the next `size` bytes of records land at `start`, as in the stream that this one
    /// copies. False if no writer could have put them there.
    ///
    /// Sizes alone do not decide it: a writer may close a segment and die, and its successor may
    /// go on with a record that would have fitted.
    fn place_at(&mut self, start: Position, size: usize) -> bool;

    /// Publishes the frame's flits, at the positions that they have in the sender's log.
    fn scatter(&mut self, frame: Frame) -> Result<(), LinkError> {
        if frame.follows != self.tail() || !self.place_at(frame.start, frame.bytes.len()) {
            return Err(LinkError::OutOfPlace);
        }
        for (word, body) in frame.records() {
            self.append(word, |room| room.copy_from_slice(body));
        }
        Ok(())
    }
}

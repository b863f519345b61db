//! Taking in a private context's messages in the background, with no receive posted.
//!
//! A message stays pending until all of it has been copied, so a checkpoint may come at any moment.
//! Nothing is numbered or logged: the order of each lane must be all that matters to the caller.

use super::{Endpoint, Medium};
use crate::message::{Flits, Logged};
use crate::stream::StreamReader;
use crate::{Buffer, Class, Context, Envelope, Pattern, Rank, Sequence};

const CLASSES: [Class; 2] = [Class::Point, Class::Background];

/// For each class, what has been copied of one source's oldest message. It may be dropped at will.
#[derive(Clone, Default)]
pub struct Intake([Option<(Flits, Vec<u8>)>; CLASSES.len()]);

pub enum Taken {
    Message(Vec<u8>),
    /// No message is whole yet, but something was read.
    Moved,
    Nothing,
}

/// Fresh pages cost more than the copy, so a buffer of about the right size is used again.
#[inline]
fn room_for(Logged { header, .. }: &Logged, spare: &mut Vec<u8>) -> Vec<u8> {
    match (header.size..=2 * header.size).contains(&spare.capacity()) {
        true => std::mem::take(spare),
        false => Vec::with_capacity(header.size),
    }
}

/// Says whether there was anything.
#[inline]
fn copy_published(flits: &mut Flits, reader: &mut impl StreamReader, bytes: &mut Vec<u8>) -> bool {
    let before = flits.offset();
    let mut store = |offset: usize, piece: &[u8]| {
        bytes.truncate(offset);
        bytes.extend_from_slice(piece);
    };
    while flits.advance(reader, &mut store).is_some() {}
    flits.offset() > before
}

impl<M: Medium, B: Buffer> Endpoint<M, B> {
    /// One step towards the next message that `source` sent in `context`. It may use up `spare`.
    #[inline]
    pub fn take_unasked(
        &mut self,
        source: Rank,
        context: Context,
        intake: &mut Intake,
        spare: &mut Vec<u8>,
    ) -> Taken {
        let (mut moved, mut is_behind) = (false, false);
        for (class, copy) in CLASSES.into_iter().zip(&mut intake.0) {
            let pattern = Pattern { source: Some(source), context, tag: None, class };
            let Some(id) = self.pending.find(&pattern) else { continue };
            let message = *self.pending.get(id);
            let (flits, bytes) =
                copy.get_or_insert_with(|| (message.flits(), room_for(&message, spare)));
            moved |= copy_published(flits, &mut self.inbound[source.index()].reader, bytes);
            if let Some((flits, bytes)) = copy.take_if(|(flits, _)| flits.is_complete()) {
                self.pending.claim(id);
                self.pending.remove(id);
                self.complete_flits(&message, &flits);
                return Taken::Message(bytes);
            }
            is_behind = true;
        }
        let inbound = &mut self.inbound[source.index()];
        let Some(next) = Logged::find(&mut inbound.reader, source, &mut inbound.cursor) else {
            return if moved { Taken::Moved } else { Taken::Nothing };
        };
        let envelope = next.header.envelope;
        let is_ours = envelope.context == context && CLASSES.contains(&envelope.class);
        if is_behind || !is_ours || !next.is_whole() {
            self.take_in(source);
            return Taken::Moved;
        }
        let (mut flits, mut bytes) = (next.flits(), room_for(&next, spare));
        copy_published(&mut flits, &mut inbound.reader, &mut bytes);
        self.complete_flits(&next, &flits);
        Taken::Message(bytes)
    }

    /// Opens a background lane whose count the caller keeps, as it must if checkpoints may cut it.
    pub fn reopen_lane(&mut self, envelope: &Envelope, next: Sequence) {
        let lanes = self.background.entry((envelope.context, envelope.tag)).or_default();
        lanes.insert(envelope.peer, next);
    }
}

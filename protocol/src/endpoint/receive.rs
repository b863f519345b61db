//! Receiving. A stream is read only while some receive or probe could want what comes next, and
//! a payload is copied once, from the sender's log to its destination.

use super::send::receipt;
use super::{Endpoint, Medium};
use crate::determinant::Fate;
use crate::label::Label;
use crate::matching::PendingId;
use crate::message::{Flits, Header, Logged};
use crate::notes::{LISTED, Wait};
use crate::stream::StreamReader;
use crate::{Buffer, Class, Pattern, Position, Posting, Rank, Sequence, Tag};

/// How far a reader gets before it publishes its position again.
const PUBLISH_EVERY: usize = 64 << 10;
/// How many messages one look at a stream takes in, so that a flood cannot starve other streams.
const BATCH: usize = 64;

/// Names a receive until it is taken or abandoned. Its value depends on timing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(usize);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Completion {
    pub source: Rank,
    pub tag: Tag,
    /// The size that was sent. If it is above the buffer's capacity, the rest was dropped.
    pub size: usize,
    pub cancelled: bool,
    pub label: Label,
}

impl Completion {
    #[inline]
    fn of(header: &Header) -> Completion {
        let Header { envelope, size, label, .. } = *header;
        Completion { source: envelope.peer, tag: envelope.tag, size, cancelled: false, label }
    }
}

/// The outcome of [`Endpoint::receive_directly`].
pub enum Direct {
    Done(Completion),
    NotYet,
    /// The receive must be posted like any other.
    MustPost,
}

#[derive(Clone)]
pub(super) struct Inbound<R> {
    pub(super) reader: R,
    /// Every message that starts before this is matched or pending.
    pub(super) cursor: Position,
    published: Position,
    /// The end of the last flit received. It passes `cursor` if other messages lie among the flits.
    received: Position,
}

impl<R> Inbound<R> {
    pub(super) fn new(reader: R) -> Self {
        Inbound {
            reader,
            cursor: Position::START,
            published: Position::START,
            received: Position::START,
        }
    }
}

#[derive(Clone)]
pub(super) struct Receive<B> {
    buffer: B,
    state: State,
    /// Nobody will take the result.
    abandoned: bool,
    record: Recorded,
}

/// What the matches say of a receive.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Recorded {
    /// It is not one that the program can cancel.
    Never,
    NotYet(Posting),
    /// It matches, in every life from now on.
    AsMatched,
}

#[derive(Clone)]
enum State {
    Posted(Pattern, Posting),
    /// Its cancel is stored, so it matches nothing.
    Doomed,
    Arriving(Logged, Flits),
    Done(Completion),
}

#[inline(always)]
fn copy_published(flits: &mut Flits, reader: &mut impl StreamReader, buffer: &mut impl Buffer) {
    let capacity = buffer.capacity();
    let mut store = |offset: usize, bytes: &[u8]| {
        if offset < capacity {
            buffer.write(offset, &bytes[..bytes.len().min(capacity - offset)]);
        }
    };
    while flits.advance(reader, &mut store).is_some() {}
}

#[inline(always)]
fn copy_whole(at: Position, size: usize, reader: &mut impl StreamReader, buffer: &mut impl Buffer) {
    let size = size.min(buffer.capacity());
    if size > 0 {
        reader.view(
            at,
            size,
            #[inline(always)]
            |bytes| buffer.write(0, bytes),
        );
    }
}

impl<M: Medium, B: Buffer> Endpoint<M, B> {
    #[inline(always)]
    pub fn post(&mut self, pattern: Pattern, buffer: B) -> Ticket {
        let posting = self.take_posting(&pattern);
        let fate = self.fate(&pattern, posting);
        let record = match fate {
            Some(Fate::Matched(_)) => Recorded::AsMatched,
            None if pattern.class == Class::Point => Recorded::NotYet(posting),
            _ => Recorded::Never,
        };
        let key = self.receives.insert(Receive {
            buffer,
            state: State::Doomed,
            abandoned: false,
            record,
        });
        let pattern = match fate {
            Some(Fate::Cancelled) => return Ticket(key),
            Some(Fate::Matched(source)) => pattern.bound_to(source),
            None => pattern,
        };
        if let Some(id) = self.pending.find(&pattern) {
            self.bind_pending(key, pattern, posting, id);
        } else {
            self.receives[key].state = State::Posted(pattern, posting);
            self.posted.insert(key, pattern, posting);
        }
        Ticket(key)
    }

    #[inline(never)]
    fn bind_pending(&mut self, key: usize, pattern: Pattern, posting: Posting, id: PendingId) {
        self.pending.claim(id);
        let message = self.pending.remove(id);
        self.bind(key, &pattern, posting, message);
    }

    /// When a nonblocking collective posts depends on timing, so it only borrows the next number.
    #[inline]
    fn take_posting(&mut self, pattern: &Pattern) -> Posting {
        let posting = self.next_posting;
        self.next_posting.0 += u64::from(pattern.class != Class::Background);
        posting
    }

    #[inline]
    fn fate(&mut self, pattern: &Pattern, posting: Posting) -> Option<Fate> {
        if pattern.class == Class::Background { None } else { self.matches.recall(posting) }
    }

    /// Receives a small message that is next in its stream, without touching any queue.
    #[inline(always)]
    pub fn receive_directly(&mut self, pattern: &Pattern, buffer: &mut B) -> Direct {
        let is_contested = match pattern.source {
            Some(source) => self.posted.awaits(source),
            // An earlier life may have bound the wildcard.
            None => !self.posted.is_empty() || self.matches.has_unclaimed(),
        };
        if is_contested || self.pending.find(pattern).is_some() {
            return Direct::MustPost;
        }
        let Some(source) = pattern.source.or_else(|| self.next_with_news()) else {
            return Direct::NotYet;
        };
        let inbound = &mut self.inbound[source.index()];
        let Some(message) = Logged::find(&mut inbound.reader, source, &mut inbound.cursor) else {
            return Direct::NotYet;
        };
        let Some(payload) = message.payload().filter(|_| pattern.accepts(&message.header.envelope))
        else {
            return Direct::MustPost;
        };
        copy_whole(payload, message.header.size, &mut inbound.reader, buffer);
        let posting = self.take_posting(pattern);
        // An earlier life may have posted it.
        self.fate(pattern, posting);
        if pattern.source.is_none() {
            self.matches.store(posting, Fate::Matched(source));
        }
        self.acknowledge(&message.header);
        Direct::Done(self.complete(&message.header, message.first.end()))
    }

    /// The next source, in turn, whose stream has a message that has not been looked at.
    #[inline(never)]
    fn next_with_news(&mut self) -> Option<Rank> {
        (0..self.inbound.len()).find_map(|_| {
            let source = self.next_favoured();
            let inbound = &mut self.inbound[source.index()];
            Logged::find(&mut inbound.reader, source, &mut inbound.cursor).map(|_| source)
        })
    }

    /// Whether there is anything from `source` that a receive with `pattern` would have to look at.
    #[inline]
    pub fn has_news(&mut self, source: Rank, pattern: &Pattern) -> bool {
        let inbound = &mut self.inbound[source.index()];
        inbound.reader.record(inbound.cursor).is_some() || self.pending.find(pattern).is_some()
    }

    #[inline]
    pub fn is_done(&self, ticket: Ticket) -> bool {
        matches!(self.receives[ticket.0].state, State::Done(_))
    }

    /// The result of a receive, which stays until it is taken.
    #[inline]
    pub fn completion(&self, ticket: Ticket) -> Option<Completion> {
        match self.receives[ticket.0].state {
            State::Done(completion) => Some(completion),
            _ => None,
        }
    }

    /// Ends a receive that is done, and gives back its buffer.
    #[inline(always)]
    pub fn take_with_buffer(&mut self, ticket: Ticket) -> (Completion, B) {
        let completion = self.completion(ticket).expect("only a finished receive is taken");
        (completion, self.receives.remove(ticket.0).buffer)
    }

    #[inline(always)]
    pub fn take(&mut self, ticket: Ticket) -> Completion {
        self.take_with_buffer(ticket).0
    }

    /// Lets a receive finish unobserved.
    pub fn abandon(&mut self, ticket: Ticket) {
        match self.is_done(ticket) {
            true => drop(self.receives.remove(ticket.0)),
            false => self.receives[ticket.0].abandoned = true,
        }
    }

    /// Cancels a receive unless it has matched. Its completion says which.
    ///
    /// Each cancel is also logged as a poll, so that a replay knows it to be decided: one that came
    /// too late has no fate, and after a line its message may not have come again yet.
    pub fn cancel(&mut self, ticket: Ticket) {
        if self.outcomes.is_replaying() {
            self.outcomes.replay(&mut Vec::new());
        } else {
            // An earlier incarnation may have matched it, and sent a receipt, without a record.
            while matches!(self.receives[ticket.0].state, State::Posted(..)) && self.progress() {}
            // After the loss of a host, the message that it matched may not have come again yet.
            let Receive { state, record, .. } = &mut self.receives[ticket.0];
            if let State::Posted(_, posting) = *state
                && *record != Recorded::AsMatched
            {
                *record = Recorded::Never;
                self.matches.store(posting, Fate::Cancelled);
                self.posted.remove(ticket.0);
                self.receives[ticket.0].state = State::Doomed;
            }
            self.outcomes.store(&[]);
        }
        if let state @ State::Doomed = &mut self.receives[ticket.0].state {
            *state = State::Done(Completion { cancelled: true, ..Default::default() });
        }
    }

    /// The earliest message that a receive with `pattern` would get, if it has arrived.
    pub fn peek(&mut self, pattern: &Pattern) -> Option<(PendingId, Completion)> {
        let mut found = self.pending.find(pattern);
        let sources = if pattern.source.is_some() { 1 } else { self.inbound.len() };
        for _ in 0..sources {
            if found.is_some() {
                break;
            }
            let source = pattern.source.unwrap_or_else(|| self.next_favoured());
            while found.is_none() && self.take_in(source) {
                found = self.pending.find(pattern);
            }
        }
        found.map(|id| (id, Completion::of(&self.pending.get(id).header)))
    }

    /// Reserves a message that was just peeked at for [`Endpoint::post_claimed`].
    pub fn claim(&mut self, id: PendingId) {
        self.pending.claim(id);
    }

    pub fn post_claimed(&mut self, id: PendingId, buffer: B) -> Ticket {
        let (state, record) = (State::Doomed, Recorded::Never);
        let key = self.receives.insert(Receive { buffer, state, abandoned: false, record });
        let message = self.pending.remove(id);
        self.start_transfer(key, message);
        Ticket(key)
    }

    /// Takes in what the waiting receives could want. True if anything moved.
    #[inline]
    pub fn progress(&mut self) -> bool {
        let mut moved = false;
        let mut index = 0;
        while let Some(&key) = self.transfers.get(index) {
            let (advanced, finished) = self.advance_transfer(key);
            moved |= advanced;
            match finished {
                true => drop(self.transfers.swap_remove(index)),
                false => index += 1,
            }
        }
        for _ in 0..self.inbound.len() {
            if !self.posted.awaits_any_source() {
                break;
            }
            let source = self.next_favoured();
            moved |= self.take_in_awaited(source);
        }
        index = 0;
        while let Some(source) = self.posted.named_source(index) {
            moved |= self.take_in_awaited(source);
            index += 1;
        }
        moved
    }

    fn next_favoured(&mut self) -> Rank {
        self.favoured = if self.favoured + 1 == self.inbound.len() { 0 } else { self.favoured + 1 };
        Rank(self.favoured as u32)
    }

    #[inline]
    fn take_in_awaited(&mut self, source: Rank) -> bool {
        let mut taken = 0;
        while taken < BATCH && self.posted.awaits(source) && self.take_in(source) {
            taken += 1;
        }
        taken > 0
    }

    /// Matches or queues the next message from `source`. False if there is none.
    #[inline(always)]
    pub(super) fn take_in(&mut self, source: Rank) -> bool {
        let inbound = &mut self.inbound[source.index()];
        let Some(message) = Logged::find(&mut inbound.reader, source, &mut inbound.cursor) else {
            return false;
        };
        inbound.cursor = message.first.end();
        match self.posted.find(&message.header.envelope) {
            Some(key) => {
                let State::Posted(pattern, posting) = self.receives[key].state else {
                    unreachable!("only posted receives are in the queues");
                };
                self.posted.remove(key);
                self.bind(key, &pattern, posting, message);
            }
            None => drop(self.pending.insert(message)),
        }
        true
    }

    /// Moves each cursor past every flit that was received, so that a prologue can end there.
    pub(super) fn take_in_passed(&mut self) {
        for source in Rank::all(self.ranks()) {
            let received = self.inbound[source.index()].received;
            while self.inbound[source.index()].cursor < received && self.take_in(source) {}
        }
    }

    #[inline(always)]
    fn bind(&mut self, key: usize, pattern: &Pattern, posting: Posting, message: Logged) {
        if pattern.source.is_none() {
            self.matches.store(posting, Fate::Matched(message.header.envelope.peer));
            self.receives[key].record = Recorded::AsMatched;
        }
        self.start_transfer(key, message);
    }

    #[inline(always)]
    fn start_transfer(&mut self, key: usize, message: Logged) {
        let Receive { buffer, state, abandoned, .. } = &mut self.receives[key];
        let Some(payload) = message.payload().filter(|_| !*abandoned) else {
            return self.start_arrival(key, message);
        };
        let reader = &mut self.inbound[message.header.envelope.peer.index()].reader;
        copy_whole(payload, message.header.size, reader, buffer);
        *state = State::Done(Completion::of(&message.header));
        self.acknowledge(&message.header);
        self.complete(&message.header, message.first.end());
    }

    #[inline(never)]
    fn start_arrival(&mut self, key: usize, message: Logged) {
        self.receives[key].state = State::Arriving(message, message.flits());
        self.acknowledge(&message.header);
        if !self.advance_transfer(key).1 {
            self.transfers.push(key);
        }
    }

    #[inline]
    fn acknowledge(&mut self, header: &Header) {
        if header.synchronous {
            self.send_receipt(header.envelope.peer, header.sequence);
        }
    }

    #[inline(never)]
    fn send_receipt(&mut self, peer: Rank, sequence: Sequence) {
        if self.medium.may_lose_host() && !self.medium.is_before_jump() {
            self.record_matches_from(peer);
        }
        self.send(receipt(peer, sequence), [].as_slice());
    }

    /// A receipt shows its sender that these receives have matched. A life on another host gets their
    /// messages later than this one did, and must not cancel them meanwhile.
    #[cold]
    fn record_matches_from(&mut self, source: Rank) {
        for (_, receive) in &mut self.receives {
            let matched = match receive.state {
                State::Arriving(message, _) => message.header.envelope.peer,
                State::Done(completion) => completion.source,
                State::Posted(..) | State::Doomed => continue,
            };
            if let Recorded::NotYet(posting) = receive.record
                && matched == source
            {
                self.matches.store(posting, Fate::Matched(source));
                receive.record = Recorded::AsMatched;
            }
        }
    }

    /// Copies what has arrived. Says whether there was any, and whether that was all.
    fn advance_transfer(&mut self, key: usize) -> (bool, bool) {
        let Receive { buffer, state, abandoned, .. } = &mut self.receives[key];
        let State::Arriving(message, flits) = state else { unreachable!("a transfer is arriving") };
        let before = flits.offset();
        copy_published(
            flits,
            &mut self.inbound[message.header.envelope.peer.index()].reader,
            buffer,
        );
        if !flits.is_complete() {
            return (flits.offset() > before, false);
        }
        let (message, flits) = (*message, *flits);
        *state = State::Done(Completion::of(&message.header));
        if *abandoned {
            self.receives.remove(key);
        }
        self.complete_flits(&message, &flits);
        (true, true)
    }

    #[inline]
    pub(super) fn complete_flits(&mut self, Logged { header, first }: &Logged, flits: &Flits) {
        let received = &mut self.inbound[header.envelope.peer.index()].received;
        *received = flits.end().max(*received);
        self.complete(header, flits.adjacent_end().unwrap_or(first.end()));
    }

    #[inline(always)]
    fn complete(&mut self, header: &Header, end: Position) -> Completion {
        self.medium.received(header);
        self.traffic.received += 1;
        self.traffic.received_bytes += header.size as u64;
        let source = header.envelope.peer;
        let inbound = &mut self.inbound[source.index()];
        inbound.cursor = inbound.cursor.max(end);
        if inbound.cursor >= inbound.published.plus(PUBLISH_EVERY) {
            self.publish_consumed(source);
        }
        Completion::of(header)
    }

    pub(super) fn publish_consumed(&mut self, source: Rank) {
        let inbound = &mut self.inbound[source.index()];
        inbound.published = inbound.cursor;
        self.medium.consumed(source, self.oldest_needed(source));
    }

    /// How far each message from `source` that is still arriving has been copied.
    fn arriving_from(&self, source: Rank) -> impl Iterator<Item = Position> {
        self.transfers.iter().filter_map(move |&key| match self.receives.get(key)?.state {
            State::Arriving(message, flits) if message.header.envelope.peer == source => {
                Some(flits.end())
            }
            _ => None,
        })
    }

    pub(super) fn oldest_needed(&self, source: Rank) -> Position {
        self.arriving_from(source)
            .chain(self.pending.oldest(source))
            .fold(self.inbound[source.index()].cursor, Ord::min)
    }

    pub(super) fn furthest_read(&self, source: Rank) -> Position {
        let inbound = &self.inbound[source.index()];
        self.arriving_from(source).fold(inbound.cursor.max(inbound.received), Ord::max)
    }

    /// What the endpoint knows of a wait in a call that is looking for `awaited` without posting it.
    pub fn describe_wait(&self, awaited: Option<Pattern>) -> Wait {
        let posted = self.receives.iter().filter_map(|(_, receive)| match receive.state {
            State::Posted(pattern, _) => Some(pattern),
            State::Arriving(message, _) => Some(Pattern::exactly(&message.header.envelope)),
            State::Doomed | State::Done(_) => None,
        });
        let wanted = awaited.into_iter().chain(posted);
        Wait {
            wanted: wanted.clone().take(LISTED).collect(),
            wanted_count: wanted.count(),
            pending: self.pending.iter().take(LISTED).map(|message| message.header).collect(),
            pending_count: self.pending.iter().count(),
            unread: self.inbound.iter().map(|inbound| inbound.cursor).collect(),
            ..Wait::default()
        }
    }

    /// Gives the receives that were waiting at the recovery point the fates that they met after it.
    pub(super) fn rebind_posted(&mut self) {
        for (_, receive) in &mut self.receives {
            if let Recorded::NotYet(posting) = receive.record
                && !matches!(receive.state, State::Posted(..))
                && self.matches.recall(posting).is_some()
            {
                receive.record = Recorded::AsMatched;
            }
        }
        let mut waiting: Vec<_> = (self.receives.iter())
            .filter_map(|(key, receive)| match receive.state {
                State::Posted(pattern, posting) => Some((posting, key, pattern)),
                _ => None,
            })
            .collect();
        waiting.sort_unstable_by_key(|&(posting, ..)| posting);
        for &(_, key, _) in &waiting {
            self.posted.remove(key);
        }
        for (posting, key, pattern) in waiting {
            let pattern = match self.fate(&pattern, posting) {
                Some(Fate::Cancelled) => {
                    let receive = &mut self.receives[key];
                    (receive.state, receive.record) = (State::Doomed, Recorded::Never);
                    continue;
                }
                Some(Fate::Matched(source)) => {
                    self.receives[key].record = Recorded::AsMatched;
                    pattern.bound_to(source)
                }
                None => pattern,
            };
            self.receives[key].state = State::Posted(pattern, posting);
            self.posted.insert(key, pattern, posting);
        }
    }
}

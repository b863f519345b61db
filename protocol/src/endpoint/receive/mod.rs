//! Receiving. A stream is read only while some receive or probe could want what comes next, and
//! a payload is copied once, from the sender's log to its destination.

mod arrival;
mod fate;
mod inbound;

use self::arrival::copy_whole;
use self::fate::Recorded;
pub(super) use self::inbound::Inbound;
use super::{Endpoint, Medium};
use crate::determinant::Fate;
use crate::label::Label;
use crate::matching::PendingId;
use crate::message::{Flits, Header, Logged};
use crate::notes::{LISTED, Wait};
use crate::stream::StreamReader;
use crate::{Buffer, Class, Pattern, Posting, Rank, Tag};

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
pub(super) struct Receive<B> {
    buffer: B,
    state: State,
    /// Nobody will take the result.
    abandoned: bool,
    record: Recorded,
}

#[derive(Clone)]
enum State {
    Posted(Pattern, Posting),
    /// Its cancel is stored, so it matches nothing.
    Doomed,
    Arriving(Logged, Flits),
    Done(Completion),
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
}

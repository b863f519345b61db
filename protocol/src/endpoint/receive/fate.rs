//! What timing decides about a receive: whether it is cancelled, and what the log says of its match.

use super::{Completion, Receive, State, Ticket};
use crate::determinant::Fate;
use crate::endpoint::send::receipt;
use crate::endpoint::{Endpoint, Medium};
use crate::message::Header;
use crate::{Buffer, Class, Pattern, Posting, Rank, Sequence};

/// What the matches say of a receive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Recorded {
    /// It is not one that the program can cancel.
    Never,
    NotYet(Posting),
    /// It matches, in every life from now on.
    AsMatched,
}

impl<M: Medium, B: Buffer> Endpoint<M, B> {
    /// When a nonblocking collective posts depends on timing, so it only borrows the next number.
    #[inline]
    pub(super) fn take_posting(&mut self, pattern: &Pattern) -> Posting {
        let posting = self.next_posting;
        self.next_posting.0 += u64::from(pattern.class != Class::Background);
        posting
    }

    #[inline]
    pub(super) fn fate(&mut self, pattern: &Pattern, posting: Posting) -> Option<Fate> {
        if pattern.class == Class::Background { None } else { self.matches.recall(posting) }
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

    #[inline]
    pub(super) fn acknowledge(&mut self, header: &Header) {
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

    /// Gives the receives that were waiting at the recovery point the fates that they met after it.
    pub(in crate::endpoint) fn rebind_posted(&mut self) {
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

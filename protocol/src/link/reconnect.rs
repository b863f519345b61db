//! When to connect to a peer, and which connection to keep.
//!
//! A link has at most one connection. Once it has been used it keeps one up, even while it
//! has nothing new: what was in flight to a daemon that died must go again.

use std::time::{Duration, Instant};

use super::{LinkError, Side};
use crate::{Incarnation, Rank};

const FIRST_REST: Duration = Duration::from_millis(1);
const LONGEST_REST: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Link {
    /// If both sides dial at once, the lower rank's connection is kept.
    wins_ties: bool,
    /// The peer's latest incarnation that is known. The connection, if any, is to this one.
    incarnation: Incarnation,
    port: Option<u16>,
    is_used: bool,
    /// Our side of the connection. A dialed one counts from the moment that it is begun.
    connection: Option<Side>,
    resting_until: Option<Instant>,
    next_rest: Duration,
}

impl Link {
    pub fn new(local: Rank, peer: Rank) -> Link {
        Link {
            wins_ties: local < peer,
            incarnation: Incarnation::default(),
            port: None,
            is_used: false,
            connection: None,
            resting_until: None,
            next_rest: FIRST_REST,
        }
    }

    /// Something has been sent to the peer, now or in an earlier life.
    pub fn handle_use(&mut self) {
        self.is_used = true;
    }

    /// Takes the launcher's word on the peer. On an error, close the link's connection.
    pub fn handle_address(
        &mut self,
        incarnation: Incarnation,
        port: Option<u16>,
    ) -> Result<(), LinkError> {
        if std::mem::replace(&mut self.port, port) != port {
            self.end_rest();
        }
        if incarnation <= self.incarnation {
            return Ok(());
        }
        self.incarnation = incarnation;
        self.connection.take().map_or(Ok(()), |_| Err(LinkError::Stale))
    }

    /// The port to dial now. The new connection is the link's.
    pub fn poll_dial(&mut self, now: impl FnOnce() -> Instant) -> Option<u16> {
        if !self.wants_connection() || self.resting_until.is_some_and(|end| now() < end) {
            return None;
        }
        self.connection = Some(Side::Dialer);
        self.port
    }

    /// The peer has proved itself on a connection. `Ok` makes that the link's: close any other.
    pub fn handle_proof(&mut self, side: Side, incarnation: Incarnation) -> Result<(), LinkError> {
        if incarnation < self.incarnation {
            return Err(LinkError::Stale);
        }
        let crossed = side == Side::Acceptor && self.connection == Some(Side::Dialer);
        if crossed && self.wins_ties && incarnation == self.incarnation {
            return Err(LinkError::Crossed);
        }
        (self.incarnation, self.connection) = (incarnation, Some(side));
        // Its other end may never hear that the connection has broken.
        self.is_used = true;
        self.end_rest();
        Ok(())
    }

    /// The link's connection has failed or ended.
    pub fn handle_closed(&mut self, now: Instant) {
        self.connection = None;
        self.resting_until = Some(now + self.next_rest);
        self.next_rest = LONGEST_REST.min(2 * self.next_rest);
    }

    /// When [`Link::poll_dial`] will have an answer, if nothing else happens.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.resting_until.filter(|_| self.wants_connection())
    }

    fn wants_connection(&self) -> bool {
        self.is_used && self.connection.is_none() && self.port.is_some()
    }

    fn end_rest(&mut self) {
        (self.resting_until, self.next_rest) = (None, FIRST_REST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dialing(local: u32, peer: u32) -> Link {
        let mut link = Link::new(Rank(local), Rank(peer));
        link.handle_address(Incarnation(2), Some(9)).unwrap();
        assert_eq!(link.poll_dial(Instant::now), None, "it opens on first use");
        link.handle_use();
        assert_eq!(link.poll_dial(Instant::now), Some(9));
        assert_eq!(link.poll_dial(Instant::now), None);
        link
    }

    #[test]
    fn of_two_crossed_connections_both_sides_keep_the_same() {
        let offer = |mut link: Link| link.handle_proof(Side::Acceptor, Incarnation(2));
        assert_eq!(offer(dialing(0, 1)), Err(LinkError::Crossed));
        assert_eq!(offer(dialing(1, 0)), Ok(()));
    }

    #[test]
    fn a_later_incarnation_fences_off_the_earlier() {
        let mut link = dialing(0, 1);
        assert_eq!(link.handle_proof(Side::Acceptor, Incarnation(3)), Ok(()));
        assert_eq!(link.handle_proof(Side::Acceptor, Incarnation(2)), Err(LinkError::Stale));
        assert_eq!(link.handle_address(Incarnation(2), Some(9)), Ok(()));
        assert_eq!(link.handle_address(Incarnation(4), None), Err(LinkError::Stale));
    }

    #[test]
    fn an_idle_sender_dials_the_peers_successor_at_once() {
        let (mut link, now) = (dialing(0, 1), Instant::now());
        link.handle_closed(now);
        link.handle_address(Incarnation(3), None).unwrap();
        assert_eq!((link.poll_dial(|| now), link.poll_timeout()), (None, None));
        link.handle_address(Incarnation(3), Some(10)).unwrap();
        assert_eq!(link.poll_dial(|| now), Some(10));
    }

    #[test]
    fn failures_are_retried_ever_more_slowly_up_to_a_limit() {
        let (mut link, mut now) = (dialing(0, 1), Instant::now());
        for attempt in 0..20 {
            link.handle_closed(now);
            assert_eq!(link.poll_dial(|| now), None);
            now += LONGEST_REST.min(FIRST_REST * (1 << attempt));
            assert_eq!(link.poll_timeout(), Some(now));
            assert_eq!(link.poll_dial(|| now), Some(9));
        }
    }
}

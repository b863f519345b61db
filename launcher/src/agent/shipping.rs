//! Telling the launcher all that it would need to start this host's ranks on another.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use undying_log::{Courier, Cutter, Delivered, Host};
use undying_protocol::Rank;
use undying_protocol::file_book::Question;

use super::{Agent, State};
use crate::messages::{Imaging, Joined, Standing, Up};

/// How long determinants wait: the longer, the more of them messages must carry.
const BUSY_INTERVAL: Duration = Duration::from_millis(10);
const IDLE_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Shipping {
    courier: Courier,
    pub shipped: Delivered,
    /// How things stood after each parcel that is not acknowledged yet.
    unacknowledged: VecDeque<Delivered>,
    /// `None` on a job's only host, which ships nothing.
    pub due: Option<Instant>,
}

impl Shipping {
    pub fn new(host: &Arc<Host>) -> Shipping {
        Shipping {
            courier: Courier::new(host.clone(), Cutter::Agent),
            shipped: Delivered::default(),
            unacknowledged: VecDeque::new(),
            due: host.settings.several_hosts.then(Instant::now),
        }
    }

    /// The log has been emptied. Acknowledgements may still come, and now mean nothing.
    pub fn begin_afresh(&mut self, host: &Arc<Host>) {
        let unacknowledged = self.unacknowledged.iter().map(|_| Delivered::default()).collect();
        *self = Shipping { unacknowledged, ..Shipping::new(host) };
    }
}

impl Agent {
    /// Sends the launcher every determinant that has been logged. False if it had them all.
    pub(super) fn ship(&mut self) -> bool {
        if self.shipping.due.is_none() {
            return false;
        }
        let Shipping { courier, shipped, unacknowledged, .. } = &mut self.shipping;
        let has_news = courier.has_news_for(shipped);
        let parcel = has_news.then(|| courier.pack(shipped, usize::MAX));
        let is_lost = matches!(parcel, Some(None));
        let pieces = parcel.flatten().map(|parcel| parcel.pieces).filter(|it| !it.is_empty());
        unacknowledged.extend(pieces.is_some().then(|| shipped.clone()));
        for (&rank, member) in &mut self.members {
            let unreplayable = is_lost || self.host.board(rank).unreplayable.load(SeqCst);
            if !std::mem::replace(&mut member.life.told_unreplayable, unreplayable) && unreplayable
            {
                (self.uplink)(Up::Unreplayable(rank));
            }
        }
        pieces.into_iter().for_each(|pieces| self.tell(Up::Determinants(pieces)));
        has_news
    }

    pub(super) fn ship_if_due(&mut self) {
        if self.shipping.due.is_some_and(|due| due <= Instant::now()) {
            let interval = if self.ship() { BUSY_INTERVAL } else { IDLE_INTERVAL };
            self.shipping.due = Some(Instant::now() + interval);
        }
    }

    pub(super) fn shipment_is_kept(&mut self) {
        for (owner, stream, mark) in
            self.shipping.unacknowledged.pop_front().iter().flat_map(Delivered::marks)
        {
            self.host.set_kept(owner, stream, mark);
        }
    }

    /// Has the launcher answer the rank, if that is waiting, once it has all that came before.
    pub(super) fn ask_launcher(&mut self, rank: Rank, waits: bool, about_files: Option<Question>) {
        self.ship();
        self.tell_standing(rank);
        let incarnation = waits.then_some(self.member(rank).incarnation);
        self.tell(Up::Ask { rank, incarnation, about_files });
    }

    pub(super) fn tell_standing(&mut self, rank: Rank) {
        let journal_key = self.host.board(rank).journal_key.load(SeqCst);
        let is_asked = self.host.orders(rank).image_wanted.load(SeqCst);
        let is_stalled = self.state == State::Stalled;
        let life = self.life(rank);
        let standing = Standing {
            phase: life.phase,
            joined: life.joined_at.map(|marks| Joined { marks, journal_key }),
            acted_early: life.acted_early && life.joined_at.is_none(),
            finalized: life.finalized,
            is_wrapped: life.wrapper.is_some(),
            imaging: match life.imaging {
                Some(_) => Imaging::Writing,
                None if is_asked => Imaging::Asked,
                None => Imaging::Idle,
            },
            image_requests: life.image_requests,
        };
        if !is_stalled && std::mem::replace(&mut life.told, standing) != standing {
            self.tell(Up::Standing(rank, standing));
        }
    }
}

//! Ranks that leave their host, because it is lost or because they are told to.
//!
//! The survivors fence them, and then give up what they hold of them. The new host loads the last
//! line, those messages, and the union of all the determinants that got out.

use undying_protocol::custody::{self, Mark, Piece};
use undying_protocol::ledger::Ledger;
use undying_protocol::message::Flit;
use undying_protocol::stream::StreamId;
use undying_protocol::{Position, Rank, control};

use super::HostId;
use super::custody::{STREAMS, keep_determinants};
use crate::Count;
use crate::machine::Actor;
use crate::streams::Stream;
use crate::world::{Life, Member, World};

pub struct Move {
    ranks: Vec<Rank>,
    stage: Stage,
    /// What survivors have received, by sender and receiver.
    received: Vec<(Rank, Rank, Stream)>,
    carried: Vec<Piece>,
}

enum Stage {
    Unnoticed,
    /// These daemons have not looked at their orders since.
    Fencing(Vec<Rank>),
    /// These hosts have not been heard yet.
    Salvaging(Vec<HostId>),
}

impl Move {
    /// Call when the daemon of `rank` has been round its loop.
    pub fn note_rerouted(&mut self, rank: Rank) {
        if let Stage::Fencing(awaited) = &mut self.stage {
            awaited.retain(|&other| other != rank);
        }
    }
}

/// The determinants in the parcels of `stream` from `at` on.
fn parcels_in(stream: &Stream, at: Position, sender: Rank) -> impl Iterator<Item = Piece> {
    stream.records(at).flat_map(move |(record, body)| match Flit::parse(record, body, sender) {
        Some(Flit::Parcel(bytes)) => control::decode(bytes).expect("a sender encoded it"),
        _ => Vec::new(),
    })
}

impl World {
    pub fn lose_host(&mut self, host: HostId) {
        let (machine, ranks) = (self.machine.clone(), self.machine.map.ranks_on(host));
        if ranks.is_empty() {
            return;
        }
        machine.note(Count::HostsLost, (host, &ranks));
        machine.count(Count::LaterLosses, (self.moves > 0).into());
        let is_in_collective = |rank: &Rank| match &self.members[rank.index()].life {
            Life::Running(process) => process.is_in_collective(),
            _ => false,
        };
        machine.count(Count::LossesInCollectives, ranks.iter().any(is_in_collective).into());
        machine.map.hosts.borrow_mut()[host].is_dead = true;
        self.shipments.retain(|shipment| shipment.host != host);
        if self.moving.is_some() {
            machine.note(Count::LossesTogether, host);
            self.must_restart = true;
        }
        self.begin_move(ranks);
    }

    /// Its host lives, so nothing of the rank is lost.
    pub fn migrate(&mut self, rank: Rank, host: HostId) {
        let machine = self.machine.clone();
        let neighbours = machine.map.ranks_on(host).into_iter();
        let neighbours: Vec<_> = neighbours
            .filter(|&other| other != rank && machine.share_a_host(rank, other))
            .collect();
        let is_held = |&other: &Rank| {
            self.reaches_line((rank, other), (rank, StreamId::To(other)))
                && self.reaches_line((other, rank), (other, StreamId::To(rank)))
        };
        if self.moving.is_some() || self.silent.is_some() || !neighbours.iter().all(is_held) {
            return;
        }
        machine.note(Count::Migrations, rank);
        self.shipments.retain(|shipment| shipment.host != host);
        keep_determinants(&machine, host);
        let history = &mut self.members[rank.index()].history;
        history.show(history.progress());
        for &other in &neighbours {
            let (name, mut streams) = ((other, StreamId::From(rank)), machine.streams.borrow_mut());
            if let Some(sent) = streams.remove(&(rank, StreamId::To(other))) {
                streams.insert(name, sent);
            }
            if streams.contains_key(&(other, StreamId::To(rank))) {
                machine.board(other).destinations.borrow_mut().push(rank);
            }
            let announced = machine.announced(rank, StreamId::To(other));
            machine.mark(name.0, name.1, |marks| marks.announced = announced);
        }
        self.begin_move(vec![rank]);
        for other in neighbours {
            if let Life::Running(process) = &mut self.members[other.index()].life {
                process.endpoint.reroute();
            }
            machine.ring(Actor::Rank(other));
        }
    }

    fn begin_move(&mut self, ranks: Vec<Rank>) {
        self.abandon_cut();
        for &rank in &ranks {
            let mut history = std::mem::take(&mut self.members[rank.index()].history);
            history.forget_unshown();
            self.members[rank.index()] =
                Member { life: Life::Homeless, history, ..Member::default() };
            self.addresses[rank.index()].listener = None;
            self.machine.map.evict(rank);
        }
        self.machine.erase_ranks(|rank| ranks.contains(&rank));
        let (received, carried) = (Vec::new(), Vec::new());
        self.moving = Some(Move { ranks, stage: Stage::Unnoticed, received, carried });
        self.moves += 1;
    }

    /// Whether a copy of what `sender` sent `receiver` still goes back to the last line.
    fn reaches_line(&self, (sender, receiver): (Rank, Rank), copy: (Rank, StreamId)) -> bool {
        let needed = self.machine.held_for_line(sender, receiver);
        self.machine.streams.borrow().get(&copy).is_none_or(|stream| stream.trimmed <= needed)
    }

    pub fn advance_move(&mut self) -> bool {
        let Some(mut moving) = self.moving.take() else { return false };
        let (machine, mut moved) = (self.machine.clone(), true);
        match &mut moving.stage {
            Stage::Unnoticed => {
                for rank in &moving.ranks {
                    let (incarnation, port) = &mut self.addresses[rank.index()].announced;
                    (incarnation.0, *port) = (incarnation.0 + 1, None);
                }
                let survivors = Rank::all(self.plan.ranks).filter(|it| !moving.ranks.contains(it));
                moving.stage = Stage::Fencing(survivors.collect());
                self.ring_all(Actor::Daemon);
            }
            Stage::Fencing(awaited) if !awaited.is_empty() => moved = false,
            Stage::Fencing(_) => moving.stage = Stage::Salvaging(machine.map.in_use()),
            Stage::Salvaging(hosts) => match hosts.pop_if(|host| machine.map.is_reachable(*host)) {
                Some(host) => self.salvage(host, &mut moving),
                None if hosts.is_empty() => {
                    self.arrive(moving);
                    return true;
                }
                None => moved = false,
            },
        }
        self.moving = Some(moving);
        moved
    }

    fn salvage(&mut self, host: HostId, moving: &mut Move) {
        let machine = self.machine.clone();
        // What this host had carried to the lost ranks is gone with their inboxes.
        keep_determinants(&machine, host);
        for receiver in machine.map.ranks_on(host) {
            for &sender in &moving.ranks {
                let inbox = (receiver, StreamId::From(sender));
                if !self.reaches_line((sender, receiver), inbox)
                    || !self.reaches_line((receiver, sender), (receiver, StreamId::To(sender)))
                {
                    self.must_restart = true;
                    if !self.has_waived {
                        machine.violate(format!("rank {receiver} has trimmed what a move needs"));
                    }
                }
                if let Some(copy) = machine.streams.borrow().get(&inbox) {
                    let from = machine.held_for_line(sender, receiver);
                    moving.carried.extend(parcels_in(copy, from, sender));
                    moving.received.push((sender, receiver, copy.clone()));
                }
            }
        }
    }

    fn arrive(&mut self, Move { ranks, received, mut carried, .. }: Move) {
        let machine = self.machine.clone();
        let (some, others) = ranks.split_at(machine.below(ranks.len()));
        for group in [some, others].into_iter().filter(|group| !group.is_empty()) {
            let survivor = machine.map.host_of(machine.any_rank());
            let host = survivor.filter(|&it| machine.map.is_reachable(it) && machine.chance(500));
            machine.map.settle(group, host.unwrap_or_else(|| machine.map.add_host()));
        }
        let count = if self.line.is_some() { Count::MovesFromLine } else { Count::MovesFromStart };
        machine.note(count, &ranks);
        match self.line.clone() {
            Some(line) => self.load(&line, |rank| ranks.contains(&rank)),
            None => ranks.iter().for_each(|&rank| {
                machine.board(rank).from_line.set(true);
                machine.hold_for_start(rank);
                self.members[rank.index()].life = Life::Starting;
            }),
        }
        for (sender, receiver, copy) in received {
            machine.stream(sender, StreamId::To(receiver)).continue_with(&copy);
        }
        self.merge_determinants(&ranks, &mut carried);
        ranks.iter().for_each(|&rank| self.restart_daemon(rank));
    }

    /// The launcher keeps what only the survivors had, since the next loss may take them.
    fn merge_determinants(&mut self, ranks: &[Rank], carried: &mut Vec<Piece>) {
        let (machine, custody) = (&self.machine, &self.machine.custody);
        carried.retain(|piece| ranks.contains(&piece.owner));
        let is_stored = |piece: &Piece| piece.end() <= custody.kept((piece.owner, piece.stream)).at;
        machine.count(Count::MovesWithParcels, (!carried.iter().all(is_stored)).into());
        let mut stored = custody.stored.borrow_mut();
        stored.append(carried);
        custody::order(&mut stored);
        for piece in stored.iter().filter(|piece| ranks.contains(&piece.owner)) {
            if !machine.stream(piece.owner, piece.stream).merge(piece) {
                machine.violate(format!("a determinant of rank {} is missing", piece.owner));
            }
        }
        for name in ranks.iter().flat_map(|&rank| STREAMS.map(|stream| (rank, stream))) {
            let at = machine.stream(name.0, name.1).tail();
            custody.kept.borrow_mut().insert(name, Mark { at, polls: 0 });
        }
    }
}

//! Starting ranks on this host. Their logs are made to look as if each had just died here.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use undying_checkpoint::store::{self, PROLOGUE};
use undying_log::archive::{self, Run};
use undying_log::{Loader, Missing, sealed};
use undying_protocol::custody::{self, Piece, STREAMS};
use undying_protocol::ledger::Ledger;
use undying_protocol::message::Flit;
use undying_protocol::stream::Record;
use undying_protocol::{Rank, control};

use super::{Agent, Life, State, Taken};
use crate::Error;
use crate::error::During;
use crate::job_dir::HANDOVER;
use crate::messages::{Arrival, Cause, LineFiles, Newcomer};

#[derive(Debug, thiserror::Error)]
enum LoadError {
    #[error(transparent)]
    File(#[from] sealed::Error),
    #[error("some determinants of rank {} were lost with its host", .0.0)]
    Missing(Missing),
}

/// The pieces of determinants that a run of messages carries.
fn carried<'r>(run: Run, records: &'r [(Record, &[u8])]) -> impl Iterator<Item = Piece> + 'r {
    let parcel = move |&(record, body)| match Flit::parse(record, body, run.owner) {
        Some(Flit::Parcel(encoded)) => control::decode::<Vec<Piece>>(encoded).ok(),
        _ => None,
    };
    records.iter().filter_map(parcel).flatten()
}

impl Agent {
    pub(super) fn admit(&mut self, arrival: Arrival) -> Result<(), Error> {
        let ranks: Vec<_> = arrival.ranks.iter().map(|newcomer| newcomer.rank).collect();
        if let Cause::Afresh { generations } = &arrival.cause {
            self.begin_afresh(&ranks, generations)?;
        }
        self.started = Instant::now().checked_sub(arrival.elapsed).unwrap_or(self.started);
        self.last_serial = self.last_serial.max(arrival.last_serial);
        self.injector.plan_for(&ranks, &arrival.faults);
        self.cohorts += 1;
        self.departed.retain(|rank| !ranks.contains(rank));
        let has_moved = matches!(arrival.cause, Cause::Moved { .. });
        for &rank in &ranks {
            self.host.orders(rank).whereabouts.expect(self.cohorts);
            self.shipping.shipped.forget(rank);
            if has_moved {
                self.host.erase_rank(rank).during("empty a rank's log")?;
            }
            if !self.members.contains_key(&rank) {
                self.add_member(rank).during(format!("make the pipes of {} ranks", ranks.len()))?;
            }
        }
        match self.load(&arrival) {
            Ok(()) => {}
            Err(error) if has_moved => {
                self.state = State::Stalled;
                self.reply(Err(error.to_string()));
                return Ok(());
            }
            Err(error) => return Err(Error::Resume(error.to_string())),
        }
        for newcomer in arrival.ranks {
            self.prepare_start(newcomer, has_moved)?;
        }
        ranks.iter().for_each(|&rank| self.host.set_here(rank, true));
        // Until the launcher has them too, the determinants that survivors carried are only here.
        self.ship();
        arrival.berth.into_iter().for_each(|berth| self.witness.follow(&ranks, berth));
        ranks.iter().try_for_each(|&rank| self.start(rank))?;
        if has_moved {
            self.reply(Ok(()));
        }
        Ok(())
    }

    /// No process of the job is running, on any host.
    fn begin_afresh(&mut self, ranks: &[Rank], generations: &[u64]) -> Result<(), Error> {
        self.witness.forget_log();
        self.host.erase().and_then(|()| self.spill.set_len(0)).during("empty the log")?;
        generations.iter().for_each(|&kept| self.host.begin_generation(kept));
        for rank in self.host.ranks() {
            let orders = self.host.orders(rank);
            orders.whereabouts.set_elsewhere();
            orders.daemon_port.store(0, SeqCst);
            orders.image_wanted.store(false, SeqCst);
            if ranks.binary_search(&rank).is_err() {
                self.remove_member(rank);
            }
        }
        self.members.values_mut().for_each(|member| member.life = Life::default());
        self.shipping.begin_afresh(&self.host);
        self.departed.clear();
        self.state = State::Running;
        Ok(())
    }

    fn load(&mut self, arrival: &Arrival) -> Result<(), LoadError> {
        let ranks = || arrival.ranks.iter().map(|newcomer| newcomer.rank);
        let mut loader = Loader::new(self.host.clone(), ranks());
        if let Some(LineFiles { generation, prologue }) =
            arrival.line.filter(|_| ranks().count() > 0)
        {
            let prologue = sealed::Reader::open(&self.store.prologue(prologue), PROLOGUE)?;
            for mut file in [prologue, self.store.open_line(generation)?.2] {
                archive::read(&mut file, self.host.size(), |run, records| {
                    loader.load(run, records)
                })?;
            }
        }
        // The launcher drops the journal of a rank that it has not seen join, as nothing depends on it.
        let has_joined = |piece: &Piece| {
            let index = arrival.ranks.binary_search_by_key(&piece.owner, |newcomer| newcomer.rank);
            index.is_ok_and(|index| arrival.ranks[index].joined.is_some())
        };
        let mut salvage: &[PathBuf] = &[];
        if let Cause::Moved { kept, salvage: files } = &arrival.cause {
            let mut file = sealed::Reader::open(kept, HANDOVER)?;
            while let Some(piece) = file.value::<Option<Piece>>()? {
                if has_joined(&piece) {
                    loader.extend(&piece).map_err(LoadError::Missing)?;
                }
            }
            salvage = files;
        }
        for (rank, stream) in ranks().flat_map(|rank| STREAMS.map(|stream| (rank, stream))) {
            self.host.set_kept(rank, stream, loader.mark(rank, stream));
        }
        let mut pieces = Vec::new();
        for path in salvage {
            let mut file = sealed::Reader::open(path, HANDOVER)?;
            archive::read(&mut file, self.host.size(), |run, records| {
                pieces
                    .extend(carried(run, records).filter(|it| has_joined(it) && loader.lacks(it)));
                loader.load(run, records);
            })?;
        }
        custody::order(&mut pieces);
        pieces.iter().try_for_each(|piece| loader.extend(piece)).map_err(LoadError::Missing)
    }

    fn prepare_start(&mut self, newcomer: Newcomer, has_moved: bool) -> Result<(), Error> {
        let Newcomer { rank, joined, saved, hold } = newcomer;
        self.hold(vec![(rank, hold)]);
        self.life(rank).failed_at = has_moved.then(Instant::now);
        let board = self.host.board(rank);
        board.moved.store(has_moved, SeqCst);
        let Some(joined) = joined else { return self.rerun_streams(rank) };
        board.journal_key.store(joined.journal_key, SeqCst);
        board.claimed.store(true, SeqCst);
        board.from_line.store(true, SeqCst);
        self.life(rank).joined_at = Some(joined.marks);
        let Some(saved) = saved else {
            self.host.hold_for_start(rank);
            self.life(rank).rejoining = true;
            return self.seek_streams(rank, Default::default());
        };
        let (checkpoint, _) = store::open_checkpoint(&self.store.checkpoint(rank, saved.serial))
            .map_err(|error| Error::Resume(error.to_string()))?;
        self.host.publish_prologue(rank, &saved.prologue_ends);
        self.host.hold_for(rank, &checkpoint.recovery_point());
        let taken = Taken { serial: saved.serial, checkpoint, marks: saved.marks };
        self.life(rank).checkpoint = Some(Arc::new(taken));
        self.prepare_jump(rank)
    }
}

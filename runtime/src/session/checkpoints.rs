//! Checkpoints that the program takes of its own data, and going on from one.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use bincode::Options;
use serde::Serialize;
use serde::de::DeserializeOwned;
use undying_checkpoint::store::{self, Checkpoint, Store};
use undying_log::sealed;
use undying_os::fail_point;
use undying_protocol::Divergence;
use undying_protocol::control::Report;
use undying_protocol::endpoint::Medium;
use undying_protocol::stream::StreamId;
use undying_tether::Tether;

use super::buffers::{self, Inputs};
use super::{Guard, Session};

/// The first items of a checkpoint, where the rank has any such state. No name from C has a zero
/// byte. The number is the version of the encoding.
const CHANNELS: &str = "\0channels 1";
const READ_AHEAD: &str = "\0read-ahead 1";
const OTHER_INPUTS: &str = "\0other inputs 1";
const LANES: &str = "\0lanes 1";

#[derive(Debug, thiserror::Error)]
pub enum CheckpointError {
    #[error("{0}")]
    Order(&'static str),
    #[error("{0}")]
    Busy(String),
    #[error("the checkpoint cannot be stored: {0}")]
    Storage(#[from] io::Error),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Prologue {
    /// Nothing has shown yet that the program takes checkpoints.
    #[default]
    Unannounced,
    /// Snapshots do not let the log be trimmed until it ends.
    Kept,
    /// The log was trimmed before anyone knew that it was needed.
    Lost,
    Ended,
    EndedButLost,
}

/// A checkpoint that the rank has jumped to. The program's data is still to be read.
pub struct Restored {
    pub objects: Vec<u8>,
    pub items: Vec<(String, u64)>,
    file: sealed::Reader,
    tether: &'static Tether,
}

fn own_item(name: &'static str, value: &impl Serialize) -> io::Result<(&'static str, Vec<u8>)> {
    Ok((name, bincode::options().serialize(value).map_err(io::Error::other)?))
}

fn lost(tether: &Tether, error: sealed::Error) -> ! {
    (tether.host.on_loss)(&format!("its checkpoint {error}"))
}

impl Restored {
    /// Shows `visit` the next item, piece by piece. If it turns out damaged, this process is stopped.
    pub fn read_item(&mut self, visit: impl FnMut(usize, &[u8])) {
        let _inside = undying_recorder::enter();
        self.file.stream_section(visit).unwrap_or_else(|error| lost(self.tether, error));
    }

    /// The next item, which was written with bincode.
    pub fn read_value<T: DeserializeOwned>(&mut self) -> bincode::Result<T> {
        let bytes = self.read_bytes();
        bincode::options().with_limit(bytes.len() as u64).deserialize(&bytes)
    }

    /// The next item, if it is ours and has this name.
    fn read_own<T: DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        self.items.first().filter(|(first, _)| first == name)?;
        self.items.remove(0);
        Some(self.read_value().unwrap_or_else(|error| {
            (self.tether.host.on_loss)(&format!("its checkpoint cannot be read: {error}"))
        }))
    }

    pub fn read_bytes(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.read_item(|_, piece| bytes.extend_from_slice(piece));
        bytes
    }
}

impl Session {
    /// Says that the program will take checkpoints, so that the inputs of its prologue are kept.
    pub fn keep_prologue(&mut self) {
        if self.life.prologue == Prologue::Unannounced {
            self.life.prologue = Prologue::Kept;
        }
    }

    /// Whether a snapshot that is being taken may release the log before it.
    pub(super) fn may_trim(&mut self) -> bool {
        if self.life.prologue == Prologue::Unannounced {
            let announced = undying_checkpoint::program_imports("undying_restore");
            self.life.prologue = if announced { Prologue::Kept } else { Prologue::Lost };
        }
        self.life.prologue != Prologue::Kept
    }

    fn check_is_quiet(&self) -> Result<(), CheckpointError> {
        let busy = || Err(CheckpointError::Busy("a request is still active".into()));
        match &self.endpoint.0 {
            Some(_) if self.life.finalized => Err(CheckpointError::Order("MPI has been finalized")),
            Some(_) if self.objects.voters.busy_thread.is_some() => {
                Err(CheckpointError::Busy("a voter's callback is running".into()))
            }
            Some(endpoint) if endpoint.has_receives() || self.objects.has_active_requests() => {
                busy()
            }
            Some(_) => Ok(()),
            None => Err(CheckpointError::Order("MPI has not been initialized")),
        }
    }

    fn publish_prologue(&mut self, tether: &Tether, journal: undying_protocol::Position) {
        if tether.board().prologue_ended.load(SeqCst) {
            return;
        }
        // No incarnation on this host has got further, so there is nothing to replay.
        if self.endpoint.medium.holds_every_message() && self.endpoint.place().is_none() {
            return self.endpoint.medium.diverged(Divergence::new(
                "undying_restore",
                "a longer prologue",
                "its end",
            ));
        }
        let mut ends = self.endpoint.prologue_ends();
        ends.push((StreamId::Journal, journal));
        tether.host.publish_prologue(tether.rank, &ends);
    }

    fn jump(&mut self, tether: &'static Tether) -> Restored {
        let serial = tether.orders().checkpoint.load(SeqCst);
        let path = Store(tether.settings().job_dir.clone()).checkpoint(tether.rank, serial);
        let (checkpoint, file) =
            store::open_checkpoint(&path).unwrap_or_else(|error| lost(tether, error));
        self.endpoint.check_nothing_is_missing();
        self.endpoint.medium.before_jump = false;
        self.endpoint.jump(&checkpoint.place);
        fail_point::reach("jump-begun");
        undying_recorder::jump(&undying_recorder::Place {
            journal: checkpoint.journal,
            bytes: checkpoint.process,
        });
        (self.life.checkpoints, self.life.restored) = (checkpoint.number, checkpoint.number);
        // The count of receives before the checkpoint is not kept, so it cannot say when replay ends.
        self.life.received_before = tether.board().receives.load(Relaxed);
        tether.board().jumping.store(false, SeqCst);
        tether.ask(Report::Jumped);
        fail_point::reach("jump-reported");
        let mut restored =
            Restored { objects: checkpoint.objects, items: checkpoint.items, file, tether };
        if let Some(channels) = restored.read_own(CHANNELS) {
            self.objects.channels = channels;
        }
        let stdio = restored.read_own(READ_AHEAD).unwrap_or_default();
        let others = restored.read_own(OTHER_INPUTS).unwrap_or_default();
        buffers::restore(&Inputs { stdio, others });
        self.endpoint.restore_lanes(restored.read_own(LANES).unwrap_or_default());
        restored
    }

    fn write_checkpoint(
        &mut self,
        tether: &Tether,
        objects: Vec<u8>,
        items: &[(&str, &[u8])],
    ) -> io::Result<()> {
        // A line is cut before any of its ranks' next checkpoints. One more call may be a repeat.
        if tether.board().from_line.load(SeqCst)
            && !tether.board().moved.load(SeqCst)
            && self.life.checkpoints > self.life.restored + 1
            && undying_recorder::is_replaying()
        {
            let logged = "more calls to the system before it";
            self.endpoint.medium.diverged(Divergence::new("undying_checkpoint", logged, "none"));
        }
        // An earlier incarnation has been here, and took this checkpoint or a later one.
        let Some(place) = self.endpoint.place().filter(|_| !undying_recorder::is_replaying())
        else {
            return Ok(());
        };
        let process = undying_recorder::save_place().map_err(io::Error::other)?;
        let checkpoint = Checkpoint {
            job: tether.settings().started_ns,
            rank: tether.rank,
            number: self.life.checkpoints,
            place,
            journal: process.journal,
            process: process.bytes,
            objects,
            is_image: false,
            items: items
                .iter()
                .map(|&(name, bytes)| (name.to_owned(), bytes.len() as u64))
                .collect(),
        };
        let store = Store(tether.settings().job_dir.clone());
        let write = || {
            tether.host.gates().await_right_to_write();
            std::fs::create_dir_all(store.checkpoints())?;
            // A life on a host that was replaced may still have the last draft open.
            let _ = std::fs::remove_file(store.draft(tether.rank));
            let mut file = sealed::Writer::create(&store.draft(tether.rank), store::CHECKPOINT)?;
            file.value(&checkpoint)?;
            fail_point::reach("checkpoint-begun");
            items.iter().try_for_each(|(_, bytes)| file.section(bytes))?;
            file.finish()
        };
        write().inspect_err(|_| drop(std::fs::remove_file(store.draft(tether.rank))))?;
        fail_point::reach("checkpoint-written");
        let replayable = !self.life.prologue_is_unreplayable;
        tether.ask(Report::Checkpointed { takes_snapshots: self.takes_snapshots(), replayable });
        fail_point::reach("checkpoint-reported");
        Ok(())
    }
}

impl Guard {
    /// Ends the prologue. If this process is to go on from a checkpoint, it jumps there.
    pub fn end_prologue(&mut self) -> Result<Option<Restored>, CheckpointError> {
        if matches!(self.life.prologue, Prologue::Ended | Prologue::EndedButLost) {
            return Err(CheckpointError::Order("the prologue has already ended"));
        }
        self.check_is_quiet()?;
        // A restore drops what stays unflushed here, since its checkpoint had flushed that.
        let _ = self.flush_buffers();
        self.objects.end_prologue();
        let was_lost = self.life.prologue == Prologue::Lost;
        self.life.prologue = if was_lost { Prologue::EndedButLost } else { Prologue::Ended };
        let Some(tether) = self.endpoint.medium.tether else { return Ok(None) };
        let journal = undying_recorder::end_prologue();
        if self.endpoint.medium.before_jump {
            return Ok(Some(self.jump(tether)));
        }
        self.catch_up_on_relaying();
        self.life.prologue_is_unreplayable = tether.board().unreplayable.load(SeqCst);
        if !was_lost {
            self.publish_prologue(tether, journal);
        }
        Ok(None)
    }

    /// Stores `items`, with the state of MPI's `objects`. It waits for no other rank, and no disk.
    pub fn checkpoint(
        &mut self,
        objects: Vec<u8>,
        items: &[(&str, &[u8])],
    ) -> Result<(), CheckpointError> {
        self.check_is_quiet()?;
        if self.objects.has_late_requests() {
            return Err(CheckpointError::Busy(
                "a request that was made after the prologue is not freed".into(),
            ));
        }
        match self.life.prologue {
            Prologue::Ended if self.objects.channels.has_late_channel() => {
                return Err(CheckpointError::Busy(
                    "an engine, brackets or a stream that was made after the prologue is not freed"
                        .into(),
                ));
            }
            Prologue::Ended => {}
            Prologue::EndedButLost => {
                let reason = "the prologue's log was trimmed before the program showed that it takes checkpoints";
                return Err(io::Error::other(reason).into());
            }
            _ => {
                return Err(CheckpointError::Order("the prologue has not been ended by a restore"));
            }
        }
        let inputs = self.settle_buffers();
        self.life.checkpoints += 1;
        let tether = self.endpoint.medium.tether.filter(|tether| !tether.settings().solo);
        let Some(tether) = tether else { return Ok(()) };
        self.catch_up_on_relaying();
        let Inputs { stdio, others } = match inputs {
            Ok(inputs) => inputs,
            Err(reason) => {
                tether.notice(format!("a rank's checkpoints are not stored, since {reason}"));
                return Ok(());
            }
        };
        let mut own = Vec::new();
        if !self.objects.channels.is_unused() {
            own.push(own_item(CHANNELS, &self.objects.channels)?);
        }
        if !stdio.is_empty() {
            own.push(own_item(READ_AHEAD, &stdio)?);
        }
        if others != Default::default() {
            own.push(own_item(OTHER_INPUTS, &others)?);
        }
        let lanes = self.endpoint.lanes();
        if !lanes.is_empty() {
            own.push(own_item(LANES, &lanes)?);
        }
        let own = own.iter().map(|(name, bytes)| (*name, bytes.as_slice()));
        let items: Vec<_> = own.chain(items.iter().copied()).collect();
        Ok(self.write_checkpoint(tether, objects, &items)?)
    }
}

//! A host's checkpoints: offering them to the launcher, holding the log for them, and cutting it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, io};

use undying_checkpoint::store::{self, Checkpoint};
use undying_os::fail_point;
use undying_protocol::Rank;
use undying_protocol::control::Marks;
use undying_protocol::trim::RecoveryPoint;

use super::Agent;
use super::part::PartWriter;
use crate::messages::{Cut, ImageCost, StreamStep, Up};
use crate::rollback::has_background_process;

/// A checkpoint that is in the store.
pub(super) struct Taken {
    pub serial: u64,
    pub checkpoint: Checkpoint,
    pub marks: Marks,
}

impl Agent {
    /// The rank has written its draft at `marks`, and waits.
    pub(super) fn checkpointed(
        &mut self,
        rank: Rank,
        marks: Marks,
        takes_snapshots: bool,
        replayable: bool,
    ) {
        self.abandon_image(rank);
        self.ship();
        self.tell(Up::Stream(rank, StreamStep::Remember(marks)));
        let unreplayable = self.host.board(rank).unreplayable.load(SeqCst);
        if unreplayable || !takes_snapshots {
            self.discard_snapshot(rank);
        }
        if self.store_checkpoint(rank, &self.store.draft(rank), marks, None) {
            self.host.board(rank).unreplayable.store(!replayable, SeqCst);
            self.life(rank).start_is_unsound |= unreplayable;
            let newest = self.last_serial;
            self.drop_offers(rank, |taken| unreplayable && taken.serial < newest);
        }
    }

    /// Makes a draft the rank's newest checkpoint. False if it was lost.
    pub(super) fn store_checkpoint(
        &mut self,
        rank: Rank,
        draft: &Path,
        marks: Marks,
        image: Option<ImageCost>,
    ) -> bool {
        self.last_serial += 1;
        let (serial, path) = (self.last_serial, self.store.checkpoint(rank, self.last_serial));
        self.host.gates().await_lease();
        let stored = fs::rename(draft, &path)
            .and_then(|()| store::open_checkpoint(&path).map_err(io::Error::other));
        let checkpoint = match stored {
            Ok((checkpoint, _)) => checkpoint,
            Err(error) => {
                self.notice(format!("a checkpoint was lost: {error}"));
                return false;
            }
        };
        self.witness.checkpoint_taken(rank, checkpoint.number);
        self.host.orders(rank).checkpoint.store(serial, SeqCst);
        let (point, place) = (checkpoint.recovery_point(), checkpoint.place.clone());
        // While its image was written, the rank may have died and gone back to an older point.
        let is_passed = !(checkpoint.is_image && self.host.board(rank).recovering.load(SeqCst));
        let (taken, life) = (Arc::new(Taken { serial, checkpoint, marks }), self.life(rank));
        life.checkpoint = Some(taken.clone());
        life.offered.push(taken);
        self.hold_log_for_lines(rank);
        if is_passed && self.life(rank).snapshot.is_none() {
            self.host.publish_snapshot(rank, &point);
        }
        if let Some(pid) = self.current_process(rank) {
            self.executables.note_executable(pid);
        }
        self.tell(Up::Checkpointed { rank, serial, place, image });
        true
    }

    /// The rank's checkpoints cannot be gone on from.
    pub(super) fn forget_checkpoints(&mut self, rank: Rank) {
        self.life(rank).checkpoint = None;
        self.drop_offers(rank, |_| true);
    }

    pub(super) fn drop_offers(&mut self, rank: Rank, is_void: impl Fn(&Taken) -> bool) {
        let Some(member) = self.members.get_mut(&rank) else { return };
        let offered = &mut member.life.offered;
        let (count, is_withdrawn) = (offered.len(), offered.last().is_some_and(|it| is_void(it)));
        offered.retain(|taken| !is_void(taken));
        if offered.len() < count {
            self.hold_log_for_lines(rank);
        }
        if is_withdrawn {
            self.tell(Up::Withdrawn(rank));
        }
    }

    /// Once a line has stored what lies between its checkpoints, the log need not keep it.
    pub(super) fn hold_log_for_lines(&self, rank: Rank) {
        let life = &self.members[&rank].life;
        let taken = life.offered.iter().chain(&life.committing);
        let points: Vec<_> = taken.map(|taken| taken.checkpoint.recovery_point()).collect();
        let imaged = life.imaging.iter().map(|imaging| &imaging.point);
        self.host.publish_durable(rank, points.iter().chain(imaged).chain([&life.held]));
    }

    pub(super) fn hold(&mut self, holds: Vec<(Rank, RecoveryPoint)>) {
        for (rank, held) in holds {
            self.life(rank).held = held;
            self.hold_log_for_lines(rank);
        }
    }

    /// Begins a generation, and has a thread store this host's part while the ranks run on.
    pub(super) fn cut(&mut self, cut: Cut) {
        let mut members = Vec::new();
        for &(rank, serial) in &cut.checkpoints {
            let life = self.life(rank);
            life.committing = life.offered.iter().find(|taken| taken.serial == serial).cloned();
            life.offered.retain(|taken| taken.serial > serial);
            members.extend(life.committing.clone());
        }
        self.host.gates().cutting.store(self.host.settings.several_hosts, SeqCst);
        let is_any_left =
            || self.members.keys().any(|&it| has_background_process(&self.store.0, it));
        let was_any_left = is_any_left();
        self.host.begin_generation(cut.generation);
        fail_point::reach("line-cut");
        self.tell(Up::HasCut);
        if was_any_left || is_any_left() {
            let reason = "a rank's child has left a process running in the background";
            return self.tell(Up::Part(Err(reason.into())));
        }
        let is_unreplayable = |&rank| self.host.board(rank).unreplayable.load(SeqCst);
        if members.len() < cut.checkpoints.len() || self.members.keys().any(is_unreplayable) {
            let reason = "a rank has since done something that cannot be replayed";
            return self.tell(Up::Part(Err(reason.into())));
        }
        let (host, store, programs) =
            (self.host.clone(), self.store.clone(), self.executables.clone());
        let (writer, uplink) =
            (PartWriter { host, store, cut, members, programs }, self.uplink.clone());
        let write = move || uplink(Up::Part(writer.write().map_err(|error| error.to_string())));
        if let Err(error) = std::thread::Builder::new().spawn(write) {
            self.tell(Up::Part(Err(error.to_string())));
        }
    }

    pub(super) fn uncut(&self) {
        if self.host.gates().cutting.swap(false, SeqCst) {
            self.members.values().for_each(|member| member.daemon.wake());
            self.ring_all();
        }
    }

    pub(super) fn line_ended(&mut self) {
        for rank in self.ranks() {
            self.life(rank).committing = None;
            self.hold_log_for_lines(rank);
        }
        self.looks.forget_pressure();
        // Their neighbours have long since turned to their inboxes.
        for rank in std::mem::take(&mut self.departed) {
            let _ = self.host.erase_streams_of(rank);
        }
    }
}

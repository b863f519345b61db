//! Ranks that leave a host, this one or another, and what their peers here hand over for them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;

use undying_log::archive::{self, Run};
use undying_log::{Host, Reader, sealed};
use undying_os::process;
use undying_protocol::ledger::Ledger;
use undying_protocol::stream::StreamId;
use undying_protocol::{Position, Rank};

use super::{Agent, State};
use crate::Error;
use crate::job_dir::HANDOVER;
use crate::messages::{Channel, Phase};

/// Puts a rank's next daemon above any that its old host started and had no time to announce.
const INCARNATION_LEAP: u32 = 1 << 12;

/// Waits until no daemon takes anything more from the ranks that have left.
pub(super) struct Fencing {
    routes: u64,
    ranks: Vec<Rank>,
    channels: Vec<Channel>,
    salvage: PathBuf,
}

impl Agent {
    pub(super) fn check_channels(&self, channels: &[Channel]) -> Result<(), String> {
        let is_kept = |&&Channel { staying, moving, resend_from, salvage_from }: &&Channel| {
            let (owner, stream) = self.host.incoming(staying, moving);
            self.host.announced(staying, StreamId::To(moving)) <= resend_from
                && self.host.announced(owner, stream) <= salvage_from
        };
        match channels.iter().find(|channel| !is_kept(channel)) {
            Some(Channel { staying, moving, .. }) => Err(format!(
                "the log between ranks {staying} and {moving} does not reach back to a committed line"
            )),
            None => Ok(()),
        }
    }

    pub(super) fn vacate(&mut self, ranks: &[Rank]) -> Result<(), Error> {
        let is_running = |rank| {
            let life = &self.members[rank].life;
            life.phase == Phase::Running && !life.finalized
        };
        if self.state != State::Running || !ranks.iter().all(is_running) {
            self.reply(Err("the job is ending".into()));
            return Ok(());
        }
        for &rank in ranks {
            // The daemon goes first, so that it starts nothing more.
            let daemon = self.member(rank).daemon.pid;
            process::kill(daemon);
            process::await_end(daemon);
            self.member(rank).daemon.pid = 0;
            self.discard_snapshot(rank);
            self.kill_processes_of(rank)?;
            self.forward_output(rank)?;
        }
        self.witness.see_off(ranks);
        self.host.note_new_determinants();
        self.ship();
        for &rank in ranks {
            self.tell_standing(rank);
            self.host.set_here(rank, false);
            self.new_listeners.retain(|listener| listener.rank != rank);
            self.injector.plan_for(&[rank], &[]);
            self.remove_member(rank);
        }
        // A sleeper whose bell a dead process had disarmed would never be woken.
        self.ring_all();
        self.reply(Ok(()));
        Ok(())
    }

    pub(super) fn fence(&mut self, ranks: Vec<Rank>, channels: Vec<Channel>, salvage: PathBuf) {
        for orders in ranks.iter().map(|&rank| self.host.orders(rank)) {
            orders.daemon_port.store(0, SeqCst);
            orders.daemon_incarnation.fetch_add(INCARNATION_LEAP, SeqCst);
        }
        let routes = self.host.gates().routes.fetch_add(1, SeqCst) + 1;
        self.members.values().for_each(|member| member.daemon.wake());
        self.fencing = Some(Fencing { routes, ranks, channels, salvage });
    }

    /// Has each rank look again at where its peers are.
    pub(super) fn announce_census(&self) {
        for signals in self.members.keys().map(|&rank| self.host.signals(rank)) {
            signals.reroute_wanted.store(true, SeqCst);
            signals.messages.ring();
        }
    }

    pub(super) fn finish_fencing_if_ready(&mut self) {
        let (members, is_running) = (&self.members, self.state == State::Running);
        let is_ready = |fencing: &mut Fencing| {
            !is_running || members.values().all(|member| member.daemon.routes >= fencing.routes)
        };
        let Some(Fencing { ranks, channels, salvage, .. }) = self.fencing.take_if(is_ready) else {
            return;
        };
        if !is_running {
            return self.reply(Err("another rank has failed".into()));
        }
        for rank in ranks.into_iter().filter(|&rank| self.host.holds_log_of(rank)) {
            self.host.orders(rank).whereabouts.set_elsewhere();
            self.departed.push(rank);
            self.announce_census();
        }
        for channel in &channels {
            self.host.set_live(channel.moving, channel.staying, channel.resend_from);
        }
        // What ranks here logged before the loss may have causes that only the lost ranks carried.
        self.ship();
        let store = || match Host::catch_loss(|| self.salvage(&channels, &salvage)) {
            Ok(stored) => stored.map_err(|error| format!("{salvage:?} cannot be written: {error}")),
            Err(_) => Err("there was no room to keep the log between the hosts".into()),
        };
        self.reply(self.check_channels(&channels).and_then(|()| store()));
    }

    /// Stores each inbox as the stream that it mirrors.
    fn salvage(&self, channels: &[Channel], path: &Path) -> io::Result<()> {
        let mut file = sealed::Writer::create(path, HANDOVER)?;
        for &Channel { staying, moving, salvage_from, .. } in channels {
            let inbox = Reader::new(self.host.clone(), staying, StreamId::From(moving));
            if inbox.has_begun() {
                let run = Run { owner: moving, stream: StreamId::To(staying), start: salvage_from };
                archive::store_from(&mut file, inbox.up_to(Position::END), run, |_| true)?;
            }
        }
        archive::finish(&mut file)?;
        file.finish().map(drop)
    }
}

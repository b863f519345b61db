//! Landing the kills of `--kill`.

use std::sync::atomic::Ordering::SeqCst;

use undying_os::process;
use undying_protocol::Rank;
use undying_protocol::control::Marks;

use super::Job;
use crate::words::say;
use crate::{Fault, Victim};

impl Job {
    pub(super) fn arm_trip(&self, rank: Rank) {
        self.host.orders(rank).trip_at.store(self.plan.next_message(rank).unwrap_or(0), SeqCst);
    }

    /// False if there is no such process just now.
    fn strike(&mut self, fault: &Fault) -> bool {
        let rank = Rank(fault.rank);
        let target = match fault.victim {
            Victim::Rank => self.current_process(rank),
            Victim::Daemon => Some(self.member(rank).daemon.pid),
            Victim::Snapshot => self.life(rank).snapshot.as_ref().map(|snapshot| snapshot.pid),
        };
        let member = self.member(rank);
        let Some(pid) = target.filter(|&pid| pid != member.last_victim && process::is_alive(pid))
        else {
            return false;
        };
        member.last_victim = pid;
        process::kill(pid);
        true
    }

    pub(super) fn inject_due_faults(&mut self) {
        for fault in self.plan.take_due(self.started.elapsed()) {
            if !self.strike(&fault) {
                self.plan.0.push(fault);
            }
        }
    }

    /// The rank has stopped just after a send, and waits to hear whether it lives.
    pub(super) fn inject_at_message(&mut self, rank: Rank) {
        let faults = self.plan.take_tripped(rank);
        self.arm_trip(rank);
        for fault in &faults {
            if !self.strike(fault) {
                say(format!("--kill {fault} did not happen: there was no such process"));
            }
        }
        if faults.iter().all(|fault| fault.victim != Victim::Rank) {
            self.answer(rank, Marks::default());
        }
    }
}

//! What the ranks say over PMI and how they end, and what that means for the attempt.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use signal_hook::consts::SIGKILL;
use undying_pmi::{Connection, Output, Stage};
use undying_protocol::ladder::Death;

use super::{Attempt, Suspicion, Verdict, failure};
use crate::native::messages::Order;
use crate::status::{KILLED_UNDER_SHELL, abort_code, describe, exit_code, is_sent_by_others};
use crate::words::say;

impl Attempt<'_> {
    pub(super) fn handle_pmi(&mut self, connection: Connection, bytes: &[u8]) {
        if bytes.is_empty() {
            return self.pmi.handle_close(connection);
        }
        if let Err(violation) = self.pmi.handle_input(connection, bytes) {
            self.decide(failure(format!("rank {} {violation}", connection.process), 1));
        }
        while let Some(output) = self.pmi.poll_output() {
            match output {
                Output::Send(Connection { process, number }, bytes) => {
                    self.tell(process, Order::Pmi { process, number, bytes })
                }
                Output::Abort { rank, code, reason } => {
                    let reason = format!("rank {rank} aborted the job with code {code} {reason}");
                    self.suspect(failure(reason.trim_end().into(), abort_code(code)));
                }
            }
        }
        self.uses_mpi = true;
        self.check_that_all_take_part();
    }

    /// A command that never uses MPI is fine, unless other ranks will wait for it.
    fn check_that_all_take_part(&mut self) {
        if let Some(rank) = self.absentee.filter(|_| self.uses_mpi) {
            self.suspect(failure(format!("rank {rank} exited without calling MPI_Init"), 1));
        }
    }

    pub(super) fn handle_end(&mut self, process: u32, pid: i32, status: ExitStatus) {
        let all_are = |stage| self.pmi.stages(process).all(|it| it == stage);
        let (is_finalized, is_absent) = (all_are(Stage::Finalized), all_are(Stage::Absent));
        let (what, code) =
            (format!("rank {process} (pid {pid}) {}", describe(status)), exit_code(status));
        let is_killed_under_shell = status.code() == Some(KILLED_UNDER_SHELL) && !is_finalized;
        match status.signal().or(is_killed_under_shell.then_some(SIGKILL)) {
            Some(signal)
                if is_sent_by_others(signal) && self.suspicion.is_none() || signal == SIGKILL =>
            {
                return self.restart(what, code, false);
            }
            Some(signal) => {
                self.crash = self.crash.or(self.suspicion.is_none().then_some(signal));
                return self.suspect(failure(what, code));
            }
            None if is_finalized && code != 0 && self.late_failure.is_none() => {
                say(format!("rank {process} exited with code {code}"));
                self.late_failure = Some(code);
            }
            None if is_finalized => {}
            None if code != 0 => {
                return self
                    .suspect(failure(format!("rank {process} exited with code {code}"), code));
            }
            None if is_absent => self.absentee = self.absentee.or(Some(process)),
            None => {
                return self.suspect(failure(
                    format!("rank {process} exited without calling MPI_Finalize"),
                    1,
                ));
            }
        }
        self.has_ended[process as usize] = true;
        self.check_that_all_take_part();
        if self.suspicion.is_none() && self.has_ended.iter().all(|&has_ended| has_ended) {
            self.lines.iter().for_each(|line| line.send(Order::Finished));
            self.decide(Verdict::Done(self.late_failure.unwrap_or(0)));
        }
    }

    /// When every relay has answered, no death lies behind the failure. A crash gets one more try.
    pub(super) fn handle_answer(&mut self) {
        let is_last = |suspicion: &mut Suspicion| {
            suspicion.unanswered = suspicion.unanswered.map(|count| count - 1);
            suspicion.unanswered == Some(0)
        };
        let Some(Suspicion { verdict, .. }) = self.suspicion.take_if(is_last) else { return };
        match (
            verdict,
            self.crash.map(|signal| self.job.deaths.judge(Death::Crashed { signal }, 0)),
        ) {
            (Verdict::Fail { reason, code }, Some(Ok(()))) => self.restart(reason, code, false),
            (Verdict::Fail { reason, code }, Some(Err(_))) => {
                self.decide(failure(reason + " again", code))
            }
            (verdict, _) => self.decide(verdict),
        }
    }
}

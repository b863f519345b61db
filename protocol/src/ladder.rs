//! The recovery ladder: whether a death is answered at all, and who then goes back to where.

use std::fmt;

/// How often a job may be restarted without committing a line.
pub const JOB_RESTARTS: u32 = 3;
const OUT_OF_MEMORY_KILLS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rung {
    /// The rank alone, from its parked fork.
    Snapshot,
    /// The rank alone, from its newest checkpoint.
    Checkpoint,
    /// The rank alone, from `main`.
    Start,
    /// Every rank, from the last committed line or from `main`.
    Job,
    /// The job stops.
    None,
}

/// What is known about a rank that must recover.
#[derive(Clone, Copy, Debug, Default)]
pub struct Situation {
    /// It has a parked snapshot, and the log still holds all that the snapshot needs.
    pub snapshot_usable: bool,
    /// Likewise for a checkpoint.
    pub checkpoint_usable: bool,
    /// The log still holds everything since its start.
    pub start_usable: bool,
    /// Since its newest recovery point it has done something that a replay cannot repeat.
    pub unreplayable: bool,
    pub job_restarts: u32,
}

/// The first rung that is sound.
pub fn first_sound_rung(situation: Situation) -> Rung {
    match situation {
        Situation { unreplayable: false, snapshot_usable: true, .. } => Rung::Snapshot,
        Situation { unreplayable: false, checkpoint_usable: true, .. } => Rung::Checkpoint,
        Situation { unreplayable: false, start_usable: true, .. } => Rung::Start,
        Situation { job_restarts: ..JOB_RESTARTS, .. } => Rung::Job,
        _ => Rung::None,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    /// Someone else sent the signal.
    Killed,
    /// The program faulted, or raised the signal itself.
    Crashed {
        signal: i32,
    },
    OutOfMemory,
}

/// Why a rank is not restarted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hopeless {
    SameCrash,
    OutOfMemory,
}

impl fmt::Display for Hopeless {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Hopeless::SameCrash => "it crashed the same way when it was retried",
            Hopeless::OutOfMemory => "it ran out of memory three times without getting further",
        })
    }
}

/// A rank's deaths so far. `progress` is any count that grows as the rank gets further.
#[derive(Debug, Default)]
pub struct Deaths {
    /// The signals that it has crashed with, and how far it had got.
    crashes: Vec<(i32, u64)>,
    out_of_memory: u32,
    furthest: u64,
}

impl Deaths {
    pub fn judge(&mut self, death: Death, progress: u64) -> Result<(), Hopeless> {
        if progress > self.furthest {
            (self.furthest, self.out_of_memory) = (progress, 0);
        }
        match death {
            Death::Killed => Ok(()),
            Death::Crashed { signal } if self.crashes.contains(&(signal, progress)) => {
                Err(Hopeless::SameCrash)
            }
            Death::Crashed { signal } => {
                self.crashes.retain(|&(_, at)| at == progress);
                self.crashes.push((signal, progress));
                Ok(())
            }
            Death::OutOfMemory => {
                self.out_of_memory += 1;
                if self.out_of_memory < OUT_OF_MEMORY_KILLS {
                    Ok(())
                } else {
                    Err(Hopeless::OutOfMemory)
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rung_is_taken_only_when_those_above_are_unsound() {
        let best = Situation { snapshot_usable: true, start_usable: true, ..Default::default() };
        assert_eq!(first_sound_rung(best), Rung::Snapshot);
        assert_eq!(first_sound_rung(Situation { snapshot_usable: false, ..best }), Rung::Start);
        let saved = Situation { snapshot_usable: false, checkpoint_usable: true, ..best };
        assert_eq!(first_sound_rung(saved), Rung::Checkpoint);
        assert_eq!(first_sound_rung(Situation { unreplayable: true, ..best }), Rung::Job);
        assert_eq!(first_sound_rung(Situation::default()), Rung::Job);
        let spent = Situation { job_restarts: JOB_RESTARTS, ..Default::default() };
        assert_eq!(first_sound_rung(spent), Rung::None);
    }

    #[test]
    fn kills_are_answered_for_ever() {
        let mut deaths = Deaths::default();
        assert!((0..1000).all(|_| deaths.judge(Death::Killed, 0).is_ok()));
    }

    #[test]
    fn a_crash_is_retried_once_at_each_place() {
        let (mut deaths, crash) = (Deaths::default(), Death::Crashed { signal: 11 });
        assert_eq!(deaths.judge(crash, 5), Ok(()));
        assert_eq!(deaths.judge(crash, 9), Ok(()));
        assert_eq!(deaths.judge(Death::Killed, 9), Ok(()));
        assert_eq!(deaths.judge(crash, 9), Err(Hopeless::SameCrash));
    }

    #[test]
    fn progress_forgives_running_out_of_memory() {
        let mut deaths = Deaths::default();
        for progress in [1, 1, 2, 2] {
            assert_eq!(deaths.judge(Death::OutOfMemory, progress), Ok(()));
        }
        assert_eq!(deaths.judge(Death::OutOfMemory, 2), Err(Hopeless::OutOfMemory));
    }
}

//! What a run comes to.

use std::fmt;
use std::ops::{AddAssign, Index, IndexMut};

use crate::Schedule;

macro_rules! counts {
    ($($name:ident: $label:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Count { $($name,)* }

        impl Count {
            pub const ALL: &[Count] = &[$(Count::$name,)*];

            pub fn label(self) -> &'static str {
                match self { $(Count::$name => $label,)* }
            }
        }
    };
}

counts! {
    Steps: "steps",
    Writes: "writes to memory or a socket",
    LogBytes: "bytes logged",
    TrimmedBytes: "bytes trimmed",
    Waivers: "waivers for lack of room",
    RacedTrims: "trims stopped by a recovery",
    RankKills: "ranks killed",
    KillsInReplay: "ranks killed while recovering",
    TornWrites: "deaths inside an append",
    TornMessages: "deaths between two flits",
    DaemonKills: "daemons killed",
    Snapshots: "snapshots taken",
    SnapshotsLost: "snapshots lost",
    FromSnapshot: "recoveries from a snapshot",
    Checkpoints: "checkpoints taken",
    FromCheckpoint: "recoveries from a checkpoint",
    Lines: "lines committed",
    FromLine: "recoveries from a line",
    FromStart: "recoveries from the start",
    JobRestarts: "restarts of the whole job",
    Replayed: "messages replayed",
    Regenerated: "messages regenerated and compared",
    ChannelMessages: "messages from engines, brackets and streams",
    Approvals: "approved proposals carried out",
    Rejections: "rejected proposals carried out",
    Cuts: "connections cut",
    FlippedBits: "bits flipped in transit",
    Reconnections: "connections that a restarted daemon opened",
    Connections: "connections open at the end",
    Fenced: "stale incarnations refused",
    Shipments: "parcels shipped to the launcher",
    CarriedBytes: "bytes of determinants carried",
    WaitsForLauncher: "senders with too much to carry",
    HostsLost: "hosts lost",
    LossesInCollectives: "hosts lost in mid-collective",
    LaterLosses: "hosts lost after an earlier move",
    LossesTogether: "hosts lost during a move",
    HostsCutOff: "hosts cut off",
    HostsHealed: "silent hosts healed",
    HostsReplaced: "silent hosts replaced",
    Migrations: "ranks migrated",
    MovesFromStart: "moves that went on from the start",
    MovesFromLine: "moves that went on from a line",
    MovesWithParcels: "moves that needed carried determinants",
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    counts: [u64; Count::ALL.len()],
    /// A hash of all that the program saw.
    pub fingerprint: u64,
}

impl Default for Report {
    fn default() -> Report {
        Report { counts: [0; Count::ALL.len()], fingerprint: 0 }
    }
}

impl Index<Count> for Report {
    type Output = u64;

    fn index(&self, count: Count) -> &u64 {
        &self.counts[count as usize]
    }
}

impl IndexMut<Count> for Report {
    fn index_mut(&mut self, count: Count) -> &mut u64 {
        &mut self.counts[count as usize]
    }
}

impl AddAssign for Report {
    fn add_assign(&mut self, other: Report) {
        Count::ALL.iter().for_each(|&count| self[count] += other[count]);
        self.fingerprint = self.fingerprint.wrapping_add(other.fingerprint);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Count::ALL
            .iter()
            .try_for_each(|&count| writeln!(f, "{:>14}  {}", self[count], count.label()))
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Failure {
    pub schedule: Schedule,
    pub violation: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\nrepeat it with: cargo simulate ", self.violation)?;
        match self.schedule {
            Schedule::Seeded(seed) => write!(f, "trace {seed}"),
            Schedule::Crash { seed, write } => write!(f, "trace {seed} --crash-at {write}"),
            Schedule::Scale { ranks } => write!(f, "scale {ranks}"),
            Schedule::Hosts(seed) => write!(f, "trace {seed} --hosts"),
            Schedule::Fleet { ranks } => write!(f, "fleet {ranks}"),
        }
    }
}

/// The same text, so that a failed test says how to repeat itself.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

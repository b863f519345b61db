//! What is measured.

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Group {
    /// One-way time on shared memory, from 8 B to 16 MiB.
    Pingpong,
    /// A barrier and an allreduce, with 8 ranks on 2 cores.
    Crowded,
    /// One-way time over loopback TCP.
    Tcp,
    /// One-way time between two hosts of the test lab, which are namespaces joined by a bridge.
    Hosts,
    /// From the launcher's start to its exit, for 4 ranks that do nothing.
    Start,
    /// One reading of a clock, which only Undying logs.
    Clock,
    /// The bytes that a million empty polls add to the log.
    Polls,
}

/// One row of the table.
pub struct Case {
    pub group: Group,
    pub label: String,
    pub ranks: u32,
    /// The arguments of `bench.c`.
    pub operation: &'static str,
    pub size: usize,
}

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

impl Case {
    pub fn new(
        group: Group,
        label: &str,
        ranks: u32,
        operation: &'static str,
        size: usize,
    ) -> Case {
        let label = match size {
            0 => label.to_owned(),
            1..KIB => format!("{label}, {size} B"),
            KIB..MIB => format!("{label}, {} KiB", size / KIB),
            _ => format!("{label}, {} MiB", size / MIB),
        };
        Case { group, label, ranks, operation, size }
    }
}

pub fn all() -> Vec<Case> {
    let shared = [8, KIB, 64 * KIB, MIB, 16 * MIB]
        .map(|size| Case::new(Group::Pingpong, "ping-pong", 2, "pingpong", size));
    let over_sockets = [(Group::Tcp, "TCP ping-pong"), (Group::Hosts, "ping-pong between hosts")];
    let tcp = over_sockets.into_iter().flat_map(|(group, label)| {
        [8, KIB, 16 * KIB, 64 * KIB, MIB].map(|size| Case::new(group, label, 2, "pingpong", size))
    });
    let others = [
        Case::new(Group::Crowded, "8 ranks on 2 cores, barrier", 8, "barrier", 0),
        Case::new(Group::Crowded, "8 ranks on 2 cores, allreduce", 8, "allreduce", 8),
        Case::new(Group::Start, "start to exit, 4 ranks", 4, "nothing", 0),
        Case::new(Group::Clock, "clock_gettime", 1, "clock_gettime", 0),
        Case::new(Group::Clock, "MPI_Wtime", 1, "MPI_Wtime", 0),
    ];
    shared.into_iter().chain(tcp).chain(others).collect()
}

//! What is measured on every MPI. Many cases share a job, since the peers are slow to start.

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Group {
    /// Messages between 2 ranks on shared memory, from 8 B to 64 MiB.
    Messages,
    /// Each collective on 2 ranks.
    Collectives,
    /// A ping-pong and an allreduce from Rust, Fortran and mpi4py.
    Languages,
    /// Each collective on 8 and on 32 ranks that share 2 cores.
    Crowded,
    /// Messages over loopback TCP.
    Tcp,
    /// Messages between two hosts of the test lab, which are namespaces joined by a bridge.
    Hosts,
    /// From the launcher's start to its exit, for 16 ranks that do nothing.
    Start,
    /// LAMMPS and a PETSc solve on 2 and 8 ranks, without their start-up.
    Programs,
    /// One reading of a clock, which only Undying logs.
    Clock,
    /// What a ping-pong loses before its log is recycled.
    Warming,
    /// An idle daemon's wake-ups and memory.
    Idle,
    /// Time and memory at ten times the ranks, pending messages and communicators.
    Growth,
    /// The bytes that a million empty polls add to the log.
    Polls,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    C,
    Rust,
    Fortran,
    Python,
    Lammps,
    Petsc,
}

#[derive(Clone, Copy)]
pub struct Case {
    pub operation: &'static str,
    /// Bytes, or a real program's steps.
    pub size: usize,
}

pub struct Job {
    pub group: Group,
    pub program: Program,
    pub ranks: u32,
    pub cases: Vec<Case>,
}

pub fn bytes(size: usize) -> String {
    match size {
        MIB.. if size.is_multiple_of(MIB) => format!("{} MiB", size / MIB),
        KIB.. if size.is_multiple_of(KIB) => format!("{} KiB", size / KIB),
        _ => format!("{size} B"),
    }
}

impl Job {
    fn new(group: Group, program: Program, ranks: u32, table: &[(&'static str, &[usize])]) -> Job {
        let cases = table.iter().flat_map(|&(operation, sizes)| {
            sizes.iter().map(move |&size| Case { operation, size })
        });
        let mut cases: Vec<_> = cases.collect();
        cases.sort_by_key(|case| case.size);
        Job { group, program, ranks, cases }
    }

    /// The arguments of a first case that nobody looks at, in which the log gets its pages. What that
    /// costs is measured by [`Group::Warming`].
    pub fn warm_up(&self) -> Option<[&'static str; 3]> {
        match self.group {
            Group::Clock => None,
            Group::Crowded => Some(["alltoall", "65528", "2.5"]),
            // An inbox needs its pages too, and between hosts the log is first reused after a line.
            Group::Tcp | Group::Hosts => Some(["pingpong", "65528", "1.5"]),
            _ => Some(["pingpong", "65528", "0.6"]),
        }
    }

    /// Large messages are timed for longer, so that several snapshots fall within the time. Sockets
    /// are slower, and between hosts several lines must.
    pub fn seconds(&self, case: &Case, usual: f64) -> f64 {
        match case.size / MIB {
            _ if matches!(self.group, Group::Tcp | Group::Hosts) && case.size > KIB => 8.0 * usual,
            0 => usual,
            1 => 2.0 * usual,
            2..16 => 4.0 * usual,
            _ => 8.0 * usual,
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.ranks > 2
    }

    pub fn label(&self, case: &Case) -> String {
        let prefix = match (self.group, self.program) {
            (Group::Tcp, _) => "TCP ",
            (Group::Hosts, _) => "two hosts, ",
            (_, Program::Rust) => "Rust ",
            (_, Program::Fortran) => "Fortran ",
            (_, Program::Python) => "mpi4py ",
            _ => "",
        };
        let size = match (self.group, case.size) {
            (_, 0) => String::new(),
            (Group::Programs, steps) => format!(", {steps} steps"),
            (_, size) => format!(", {}", bytes(size)),
        };
        let ranks = if self.is_crowded() { format!(", {} ranks", self.ranks) } else { "".into() };
        format!("{prefix}{}{size}{ranks}", case.operation)
    }
}

const MESSAGES: &[(&str, &[usize])] = &[
    ("pingpong", &[8, 101, KIB, 4099, 16 * KIB, 64 * KIB, 300_007, MIB, 3_000_017]),
    ("pingpong", &[16 * MIB, 64 * MIB]),
    ("checked", &[8, KIB, 64 * KIB, MIB, 16 * MIB]),
    ("wildcard", &[8, KIB, 64 * KIB]),
    ("rate", &[8, 101]),
    ("stream", &[KIB, 64 * KIB, MIB, 4 * MIB]),
    ("halo", &[8, KIB, 64 * KIB, MIB]),
    ("sendrecv", &[8, 20_011]),
    ("strided", &[KIB, 64 * KIB, MIB]),
    ("unexpected", &[8, KIB]),
];
const OVER_SOCKETS: &[(&str, &[usize])] =
    &[("pingpong", &[8, KIB, 20_011, 64 * KIB, MIB]), ("rate", &[8]), ("stream", &[64 * KIB])];
const FROM_LANGUAGES: &[(&str, &[usize])] = &[("pingpong", &[8, 64 * KIB]), ("allreduce", &[8])];
const COLLECTIVES: [&str; 9] = [
    "allreduce",
    "bcast",
    "reduce",
    "gather",
    "scatter",
    "allgather",
    "alltoall",
    "reduce_scatter",
    "scan",
];

/// Every collective at `sizes`, and the two commonest at `large` too.
fn collectives(group: Group, ranks: u32, sizes: &[usize], large: usize) -> Job {
    let large = [large];
    let mut table = vec![("barrier", [0].as_slice()), ("allreduce", &large), ("bcast", &large)];
    table.extend(COLLECTIVES.map(|operation| (operation, sizes)));
    Job::new(group, Program::C, ranks, &table)
}

pub fn jobs() -> Vec<Job> {
    use Program::*;
    let mut jobs = vec![
        Job::new(Group::Messages, C, 2, MESSAGES),
        collectives(Group::Collectives, 2, &[8, 8200, MIB], 64 * MIB),
    ];
    jobs.extend(
        [Rust, Fortran, Python].map(|it| Job::new(Group::Languages, it, 2, FROM_LANGUAGES)),
    );
    jobs.extend([8, 32].map(|ranks| collectives(Group::Crowded, ranks, &[8, 8200], MIB)));
    jobs.extend([Group::Tcp, Group::Hosts].map(|group| Job::new(group, C, 2, OVER_SOCKETS)));
    jobs.extend([
        Job::new(Group::Start, C, 16, &[("start to exit", &[0])]),
        // On 8 ranks MPICH spins through a time slice for each message, so those runs are short.
        Job::new(Group::Programs, Lammps, 2, &[("LAMMPS", &[400])]),
        Job::new(Group::Programs, Lammps, 8, &[("LAMMPS", &[40])]),
        Job::new(Group::Programs, Petsc, 2, &[("PETSc", &[1500])]),
        Job::new(Group::Programs, Petsc, 8, &[("PETSc", &[40])]),
        Job::new(Group::Clock, C, 1, &[("clock_gettime", &[0]), ("MPI_Wtime", &[0])]),
    ]);
    jobs
}

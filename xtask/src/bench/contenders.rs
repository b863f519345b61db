//! Building the programs for each MPI, and running them there.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::thread::{CpuSet, sched_getaffinity};
use undying_integration_tests::{Lab, installed, lammps, peers, python, root};

use super::cases::{Group, Job, Program};
use crate::{Result, run};

/// A job that takes longer than this has hung.
const DEADLINE: &str = "600s";
/// MPICH spins when it is short of cores. It gets this long for a job's collectives.
pub const CROWDED_MPICH_SECONDS: u32 = 8;
const TIMED_OUT: i32 = 124;
const STOPWATCH: &str = r#"TIMEFORMAT='start to exit 0 %R'; { time "$@"; } 2>&1"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Undying,
    OpenMpi,
    Mpich,
}

pub fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Where the programs are built and run, and the results are left.
pub fn workshop() -> PathBuf {
    target().join("bench")
}

pub fn source(name: &str) -> PathBuf {
    root().join("xtask/programs").join(name)
}

/// The first two cores that this process may use, as `taskset` takes them.
fn two_cores() -> Result<String> {
    let allowed = sched_getaffinity(None)?;
    let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).take(2);
    Ok(cores.map(|core| core.to_string()).collect::<Vec<_>>().join(","))
}

impl Contender {
    pub const ALL: [Contender; 3] = [Contender::Undying, Contender::OpenMpi, Contender::Mpich];

    /// The real programs are built for MPICH's ABI, which Open MPI does not have.
    pub fn can_run(self, job: &Job) -> bool {
        self != Contender::OpenMpi || job.group != Group::Programs
    }

    /// Where a peer is installed.
    fn prefix(self) -> PathBuf {
        installed(if self == Contender::OpenMpi { "openmpi" } else { "mpich" })
    }

    pub fn launcher(self) -> PathBuf {
        match self {
            Contender::Undying => target().join("release/undying"),
            _ => self.prefix().join("bin/mpiexec"),
        }
    }

    pub fn built(self, source_name: &str) -> PathBuf {
        workshop().join(format!("{}-{self:?}", source_name.replace('.', "-")))
    }

    pub fn compile(self, source_name: &str) -> Result<()> {
        let is_fortran = source_name.ends_with(".f90");
        let mut compile;
        if self == Contender::Undying {
            compile = Command::new(self.launcher());
            compile.arg(if is_fortran { "fort" } else { "cc" }).arg(source(source_name));
        } else {
            // Conda's wrappers would ask for conda's compilers.
            let [include, lib] = ["include", "lib"].map(|name| self.prefix().join(name));
            compile = Command::new(if is_fortran { "gfortran" } else { "cc" });
            compile.arg(source(source_name)).arg("-I").arg(include).arg("-L").arg(&lib);
            let bindings = if self == Contender::OpenMpi { "-lmpi_mpifh" } else { "-lmpifort" };
            compile.args(is_fortran.then_some(bindings)).arg("-lmpi");
            compile.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(lib);
        }
        run(compile.args(["-O3", "-o"]).arg(self.built(source_name)).current_dir(workshop()))
    }

    fn options_on_one_host(self, job: &Job) -> String {
        let is_tcp = job.group == Group::Tcp;
        match self {
            Contender::Undying if is_tcp => "run --transport tcp".into(),
            Contender::Undying => "run".into(),
            Contender::OpenMpi => format!(
                "--allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,{} {}",
                if is_tcp { "tcp --mca btl_tcp_if_include lo" } else { "sm" },
                // On a larger machine it would not know that it is short of cores.
                if job.is_crowded() { "--bind-to none --mca mpi_yield_when_idle 1" } else { "" },
            ),
            Contender::Mpich => format!(
                "{} -genv UCX_TLS self,{}",
                peers::HYDRA_OPTIONS.join(" "),
                if is_tcp { "tcp -genv MPIR_CVAR_NOLOCAL 1 -genv FI_PROVIDER tcp" } else { "sm" },
            ),
        }
    }

    /// The lab's hosts share their cores, so binding would put both ranks on the first.
    fn options_between_hosts(self) -> &'static str {
        match self {
            Contender::Undying => "run --hosts n1,n2 --bind-to none",
            Contender::OpenMpi => {
                "--allow-run-as-root --host n1,n2 --bind-to none --mca pml ob1 --mca btl self,tcp"
            }
            Contender::Mpich => {
                "-launcher ssh -hosts n1,n2 -genv UCX_TLS self,tcp -genv FI_PROVIDER tcp"
            }
        }
    }

    fn is_capped(self, job: &Job) -> bool {
        self == Contender::Mpich && job.group == Group::Crowded
    }

    fn add_program(self, command: &mut Command, job: &Job, seconds: f64) -> Result<()> {
        let steps = job.cases[0].size;
        if self != Contender::Undying && matches!(job.program, Program::Python | Program::Lammps) {
            command.arg("env").arg(format!("LD_LIBRARY_PATH={}/lib", self.prefix().display()));
        }
        match job.program {
            Program::Rust if self == Contender::Undying => {
                command.arg(target().join("release/examples/bench"))
            }
            // The peers have no Rust interface but wrappers around their C one.
            Program::C | Program::Rust => command.arg(self.built("bench.c")),
            Program::Fortran => command.arg(self.built("bench.f90")),
            Program::Python => command.arg(python()).arg(source("bench.py")),
            Program::Petsc => {
                let solver = [installed("petsc/bin/python"), source("solve.py")];
                command.args(solver).arg(steps.to_string())
            }
            Program::Lammps => {
                let input = fs::read_to_string(installed("lammps/share/lammps/bench/in.lj"))?;
                let (setup, _) = input.rsplit_once("\nrun").ok_or("in.lj has no run")?;
                fs::write(workshop().join("in.lj"), format!("{setup}\nrun {steps}\n"))?;
                command.arg(lammps()).args(["-in", "in.lj", "-log", "none"])
            }
        };
        if !matches!(job.group, Group::Start | Group::Programs) {
            command
                .args(job.warm_up().filter(|_| self == Contender::Undying).into_iter().flatten());
            for case in &job.cases {
                let numbers = [case.size.to_string(), job.seconds(case, seconds).to_string()];
                command.arg(case.operation).args(numbers);
            }
        }
        Ok(())
    }

    /// With a `lab`, the ranks are on its hosts n1 and n2.
    fn command(self, job: &Job, seconds: f64, lab: Option<&Lab>) -> Result<Command> {
        let cap = CROWDED_MPICH_SECONDS.to_string();
        let mut command = Command::new("timeout");
        command.args(["--foreground", if self.is_capped(job) { &cap } else { DEADLINE }]);
        if job.is_crowded() {
            command.args(["taskset", "--cpu-list", &two_cores()?]);
        }
        let options = match lab {
            Some(lab) => {
                command.args(lab.entrance("head"));
                self.options_between_hosts().to_owned()
            }
            None => {
                command.args(peers::isolation());
                self.options_on_one_host(job)
            }
        };
        if job.group == Group::Start {
            command.args(["bash", "-c", STOPWATCH, "bash"]);
        }
        command.arg(self.launcher()).args(options.split_whitespace());
        self.add_program(command.arg("-n").arg(job.ranks.to_string()), job, seconds)?;
        command.env_remove("LD_LIBRARY_PATH").env("LC_ALL", "C").env("OMP_NUM_THREADS", "1");
        command.current_dir(workshop());
        Ok(command)
    }

    /// One run's microseconds for each case, or `None` for one that it had no time for.
    pub fn time(self, job: &Job, seconds: f64, lab: Option<&Lab>) -> Result<Vec<Option<f64>>> {
        let mut command = self.command(job, seconds, lab)?;
        let output = command.stdin(Stdio::null()).output()?;
        let [printed, complaints] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        let times = job.cases.iter().map(|case| {
            let label = match job.program {
                Program::Lammps => "Loop time of ".to_owned(),
                _ => format!("{} {} ", case.operation, case.size),
            };
            let rest = printed.lines().find_map(|line| line.strip_prefix(&label))?;
            Some(1e6 * rest.split_whitespace().next()?.parse::<f64>().ok()?)
        });
        let times: Vec<_> = times.collect();
        let was_capped = self.is_capped(job) && output.status.code() == Some(TIMED_OUT);
        if was_capped || output.status.success() && times.iter().all(Option::is_some) {
            return Ok(times);
        }
        Err(format!("{command:?}: {}\n{printed}{complaints}", output.status).into())
    }
}

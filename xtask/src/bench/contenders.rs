//! Building `bench.c` for each MPI, and running it there.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use rustix::thread::{CpuSet, sched_getaffinity};
use undying_integration_tests::{Lab, installed, peers, root};

use super::cases::{Case, Group};
use crate::{Result, run};

/// A run that takes longer than this has hung.
const DEADLINE: &str = "300s";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Undying,
    OpenMpi,
    Mpich,
}

pub fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// The first two cores that this process may use, as `taskset` takes them.
fn two_cores() -> Result<String> {
    let allowed = sched_getaffinity(None)?;
    let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).take(2);
    Ok(cores.map(|core| core.to_string()).collect::<Vec<_>>().join(","))
}

impl Contender {
    pub const ALL: [Contender; 3] = [Contender::Undying, Contender::OpenMpi, Contender::Mpich];

    /// Where it is installed.
    fn prefix(self) -> PathBuf {
        match self {
            Contender::Undying => target().join("release"),
            Contender::OpenMpi => installed("openmpi"),
            Contender::Mpich => installed("mpich"),
        }
    }

    fn launcher(self) -> PathBuf {
        self.prefix().join(if self == Contender::Undying { "undying" } else { "bin/mpiexec" })
    }

    fn program(self) -> PathBuf {
        target().join(format!("release/bench-{self:?}"))
    }

    /// Undying must come first: it makes the directory that the programs go in.
    pub fn build(self) -> Result<()> {
        let source = root().join("xtask/programs/bench.c");
        let mut compile;
        if self == Contender::Undying {
            let build = ["build", "--release", "--package", "undying"];
            run(Command::new(env!("CARGO")).args(build).current_dir(root()))?;
            compile = Command::new(self.launcher());
            compile.arg("cc").arg(source);
        } else {
            // Conda's `mpicc` would ask for conda's compiler.
            let [include, lib] = ["include", "lib"].map(|name| self.prefix().join(name));
            compile = Command::new("cc");
            compile.arg(source).arg("-I").arg(include).arg("-L").arg(&lib).arg("-lmpi");
            compile.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(lib);
        }
        run(compile.args(["-O2", "-o"]).arg(self.program()))
    }

    /// With a `lab`, the ranks are on its hosts n1 and n2.
    pub fn command(self, case: &Case, seconds: f64, lab: Option<&Lab>) -> Result<Command> {
        let (is_tcp, is_crowded) = (case.group == Group::Tcp, case.group == Group::Crowded);
        let mut command = Command::new("timeout");
        command.args(["--foreground", DEADLINE]).env_remove("LD_LIBRARY_PATH");
        if is_crowded {
            command.args(["taskset", "--cpu-list", &two_cores()?]);
        }
        command.args(lab.iter().flat_map(|lab| lab.entrance("head"))).arg(self.launcher());
        match self {
            _ if lab.is_some() => _ = command.args(self.options_between_hosts()),
            Contender::Undying => {
                command.args(["run", "--transport", if is_tcp { "tcp" } else { "auto" }]);
            }
            Contender::OpenMpi => {
                command.args(["--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1"]);
                command.args(["--mca", "btl", if is_tcp { "self,tcp" } else { "self,sm" }]);
                command.args(["--mca", "btl_tcp_if_include", "lo"]);
                if is_crowded {
                    // On a larger machine it would not know that it is short of cores.
                    command.args(["--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]);
                }
            }
            Contender::Mpich => {
                command.args(peers::HYDRA_OPTIONS).env("UCX_TLS", "self,sm");
                if is_tcp {
                    command.env("MPIR_CVAR_NOLOCAL", "1").env("UCX_TLS", "self,tcp");
                    command.env("FI_PROVIDER", "tcp");
                }
            }
        }
        command.arg("-n").arg(case.ranks.to_string()).arg(self.program()).arg(case.operation);
        command.arg(case.size.to_string()).arg(seconds.to_string()).current_dir(target());
        Ok(command)
    }

    /// The lab's hosts share their cores, so binding would put both ranks on the first.
    fn options_between_hosts(self) -> impl Iterator<Item = &'static str> {
        let options = match self {
            Contender::Undying => "run --hosts n1,n2 --bind-to none",
            Contender::OpenMpi => {
                "--allow-run-as-root --host n1,n2 --bind-to none --mca pml ob1 --mca btl self,tcp"
            }
            Contender::Mpich => {
                "-launcher ssh -hosts n1,n2 -genv UCX_TLS self,tcp -genv FI_PROVIDER tcp"
            }
        };
        options.split(' ')
    }

    /// One run's microseconds.
    pub fn time(self, case: &Case, seconds: f64, lab: Option<&Lab>) -> Result<f64> {
        let mut command = self.command(case, seconds, lab)?;
        let began = Instant::now();
        let output = command.stderr(Stdio::inherit()).output()?;
        let (elapsed, printed) = (began.elapsed(), String::from_utf8_lossy(&output.stdout));
        let time = match case.group {
            Group::Start => Some(1e6 * elapsed.as_secs_f64()),
            _ => printed.lines().last().and_then(|line| line.parse().ok()),
        };
        let failure = || format!("{command:?}: {}\n{printed}", output.status).into();
        time.filter(|_| output.status.success()).ok_or_else(failure)
    }
}

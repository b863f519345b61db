//! Running other MPIs, for their answers and their speed.

use std::ffi::OsStr;
use std::process::Command;
use std::sync::LazyLock;

use crate::Run;

const UNSHARE: [&str; 3] = ["--user", "--map-root-user", "--net"];
const RAISE_LOOPBACK: &str = r#"PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@""#;

/// A launcher in a network namespace that has only loopback, if the system lets us make one.
/// Other MPIs listen on every interface that they find.
pub fn isolated(launcher: impl AsRef<OsStr>) -> Run {
    static ALLOWED: LazyLock<bool> = LazyLock::new(|| {
        let trial = Command::new("unshare").args(UNSHARE).arg("true").output();
        trial.is_ok_and(|output| output.status.success())
    });
    if !*ALLOWED {
        return Run::bare(launcher);
    }
    Run::bare("unshare")
        .options(UNSHARE)
        .options(["sh", "-c", RAISE_LOOPBACK, "sh"])
        .option(launcher)
}

/// A job under an MPICH's `mpiexec`, on shared memory.
pub fn mpich(mpiexec: impl AsRef<OsStr>, ranks: u32, program: impl AsRef<OsStr>) -> Run {
    isolated(mpiexec)
        .env("UCX_TLS", "self,sm")
        .options(["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-n"])
        .option(ranks.to_string())
        .arg(program)
}

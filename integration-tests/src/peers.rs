//! Running other MPIs, for their answers and their speed.

use std::ffi::OsStr;
use std::process::Command;
use std::sync::LazyLock;

use crate::Run;

/// Keeps an MPICH's `mpiexec` on this host's loopback.
pub const HYDRA_OPTIONS: [&str; 6] = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"];

/// The words that put a command in a network namespace that has only loopback, since other MPIs
/// listen on every interface that they find. Just `env` if the system does not let us make one.
pub fn isolation() -> &'static [&'static str] {
    const RAISE_LOOPBACK: &str = r#"PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@""#;
    const UNSHARE: [&str; 7] =
        ["unshare", "--map-root-user", "--net", "sh", "-c", RAISE_LOOPBACK, "sh"];
    static ALLOWED: LazyLock<bool> = LazyLock::new(|| {
        let trial = Command::new(UNSHARE[0]).args(&UNSHARE[1..]).arg("true").output();
        trial.is_ok_and(|output| output.status.success())
    });
    if *ALLOWED { &UNSHARE } else { &["env"] }
}

/// Keeps a job on MPICH's own library to shared memory and loopback.
pub fn isolated(run: Run) -> Run {
    run.env("UCX_TLS", "self,sm").under(isolation())
}

/// A job under Debian's MPICH, on shared memory.
pub fn mpich(ranks: u32, program: impl AsRef<OsStr>) -> Run {
    isolated(Run::bare("mpiexec.mpich"))
        .options(HYDRA_OPTIONS)
        .options(["-n", &ranks.to_string()])
        .arg(program)
}

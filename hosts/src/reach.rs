//! Starting a process on another host, and saying why that failed.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};

use crate::names;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    /// Every name stands for this host.
    #[default]
    Here,
    Ssh,
    /// A step of the allocation that we run in.
    Slurm,
}

/// No terminal and no prompts: many hosts start at once, and nobody could answer them.
const SSH: [&str; 5] = ["-T", "-x", "-oBatchMode=yes", "-oConnectTimeout=20", "-oLogLevel=ERROR"];
/// What `ssh` exits with when it fails itself.
const SSH_FAILED: i32 = 255;

/// One task, which outlives other nodes, and has all that the allocation has on its own.
const SRUN: [&str; 13] = [
    "--no-kill",
    "--overlap",
    "--nodes=1",
    "--ntasks=1",
    "--ntasks-per-node=1",
    "--whole",
    "--mem=0",
    "--cpu-bind=none",
    "--mpi=none",
    "--unbuffered",
    "--export=ALL",
    "--quiet",
    "--job-name=undying",
];
/// `srun` takes these for options, which were meant for the user's own steps.
const SRUN_VARIABLES: [&str; 10] = [
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_DISTRIBUTION",
    "SLURM_EXACT",
    "SLURM_HOSTFILE",
    "SLURM_LABELIO",
    "SLURM_STDINMODE",
    "SLURM_STDOUTMODE",
    "SLURM_STDERRMODE",
];

/// `ssh` hands its words to a shell.
fn shell_line(argv: &[OsString]) -> io::Result<OsString> {
    let words = [&b"exec"[..]].into_iter().chain(argv.iter().map(|word| word.as_bytes()));
    shlex::bytes::try_join(words).map(OsString::from_vec).map_err(io::Error::other)
}

impl Reach {
    /// The way to one host. Under Slurm even this one gets a step, which has the node's whole share.
    pub fn to(self, host: &str) -> Reach {
        if self == Reach::Ssh && names::is_this_host(host) { Reach::Here } else { self }
    }

    /// Runs `argv` on `host`, with this command's three standard streams, which carry any bytes.
    /// It has a process group of its own, so that Ctrl-C is for the launcher alone.
    pub fn command(self, host: &str, argv: &[OsString]) -> io::Result<Command> {
        names::check(host).map_err(io::Error::other)?;
        let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(self.tool().map_or(program.as_os_str(), OsStr::new));
        match self {
            Reach::Here => command.args(arguments),
            Reach::Ssh => command.args(SSH).args(["--", host]).arg(shell_line(argv)?),
            Reach::Slurm => {
                for name in SRUN_VARIABLES {
                    command.env_remove(name);
                }
                command.args(SRUN).arg(format!("--nodelist={host}")).arg("--").args(argv)
            }
        };
        command.process_group(0);
        Ok(command)
    }

    /// The program that [`Reach::command`] needs on this host.
    pub fn tool(self) -> Option<&'static str> {
        match self {
            Reach::Here => None,
            Reach::Ssh => Some("ssh"),
            Reach::Slurm => Some("srun"),
        }
    }

    /// Whether a line of the command's standard error is of no use to the user.
    pub fn is_chatter(self, line: &str) -> bool {
        let of_slurm = ["support for cpu binding", "error: *** STEP "];
        line.trim().is_empty()
            || self == Reach::Slurm && of_slurm.iter().any(|it| line.contains(it))
    }

    /// One line on why the command that was to run `program` on `host` ended before it answered.
    pub fn diagnose(self, host: &str, program: &OsStr, status: ExitStatus, stderr: &str) -> String {
        let mut lines = stderr.lines().map(str::trim).filter(|line| !self.is_chatter(line));
        // `ssh` ends with its verdict; `srun` begins with it, and then lists its tasks.
        let said = if self == Reach::Slurm { lines.next() } else { lines.next_back() };
        let said = said.map_or_else(|| format!("it ended with {status}"), str::to_owned);
        let is_missing = match self {
            Reach::Slurm => stderr.contains("execve()"),
            _ => matches!(status.code(), Some(126 | 127)),
        };
        if is_missing {
            format!(
                "host {host} cannot run {program:?}; install the same undying at that path on every host"
            )
        } else if ["unrecognized subcommand", "unexpected argument"]
            .iter()
            .any(|w| said.contains(w))
        {
            format!(
                "host {host} has a different undying at {program:?}; install the same one there"
            )
        } else if self == Reach::Ssh && status.code() == Some(SSH_FAILED) {
            format!(
                "cannot reach host {host}: {said}; `ssh {host} true` must work without a prompt"
            )
        } else if self == Reach::Slurm && said.starts_with("srun:") {
            format!("cannot reach host {host}: {said}; it must be a live node of this allocation")
        } else {
            format!("undying did not start on host {host}: {said}")
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn a_shell_gets_each_word_as_it_was() {
        let words: [&[u8]; 7] = [b"a b", b"it's", b"$HOME", b"`x`;\"\\", b"", b"*\n~", b"\xff!"];
        let argv = [&b"printf"[..], b"%s|"].into_iter().chain(words);
        let argv: Vec<_> = argv.map(|word| OsStr::from_bytes(word).to_owned()).collect();
        let output = Command::new("sh").arg("-c").arg(shell_line(&argv).unwrap()).output();
        assert_eq!(output.unwrap().stdout, [words.join(&b'|'), vec![b'|']].concat());
    }

    #[test]
    fn a_name_that_looks_like_an_option_is_refused() {
        assert!(Reach::Ssh.command("-oProxyCommand=x", &["true".into()]).is_err());
    }

    #[test]
    fn a_failure_names_the_host_and_its_cause() {
        for (reach, code, stderr, words) in [
            (Reach::Ssh, 255, "Welcome\nssh: No route to host\r\n", "reach host n2: ssh: No route"),
            (Reach::Ssh, 127, "sh: 1: exec: /u: not found\n", "host n2 cannot run \"/u\""),
            (Reach::Slurm, 2, "slurmstepd: error: execve(): /u: No such", "host n2 cannot run"),
            (Reach::Slurm, 1, "srun: error: Unable to create step\n", "cannot reach host n2"),
            (Reach::Ssh, 2, "undying: unrecognized subcommand 'agent'", "a different undying"),
            (Reach::Here, 3, "", "did not start on host n2"),
        ] {
            let line = reach.diagnose("n2", "/u".as_ref(), ExitStatus::from_raw(code << 8), stderr);
            assert!(line.contains(words), "{line}");
        }
    }
}

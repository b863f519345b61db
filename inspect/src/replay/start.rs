//! Starting the rank as it was started in its job.
//!
//! A wrapper runs this binary again, which then becomes the rank. So the wrapper never has the rank's
//! environment nor the rank the wrapper's, and a debugger can run the rank as often as it likes.

use std::ffi::OsString;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use undying_log::Start;
use undying_os::process;
use undying_protocol::Incarnation;
use undying_protocol::control::{self, Report};
use undying_record::format::{Manifest, Origin};
use undying_tether::{Address, VARIABLE};

use super::Options;

/// The hidden subcommand that calls [`start`] with its first argument, and ignores the others.
pub const START_COMMAND: &str = "replay-start";

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    /// Absolute, for a debugger to read symbols from.
    pub executable: OsString,
    /// As the job spelled it, if that still works: the length of it moves the stack.
    path: OsString,
    directory: OsString,
    pub arguments: Vec<OsString>,
    environment: Vec<OsString>,
}

fn replace(text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    match text.windows(old.len().max(1)).position(|window| window == old) {
        Some(at) => [&text[..at], new, &text[at + old.len()..]].concat(),
        None => text.to_vec(),
    }
}

impl Plan {
    pub fn new(
        manifest: &Manifest,
        origin: Origin,
        options: &Options,
        address: Address,
    ) -> io::Result<Plan> {
        let named = options.program.clone().unwrap_or(origin.executable.into());
        let executable = named.canonicalize().map_err(|error| {
            io::Error::other(format!(
                "cannot find {named:?}: {error}; --program says where it is now"
            ))
        })?;
        let value_of = |name: &str| {
            let value = |entry: &'_ OsString| {
                Some(entry.as_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")?.to_vec())
            };
            origin.environment.iter().find_map(value).map(OsString::from_vec).unwrap_or_default()
        };
        let first = PathBuf::from(origin.arguments.first().cloned().unwrap_or_default());
        let search = value_of("PATH");
        let mut spellings = [first.clone()]
            .into_iter()
            .chain(std::env::split_paths(&search).map(|it| it.join(&first)));
        let is_same = |path: &PathBuf| {
            Path::new(&manifest.directory)
                .join(path)
                .canonicalize()
                .is_ok_and(|it| it == executable)
        };

        let (old, library) = (value_of(VARIABLE), options.toolkit.lib());
        let job = format!("{VARIABLE}={:0>width$}", address.to_string(), width = old.len().min(64));
        let update = |entry: &OsString| match (entry.as_bytes(), &manifest.library_dir) {
            (entry, _) if entry.starts_with(&job.as_bytes()[..=VARIABLE.len()]) => {
                job.clone().into()
            }
            (entry, Some(old)) => {
                OsString::from_vec(replace(entry, old.as_bytes(), library.as_os_str().as_bytes()))
            }
            _ => entry.clone(),
        };
        Ok(Plan {
            path: spellings.find(is_same).unwrap_or(executable.clone()).into(),
            executable: executable.into(),
            directory: manifest.directory.clone(),
            environment: origin.environment.iter().map(update).collect(),
            arguments: origin.arguments,
        })
    }
}

/// Becomes the rank. `plan` is the agent's descriptor of its [`Plan`]. Returns only to say why not.
pub fn start(plan: RawFd) -> io::Error {
    let become_rank = || -> io::Result<io::Error> {
        let tether = undying_tether::get().filter(|tether| tether.settings().solo);
        let tether =
            tether.ok_or_else(|| io::Error::other("only `undying replay` runs this command"))?;
        let bytes = std::fs::read(format!("/proc/{}/fd/{plan}", tether.host.descriptors.agent))?;
        let plan: Plan = control::decode(&bytes).map_err(io::Error::other)?;

        tether.ask(Report::StartAfresh);
        let incarnation = Incarnation(tether.board().started().incarnation.0 + 1);
        tether.board().begin(Start { incarnation, pid: process::real_pid() });
        let stream =
            |index: usize, flags| match tether.orders().standard_streams[index].load(SeqCst) {
                -1 => std::fs::File::open("/dev/null").map(Into::into),
                descriptor => tether.host.reopen(descriptor, flags),
            };
        rustix::stdio::dup2_stdin(stream(0, OFlags::RDONLY)?)?;
        rustix::stdio::dup2_stdout(stream(1, OFlags::WRONLY)?)?;
        rustix::stdio::dup2_stderr(stream(2, OFlags::WRONLY)?)?;
        // The journal knows files by their whole paths, so a rank can do without its directory.
        let _ = std::env::set_current_dir(&plan.directory);
        process::fix_addresses();
        Ok(process::exec(&plan.path, &plan.arguments, &plan.environment))
    };
    become_rank().unwrap_or_else(|error| error)
}

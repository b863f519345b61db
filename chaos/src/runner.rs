//! Running one job, and leaving nothing of it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use undying_launcher::{Tally, Transport, status, words};
use undying_os::process;

use crate::workspace::Workspace;
use crate::{Error, Spec, during};

/// A signal that comes just before a wait is noticed after this.
const GLANCE: Duration = Duration::from_millis(200);
const LAST_LINES: usize = 8;

/// How a job went. Its output and files are in [`Workspace::current`].
pub struct Ran {
    /// `None` if it ran out of time.
    pub code: Option<u8>,
    pub time: Duration,
    pub tally: Option<Tally>,
    /// How many of its processes outlived its launcher.
    pub survivors: usize,
    /// The end of its standard error.
    pub last_words: Vec<String>,
}

pub struct Runner<'s> {
    spec: &'s Spec,
    pub workspace: Workspace,
    stop_signal: Arc<AtomicUsize>,
}

impl<'s> Runner<'s> {
    pub fn new(spec: &'s Spec) -> Result<Runner<'s>, Error> {
        let stop_signal = Arc::new(AtomicUsize::new(0));
        for signal in
            [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&signal| !process::ignores(signal))
        {
            signal_hook::flag::register_usize(signal, stop_signal.clone(), signal as usize)
                .map_err(during("catch signals"))?;
        }
        process::adopt_orphans().map_err(during("become a subreaper"))?;
        Ok(Runner { spec, workspace: Workspace::new(spec.max_copy)?, stop_signal })
    }

    /// The words of `undying run` that come before the program.
    fn options(&self, faults: &[String]) -> Vec<String> {
        let mut words = vec!["run".into(), "-n".into(), self.spec.ranks.to_string()];
        if self.spec.transport == Transport::Tcp {
            words.extend(["--transport".into(), "tcp".into()]);
        }
        [&words, &self.spec.options, faults].concat()
    }

    /// The same run, for a shell in the user's directory.
    pub fn command_line(&self, faults: &[String]) -> String {
        let [options, command] =
            [words::command(self.options(faults)), words::command(&self.spec.command)];
        let input = self.spec.input.as_ref().map(|path| format!(" < {}", words::quoted(path)));
        format!("undying {options} -- {command}{}", input.unwrap_or_default())
    }

    /// A path into the user's directory must lead into the copy, and one out of it where it did.
    fn anchored(&self, word: &OsString, copy: &Path) -> OsString {
        let (path, original) = (Path::new(word), &self.workspace.original);
        match path.strip_prefix(original) {
            Ok(inside) if !inside.starts_with("..") => copy.join(inside).into(),
            _ if path.starts_with("..") => original.join(path).into(),
            _ => word.clone(),
        }
    }

    pub fn run(&self, faults: &[String], limit: Option<Duration>) -> Result<Ran, Error> {
        let (work, run) = (self.workspace.prepare()?, self.workspace.current());
        let create = |name| File::create(run.join(name)).map_err(during("keep the job's output"));
        let input = self.spec.input.as_deref().unwrap_or("/dev/null".as_ref());
        let mut command = Command::new(&self.spec.launcher);
        command.args(self.options(faults)).arg("--tally").arg(run.join("tally")).arg("--");
        command.args(self.spec.command.iter().map(|word| self.anchored(word, &work)));
        command.stdin(File::open(input).map_err(during(format!("open {input:?}")))?);
        command.stdout(create("stdout")?).stderr(create("stderr")?);
        // Ctrl-C is for us, so that its effect on a job is never taken for a result.
        command.current_dir(&work).env("PWD", &work).process_group(0);

        let began = Instant::now();
        let mut launcher = command.spawn().map_err(during("start a launcher"))?;
        let code = self.wait(&mut launcher, limit.and_then(|limit| began.checked_add(limit)));
        let time = began.elapsed();
        let below = process::tree(process::real_pid()).into_iter().skip(1);
        let survivors = below.filter(|&pid| process::is_alive(pid)).count();
        process::kill_descendants();
        if let signal @ 1.. = self.stop_signal.load(SeqCst) {
            return Err(Error::Stopped(signal as i32));
        }
        let stderr = fs::read(run.join("stderr")).unwrap_or_default();
        let stderr = String::from_utf8_lossy(&stderr);
        // That job directory goes with the copy.
        let lines =
            stderr.lines().filter(|line| !line.starts_with("undying: to look inside the job"));
        let mut last_words: Vec<_> = lines.rev().take(LAST_LINES).map(Into::into).collect();
        last_words.reverse();
        let code = code.map_err(during("wait for a launcher"))?;
        Ok(Ran { code, time, tally: Tally::read(&run.join("tally")), survivors, last_words })
    }

    fn wait(&self, launcher: &mut Child, deadline: Option<Instant>) -> io::Result<Option<u8>> {
        let watched = process::watch(launcher.id() as i32)?;
        while self.stop_signal.load(SeqCst) == 0 && deadline.is_none_or(|end| Instant::now() < end)
        {
            let mut ended = [PollFd::new(&watched, PollFlags::IN)];
            let _ = rustix::event::poll(&mut ended, GLANCE.try_into().ok().as_ref());
            if let Some(status) = launcher.try_wait()? {
                return Ok(Some(status::exit_code(status)));
            }
        }
        Ok(None)
    }
}

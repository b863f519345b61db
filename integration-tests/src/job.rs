//! A running job: waiting for what it does, and making sure that it leaves nothing behind.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};
use tempfile::TempDir;

use crate::outcome::transcript;
use crate::{Outcome, Process, Run, processes};

/// How often a wait looks again.
const GLANCE: Duration = Duration::from_millis(3);
/// Linux shortens a process's name to this.
const NAME_BYTES: usize = 15;

/// All that has come from a pipe so far.
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn new(mut pipe: impl Read + Send + 'static) -> Capture {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let shared = bytes.clone();
        let reader = thread::spawn(move || {
            let mut chunk = vec![0; 64 << 10];
            while let Ok(count @ 1..) = pipe.read(&mut chunk) {
                shared.lock().unwrap().extend_from_slice(&chunk[..count]);
            }
        });
        Capture { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}

/// Dropping it kills whatever is left of the job. Every wait fails the test at the job's deadline.
pub struct Job {
    launcher: Child,
    /// Holds `work/` and `tmp/`. Its path is also the job's marker.
    home: Arc<TempDir>,
    description: String,
    deadline: Instant,
    stdin: Option<Sender<Vec<u8>>>,
    stdout: Capture,
    stderr: Capture,
}

impl Job {
    pub(crate) fn start(run: &Run) -> Job {
        let home = tempfile::Builder::new().prefix("undying-test-").tempdir().unwrap();
        let [work, temporary] = ["work", "tmp"].map(|name| home.path().join(name));
        for directory in [&work, &temporary] {
            std::fs::create_dir(directory).unwrap();
        }
        for (name, contents) in &run.files {
            std::fs::write(work.join(name), contents).unwrap();
        }
        let mut command = Command::new(&run.launcher[0]);
        command.args(&run.launcher[1..]).args(&run.command);
        let description = format!("{command:?}");
        command.env(processes::MARKER, home.path()).env("TMPDIR", temporary);
        // A table from `undying tune` would change what the jobs send.
        command.env("UNDYING_TUNING", home.path().join("tuning"));
        // Cargo points this at its own directories.
        command.env_remove("LD_LIBRARY_PATH").envs(run.environment.iter().cloned());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let spawned = command.current_dir(work).process_group(0).spawn();
        let mut launcher = spawned.unwrap_or_else(|error| panic!("{description}: {error}"));

        let (stdin, inputs) = mpsc::channel::<Vec<u8>>();
        let mut pipe = launcher.stdin.take().unwrap();
        thread::spawn(move || inputs.iter().try_for_each(|bytes| pipe.write_all(&bytes)));
        let job = Job {
            stdout: Capture::new(launcher.stdout.take().unwrap()),
            stderr: Capture::new(launcher.stderr.take().unwrap()),
            stdin: Some(stdin),
            deadline: Instant::now() + run.deadline,
            home: Arc::new(home),
            launcher,
            description,
        };
        job.feed(run.stdin.clone());
        job
    }

    /// A path in the job's working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join("work").join(name)
    }

    /// On a lab, the process that was started on the host, and not the one that took it there.
    pub fn launcher_pid(&self) -> i32 {
        let pid = self.launcher.id() as i32;
        let read = |file: &str| std::fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
        let guest = || read(&format!("task/{pid}/children"))?.trim().parse().ok();
        read("comm").filter(|name| name == "nsenter\n").and_then(|_| guest()).unwrap_or(pid)
    }

    /// Adds to the job's input, without waiting for the job to read it.
    pub fn feed(&self, bytes: impl Into<Vec<u8>>) {
        let _ = self.stdin.as_ref().map(|stdin| stdin.send(bytes.into()));
    }

    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    #[track_caller]
    pub fn assert_in_time(&self) {
        let transcript = || transcript(&self.description, &self.stdout(), &self.stderr());
        assert!(Instant::now() < self.deadline, "the deadline has passed\n{}", transcript());
    }

    /// Waits until `look` has a result. `what` names it for the failure's message.
    #[track_caller]
    pub fn wait_for<T>(&self, what: &str, mut look: impl FnMut(&Job) -> Option<T>) -> T {
        loop {
            let is_over = self.is_silent() && self.processes().is_empty();
            if let Some(found) = look(self) {
                return found;
            }
            if is_over || Instant::now() > self.deadline {
                let transcript = transcript(&self.description, &self.stdout(), &self.stderr());
                panic!("waited in vain for {what}\n{transcript}\nalive: {:?}", self.processes());
            }
            thread::sleep(GLANCE);
        }
    }

    #[track_caller]
    pub fn wait_for_stdout(&self, text: &str) {
        self.wait_for(text, |job| job.stdout().contains(text).then_some(()));
    }

    /// Waits until `text` has appeared `times` times.
    #[track_caller]
    pub fn wait_for_stderr(&self, text: &str, times: usize) {
        self.wait_for(text, |job| (job.stderr().matches(text).count() >= times).then_some(()));
    }

    /// Every live process of the job, the launcher included.
    pub fn processes(&self) -> Vec<Process> {
        processes::of_job(&self.home.path().to_string_lossy())
    }

    /// The processes of `rank` that are named after `program`, which may be a path.
    pub fn named(&self, rank: u32, program: impl AsRef<Path>) -> Vec<Process> {
        let name = program.as_ref().file_name().expect("a program has a name").to_string_lossy();
        let name = name.get(..NAME_BYTES).unwrap_or(&name);
        let mut found = self.processes();
        found.retain(|process| process.rank == Some(rank) && process.name == name);
        found
    }

    /// Waits until `rank` has just one such process: a fork has its parent's name for a moment.
    #[track_caller]
    pub fn find(&self, rank: u32, program: impl AsRef<Path>) -> Process {
        let what = format!("one {} of rank {rank}", program.as_ref().display());
        let only = |job: &Job| <[Process; 1]>::try_from(job.named(rank, &program)).ok();
        let [process] = self.wait_for(&what, only);
        process
    }

    #[track_caller]
    pub fn daemon(&self, rank: u32) -> Process {
        self.find(rank, "undying-daemon")
    }

    pub fn signal_launcher(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.launcher_pid()).unwrap(), signal).unwrap();
    }

    /// Signals every process of the job, as a scheduler does. A kill takes the launcher first, so
    /// that it restarts nothing, and any other signal reaches it last.
    pub fn signal_all(&self, signal: Signal) {
        let mut processes = self.processes();
        processes.sort_by_key(|it| (it.pid == self.launcher_pid()) != (signal == Signal::KILL));
        processes.iter().for_each(|process| _ = process.signal(signal));
    }

    /// Signals the launcher's process group, as a terminal does for Ctrl-C.
    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.launcher), signal).unwrap();
    }

    fn is_silent(&self) -> bool {
        self.stdout.reader.is_finished() && self.stderr.reader.is_finished()
    }

    /// Waits, with the job's input still open, until the launcher and all that it started have gone.
    #[track_caller]
    pub fn wait_until_gone(&self) {
        let is_gone = |job: &Job| job.is_silent() && job.processes().is_empty();
        self.wait_for("the job to go", |job| is_gone(job).then_some(()));
        // Only now has the launcher's last thread let go of the job directory.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.launcher)), options).unwrap();
    }

    /// Ends the job's input, and waits until the launcher and all that it started have gone.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        self.stdin = None;
        self.wait_until_gone();
        Outcome {
            status: self.launcher.wait().unwrap(),
            stdout: self.stdout(),
            stderr: self.stderr(),
            description: self.description.clone(),
            home: self.home.clone(),
        }
    }

    /// Like [`Job::finish`], and the job must exit 0.
    #[track_caller]
    pub fn succeed(self) -> Outcome {
        let outcome = self.finish();
        outcome.assert_exit(0);
        outcome
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.launcher.kill();
        let _ = self.launcher.wait();
        for process in self.processes() {
            process.signal(Signal::KILL);
        }
    }
}

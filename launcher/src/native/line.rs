//! The launcher's end of one relay.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread::{self, JoinHandle};

use undying_hosts::Reach;
use undying_os::process;

use super::RELAY_COMMAND;
use super::messages::{self, Assignment, News, Order, TICK};
use crate::frames;

pub enum Event {
    News(News),
    /// The relay answered with this version, which is not ours.
    Stranger(String),
    /// Always the last.
    Closed,
}

/// Where a line's events go. The queue is short, so a slow reader of the output slows the ranks.
/// `None` only wakes the loop.
pub type Mailbox = SyncSender<Option<(LineId, Event)>>;

/// Counts the lines of all attempts, so that one that was given up cannot pass for its successor.
pub type LineId = usize;

pub struct Line {
    pub host: String,
    reach: Reach,
    child: Child,
    /// Dropped to hang up, upon which the relay stops all that it started.
    orders: Option<Sender<Order>>,
    complaints: Option<JoinHandle<String>>,
    has_spoken: Arc<AtomicBool>,
    pub silent_ticks: u32,
    pub is_ready: bool,
    pub is_started: bool,
    pub is_closed: bool,
}

fn speak(mut to: ChildStdin, orders: Receiver<Order>) -> io::Result<()> {
    loop {
        match orders.recv_timeout(TICK) {
            Ok(order) => frames::write(&mut to, &order)?,
            Err(RecvTimeoutError::Timeout) => frames::write(&mut to, &Order::Beat)?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

fn listen(from: ChildStdout, has_spoken: &AtomicBool, post: impl Fn(Event)) {
    let mut from = BufReader::new(from);
    match messages::read_greeting(&mut from) {
        Some(version) if messages::version().is_ok_and(|ours| ours == version) => {
            while let Ok(news) = frames::read(&mut from) {
                has_spoken.store(true, Relaxed);
                post(Event::News(news));
            }
        }
        other => other.into_iter().for_each(|version| post(Event::Stranger(version))),
    }
    post(Event::Closed);
}

fn collect(mut from: impl BufRead) -> String {
    let mut start = Vec::new();
    let _ = from.by_ref().take(64 << 10).read_to_end(&mut start);
    let _ = io::copy(&mut from, &mut io::sink());
    String::from_utf8_lossy(&start).into_owned()
}

fn this_program() -> io::Result<OsString> {
    std::env::current_exe().map(Into::into)
}

impl Line {
    pub fn open(
        host: &str,
        reach: Reach,
        assignment: Assignment,
        id: LineId,
        mailbox: Mailbox,
    ) -> io::Result<Line> {
        let mut command = reach.command(host, &[this_program()?, RELAY_COMMAND.into()])?;
        if reach != Reach::Here {
            process::tie_to_this_thread(&mut command);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stdin, stdout), stderr) = pipes.expect("they are piped");

        let (orders, queued) = mpsc::channel();
        let _ = orders.send(Order::Prepare(assignment.into()));
        let has_spoken = Arc::new(AtomicBool::new(false));
        let heard = has_spoken.clone();
        let post = move |event| drop(mailbox.send(Some((id, event))));
        thread::Builder::new().spawn(move || speak(stdin, queued))?;
        thread::Builder::new().spawn(move || listen(stdout, &heard, post))?;
        Ok(Line {
            host: host.into(),
            reach,
            child,
            orders: Some(orders),
            complaints: Some(thread::Builder::new().spawn(|| collect(BufReader::new(stderr)))?),
            has_spoken,
            silent_ticks: 0,
            is_ready: false,
            is_started: false,
            is_closed: false,
        })
    }

    pub fn send(&self, order: Order) {
        let _ = self.orders.as_ref().map(|orders| orders.send(order));
    }

    pub fn hang_up(&mut self) {
        self.orders = None;
    }

    pub fn tick(&mut self) {
        self.silent_ticks =
            if self.has_spoken.swap(false, Relaxed) { 0 } else { self.silent_ticks + 1 };
    }

    pub fn is_remote(&self) -> bool {
        self.reach != Reach::Here
    }

    /// Why a line closed before its relay had started anything.
    pub fn diagnose(&mut self) -> String {
        let stderr = self.complaints.take().and_then(|it| it.join().ok()).unwrap_or_default();
        let status = self.child.wait().unwrap_or(ExitStatusExt::from_raw(0));
        self.reach.diagnose(&self.host, &this_program().unwrap_or_default(), status, &stderr)
    }
}

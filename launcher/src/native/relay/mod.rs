//! A relay: it starts one host's ranks, and carries their streams and PMI traffic to the launcher.
//!
//! It is two processes, so that whichever is killed, the other stops the ranks.

mod files;
mod pipes;
mod port;
mod shared_memory;
mod start;

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Instant;

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use undying_os::process;

use self::pipes::Pipes;
use super::RELAY_COMMAND;
use super::messages::{self, Assignment, GREETING, News, Order, TICK};
use crate::frames;

/// Tells the inner process from the one that keeps it.
const INNER: &str = "UNDYING_INNER_RELAY";

fn tell(news: &News) -> io::Result<()> {
    frames::write(io::stdout().lock(), news)
}

/// Unlike ignoring them, this does not pass to the ranks.
fn survive(signals: &[i32]) -> io::Result<()> {
    signals.iter().try_for_each(|&it| signal_hook::flag::register(it, Arc::default()).map(drop))
}

pub fn serve() -> io::Result<()> {
    process::adopt_orphans()?;
    // Slurm signals every process of a step, so the ranks have had these already.
    survive(&[SIGUSR1, SIGUSR2])?;
    let outcome = match std::env::var_os(INNER) {
        Some(_) => relay(),
        None => survive(&[SIGTERM, SIGINT, SIGHUP]).and_then(|()| {
            let mut inner = Command::new(std::env::current_exe()?);
            inner.arg(RELAY_COMMAND).env(INNER, "1").status().map(drop)
        }),
    };
    stop_ranks();
    outcome
}

fn stop_ranks() {
    static STOPPED: OnceLock<()> = OnceLock::new();
    STOPPED.get_or_init(|| {
        process::kill_descendants();
        shared_memory::remove_all();
    });
}

/// Two threads, since the main one may be stuck writing to a launcher that has gone.
fn listen(lease: Option<u32>, mut bell: UnixStream) -> io::Result<Receiver<Order>> {
    static SILENT_TICKS: AtomicU32 = AtomicU32::new(0);
    let (sender, orders) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        while let Ok(order) = frames::read(io::stdin().lock()) {
            SILENT_TICKS.store(0, Relaxed);
            let _ = sender.send(order).map(|()| bell.write(&[0]));
        }
        drop(sender);
        let _ = bell.write(&[0]);
    })?;
    thread::Builder::new().spawn(move || {
        while SILENT_TICKS.fetch_add(1, Relaxed) < lease.unwrap_or(u32::MAX) {
            thread::sleep(TICK);
        }
        stop_ranks();
        process::exit_now(1);
    })?;
    Ok(orders)
}

/// On a thread, since rank 0 may take its time.
fn feed(mut pipe: impl Write + Send + 'static) -> io::Result<Sender<Vec<u8>>> {
    let (sender, chunks) = mpsc::channel::<Vec<u8>>();
    let write = move |chunk: Vec<u8>| pipe.write_all(&chunk).and_then(|()| tell(&News::Fed));
    thread::Builder::new()
        .spawn(move || chunks.iter().take_while(|chunk| !chunk.is_empty()).try_for_each(write))?;
    Ok(sender)
}

struct Relay {
    /// The launched processes that have not been reaped, by pid.
    running: HashMap<i32, u32>,
    pipes: Pipes,
    input: Option<Sender<Vec<u8>>>,
}

/// False if the launcher hangs up instead.
fn await_start(orders: &Receiver<Order>) -> io::Result<bool> {
    loop {
        match orders.recv_timeout(TICK / 2) {
            Ok(Order::Start) => return Ok(true),
            Err(RecvTimeoutError::Disconnected) => return Ok(false),
            _ => tell(&News::Beat)?,
        }
    }
}

fn relay() -> io::Result<()> {
    writeln!(io::stdout(), "{GREETING}{}", messages::version()?)?;
    let Order::Prepare(assignment) = frames::read(io::stdin().lock())? else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let (mut rung, bell) = UnixStream::pair()?;
    [&rung, &bell].iter().try_for_each(|end| end.set_nonblocking(true))?;
    signal_hook::low_level::pipe::register(SIGCHLD, bell.try_clone()?)?;
    let orders = listen(assignment.lease, bell)?;
    let may_start = thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || tell(&start::prepare(&assignment)))?;
        await_start(&orders)
    });
    if !may_start? {
        return Ok(());
    }
    let mut relay = match Relay::start(*assignment) {
        Ok(relay) => relay,
        Err(why) => return tell(&News::CannotStart(why)),
    };
    tell(&News::Started)?;

    let mut next_beat = Instant::now();
    loop {
        relay.pipes.carry(&rung, TICK)?;
        while let Ok(1..) = rung.read(&mut [0; 256]) {}
        relay.report_deaths()?;
        loop {
            match orders.try_recv() {
                Ok(order) => relay.obey(order)?,
                Err(mpsc::TryRecvError::Empty) => break,
                Err(mpsc::TryRecvError::Disconnected) => {
                    stop_ranks();
                    return relay.pipes.drain(None);
                }
            }
        }
        if Instant::now() >= next_beat {
            next_beat = Instant::now() + TICK / 2;
            tell(&News::Beat)?;
        }
    }
}

impl Relay {
    fn start(assignment: Assignment) -> Result<Relay, String> {
        let mut relay = Relay { running: HashMap::new(), pipes: Pipes::default(), input: None };
        let mut watch = |mut launched: start::Launched| {
            relay.running.insert(launched.child.id() as i32, launched.process);
            if let Some(pipe) = launched.child.stdin.take() {
                relay.input = Some(feed(pipe)?);
            }
            relay.pipes.add(launched)
        };
        for launched in start::all(assignment)? {
            watch(launched?).map_err(|error| format!("cannot watch its ranks: {error}"))?;
        }
        Ok(relay)
    }

    fn report_deaths(&mut self) -> io::Result<()> {
        let mut ended = Vec::new();
        while process::reap(|pid, status| ended.push((pid, status))) {}
        for (pid, status) in ended {
            if let Some(process) = self.running.remove(&pid) {
                self.pipes.drain(Some(process))?;
                tell(&News::Ended { process, pid, status })?;
            }
        }
        Ok(())
    }

    fn obey(&mut self, order: Order) -> io::Result<()> {
        match order {
            Order::Prepare(_) | Order::Start | Order::Beat => {}
            Order::Finished => shared_memory::keep_all(),
            Order::Input(bytes) => drop(self.input.as_ref().map(|input| input.send(bytes))),
            Order::Pmi { process, number, bytes } => self.pipes.answer(process, number, &bytes),
            Order::Signal { process, signal, is_for_tree } => {
                let root = self.running.iter().find(|&(_, &it)| it == process).map(|(&pid, _)| pid);
                let victims =
                    root.map(|root| if is_for_tree { process::tree(root) } else { vec![root] });
                victims.into_iter().flatten().for_each(|pid| process::signal(pid, signal));
            }
            Order::RollCall => self.report_deaths().and_then(|()| tell(&News::Present))?,
        }
        Ok(())
    }
}

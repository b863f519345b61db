//! The signals that ask the launcher to stop, and those that it passes on to the ranks.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use undying_os::process;

/// How long a signal waits for the loop, which a full standard output or a slow disk may block.
const STOP_PATIENCE: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Stop {
    /// The signal that asked the launcher to stop, or 0.
    pub signal: AtomicI32,
    /// The loop has heard of it, and is committing a last line.
    pub reprieved: AtomicBool,
    for_ranks: Mutex<Vec<i32>>,
}

impl Stop {
    /// The signals that have come for the ranks since the last call.
    pub fn take_for_ranks(&self) -> Vec<i32> {
        std::mem::take(&mut self.for_ranks.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn enforce(&self) -> ! {
        std::thread::sleep(STOP_PATIENCE);
        while self.reprieved.swap(false, SeqCst) {
            std::thread::sleep(STOP_PATIENCE);
        }
        process::exit_now(128 + self.signal.load(SeqCst))
    }
}

/// `wake` is called after each signal, and must not block.
pub fn catch(wake: impl Fn() + Send + 'static) -> io::Result<Arc<Stop>> {
    let hangup = (!process::ignores(SIGHUP)).then_some(SIGHUP);
    let mut signals = signal_hook::iterator::Signals::new(
        [SIGXFSZ, SIGINT, SIGTERM, SIGUSR1, SIGUSR2].into_iter().chain(hangup),
    )?;
    let stop = Arc::new(Stop::default());
    let shared = stop.clone();
    std::thread::Builder::new().spawn(move || {
        for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
            if [SIGUSR1, SIGUSR2].contains(&signal) {
                shared.for_ranks.lock().unwrap_or_else(PoisonError::into_inner).push(signal);
            } else if shared.signal.swap(signal, SeqCst) == 0 {
                let stop = shared.clone();
                let _ = std::thread::Builder::new().spawn(move || stop.enforce());
            }
            wake();
        }
    })?;
    Ok(stop)
}

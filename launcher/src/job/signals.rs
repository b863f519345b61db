//! The signals that ask the launcher to stop.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use undying_os::process;

use super::Event;

/// How long a signal waits for the loop, which a full standard output or a slow disk may block.
const STOP_PATIENCE: Duration = Duration::from_secs(8);

#[derive(Default)]
pub(super) struct Stop {
    /// The signal that asked the launcher to stop, or 0.
    pub signal: AtomicI32,
    /// The loop has heard of it, and is committing a last line.
    pub reprieved: AtomicBool,
}

impl Stop {
    fn enforce(&self) -> ! {
        std::thread::sleep(STOP_PATIENCE);
        while self.reprieved.swap(false, SeqCst) {
            std::thread::sleep(STOP_PATIENCE);
        }
        process::exit_now(128 + self.signal.load(SeqCst))
    }
}

pub(super) fn catch(post: SyncSender<Event>) -> io::Result<Arc<Stop>> {
    let hangup = (!process::ignores(SIGHUP)).then_some(SIGHUP);
    let mut signals =
        signal_hook::iterator::Signals::new([SIGXFSZ, SIGINT, SIGTERM].into_iter().chain(hangup))?;
    let stop = Arc::new(Stop::default());
    let shared = stop.clone();
    std::thread::Builder::new().spawn(move || {
        for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
            if shared.signal.swap(signal, SeqCst) == 0 {
                let stop = shared.clone();
                let _ = std::thread::Builder::new().spawn(move || stop.enforce());
            }
            // A full queue wakes the loop just as well.
            let _ = post.try_send(Event::Look);
        }
    })?;
    Ok(stop)
}

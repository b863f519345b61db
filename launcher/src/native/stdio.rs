//! The job's standard streams, across its attempts.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use mio::Waker;
use undying_os::process;
use undying_protocol::Rank;

use super::messages::TICK;
use crate::error::{During, OUTPUT_CHANGED};
use crate::streams::{self, History, Input, Label, Mismatch, OnMismatch, Transcript};
use crate::words::say;
use crate::{Error, JobSpec};

const WRITING: &str = "write the job's output";
const FEEDING: &str = "pass on standard input";
/// How long a signal waits for the loop, which a full standard output may block.
const STOP_PATIENCE: Duration = Duration::from_secs(8);

pub struct Streams {
    /// Each process's standard output and error.
    outputs: Vec<[(Transcript, Label); 2]>,
    input: Input,
    fed: u64,
    /// The relay has yet to take what it was last sent, or has been sent the end.
    pub input_is_in_flight: bool,
    has_changed: bool,
}

pub fn exit_if_stuck(stop_signal: Arc<AtomicUsize>) -> io::Result<()> {
    let watch = move || {
        while stop_signal.load(SeqCst) == 0 {
            std::thread::sleep(TICK);
        }
        std::thread::sleep(STOP_PATIENCE);
        process::exit_now(128 + stop_signal.load(SeqCst) as i32)
    };
    std::thread::Builder::new().spawn(watch).map(drop)
}

impl Streams {
    pub fn new(spec: &JobSpec, scratch: &Path, waker: Arc<Waker>) -> io::Result<Streams> {
        let output = |rank, stream| {
            let history = History::new(scratch, spec.log_disk.unwrap_or(u64::MAX));
            (Transcript::new(history, OnMismatch::Follow), spec.labels.of(Rank(rank), stream))
        };
        let outputs =
            (0..spec.ranks).map(|rank| ["stdout", "stderr"].map(|name| output(rank, name)));
        let input = Input::new(scratch, move || drop(waker.wake()))?;
        Ok(Streams {
            outputs: outputs.collect(),
            input,
            fed: 0,
            input_is_in_flight: false,
            has_changed: false,
        })
    }

    fn release(&mut self, process: usize, stream: usize, bytes: Vec<u8>) -> Result<(), Error> {
        let bytes = self.outputs[process][stream].1.apply(bytes);
        if stream == 0 {
            return streams::write_all(rustix::stdio::stdout(), &bytes).during(WRITING);
        }
        // With nowhere to complain, a closed standard error is no reason to stop.
        let _ = streams::write_all(rustix::stdio::stderr(), &bytes);
        Ok(())
    }

    pub fn accept(&mut self, process: usize, stream: usize, bytes: &[u8]) -> Result<(), Error> {
        let mut released = Vec::new();
        if self.outputs[process][stream].0.accept(bytes, &mut released).is_some() && stream == 0 {
            streams::announce_change(Rank(process as u32));
            self.has_changed = true;
        }
        self.release(process, stream, released)
    }

    fn release_partial_line(&mut self, process: usize, stream: usize) -> Result<(), Error> {
        let partial = self.outputs[process][stream].0.take_partial_line();
        self.release(process, stream, partial)
    }

    /// On a terminal, rank 0's unfinished line is taken for a prompt.
    pub fn show_prompt(&mut self) -> Result<(), Error> {
        if io::stdout().is_terminal() { self.release_partial_line(0, 0) } else { Ok(()) }
    }

    /// What to send to rank 0 next. Nothing is the end of the input.
    pub fn next_input(&mut self) -> Result<Option<Vec<u8>>, Error> {
        if self.input_is_in_flight {
            return Ok(None);
        }
        self.input.want(self.fed);
        let Some((_, chunk)) = self.input.poll_answer().during(FEEDING)? else { return Ok(None) };
        self.fed += chunk.len() as u64;
        self.input_is_in_flight = true;
        Ok(Some(chunk))
    }

    pub fn begin_rerun(&mut self) {
        self.outputs.iter_mut().flatten().for_each(|(transcript, _)| transcript.begin_rerun());
        (self.input_is_in_flight, self.fed) = (false, 0);
    }

    /// Releases the last of the output, and gives the job's final exit code.
    pub fn conclude(&mut self, code: u8) -> Result<u8, Error> {
        for process in 0..self.outputs.len() {
            (0..2).try_for_each(|stream| self.release_partial_line(process, stream))?;
            if code == 0 && self.outputs[process][0].0.shortfall() == Some(Mismatch::Rerun) {
                say(format!("rank {process} wrote less output than it had before the restart"));
                self.has_changed = true;
            }
        }
        Ok(if code == 0 && self.has_changed { OUTPUT_CHANGED } else { code })
    }
}

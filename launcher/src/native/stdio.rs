//! The job's standard streams, across its attempts.

use std::io::{self, IsTerminal};
use std::path::Path;

use undying_protocol::Rank;

use crate::error::{During, OUTPUT_CHANGED};
use crate::streams::{self, Input, Mismatch, OnMismatch, Output};
use crate::words::say;
use crate::{Error, JobSpec, spec};

const WRITING: &str = "write the job's output";
const FEEDING: &str = "pass on standard input";

pub struct Streams {
    /// Each process's standard output and error.
    outputs: Vec<[Output; 2]>,
    input: Input,
    fed: u64,
    /// The relay has yet to take what it was last sent, or has been sent the end.
    pub input_is_in_flight: bool,
    has_changed: bool,
}

impl Streams {
    pub fn new(
        spec: &JobSpec,
        scratch: &Path,
        wake: impl Fn() + Send + 'static,
    ) -> io::Result<Streams> {
        let limit = spec.log_disk.unwrap_or_else(|| spec::disk_share(scratch, spec.ranks.into()));
        let output = |rank, (destination, name)| {
            Output::new(
                destination,
                spec.labels.of(Rank(rank), name),
                OnMismatch::Follow,
                scratch,
                limit,
            )
        };
        let both = [(rustix::stdio::stdout(), "stdout"), (rustix::stdio::stderr(), "stderr")];
        let outputs = (0..spec.ranks).map(|rank| both.map(|stream| output(rank, stream)));
        let input = Input::new(scratch, wake)?;
        Ok(Streams {
            outputs: outputs.collect(),
            input,
            fed: 0,
            input_is_in_flight: false,
            has_changed: false,
        })
    }

    pub fn accept(&mut self, process: usize, stream: usize, bytes: &[u8]) -> Result<(), Error> {
        let written = self.outputs[process][stream].forward(bytes, |_| {
            if stream == 0 {
                streams::announce_change(Rank(process as u32));
                self.has_changed = true;
            }
        });
        // With nowhere to complain, a closed standard error is no reason to stop.
        if stream == 0 { written.during(WRITING) } else { Ok(()) }
    }

    /// On a terminal, rank 0's unfinished line is taken for a prompt.
    pub fn show_prompt(&mut self) -> Result<(), Error> {
        match io::stdout().is_terminal() {
            true => self.outputs[0][0].release_partial_line().during(WRITING),
            false => Ok(()),
        }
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
        self.outputs.iter_mut().flatten().for_each(|output| output.transcript.begin_rerun());
        (self.input_is_in_flight, self.fed) = (false, 0);
    }

    /// Releases the last of the output, and gives the job's final exit code.
    pub fn conclude(&mut self, code: u8) -> Result<u8, Error> {
        for (process, [stdout, stderr]) in self.outputs.iter_mut().enumerate() {
            stdout.release_partial_line().during(WRITING)?;
            let _ = stderr.release_partial_line();
            if code == 0 && stdout.transcript.shortfall() == Some(Mismatch::Rerun) {
                say(format!("rank {process} wrote less output than it had before the restart"));
                self.has_changed = true;
            }
        }
        Ok(if code == 0 && self.has_changed { OUTPUT_CHANGED } else { code })
    }
}

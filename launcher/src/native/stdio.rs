//! The job's standard streams, across its attempts.

use std::io::{self, IsTerminal};
use std::path::Path;

use undying_protocol::Rank;

use crate::error::OUTPUT_CHANGED;
use crate::streams::{Input, Output};
use crate::{Error, JobSpec};

pub struct Streams {
    /// By process.
    pub outputs: Vec<Output>,
    input: Input,
    fed: u64,
    /// The relay has yet to take what it was last sent, or has been sent the end.
    pub input_is_in_flight: bool,
}

impl Streams {
    pub fn new(
        spec: &JobSpec,
        scratch: &Path,
        wake: impl Fn() + Send + 'static,
    ) -> Result<Streams, Error> {
        let limit = spec.history_limit(scratch);
        let outputs = Rank::all(spec.ranks).map(|rank| Output::new(spec, rank, scratch, limit));
        let input = Input::new(scratch, wake)?;
        Ok(Streams { outputs: outputs.collect(), input, fed: 0, input_is_in_flight: false })
    }

    /// On a terminal, rank 0's unfinished line is taken for a prompt.
    pub fn show_prompt(&mut self) -> Result<(), Error> {
        if io::stdout().is_terminal() { self.outputs[0].show_prompt() } else { Ok(()) }
    }

    /// What to send to rank 0 next. Nothing is the end of the input.
    pub fn next_input(&mut self) -> Result<Option<Vec<u8>>, Error> {
        if self.input_is_in_flight {
            return Ok(None);
        }
        self.input.want(self.fed);
        let Some((_, chunk)) = self.input.poll_answer()? else { return Ok(None) };
        self.fed += chunk.len() as u64;
        self.input_is_in_flight = true;
        Ok(Some(chunk))
    }

    pub fn begin_rerun(&mut self) {
        self.outputs.iter_mut().for_each(Output::begin_rerun);
        (self.input_is_in_flight, self.fed) = (false, 0);
    }

    /// Releases the last of the output, and gives the job's final exit code.
    pub fn conclude(&mut self, code: u8) -> Result<u8, Error> {
        self.outputs.iter_mut().try_for_each(|output| output.finish(code == 0))?;
        let has_changed = self.outputs.iter().any(|output| output.has_changed);
        Ok(if code == 0 && has_changed { OUTPUT_CHANGED } else { code })
    }
}

//! Rank 0's standard input: a pipe that is filled from the launcher, at the pace at which it is read.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::fs::OFlags;
use rustix::pipe::PipeFlags;
use undying_os::{descriptor, process};

use super::pocket::Pocket;

pub(super) struct Input {
    /// The reading end, which the agent keeps in order to measure and empty the pipe.
    pub pipe: File,
    /// Closed at the end of the input, and opened again when the rank goes back.
    writer: Option<File>,
    /// Has a copy of the writer, so that no reader takes the agent's death for the end.
    pub pocket: Pocket,
    registry: Registry,
    token: Token,
    /// How much of the input has gone into the pipe, and what is to go next.
    fed: u64,
    next: Vec<u8>,
    /// The launcher has been asked for what follows that.
    has_asked: bool,
}

impl Input {
    pub fn new(registry: &Registry, token: Token) -> io::Result<Input> {
        let (pipe, _) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let (pipe, registry, next) = (pipe.into(), registry.try_clone()?, Vec::new());
        let pocket = Pocket::new()?;
        let mut input =
            Input { pipe, writer: None, pocket, registry, token, fed: 0, next, has_asked: false };
        input.seek(0).map(|()| input)
    }

    /// Fills the pipe. Returns the offset to ask the launcher for, if it is time to.
    pub fn feed(&mut self) -> io::Result<Option<u64>> {
        let Some(writer) = &mut self.writer else { return Ok(None) };
        while !self.next.is_empty() {
            match writer.write(&self.next) {
                Ok(written) => self.fed += self.next.drain(..written).len() as u64,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            }
        }
        Ok((!std::mem::replace(&mut self.has_asked, true)).then_some(self.fed))
    }

    /// An answer to a question from before a seek is dropped.
    pub fn take(&mut self, offset: u64, bytes: Vec<u8>) {
        if self.next.is_empty() && offset == self.fed {
            if bytes.is_empty() {
                self.writer = None;
                self.pocket.empty();
            }
            (self.next, self.has_asked) = (bytes, false);
        }
    }

    /// How much the rank has read.
    pub fn position(&self) -> io::Result<u64> {
        Ok(self.fed - rustix::io::ioctl_fionread(&self.pipe)?)
    }

    /// Makes `position` the next byte that the rank reads. Nobody may be reading now.
    pub fn seek(&mut self, position: u64) -> io::Result<()> {
        self.pipe.read_exact(&mut vec![0; rustix::io::ioctl_fionread(&self.pipe)? as usize])?;
        (self.fed, self.next, self.has_asked) = (position, Vec::new(), false);
        if self.writer.is_none() {
            let flags = OFlags::WRONLY | OFlags::NONBLOCK;
            let writer = descriptor::reopen(process::real_pid(), self.pipe.as_raw_fd(), flags)?;
            let source = &mut SourceFd(&writer.as_raw_fd());
            self.registry.register(source, self.token, Interest::WRITABLE)?;
            self.pocket.put(writer.as_fd())?;
            self.writer = Some(writer.into());
        }
        Ok(())
    }
}

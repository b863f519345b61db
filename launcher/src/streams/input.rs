//! The launcher's standard input, on its way to rank 0, at the pace at which that reads.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use super::history::History;
use crate::Error;
use crate::error::During;

const PASSING_ON: &str = "pass on standard input";
const CHUNK: usize = 64 << 10;
/// A line stores this much standard input at most. A job with more is resumed with the same input.
const MOST_STORED: u64 = 16 << 20;

pub struct Input {
    chunks: Receiver<io::Result<Vec<u8>>>,
    history: History,
    /// The history holds all the input that there is.
    complete: bool,
    /// How much the launcher has read. A resumed job's history is ahead of that at first.
    read: u64,
    /// The offset from which rank 0 waits for more.
    wanted: Option<u64>,
}

/// Runs on a thread of its own, since a file cannot be polled and a terminal must not be made nonblocking.
fn read_standard_input(chunks: SyncSender<io::Result<Vec<u8>>>, wake: &impl Fn()) {
    let stdin = rustix::stdio::stdin();
    let is_terminal = stdin.is_terminal();
    loop {
        let _ = rustix::event::poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None);
        // Reading a terminal from the background would stop the whole job.
        if rustix::termios::tcgetpgrp(stdin).is_ok_and(|group| group != rustix::process::getpgrp())
        {
            std::thread::sleep(Duration::from_millis(200));
            continue;
        }
        let mut chunk = vec![0; CHUNK];
        match rustix::io::read(stdin, &mut chunk[..]) {
            Err(Errno::AGAIN | Errno::INTR) => continue,
            // `nohup` leaves an input that cannot be read, and so does a terminal that is closed.
            Ok(0) | Err(Errno::BADF) => return,
            Err(_) if is_terminal => return,
            Err(errno) => return drop(chunks.send(Err(errno.into()))),
            Ok(size) => chunk.truncate(size),
        }
        if chunks.send(Ok(chunk)).is_err() {
            return;
        }
        wake();
    }
}

fn not_the_same(how: &str) -> Error {
    Error::Resume(format!("standard input {how}; give the job the same input again"))
}

impl Input {
    /// `wake` is called when there may be more.
    pub fn new(scratch: &Path, wake: impl Fn() + Send + 'static) -> Result<Input, Error> {
        let (sender, chunks) = sync_channel(1);
        let read = move || {
            read_standard_input(sender, &wake);
            wake()
        };
        std::thread::Builder::new().spawn(read).during(PASSING_ON)?;
        let history = History::new(scratch, u64::MAX);
        Ok(Input { chunks, history, complete: false, read: 0, wanted: None })
    }

    /// What a line keeps of the input, and whether that is all of it.
    pub fn so_far(&mut self) -> (Vec<u8>, bool) {
        let length = self.history.length();
        let bytes =
            if length <= MOST_STORED { self.history.read(0, length as usize) } else { Vec::new() };
        let complete = self.complete && bytes.len() as u64 == length;
        (bytes, complete)
    }

    /// Starts with what a line kept. Nothing may have been fed yet.
    pub fn preload(&mut self, bytes: &[u8], complete: bool) {
        self.history.append(bytes);
        self.complete = complete;
    }

    pub fn want(&mut self, offset: u64) {
        self.wanted = Some(offset);
    }

    /// The wanted offset and the bytes there, once there are any. There are none at the end.
    pub fn poll_answer(&mut self) -> Result<Option<(u64, Vec<u8>)>, Error> {
        let Some(offset) = self.wanted else { return Ok(None) };
        let mut bytes = self.history.read(offset, CHUNK);
        if bytes.is_empty() && offset < self.history.length() {
            let no_room =
                io::Error::other("there was no room in --scratch to keep it for a replay");
            return Err(no_room).during(PASSING_ON);
        }
        while bytes.is_empty() && !self.complete {
            match self.chunks.try_recv() {
                Ok(chunk) => {
                    let skipped = (offset - self.history.length()) as usize;
                    let new = self.take_chunk(chunk.during(PASSING_ON)?)?;
                    bytes = new.get(skipped..).unwrap_or_default().to_vec();
                }
                Err(TryRecvError::Empty) => return Ok(None),
                Err(TryRecvError::Disconnected) => self.take_end(offset)?,
            }
        }
        Ok(self.wanted.take().map(|offset| (offset, bytes)))
    }

    /// Returns the part that the history did not have.
    fn take_chunk(&mut self, mut chunk: Vec<u8>) -> Result<Vec<u8>, Error> {
        let known = (self.history.length() - self.read).min(chunk.len() as u64) as usize;
        if !chunk.starts_with(&self.history.read(self.read, known)) {
            return Err(not_the_same("differs from what the job had been given"));
        }
        self.read += chunk.len() as u64;
        chunk.drain(..known);
        self.history.append(&chunk);
        Ok(chunk)
    }

    /// Rank 0 has been given all before `offset`.
    fn take_end(&mut self, offset: u64) -> Result<(), Error> {
        // Less than fills a pipe was all that had been offered, so it need not be given again.
        let is_left_out =
            self.read == 0 && offset == self.history.length() && offset < CHUNK as u64;
        if self.read < offset && !is_left_out {
            return Err(not_the_same(&format!("ends after {} of {offset} bytes", self.read)));
        }
        self.complete = true;
        Ok(())
    }

    /// Up to `size` bytes of the input so far, from `offset`.
    pub fn history(&mut self, offset: u64, size: usize) -> Vec<u8> {
        self.history.read(offset, size)
    }
}

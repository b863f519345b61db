//! The launcher's standard input, on its way to rank 0, at the pace at which that reads.

use std::io;
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use super::history::History;

const CHUNK: usize = 64 << 10;
/// A line stores this much standard input at most. A job with more is resumed with the same input.
const MOST_STORED: u64 = 16 << 20;

pub struct Input {
    chunks: Receiver<Vec<u8>>,
    history: History,
    /// The history holds all the input that there is.
    complete: bool,
    /// How much of the launcher's input the history already holds, from before the job was resumed.
    known: usize,
    /// The offset from which rank 0 waits for more.
    wanted: Option<u64>,
}

/// Runs on a thread of its own, since a file cannot be polled and a terminal must not be made nonblocking.
fn read_standard_input(chunks: SyncSender<Vec<u8>>, wake: &impl Fn()) {
    let stdin = rustix::stdio::stdin();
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
            Ok(0) | Err(_) => return,
            Ok(size) => chunk.truncate(size),
        }
        if chunks.send(chunk).is_err() {
            return;
        }
        wake();
    }
}

impl Input {
    /// `wake` is called when there may be more.
    pub fn new(scratch: &Path, wake: impl Fn() + Send + 'static) -> io::Result<Input> {
        let (sender, chunks) = sync_channel(1);
        std::thread::Builder::new().spawn(move || {
            read_standard_input(sender, &wake);
            wake()
        })?;
        let history = History::new(scratch, u64::MAX);
        Ok(Input { chunks, history, complete: false, known: 0, wanted: None })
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
        (self.known, self.complete) = (bytes.len(), complete);
    }

    pub fn want(&mut self, offset: u64) {
        self.wanted = Some(offset);
    }

    /// The wanted offset and the bytes there, once there are any. There are none at the end.
    pub fn poll_answer(&mut self) -> io::Result<Option<(u64, Vec<u8>)>> {
        let Some(offset) = self.wanted else { return Ok(None) };
        let mut bytes = self.history.read(offset, CHUNK);
        if bytes.is_empty() && offset < self.history.length() {
            return Err(io::Error::other("there was no room in --scratch to keep it for a replay"));
        }
        while bytes.is_empty() && !self.complete {
            match self.chunks.try_recv() {
                Ok(mut chunk) => {
                    self.known -= chunk.drain(..self.known.min(chunk.len())).len();
                    let skipped = (offset - self.history.length()) as usize;
                    bytes = chunk.get(skipped..).unwrap_or_default().to_vec();
                    self.history.append(&chunk);
                }
                Err(TryRecvError::Empty) => return Ok(None),
                Err(TryRecvError::Disconnected) => self.complete = true,
            }
        }
        Ok(self.wanted.take().map(|offset| (offset, bytes)))
    }

    /// Up to `size` bytes of the input so far, from `offset`.
    pub fn history(&mut self, offset: u64, size: usize) -> Vec<u8> {
        self.history.read(offset, size)
    }
}

//! The launcher's standard input, on its way to rank 0, at the pace at which that reads.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token, Waker};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::pipe::PipeFlags;
use undying_os::{descriptor, process};
use undying_protocol::control::Settings;

use super::history::History;

const CHUNK: usize = 64 << 10;
/// A line stores this much standard input at most. A job with more is resumed with the same input.
const MOST_STORED: u64 = 16 << 20;

pub struct Input {
    /// The reading end, which the launcher keeps in order to measure and empty the pipe.
    pub pipe: File,
    /// Closed at the end of the input, and opened again when the rank goes back.
    writer: Option<File>,
    registry: Registry,
    token: Token,
    chunks: Receiver<Vec<u8>>,
    history: History,
    /// The history holds all the input that there is.
    complete: bool,
    /// How much of the launcher's input the history already holds, from before the job was resumed.
    known: usize,
    /// How much of the input has gone into the pipe, and what is to go next.
    fed: u64,
    next: Vec<u8>,
}

/// Runs on a thread of its own, since a file cannot be polled and a terminal must not be made nonblocking.
fn read_standard_input(chunks: SyncSender<Vec<u8>>, waker: &Waker) {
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
        let _ = waker.wake();
    }
}

impl Input {
    pub fn new(
        settings: &Settings,
        registry: &Registry,
        token: Token,
        waker: Arc<Waker>,
    ) -> io::Result<Input> {
        let (pipe, _) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let (sender, chunks) = sync_channel(1);
        std::thread::Builder::new().spawn(move || {
            read_standard_input(sender, &waker);
            waker.wake()
        })?;
        let mut input = Input {
            pipe: pipe.into(),
            writer: None,
            registry: registry.try_clone()?,
            token,
            chunks,
            history: History::new(&settings.scratch, u64::MAX),
            complete: false,
            known: 0,
            fed: 0,
            next: Vec::new(),
        };
        input.open_writer()?;
        Ok(input)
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

    /// Adds to the history what the launcher's input has for it. False if that is nothing.
    fn fetch(&mut self) -> bool {
        match self.chunks.try_recv() {
            _ if self.complete => false,
            Ok(mut chunk) => {
                self.known -= chunk.drain(..self.known.min(chunk.len())).len();
                let unfed = self
                    .fed
                    .checked_sub(self.history.length())
                    .and_then(|skipped| chunk.get(skipped as usize..));
                self.next = unfed.unwrap_or_default().to_vec();
                self.history.append(&chunk);
                true
            }
            Err(error) => {
                self.complete = error == TryRecvError::Disconnected;
                false
            }
        }
    }

    /// Fills the pipe.
    pub fn feed(&mut self) -> io::Result<()> {
        while self.writer.is_some() {
            if self.next.is_empty() && self.fed < self.history.length() {
                self.next = self.history.read(self.fed, CHUNK);
                if self.next.is_empty() {
                    return Err(io::Error::other(
                        "there was no room in --scratch to keep it for a replay",
                    ));
                }
            }
            if self.next.is_empty() && !self.fetch() {
                self.writer.take_if(|_| self.complete);
                break;
            }
            let Some(writer) = self.writer.as_mut().filter(|_| !self.next.is_empty()) else {
                continue;
            };
            match writer.write(&self.next) {
                Ok(written) => {
                    self.next.drain(..written);
                    self.fed += written as u64;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Up to `size` bytes of the input so far, from `offset`.
    pub fn history(&mut self, offset: u64, size: usize) -> Vec<u8> {
        self.history.read(offset, size)
    }

    /// How much the rank has read.
    pub fn position(&self) -> io::Result<u64> {
        Ok(self.fed - rustix::io::ioctl_fionread(&self.pipe)?)
    }

    /// Makes `position` the next byte that the rank reads. Nobody may be reading now.
    pub fn seek(&mut self, position: u64) -> io::Result<()> {
        self.pipe.read_exact(&mut vec![0; rustix::io::ioctl_fionread(&self.pipe)? as usize])?;
        (self.fed, self.next) = (position, Vec::new());
        self.open_writer()?;
        self.feed()
    }

    fn open_writer(&mut self) -> io::Result<()> {
        if self.writer.is_none() {
            let flags = OFlags::WRONLY | OFlags::NONBLOCK;
            let writer = descriptor::reopen(process::real_pid(), self.pipe.as_raw_fd(), flags)?;
            self.registry.register(
                &mut SourceFd(&writer.as_raw_fd()),
                self.token,
                Interest::WRITABLE,
            )?;
            self.writer = Some(writer.into());
        }
        Ok(())
    }
}

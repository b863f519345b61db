//! The ranks' output pipes and PMI connections.

use std::fs::File;
use std::io::{self, Read};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::start::{Door, Launched};
use super::{port, tell};
use crate::native::messages::News;

const CHUNK: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Stdout,
    Stderr,
    Pmi(u32),
}

struct Pipe {
    process: u32,
    kind: Kind,
    file: File,
    has_ended: bool,
}

#[derive(Default)]
pub struct Pipes {
    pipes: Vec<Pipe>,
    ports: Vec<(u32, TcpListener)>,
    connections: u32,
}

impl Pipe {
    /// Passes on one read's worth, and returns its size.
    fn carry(&mut self) -> io::Result<usize> {
        let (process, mut bytes) = (self.process, vec![0; CHUNK]);
        let size = match self.file.read(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(0),
            outcome => outcome.unwrap_or(0),
        };
        bytes.truncate(size);
        self.has_ended = size == 0;
        tell(&match self.kind {
            Kind::Stdout => News::Output { process, stdout: bytes, stderr: Vec::new() },
            Kind::Stderr => News::Output { process, stdout: Vec::new(), stderr: bytes },
            Kind::Pmi(number) => News::Pmi { process, number, bytes },
        })?;
        Ok(size)
    }
}

impl Pipes {
    fn push(&mut self, process: u32, kind: Kind, pipe: OwnedFd) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        self.pipes.push(Pipe { process, kind, file: pipe.into(), has_ended: false });
        Ok(())
    }

    fn connect(&mut self, process: u32, socket: OwnedFd) -> io::Result<()> {
        self.connections += 1;
        self.push(process, Kind::Pmi(self.connections), socket)
    }

    pub fn add(&mut self, Launched { process, child, door }: Launched) -> io::Result<()> {
        let outputs = [child.stdout.map(OwnedFd::from), child.stderr.map(OwnedFd::from)];
        for (kind, pipe) in
            [Kind::Stdout, Kind::Stderr].into_iter().zip(outputs.into_iter().flatten())
        {
            self.push(process, kind, pipe)?;
        }
        match door {
            Door::Socket(socket) => self.connect(process, socket),
            Door::Port(port) => {
                port.set_nonblocking(true).map(|()| self.ports.push((process, port)))
            }
        }
    }

    /// Waits for anything to read, or for `bell`, and passes on some of each pipe that has it.
    pub fn carry(&mut self, bell: impl AsFd, patience: Duration) -> io::Result<()> {
        self.pipes.retain(|pipe| !pipe.has_ended);
        let sources = self.pipes.iter().map(|pipe| pipe.file.as_fd());
        let sources =
            sources.chain(self.ports.iter().map(|(_, port)| port.as_fd())).chain([bell.as_fd()]);
        let mut polled: Vec<_> =
            sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| {
            rustix::event::poll(&mut polled, patience.try_into().ok().as_ref())
        })?;
        let ready: Vec<_> = polled.iter().map(|it| !it.revents().is_empty()).collect();
        let (pipes, ports) = ready.split_at(self.pipes.len());
        for (pipe, _) in self.pipes.iter_mut().zip(pipes).filter(|&(_, &is_ready)| is_ready) {
            pipe.carry()?;
        }
        for index in (0..self.ports.len()).filter(|&index| ports[index]) {
            let (process, port) = &self.ports[index];
            if let Some((socket, _)) =
                port.accept().ok().filter(|(it, _)| port::is_from_this_user(it))
            {
                socket.set_nodelay(true)?;
                self.connect(*process, socket.into())?;
            }
        }
        Ok(())
    }

    /// Passes on what a process, or every one, has written so far. Its children may write on.
    pub fn drain(&mut self, process: Option<u32>) -> io::Result<()> {
        for pipe in self.pipes.iter_mut().filter(|pipe| process.is_none_or(|it| it == pipe.process))
        {
            let mut left = rustix::io::ioctl_fionread(&pipe.file)? as usize;
            while left > 0 {
                left = left.saturating_sub(pipe.carry()?.max(1));
            }
        }
        Ok(())
    }

    /// A client waits for each answer, so its socket has room. One that does not is hung up on.
    pub fn answer(&mut self, process: u32, number: u32, bytes: &[u8]) {
        let is_it = |pipe: &&Pipe| pipe.process == process && pipe.kind == Kind::Pmi(number);
        if let Some(pipe) = self.pipes.iter().find(is_it)
            && rustix::io::write(&pipe.file, bytes) != Ok(bytes.len())
        {
            let _ = rustix::net::shutdown(&pipe.file, rustix::net::Shutdown::Both);
        }
    }
}

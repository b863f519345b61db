//! The connection between the launcher and the agent of another host.
//!
//! A wire outlives its sockets: what the other side has not taken is sent again on the next.
//!
//! ```text
//! frame | number: u64 | messages taken: u64 | stamp: u64 | size: u64 | message |
//! ```
//!
//! A frame without a message is a heartbeat. An agent stamps frames with its clock, and the launcher
//! gives back the last stamp that it has read.

pub mod handshake;
pub mod network;

use std::collections::VecDeque;
use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The time after which a silent host is lost is divided into this many ticks, with a heartbeat
/// in each. Both sides count ticks, so that neither blames the other for its own pause.
pub const TICKS: u32 = 20;
/// An agent waits when the launcher has this much of it to take.
const WINDOW: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Launcher,
    Agent,
}

#[derive(Default)]
struct State {
    socket: Option<Arc<TcpStream>>,
    /// Messages that the other side has not taken, the number of the first, and their size.
    outbox: VecDeque<Arc<Vec<u8>>>,
    first: u64,
    outbox_bytes: usize,
    /// The number of the next message to write to this socket.
    next: u64,
    inbox: VecDeque<Vec<u8>>,
    taken: u64,
    /// How much has been taken since the other side was last told.
    untold_bytes: usize,
    beat_is_due: bool,
    stamp_to_send: u64,
    stamp_read: u64,
    has_heard: bool,
    was_attached: bool,
    is_closed: bool,
}

pub struct Wire {
    end: End,
    state: Mutex<State>,
    changed: Condvar,
}

impl State {
    fn is_on(&self, socket: &Arc<TcpStream>) -> bool {
        self.socket.as_ref().is_some_and(|current| Arc::ptr_eq(current, socket))
    }

    fn hang_up(&mut self) {
        self.socket.take().map(|socket| socket.shutdown(Shutdown::Both));
    }

    fn unwritten(&self) -> Option<&Arc<Vec<u8>>> {
        self.outbox.get((self.next - self.first) as usize)
    }

    fn acknowledge(&mut self, taken: u64) {
        while self.first < taken
            && let Some(message) = self.outbox.pop_front()
        {
            (self.first, self.outbox_bytes) = (self.first + 1, self.outbox_bytes - message.len());
        }
        self.next = self.next.max(self.first);
    }
}

impl Wire {
    pub fn new(end: End) -> Arc<Wire> {
        Arc::new(Wire { end, state: Mutex::default(), changed: Condvar::new() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn once(&self, mut is_ready: impl FnMut(&State) -> bool) -> MutexGuard<'_, State> {
        let waiting = |state: &mut State| !state.is_closed && !is_ready(state);
        self.changed.wait_while(self.state(), waiting).unwrap_or_else(PoisonError::into_inner)
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state());
        self.changed.notify_all();
        result
    }

    /// Only an agent may have to wait.
    pub fn send(&self, message: &impl Serialize) {
        let encoded = bincode::serialize(message).expect("messages have no maps of unknown size");
        let mut state = self.once(|state| self.end == End::Launcher || state.outbox_bytes < WINDOW);
        if !state.is_closed {
            state.outbox_bytes += encoded.len();
            state.outbox.push_back(Arc::new(encoded));
            self.changed.notify_all();
        }
    }

    /// `None` once the wire is closed, and all that came before has been taken.
    pub fn receive<T: DeserializeOwned>(&self) -> Option<T> {
        let mut state = self.once(|state| !state.inbox.is_empty());
        let encoded = state.inbox.pop_front()?;
        (state.taken, state.untold_bytes) = (state.taken + 1, state.untold_bytes + encoded.len());
        if state.untold_bytes >= WINDOW / 4 {
            state.beat_is_due = true;
            self.changed.notify_all();
        }
        drop(state);
        bincode::deserialize(&encoded).ok()
    }

    pub fn close(&self) {
        self.change(|state| {
            state.is_closed = true;
            state.hang_up();
        });
    }

    pub fn is_closed(&self) -> bool {
        self.state().is_closed
    }

    pub fn was_attached(&self) -> bool {
        self.state().was_attached
    }

    /// Sends a heartbeat, with a new stamp if this is an agent.
    pub fn beat(&self, stamp: Option<Duration>) {
        self.change(|state| {
            state.stamp_to_send = stamp.map_or(state.stamp_to_send, |it| it.as_nanos() as u64);
            state.beat_is_due = true;
        });
    }

    /// Whether anything has come since the last call.
    pub fn take_heard(&self) -> bool {
        std::mem::take(&mut self.state().has_heard)
    }

    /// Whether the other side's kernel has answered within `span`.
    pub fn is_carried(&self, span: Duration) -> bool {
        self.state().socket.as_ref().is_some_and(|it| undying_os::tcp::is_answering(it, span))
    }

    /// Sleeps until a stamp other than `known` has come back, or the socket has broken, or for at
    /// most `limit`. Returns the latest stamp, and whether there is a socket.
    pub fn watch(&self, known: Duration, limit: Duration) -> (Duration, bool) {
        let stamp = |state: &State| Duration::from_nanos(state.stamp_read);
        let is_quiet = |state: &mut State| state.socket.is_some() && stamp(state) == known;
        let waited = self.changed.wait_timeout_while(self.state(), limit, is_quiet);
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        (stamp(&state), state.socket.is_some())
    }

    /// Goes on over a new socket, whose other end has proved itself.
    pub fn attach(self: &Arc<Self>, socket: TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(None)?;
        let socket = Arc::new(socket);
        self.change(|state| {
            state.hang_up();
            state.was_attached = true;
            state.socket = Some(socket.clone()).filter(|_| !state.is_closed);
            (state.next, state.has_heard, state.beat_is_due) = (state.first, true, true);
        });
        for work in [Wire::read_frames, Wire::write_frames] {
            let (wire, socket) = (self.clone(), socket.clone());
            std::thread::Builder::new().spawn(move || {
                let _ = work(&wire, &socket);
                wire.change(|state| state.is_on(&socket).then(|| state.hang_up()));
            })?;
        }
        Ok(())
    }

    fn write_frames(&self, socket: &Arc<TcpStream>) -> io::Result<()> {
        loop {
            let mut state =
                self.once(|it| !it.is_on(socket) || it.beat_is_due || it.unwritten().is_some());
            if !state.is_on(socket) {
                return Ok(());
            }
            let message = state.unwritten().cloned().unwrap_or_default();
            let header = [state.next, state.taken, state.stamp_to_send, message.len() as u64];
            state.next += u64::from(!message.is_empty());
            (state.beat_is_due, state.untold_bytes) = (false, 0);
            drop(state);
            (&**socket)
                .write_all(&[header.map(u64::to_le_bytes).as_flattened(), &message].concat())?;
        }
    }

    fn read_frames(&self, socket: &Arc<TcpStream>) -> io::Result<()> {
        let mut reader = BufReader::new(Listening { wire: self, socket });
        loop {
            let mut header = [[0; 8]; 4];
            reader.read_exact(header.as_flattened_mut())?;
            let [number, taken, stamp, size] = header.map(u64::from_le_bytes);
            let mut message = Vec::new();
            if reader.by_ref().take(size).read_to_end(&mut message)? as u64 != size {
                return Ok(());
            }
            self.change(|state| {
                if !state.is_on(socket) {
                    return;
                }
                state.acknowledge(taken);
                if std::mem::replace(&mut state.stamp_read, stamp) != stamp
                    && self.end == End::Launcher
                {
                    (state.stamp_to_send, state.beat_is_due) = (stamp, true);
                }
                if size > 0 && number == state.taken + state.inbox.len() as u64 {
                    state.inbox.push_back(message);
                }
            });
        }
    }
}

/// Counts any bytes as a sign of life, so that a long message does not look like silence.
struct Listening<'w> {
    wire: &'w Wire,
    socket: &'w TcpStream,
}

impl Read for Listening<'_> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let count = self.socket.read(room)?;
        self.wire.state().has_heard |= count > 0;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    pub fn socket_pair() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let caller = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        (caller, listener.accept().unwrap().0)
    }

    fn connect(agent: &Arc<Wire>, launcher: &Arc<Wire>) {
        let (caller, answerer) = socket_pair();
        agent.attach(caller).unwrap();
        launcher.attach(answerer).unwrap();
    }

    #[test]
    fn messages_come_once_and_in_order_however_often_the_socket_is_replaced() {
        let (agent, launcher) = (Wire::new(End::Agent), Wire::new(End::Launcher));
        let (sender, count) = (agent.clone(), 3 * WINDOW / (64 << 10));
        let sending = std::thread::spawn(move || {
            (0..count).for_each(|number| sender.send(&(number, "x".repeat(64 << 10))))
        });
        for number in 0..count {
            if number % 50 == 0 {
                connect(&agent, &launcher);
            }
            assert_eq!(launcher.receive::<(usize, String)>().unwrap().0, number);
        }
        sending.join().unwrap();
        launcher.close();
        assert_eq!(launcher.receive::<(usize, String)>(), None);
    }

    #[test]
    fn the_launcher_gives_back_an_agents_stamp() {
        let (agent, launcher) = (Wire::new(End::Agent), Wire::new(End::Launcher));
        connect(&agent, &launcher);
        let (stamp, deadline) = (Duration::from_secs(7), Duration::from_secs(60));
        agent.beat(Some(stamp));
        assert_eq!(agent.watch(Duration::ZERO, deadline), (stamp, true));
        assert!(launcher.take_heard());
    }
}

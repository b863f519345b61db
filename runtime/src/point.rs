//! Point-to-point messages on a communicator.

use undying_protocol::endpoint::{Completion, Ticket};
use undying_protocol::label::{Label, Labelled};
use undying_protocol::matching::PendingId;
use undying_protocol::{Buffer, Class, Context, Envelope, Pattern, Tag};

use crate::session::{Contiguous, Destination, Endpoint, Guard};
use crate::{Communicator, Data, Element, Group, Outcome, Result, Status, ensure};

/// Where a send goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route(Envelope);

/// Which messages a receive or a probe takes.
#[derive(Clone, Debug)]
pub struct Selector {
    pattern: Pattern,
    peers: Group,
}

/// A message that a matched probe has set aside.
pub struct Message {
    matched: PendingId,
    peers: Group,
}

/// A posted receive.
pub(crate) struct Receipt {
    pub ticket: Ticket,
    peers: Group,
    capacity: usize,
}

impl Route {
    #[inline]
    pub fn new(communicator: &Communicator, peer: usize, tag: Tag) -> Route {
        let peer = communicator.peers().members()[peer];
        Route(Envelope { peer, context: communicator.context(), tag, class: Class::Point })
    }

    pub fn partitioned(communicator: &Communicator, peer: usize, tag: Tag) -> Route {
        let context = communicator.partitioned_context(peer, tag, true);
        Route(Envelope { context, ..Route::new(communicator, peer, tag).0 })
    }

    /// Completes at once: the log holds the message.
    #[inline]
    pub fn send(self, guard: &mut Guard, data: &Data) {
        send(&mut guard.endpoint, self.0, data);
    }

    #[inline(always)]
    pub fn send_bytes(self, guard: &mut Guard, bytes: &[u8], element: Option<Element>) {
        let payload = Contiguous::new(bytes, Label::new(element, None), &guard.endpoint);
        guard.endpoint.send(self.0, &payload);
    }

    /// Receives the next message that comes back along this route, and returns its size.
    #[inline(always)]
    pub fn receive_into(self, guard: &mut Guard, destination: Destination) -> usize {
        guard.receive(Pattern::exactly(&self.0), destination).size
    }

    /// Posts a receive for that message instead. `peers` are those of the route's communicator.
    #[inline(always)]
    pub(crate) fn post(self, guard: &mut Guard, peers: Group, destination: Destination) -> Receipt {
        let capacity = destination.capacity();
        Receipt {
            ticket: guard.endpoint.post(Pattern::exactly(&self.0), destination),
            peers,
            capacity,
        }
    }

    /// Returns when the receiver has matched the message.
    pub fn send_synchronously(self, guard: &mut Guard, data: &Data) {
        guard.before_blocking();
        let ticket = self.start_synchronous(guard, data);
        guard.wait_until(|session| {
            session.endpoint.is_done(ticket).then(|| session.endpoint.take(ticket))
        });
    }

    pub(crate) fn start_synchronous(self, guard: &mut Guard, data: &Data) -> Ticket {
        guard.endpoint.send_synchronous(self.0, &Labelled(data, label(data)))
    }
}

impl Selector {
    /// `None` is a wildcard.
    #[inline]
    pub fn new(communicator: &Communicator, source: Option<usize>, tag: Option<Tag>) -> Selector {
        Selector::within(communicator, communicator.context(), source, tag)
    }

    pub fn partitioned(communicator: &Communicator, source: usize, tag: Tag) -> Selector {
        Selector::within(
            communicator,
            communicator.partitioned_context(source, tag, false),
            Some(source),
            Some(tag),
        )
    }

    #[inline]
    fn within(
        communicator: &Communicator,
        context: Context,
        source: Option<usize>,
        tag: Option<Tag>,
    ) -> Selector {
        let peers = communicator.peers().clone();
        let source = source.map(|source| peers.members()[source]);
        Selector { pattern: Pattern { source, context, tag, class: Class::Point }, peers }
    }

    #[inline]
    pub fn receive(&self, guard: &mut Guard, data: &Data) -> Outcome {
        outcome(guard.receive(self.pattern, destination(data)), &self.peers, data.bytes())
    }

    #[inline]
    pub(crate) fn post(&self, guard: &mut Guard, data: &Data) -> Receipt {
        let ticket = guard.endpoint.post(self.pattern, destination(data));
        Receipt { ticket, peers: self.peers.clone(), capacity: data.bytes() }
    }

    pub fn probe(&self, guard: &mut Guard, blocking: bool) -> Option<Status> {
        guard.probe(self.pattern, blocking).map(|(_, found)| status(found, &self.peers))
    }

    pub fn claim(&self, guard: &mut Guard, blocking: bool) -> Option<(Message, Status)> {
        let (matched, found) = guard.probe(self.pattern, blocking)?;
        guard.endpoint.claim(matched);
        Some((Message { matched, peers: self.peers.clone() }, status(found, &self.peers)))
    }
}

impl Message {
    pub(crate) fn post(self, guard: &mut Guard, data: &Data) -> Receipt {
        let ticket = guard.endpoint.post_claimed(self.matched, destination(data));
        Receipt { ticket, peers: self.peers, capacity: data.bytes() }
    }
}

impl Receipt {
    /// The receive must be done.
    #[inline(always)]
    pub fn take(&self, endpoint: &mut Endpoint) -> Outcome {
        outcome(endpoint.take(self.ticket), &self.peers, self.capacity)
    }
}

#[inline]
fn status(found: Completion, peers: &Group) -> Status {
    if found.cancelled {
        return Status { cancelled: true, ..Status::EMPTY };
    }
    let source = peers.place_of(found.source).expect("only peers send in a communicator's context");
    Status { source: source as i32, tag: found.tag.0, bytes: found.size, cancelled: false }
}

#[inline]
fn outcome(found: Completion, peers: &Group, capacity: usize) -> Outcome {
    let status = status(found, peers);
    Outcome {
        result: truncation(status.bytes, capacity),
        status: Status { bytes: status.bytes.min(capacity), ..status },
    }
}

#[inline]
pub fn truncation(size: usize, capacity: usize) -> Result {
    ensure!(
        size <= capacity,
        Truncate,
        "a message of {size} bytes was truncated to the buffer's {capacity}"
    );
    Ok(())
}

#[inline]
fn label(data: &Data) -> Label {
    Label::new(data.datatype().element(), None)
}

#[inline]
pub(crate) fn send(endpoint: &mut Endpoint, envelope: Envelope, data: &Data) {
    let label = label(data);
    match data.run().filter(|_| data.bytes() > 0) {
        Some(start) => {
            // SAFETY: a `Data` describes readable memory.
            let bytes = unsafe { std::slice::from_raw_parts(start, data.bytes()) };
            let payload = Contiguous::new(bytes, label, endpoint);
            endpoint.send(envelope, &payload);
        }
        None => endpoint.send(envelope, &Labelled(data, label)),
    }
}

#[inline]
pub(crate) fn destination(data: &Data) -> Destination {
    match data.run() {
        _ if data.bytes() == 0 => nowhere(),
        // SAFETY: a `Data` describes memory that stays writable until its receive completes.
        Some(start) => unsafe { Destination::contiguous(start, data.bytes()) },
        None => Destination::Scattered(Box::new(data.clone())),
    }
}

#[inline]
pub(crate) fn nowhere() -> Destination {
    // SAFETY: no byte is ever written to an empty destination.
    unsafe { Destination::contiguous(std::ptr::dangling_mut(), 0) }
}

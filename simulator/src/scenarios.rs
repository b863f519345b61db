//! Cases that seeded schedules reach only rarely, step by step. Rank 0 sends, and rank 1 receives.

use std::rc::Rc;

use fastrand::Rng;
use undying_protocol::message::FLIT_BYTES;
use undying_protocol::stream::StreamId;
use undying_protocol::{Class, Context, Envelope, Pattern, Rank, Tag};

use crate::Count;
use crate::machine::{Actor, Machine};
use crate::medium::{Endpoint, Received, Simulated};

const SENDER: Rank = Rank(0);
const RECEIVER: Rank = Rank(1);
const CHANNEL: (Rank, StreamId) = (SENDER, StreamId::To(RECEIVER));
const LARGE: &[u8] = &[7; 2 * FLIT_BYTES];
const SMALL: &[u8] = b"small";

fn machine() -> Rc<Machine> {
    Rc::new(Machine::new(2, 2, Rng::with_seed(0), false))
}

fn start(machine: &Rc<Machine>, rank: Rank) -> Endpoint {
    Endpoint::new(Simulated::new(machine, rank, false), 2)
}

fn envelope(peer: Rank, class: Class) -> Envelope {
    Envelope { peer, context: Context(0), tag: Tag(0), class }
}

fn from_sender(class: Class) -> Pattern {
    Pattern::exactly(&envelope(SENDER, class))
}

/// The sender dies after the first payload flit of a nonblocking collective's message.
fn tear_a_message(machine: &Rc<Machine>) {
    let mut sender = start(machine, SENDER);
    machine.dies_at.set(3);
    machine
        .run_as(Actor::Rank(SENDER), || sender.send(envelope(RECEIVER, Class::Background), LARGE));
    assert_eq!(machine.report.borrow()[Count::TornMessages], 1);
}

/// Its next life sends a new message first, and dies again. The third finishes the torn one.
fn send_in_the_middle_of_a_message(machine: &Rc<Machine>) -> Endpoint {
    tear_a_message(machine);
    start(machine, SENDER).send(envelope(RECEIVER, Class::Point), SMALL);
    let mut sender = start(machine, SENDER);
    sender.send(envelope(RECEIVER, Class::Point), SMALL);
    sender.send(envelope(RECEIVER, Class::Background), LARGE);
    assert_eq!(machine.violation.take(), None);

    let mut receiver = start(machine, RECEIVER);
    for (class, payload) in [(Class::Background, LARGE), (Class::Point, SMALL)] {
        let ticket = receiver.post(from_sender(class), Received::default());
        receiver.progress();
        assert!(receiver.take_with_buffer(ticket).1.0 == payload);
    }
    receiver
}

#[test]
fn a_message_that_is_sent_behind_half_of_another_survives_a_second_death() {
    let mut receiver = send_in_the_middle_of_a_message(&machine());
    assert_eq!(receiver.peek(&from_sender(Class::Point)), None);
}

#[test]
fn a_prologue_ends_after_every_flit_that_it_received() {
    let machine = machine();
    let place = send_in_the_middle_of_a_message(&machine).place().unwrap();
    assert_eq!(place.peers[SENDER.index()].read, machine.streams.borrow()[&CHANNEL].tail());
}

#[test]
fn a_recovery_lasts_until_every_logged_message_is_regenerated() {
    let machine = machine();
    tear_a_message(&machine);
    let mut sender = start(&machine, SENDER);
    assert!(!sender.has_caught_up(), "a waiver could discard what it has to compare");
    sender.send(envelope(RECEIVER, Class::Background), LARGE);
    assert!(sender.has_caught_up());
}

#[test]
fn a_cancel_that_came_too_late_does_so_again_after_a_line() {
    let machine = machine();
    let post_and_cancel = || {
        let mut receiver = start(&machine, RECEIVER);
        let ticket = receiver.post(from_sender(Class::Point), Received::default());
        receiver.cancel(ticket);
        (receiver, ticket)
    };
    start(&machine, SENDER).send(envelope(RECEIVER, Class::Point), SMALL);
    let (mut first_life, ticket) = post_and_cancel();
    assert!(!first_life.take(ticket).cancelled);

    // The line holds the receiver's determinants, but not the message.
    machine.streams.borrow_mut().remove(&CHANNEL);
    machine.board(SENDER).sends.set(0);
    let (mut second_life, ticket) = post_and_cancel();
    start(&machine, SENDER).send(envelope(RECEIVER, Class::Point), SMALL);
    second_life.progress();
    assert!(!second_life.take(ticket).cancelled);
}

#[test]
fn receives_that_a_receipt_vouched_for_are_not_cancelled_on_another_host() {
    let machine = machine();
    machine.map.may_fail.set(true);
    let post = || {
        let mut receiver = start(&machine, RECEIVER);
        let tickets =
            [(); 2].map(|()| receiver.post(from_sender(Class::Point), Received::default()));
        (receiver, tickets)
    };
    let send = || {
        let mut sender = start(&machine, SENDER);
        sender.send(envelope(RECEIVER, Class::Point), SMALL);
        sender.send_synchronous(envelope(RECEIVER, Class::Point), SMALL);
    };
    send();
    post().0.progress();

    // The new host has the receipt and the determinants before it, but not yet the messages.
    machine.streams.borrow_mut().remove(&CHANNEL);
    machine.board(SENDER).sends.set(0);
    assert!(!start(&machine, RECEIVER).has_caught_up());
    let (mut second_life, tickets) = post();
    tickets.into_iter().for_each(|ticket| second_life.cancel(ticket));
    send();
    second_life.progress();
    assert_eq!(tickets.map(|ticket| second_life.take(ticket).cancelled), [false; 2]);
}

#[test]
fn a_recovery_lasts_until_every_logged_match_is_claimed() {
    let machine = machine();
    start(&machine, SENDER).send(envelope(RECEIVER, Class::Point), SMALL);
    let wildcard = Pattern { source: None, ..from_sender(Class::Point) };
    for is_first in [true, false] {
        let mut receiver = start(&machine, RECEIVER);
        assert_eq!(receiver.has_caught_up(), is_first);
        receiver.post(wildcard, Received::default());
        receiver.progress();
        assert!(receiver.has_caught_up());
    }
}

#[test]
fn a_look_at_the_next_logged_message_leaves_it_to_be_regenerated() {
    let (machine, first) = (machine(), envelope(RECEIVER, Class::Point));
    let envelopes = [first, Envelope { context: Context(9), ..first }];
    for is_replay in [false, true] {
        let mut sender = start(&machine, SENDER);
        for next in envelopes {
            let logged = envelopes.map(|envelope| sender.regenerates_next(&envelope));
            assert_eq!(logged, envelopes.map(|envelope| is_replay && envelope == next));
            sender.send(next, SMALL);
        }
        assert!(sender.has_caught_up() && machine.violation.take().is_none());
    }
}

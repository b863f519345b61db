//! A quick run of each fuzz target, on seeded mutations of a valid input.

use std::time::Duration;

use fastrand::Rng;
use undying_decoders::{LOCAL, RANKS};
use undying_log::archive::Run;
use undying_protocol::control::{Report, Signed, encode};
use undying_protocol::link::{Credentials, Handshake};
use undying_protocol::stream::{StreamId, Word};
use undying_protocol::{Divergence, Position, Rank};
use undying_record::format::{Entry, Event};

const MUTANTS: usize = 3_000;

fn mutate(bytes: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..=bytes.len());
    let end = bytes.len().min(at + random.usize(1..10));
    // bincode marks long integers with 251 to 254.
    let byte = [0, 1, 0x7f, 0x80, 251, 252, 253, 0xff, random.u8(..)][random.usize(..9)];
    match random.u8(..6) {
        0 => drop(bytes.drain(at..end)),
        1 => drop(bytes.splice(at..at, [byte; 9].into_iter().take(random.usize(1..10)))),
        2 => bytes[at..end].fill(byte),
        3 => bytes.iter_mut().skip(at).take(1).for_each(|old| *old = byte),
        _ => bytes.iter_mut().skip(at).take(1).for_each(|old| *old ^= 1 << random.u8(..8)),
    }
}

fn fuzz(decode: fn(&[u8]) -> bool, valid: &[u8]) {
    assert!(decode(valid));
    let mut random = Rng::with_seed(1);
    let accepted = (0..MUTANTS).filter(|_| {
        let mut mutant = valid.to_vec();
        (0..random.u8(1..4)).for_each(|_| mutate(&mut mutant, &mut random));
        decode(&mutant)
    });
    assert!((1..MUTANTS).contains(&accepted.count()), "both paths must be taken");
}

/// A whole message, then a header flit and a payload flit.
fn flits() -> Vec<u8> {
    let record = |kind, size| {
        [Word::with_body(kind, 0, size).0.to_le_bytes().to_vec(), vec![3; size]].concat()
    };
    [record(0x10, 24), record(0x20, 24), record(0x30, 8)].concat()
}

fn sections(sections: &[Vec<u8>]) -> Vec<u8> {
    sections.iter().flat_map(|bytes| [&[bytes.len() as u8], &bytes[..]].concat()).collect()
}

#[test]
fn frames() {
    fuzz(undying_decoders::frames, &flits());
}

#[test]
fn handshake() {
    let dialer = Handshake::dial(Credentials { rank: Rank(1), ..LOCAL }, LOCAL.rank, [1; 16]);
    fuzz(undying_decoders::handshake, &[dialer.poll_output(), &[5; 39]].concat());
}

#[test]
fn control() {
    let report = Report::Diverged(Divergence::new("an event", "this", "that"));
    fuzz(undying_decoders::control, &encode(&Signed { rank: Rank(1), report }).unwrap());
}

#[test]
fn checkpoint() {
    // A tuple is encoded as a struct with the same fields is.
    let peers = vec![(1u64, 64u64, 96u64, vec![32u64]); RANKS as usize];
    let place = (4u64, 5u64, 8u64, 16u64, peers);
    let head = (9u64, Rank(1), 2u64, place, 24u64, vec![1u8], vec![2u8], vec![("grid", 3u64)]);
    fuzz(undying_decoders::checkpoint, &sections(&[encode(&head).unwrap(), vec![1, 2, 3]]));
}

#[test]
fn archive() {
    let run = Run { owner: Rank(0), stream: StreamId::To(Rank(1)), start: Position(64) };
    let [head, end] = [Some(run), None].map(|run| encode(&run).unwrap());
    fuzz(undying_decoders::archive, &sections(&[head, flits(), end]));
}

#[test]
fn recording() {
    let time = Duration::from_millis(1500);
    let event = Event::Failed { rank: Rank(1), cause: "killed".into(), rung: 1, lost: Some(time) };
    fuzz(undying_decoders::recording, &encode(&Entry { time, event }).unwrap());
}

//! Feeds any bytes to each of our decoders. None may panic, hang or take unbounded memory.
//!
//! Each function says whether the input was accepted. Where a checksum guards a decoder, the input
//! is tried both bare and under a right checksum, which a fuzzer would never find.

#![forbid(unsafe_code)]

use std::path::Path;

use undying_checkpoint::store::{self, Line, Manifest};
use undying_log::{SEGMENT_BYTES, archive, sealed};
use undying_protocol::control::{self, Launch, Settings, Signed};
use undying_protocol::link::{Collected, Credentials, Handshake, Header, Intake, MAX_FRAME_BYTES};
use undying_protocol::{Incarnation, Position, Rank};
use undying_record::format::{self, Entry, IndexHead, Origin};
use undying_record::tally::Tallies;

pub const RANKS: u32 = 3;
pub const LOCAL: Credentials =
    Credentials { secret: [7; 32], ranks: RANKS, rank: Rank(0), incarnation: Incarnation(1) };

fn deframe(mut wire: &[u8]) -> bool {
    let (mut intake, mut inbox) = (Intake::default(), Collected::default());
    while let Some(&byte) = wire.first() {
        let piece;
        (piece, wire) = wire.split_at(wire.len().min(1 + usize::from(byte).pow(2)));
        if intake.take(piece, &mut inbox, |frame| assert!(frame.size <= MAX_FRAME_BYTES)).is_err() {
            return false;
        }
    }
    !inbox.frames.is_empty()
}

pub fn frames(input: &[u8]) -> bool {
    let (header, body) = Header::of(Position::START, Position::START, Position::START, input);
    deframe(input) | deframe(&[&header.encode(), body].concat())
}

/// Accepted means only that nothing was refused yet: without the secret, nobody is ever proven.
pub fn handshake(mut input: &[u8]) -> bool {
    let mut handshake = Handshake::accept(LOCAL, [0; 16]);
    while !input.is_empty() {
        let (piece, rest) = input.split_at(handshake.wanted().min(input.len()));
        if handshake.handle_input(piece).is_err() {
            return false;
        }
        assert!(handshake.poll_proven().is_none() && handshake.poll_turn().is_none());
        input = rest;
    }
    true
}

pub fn control(input: &[u8]) -> bool {
    let _ = (control::decode::<Launch>(input), control::decode::<Settings>(input));
    let Ok(signed) = control::decode::<Signed>(input) else { return false };
    assert_eq!(control::decode::<Signed>(&control::encode(&signed).unwrap()).unwrap(), signed);
    true
}

/// Has `read` read the input as a file's bytes after the header, and then as its sections: each
/// byte that starts one gives its size.
fn as_sealed(input: &[u8], kind: sealed::Kind, read: impl Fn(&Path) -> bool) -> bool {
    let file = tempfile::NamedTempFile::new().unwrap();
    let create = || sealed::Writer::create(file.path(), kind).unwrap();
    std::io::Write::write_all(&mut create().finish().unwrap(), input).unwrap();
    read(file.path());
    let mut damaged = sealed::Reader::open(file.path(), kind).unwrap();
    while damaged.section().is_ok() || damaged.recover(SEGMENT_BYTES).unwrap_or(false) {}

    let (mut writer, mut rest) = (create(), input);
    while let Some((&size, after)) = rest.split_first() {
        let section;
        (section, rest) = after.split_at(after.len().min(size.into()));
        writer.section(section).unwrap();
    }
    writer.finish().unwrap();
    read(file.path())
}

pub fn checkpoint(input: &[u8]) -> bool {
    let first = input.get(1..).unwrap_or_default();
    let _ = (control::decode::<Line>(first), control::decode::<Manifest>(first));
    as_sealed(input, store::CHECKPOINT, |path| {
        store::open_checkpoint(path).is_ok_and(|(checkpoint, mut file)| {
            checkpoint.recovery_point();
            checkpoint.items.iter().all(|_| file.stream_section(|_, _| ()).is_ok())
        })
    })
}

/// The log as a line or a recording holds it, down to the messages in its records.
pub fn archive(input: &[u8]) -> bool {
    as_sealed(input, store::PROLOGUE, |path| {
        let mut file = sealed::Reader::open(path, store::PROLOGUE).unwrap();
        let mut tallies = Tallies::default();
        archive::read(&mut file, RANKS, |run, records| tallies.add(run, records)).is_ok()
    })
}

pub fn recording(input: &[u8]) -> bool {
    let _ = (control::decode::<format::Manifest>(input), control::decode::<Origin>(input));
    let _ = control::decode::<IndexHead>(input);
    control::decode::<Entry>(input).is_ok()
}

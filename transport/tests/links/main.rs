//! Real sockets and real logs, with the daemons played by one thread.

mod cluster;
mod hosts;
mod lending;

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use fastrand::Rng;
use undying_log::{SEGMENT_BYTES, Spiller};
use undying_protocol::control::Report;
use undying_protocol::link::{Credentials, Handshake, Header};
use undying_protocol::stream::{MAX_BODY, StreamId, Word};
use undying_protocol::{Incarnation, Position, Rank};

use crate::cluster::{Cluster, RANKS, SECRET};

impl Cluster {
    /// A connection to the daemon of rank 1.
    fn connect(&self) -> TcpStream {
        let port = self.port(Rank(1));
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_nonblocking(true).unwrap();
        stream
    }

    /// Plays the daemon of rank 0 towards that of rank 1. `None` if it is turned away.
    fn pose(&mut self, secret: [u8; 32], incarnation: u32) -> Option<TcpStream> {
        let incarnation = Incarnation(incarnation);
        let local = Credentials { secret, ranks: RANKS, rank: Rank(0), incarnation };
        let (mut handshake, mut stream) =
            (Handshake::dial(local, Rank(1), [9; 16]), self.connect());
        self.run_until(|_| {
            if handshake.poll_turn().is_some() {
                handshake.prove(Position::START);
            }
            let count = stream.write(handshake.poll_output()).unwrap();
            handshake.handle_written(count);
            let mut room = vec![0; handshake.wanted()];
            match stream.read(&mut room) {
                _ if room.is_empty() => true,
                Ok(count) => handshake.handle_input(&room[..count]).map(|()| count == 0).unwrap(),
                Err(error) => error.kind() != ErrorKind::WouldBlock,
            }
        });
        handshake.poll_proven().map(|_| stream)
    }
}

fn is_closed(mut stream: &TcpStream) -> bool {
    stream.read(&mut [0]).map_or_else(|error| error.kind() != ErrorKind::WouldBlock, |n| n == 0)
}

#[test]
fn inboxes_end_as_exact_copies_whenever_daemons_die() {
    for seed in 0..12 {
        let mut cluster = Cluster::new(seed, 1 << 30);
        let mut random = Rng::with_seed(seed);
        for _ in 0..600 {
            let rank = random.usize(..RANKS as usize);
            let peer = (rank + random.usize(1..RANKS as usize)) % RANKS as usize;
            match random.u8(..100) {
                0 => cluster.kill(Rank(rank as u32)),
                1..4 => cluster.restart(Rank(rank as u32)),
                4..20 => cluster.send(rank, peer, random.usize(..=MAX_BODY)),
                20..40 => cluster.send(rank, peer, random.usize(..100)),
                _ => _ = cluster.step(rank),
            }
        }
        for rank in Rank::all(RANKS) {
            if cluster.daemons[rank.index()].is_none() {
                cluster.restart(rank);
            }
        }
        cluster.settle();
    }
}

#[test]
fn what_was_in_flight_to_a_dead_daemon_goes_again_unprompted() {
    let mut cluster = Cluster::new(1, 1 << 30);
    cluster.send(0, 1, 8);
    cluster.settle();
    cluster.send(0, 1, 8);
    assert!(cluster.step(0));
    cluster.restart(Rank(1));
    cluster.settle();
    assert_eq!(cluster.contents(Rank(1), StreamId::From(Rank(0))).len(), 2);
}

#[test]
fn a_segment_closed_early_is_closed_early_in_the_copy() {
    let mut cluster = Cluster::new(1, 1 << 30);
    let second = Position(SEGMENT_BYTES as u64);
    cluster.send(0, 1, 8);
    cluster.writers[0][1].skip_to(second);
    cluster.send(0, 1, 8);
    cluster.settle();
    assert_eq!(cluster.contents(Rank(1), StreamId::From(Rank(0)))[1].0, second);
}

#[test]
fn a_backlog_is_sent_from_the_spill_file_after_its_slots_are_reused() {
    let mut cluster = Cluster::new(1, 1 << 20);
    let mut spiller = Spiller::new(cluster.host(Rank(0)).clone(), Rank(0));
    cluster.send(0, 1, 8);
    cluster.settle();
    // The peer reads nothing, so the socket fills and a write stops in the middle of a segment.
    for _ in 0..250 {
        cluster.send(0, 1, MAX_BODY - 1);
        cluster.step(0);
        spiller.relieve();
    }
    assert!(cluster.host(Rank(0)).spilled_bytes(Rank(0)) > 8 << 20);
    cluster.settle();
}

#[test]
fn only_the_secret_and_the_current_incarnation_get_in() {
    let mut cluster = Cluster::new(1, 1 << 30);
    cluster.restart(Rank(0));
    cluster.send(0, 1, 8);
    cluster.settle();
    assert!(cluster.pose([8; 32], 2).is_none());
    assert!(cluster.pose(SECRET, 1).is_none());
    cluster.kill(Rank(0));
    assert!(cluster.pose(SECRET, 2).is_some());
}

#[test]
fn a_bad_frame_closes_its_connection_and_reaches_no_inbox() {
    let bytes = &Word::inline(1, 5).0.to_le_bytes();
    let wire = |follows, start| {
        Header::of(Position(follows), Position(start), Position::START, bytes).0.encode().to_vec()
    };
    let mut damaged = wire(0, 0);
    damaged[33] ^= 1;
    let mut cluster = Cluster::new(1, 1 << 30);
    cluster.kill(Rank(0));
    for bad in [damaged, wire(8, 8), wire(0, 8), wire(0, u64::MAX), vec![0xff; 64]] {
        let mut stream = cluster.pose(SECRET, 1).unwrap();
        stream.write_all(&bad).unwrap();
        cluster.run_until(|_| is_closed(&stream));
        assert!(matches!(cluster.reports[1].pop(), Some(Report::Notice(_))));
    }
    assert_eq!(cluster.contents(Rank(1), StreamId::From(Rank(0))), []);
}

#[test]
fn garbage_and_silent_strangers_cost_a_bounded_number_of_sockets() {
    let mut cluster = Cluster::new(1, 1 << 30);
    let mut garbage = cluster.connect();
    garbage.write_all(&[b'x'; 1000]).unwrap();
    cluster.run_until(|_| is_closed(&garbage));

    let silent: Vec<_> = (0..150).map(|_| cluster.connect()).collect();
    cluster.send(0, 1, 8);
    cluster.run_until(|cluster| cluster.contents(Rank(1), StreamId::From(Rank(0))).len() == 1);
    cluster.run_until(|_| silent[..80].iter().all(is_closed));
    assert!(!is_closed(&silent[149]));
    assert!(cluster.daemons[1].as_ref().unwrap().links.timeout().is_some());
}

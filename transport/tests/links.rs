//! Real sockets and a real log, with the daemons played by one thread.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use fastrand::Rng;
use mio::{Events, Poll};
use undying_log::{Descriptors, Host, Pool, Reader, SEGMENT_BYTES, Spiller, VolumeId, Writer};
use undying_protocol::control::{Settings, Transport};
use undying_protocol::link::{Credentials, Frame, Handshake, Inbox};
use undying_protocol::stream::{MAX_BODY, StreamId, StreamReader, StreamWriter, Word};
use undying_protocol::{Incarnation, Position, Rank};
use undying_transport::Links;

const SECRET: [u8; 32] = [7; 32];
const RANKS: u32 = 3;
const DEADLINE: Duration = Duration::from_secs(60);

struct Daemon {
    poll: Poll,
    links: Links,
}

struct Cluster {
    host: Arc<Host>,
    daemons: Vec<Option<Daemon>>,
    /// By sender, then receiver.
    writers: Vec<Vec<Writer>>,
    random: Rng,
    _spill: std::fs::File,
}

impl Cluster {
    fn new(seed: u64, log_memory: u64) -> Cluster {
        let settings = Settings {
            ranks: RANKS,
            transport: Transport::Tcp,
            secret: SECRET,
            log_memory,
            log_disk: 1 << 30,
            ..Settings::default()
        };
        let spill = tempfile::tempfile().unwrap();
        let agent = std::process::id() as i32;
        let descriptors = Descriptors { agent, spill: spill.as_raw_fd(), ..Descriptors::default() };
        let host = Arc::new(Host::create(settings, descriptors).unwrap().0);
        let writers = host.ranks().map(|rank| {
            let pool = Pool::new(host.clone(), rank, VolumeId::Messages);
            host.ranks().map(|peer| Writer::new(pool.clone(), StreamId::To(peer))).collect()
        });
        let (writers, daemons) = (writers.collect(), host.ranks().map(|_| None).collect());
        let mut cluster =
            Cluster { host, daemons, writers, random: Rng::with_seed(seed), _spill: spill };
        Rank::all(RANKS).for_each(|rank| cluster.restart(rank));
        cluster
    }

    fn kill(&mut self, rank: Rank) {
        self.daemons[rank.index()] = None;
        self.host.orders(rank).daemon_port.store(0, SeqCst);
    }

    fn restart(&mut self, rank: Rank) {
        self.kill(rank);
        let (orders, poll) = (self.host.orders(rank), Poll::new().unwrap());
        orders.daemon_incarnation.fetch_add(1, SeqCst);
        let links = Links::new(self.host.clone(), rank, poll.registry(), 10).unwrap();
        orders.daemon_port.store(links.port().into(), SeqCst);
        self.daemons[rank.index()] = Some(Daemon { poll, links });
    }

    fn send(&mut self, from: usize, to: usize, size: usize) {
        let word = Word::with_body(1, self.random.u32(..), size);
        self.writers[from][to].append(word, |body| self.random.fill(body));
    }

    fn step(&mut self, rank: usize) -> bool {
        let Some(Daemon { poll, links }) = &mut self.daemons[rank] else { return false };
        let mut events = Events::with_capacity(256);
        poll.poll(&mut events, Some(Duration::ZERO)).unwrap();
        events.iter().for_each(|event| links.handle_event(event));
        links.pump()
    }

    fn run_until(&mut self, mut is_done: impl FnMut(&Cluster) -> bool) {
        let deadline = Instant::now() + DEADLINE;
        loop {
            let moved = (0..RANKS as usize).filter(|&rank| self.step(rank)).count();
            if moved == 0 && is_done(self) {
                return;
            }
            assert!(Instant::now() < deadline, "the links are stuck");
        }
    }

    fn contents(&self, owner: Rank, stream: StreamId) -> Vec<(Position, Word, Vec<u8>)> {
        let (mut reader, mut at) = (Reader::new(self.host.clone(), owner, stream), Position::START);
        let next = || {
            let record = reader.record(at)?;
            at = record.end();
            let body = reader.view(record.body(), record.word.body_size(), <[u8]>::to_vec);
            Some((record.start, record.word, body))
        };
        std::iter::from_fn(next).collect()
    }

    /// Runs until every inbox is an exact copy, and no link has a timer left.
    fn settle(&mut self) {
        self.run_until(|cluster| {
            let pairs = Rank::all(RANKS).flat_map(|a| Rank::all(RANKS).map(move |b| (a, b)));
            cluster.daemons.iter().flatten().all(|daemon| daemon.links.timeout().is_none())
                && pairs.filter(|(from, to)| from != to).all(|(from, to)| {
                    cluster.contents(from, StreamId::To(to))
                        == cluster.contents(to, StreamId::From(from))
                })
        });
    }

    /// A connection to the daemon of rank 1.
    fn connect(&self) -> TcpStream {
        let port = self.host.orders(Rank(1)).daemon_port.load(SeqCst) as u16;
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
    assert!(cluster.writers[0][1].place_at(second, 8));
    cluster.send(0, 1, 8);
    cluster.settle();
    assert_eq!(cluster.contents(Rank(1), StreamId::From(Rank(0)))[1].0, second);
}

#[test]
fn a_backlog_is_sent_from_the_spill_file_after_its_slots_are_reused() {
    let mut cluster = Cluster::new(1, 1 << 20);
    let mut spiller = Spiller::new(cluster.host.clone(), Rank(0));
    cluster.send(0, 1, 8);
    cluster.settle();
    // The peer reads nothing, so the socket fills and a write stops in the middle of a segment.
    for _ in 0..250 {
        cluster.send(0, 1, MAX_BODY - 1);
        cluster.step(0);
        spiller.relieve();
    }
    assert!(cluster.host.spilled_bytes(Rank(0)) > 8 << 20);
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
        let frame = Frame { follows: Position(follows), start: Position(start), bytes };
        [&frame.header()[..], bytes].concat()
    };
    let mut damaged = wire(0, 0);
    damaged[25] ^= 1;
    let mut cluster = Cluster::new(1, 1 << 30);
    for bad in [damaged, wire(8, 8), wire(0, 8), wire(0, u64::MAX), vec![0xff; 64]] {
        let mut stream = cluster.pose(SECRET, 1).unwrap();
        stream.write_all(&bad).unwrap();
        cluster.run_until(|_| is_closed(&stream));
        assert!(cluster.daemons[1].as_mut().unwrap().links.poll_trouble().is_some());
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

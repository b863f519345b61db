//! Hosts' memories, and what their agents, daemons and ranks would do to them.

use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use fastrand::Rng;
use mio::{Events, Poll};
use undying_log::{Descriptors, Host, Orders, Pool, Reader, VolumeId, Writer};
use undying_protocol::control::{Report, Settings, Transport};
use undying_protocol::stream::{StreamId, StreamReader, StreamWriter, Word};
use undying_protocol::{Position, Rank};
use undying_transport::Links;

pub const SECRET: [u8; 32] = [7; 32];
pub const RANKS: u32 = 3;
pub const A: Rank = Rank(0);
pub const B: Rank = Rank(1);
const DEADLINE: Duration = Duration::from_secs(60);

pub type Contents = Vec<(Position, Word, Vec<u8>)>;

pub struct Daemon {
    poll: Poll,
    pub links: Links,
}

pub struct Cluster {
    pub hosts: Vec<Arc<Host>>,
    /// By rank.
    homes: Vec<usize>,
    pub daemons: Vec<Option<Daemon>>,
    pub reports: Vec<Vec<Report>>,
    /// By sender, then receiver.
    pub writers: Vec<Vec<Writer>>,
    random: Rng,
    _spills: Vec<std::fs::File>,
}

pub fn settings() -> Settings {
    let (log_memory, log_disk) = (1 << 30, 1 << 30);
    Settings { ranks: RANKS, secret: SECRET, log_memory, log_disk, ..Settings::default() }
}

impl Cluster {
    /// One host, whose ranks use sockets all the same.
    pub fn new(seed: u64, log_memory: u64) -> Cluster {
        let settings = Settings { transport: Transport::Tcp, log_memory, ..settings() };
        Cluster::placed(seed, settings, &[0; RANKS as usize])
    }

    /// There are three hosts, whether or not they have ranks.
    pub fn on_hosts(homes: [usize; RANKS as usize]) -> Cluster {
        Cluster::placed(1, Settings { several_hosts: true, ..settings() }, &homes)
    }

    fn placed(seed: u64, settings: Settings, homes: &[usize]) -> Cluster {
        let spills: Vec<_> = (0..3).map(|_| tempfile::tempfile().unwrap()).collect();
        let hosts = spills.iter().map(|spill| {
            let (agent, spill) = (std::process::id() as i32, spill.as_raw_fd());
            let descriptors = Descriptors { agent, spill, ..Descriptors::default() };
            let host = Host::create(settings.clone(), descriptors).unwrap().0;
            Arc::new(host)
        });
        let mut cluster = Cluster {
            hosts: hosts.collect(),
            homes: homes.to_vec(),
            daemons: homes.iter().map(|_| None).collect(),
            reports: vec![Vec::new(); homes.len()],
            writers: homes.iter().map(|_| Vec::new()).collect(),
            random: Rng::with_seed(seed),
            _spills: spills,
        };
        Rank::all(RANKS).for_each(|rank| cluster.place(rank, homes[rank.index()]));
        Rank::all(RANKS).for_each(|rank| cluster.restart(rank));
        cluster
    }

    /// Gives a rank that has no daemon to a host, with whatever that host's log holds of it.
    pub fn place(&mut self, rank: Rank, home: usize) {
        self.homes[rank.index()] = home;
        self.order(rank, |orders| orders.whereabouts.set_elsewhere());
        self.host(rank).orders(rank).whereabouts.expect(0);
        self.host(rank).set_here(rank, true);
        let pool = Pool::new(self.host(rank).clone(), rank, VolumeId::Messages);
        let writers = Rank::all(RANKS).map(|peer| Writer::new(pool.clone(), StreamId::To(peer)));
        self.writers[rank.index()] = writers.collect();
    }

    pub fn host(&self, rank: Rank) -> &Arc<Host> {
        &self.hosts[self.homes[rank.index()]]
    }

    pub fn port(&self, rank: Rank) -> u16 {
        self.host(rank).orders(rank).daemon_port.load(SeqCst) as u16
    }

    /// Changes a rank's orders on every host, and wakes the daemons.
    pub fn order(&mut self, rank: Rank, change: impl Fn(&Orders)) {
        self.hosts.iter().for_each(|host| change(host.orders(rank)));
        self.daemons.iter_mut().flatten().for_each(|daemon| daemon.links.handle_orders());
    }

    pub fn set_addresses(&mut self, rank: Rank, addresses: &[&str]) {
        let addresses: Vec<IpAddr> = addresses.iter().map(|text| text.parse().unwrap()).collect();
        self.order(rank, |orders| orders.whereabouts.set_addresses(&addresses));
    }

    pub fn kill(&mut self, rank: Rank) {
        self.daemons[rank.index()] = None;
        self.order(rank, |orders| orders.daemon_port.store(0, SeqCst));
    }

    pub fn restart(&mut self, rank: Rank) {
        self.kill(rank);
        self.order(rank, |orders| _ = orders.daemon_incarnation.fetch_add(1, SeqCst));
        let poll = Poll::new().unwrap();
        let links = Links::new(self.host(rank).clone(), rank, poll.registry(), 10).unwrap();
        self.order(rank, |orders| orders.daemon_port.store(links.port().into(), SeqCst));
        self.daemons[rank.index()] = Some(Daemon { poll, links });
    }

    pub fn fence(&mut self, rank: Rank) {
        self.order(rank, |orders| {
            orders.daemon_port.store(0, SeqCst);
            orders.daemon_incarnation.fetch_add(1, SeqCst);
        });
        self.hosts.iter().for_each(|host| _ = host.gates().routes.fetch_add(1, SeqCst));
    }

    pub fn await_rerouted(&mut self, rank: Rank) {
        let answer = Report::Rerouted { routes: self.host(rank).gates().routes.load(SeqCst) };
        self.run_until(|cluster| cluster.reports[rank.index()].contains(&answer));
        self.reports[rank.index()].clear();
    }

    /// Appends a record, and tells nobody.
    pub fn log(&mut self, from: usize, to: usize, size: usize) {
        let word = Word::with_body(1, self.random.u32(..), size);
        self.writers[from][to].append(word, |body| self.random.fill(body));
    }

    pub fn send(&mut self, from: usize, to: usize, size: usize) {
        self.log(from, to, size);
        self.alert(Rank(from as u32), Rank(to as u32));
    }

    pub fn alert(&self, rank: Rank, peer: Rank) {
        self.host(rank).alert_daemon(rank, peer);
    }

    pub fn step(&mut self, rank: usize) -> bool {
        let Some(Daemon { poll, links }) = &mut self.daemons[rank] else { return false };
        let mut events = Events::with_capacity(256);
        poll.poll(&mut events, Some(Duration::ZERO)).unwrap();
        events.iter().for_each(|event| links.handle_event(event));
        let moved = links.pump();
        self.reports[rank].extend(std::iter::from_fn(|| links.poll_report()));
        moved
    }

    pub fn wait_for(mut is_done: impl FnMut() -> bool) {
        let deadline = Instant::now() + DEADLINE;
        while !is_done() {
            assert!(Instant::now() < deadline, "the links are stuck");
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    pub fn run_until(&mut self, mut is_done: impl FnMut(&Cluster) -> bool) {
        Cluster::wait_for(|| {
            (0..RANKS as usize).filter(|&rank| self.step(rank)).count() == 0 && is_done(self)
        });
    }

    pub fn contents(&self, owner: Rank, stream: StreamId) -> Contents {
        self.contents_from(owner, stream, Position::START)
    }

    pub fn contents_from(&self, owner: Rank, stream: StreamId, mut at: Position) -> Contents {
        let mut reader = Reader::new(self.host(owner).clone(), owner, stream);
        let next = || {
            let record = reader.record(at)?;
            at = record.end();
            let body = reader.view(record.body(), record.word.body_size(), <[u8]>::to_vec);
            Some((record.start, record.word, body))
        };
        std::iter::from_fn(next).collect()
    }

    pub fn is_mirrored(&self, from: Rank, to: Rank) -> bool {
        self.contents(from, StreamId::To(to)) == self.contents(to, StreamId::From(from))
    }

    /// Runs until every inbox is an exact copy, and no link has a timer left.
    pub fn settle(&mut self) {
        self.run_until(|cluster| {
            let pairs = Rank::all(RANKS).flat_map(|a| Rank::all(RANKS).map(move |b| (a, b)));
            cluster.daemons.iter().flatten().all(|daemon| daemon.links.timeout().is_none())
                && (pairs.filter(|&(from, to)| cluster.host(from).is_linked(from, to)))
                    .all(|(from, to)| cluster.is_mirrored(from, to))
        });
    }
}

//! Sockets that a rank has borrowed.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;
use undying_log::Start;
use undying_protocol::stream::{MAX_BODY, StreamId};
use undying_protocol::{Incarnation, Rank};
use undying_transport::Borrower;

use crate::cluster::{A, B, Cluster, RANKS};

impl Cluster {
    /// Begins the rank's next incarnation. The last one must have been dropped.
    fn start_rank(&self, rank: Rank) -> Borrower {
        let board = self.host(rank).board(rank);
        let incarnation = Incarnation(board.started().incarnation.0 + 1);
        assert!(board.begin(Start { incarnation, pid: 1 }));
        Borrower::new(self.host(rank).clone(), rank)
    }

    /// A and B, each with the socket to the other.
    fn with_loans() -> (Cluster, [Borrower; 2]) {
        let mut cluster = Cluster::on_hosts([0, 1, 1]);
        let mut ranks = [A, B].map(|rank| cluster.start_rank(rank));
        Cluster::wait_for(|| {
            cluster.send(0, 1, 8);
            cluster.settle();
            ranks.iter_mut().for_each(|rank| _ = rank.poll());
            ranks[0].has(B) && ranks[1].has(A)
        });
        cluster.settle();
        (cluster, ranks)
    }

    /// A sends a burst to B, with `gap` between its messages, while its daemon is watching.
    fn send_burst(&mut self, sender: &mut Borrower, gap: Duration) {
        Cluster::wait_for(|| {
            sender.poll();
            self.host(A).alert_daemon(A, B);
            self.step(A.index());
            self.host(A).daemon_board(A).desk.is_watching.load(SeqCst)
        });
        for index in 0..10 {
            self.log(0, 1, 8);
            sender.send_in_burst(B, || gap * index);
        }
    }

    /// A is stopped, or dies, in the middle of a turn at its link to B.
    fn halt_in_turn(&self) {
        let incarnation = self.host(A).board(A).started().incarnation;
        assert!(self.host(A).loan(A, B).take_for_rank(incarnation));
    }
}

#[test]
fn ranks_with_loans_need_no_daemon() {
    let (mut cluster, mut ranks) = Cluster::with_loans();
    for size in [0, 8, 5000, MAX_BODY].repeat(10) {
        for (from, to) in [(A, B), (B, A)] {
            cluster.log(from.index(), to.index(), size);
            ranks[from.index()].send(to);
        }
    }
    Cluster::wait_for(|| {
        ranks.iter_mut().for_each(|rank| _ = rank.poll());
        cluster.is_mirrored(A, B) && cluster.is_mirrored(B, A)
    });
}

#[test]
fn daemons_finish_what_ranks_leave_and_then_have_no_timer() {
    let (mut cluster, mut ranks) = Cluster::with_loans();
    for _ in 0..200 {
        cluster.log(0, 1, MAX_BODY);
        ranks[0].send(B);
    }
    ranks[1].poll();
    assert!(!cluster.is_mirrored(A, B));
    cluster.settle();
}

#[test]
fn the_end_of_a_burst_leaves_when_its_rank_waits_or_else_through_the_daemon() {
    let (mut cluster, [mut a, mut b]) = Cluster::with_loans();
    let mut await_count = |cluster: &Cluster, count: usize| {
        let arrived = || cluster.contents(B, StreamId::From(A)).len();
        Cluster::wait_for(|| {
            b.poll();
            arrived() >= count
        });
        assert_eq!(arrived(), count);
    };
    let before = cluster.contents(B, StreamId::From(A)).len();
    cluster.send_burst(&mut a, Duration::ZERO);
    await_count(&cluster, before + 3);
    a.end_bursts();
    await_count(&cluster, before + 10);

    cluster.send_burst(&mut a, Duration::from_millis(1));
    await_count(&cluster, before + 20);
    a.end_bursts();

    cluster.send_burst(&mut a, Duration::ZERO);
    await_count(&cluster, before + 23);
    cluster.settle();
    await_count(&cluster, before + 30);
}

#[test]
fn a_rank_that_is_stopped_in_its_turn_does_not_hold_up_the_fence() {
    let (mut cluster, mut ranks) = Cluster::with_loans();
    cluster.halt_in_turn();
    cluster.log(1, 0, 8);
    ranks[1].send(A);
    cluster.fence(B);
    cluster.await_rerouted(A);
    cluster.restart(A);
    cluster.await_rerouted(A);

    cluster.host(A).loan(A, B).end_turn();
    ranks[0].poll();
    assert!(!ranks[0].has(B));
    assert_eq!(cluster.contents(A, StreamId::From(B)), []);
    cluster.restart(B);
    cluster.settle();
}

#[test]
fn a_link_is_made_anew_when_its_rank_has_died_in_its_turn() {
    let (mut cluster, ranks) = Cluster::with_loans();
    cluster.halt_in_turn();
    drop(ranks);
    cluster.send(0, 1, 8);
    cluster.send(1, 0, 8);
    let mut rounds = 0..20;
    cluster.run_until(|_| rounds.next().is_none());
    assert!(!cluster.is_mirrored(A, B) && !cluster.is_mirrored(B, A));
    cluster.start_rank(A);
    cluster.settle();
}

#[test]
fn nothing_new_leaves_a_rank_while_a_line_is_being_cut() {
    let (mut cluster, mut ranks) = Cluster::with_loans();
    cluster.hosts[0].gates().cutting.store(true, SeqCst);
    cluster.log(0, 1, 8);
    ranks[0].send(B);
    assert!(!ranks[1].poll());
    cluster.hosts[0].gates().cutting.store(false, SeqCst);
    Cluster::wait_for(|| {
        ranks.iter_mut().for_each(|rank| _ = rank.poll());
        cluster.is_mirrored(A, B)
    });
}

#[test]
fn inboxes_end_as_exact_copies_whoever_drives_and_whoever_dies() {
    let mut sends_with_a_loan = 0;
    for seed in 0..8 {
        let (mut cluster, mut random) = (Cluster::new(seed, 1 << 30), Rng::with_seed(seed));
        let mut ranks: Vec<_> = Rank::all(RANKS).map(|rank| cluster.start_rank(rank)).collect();
        for _ in 0..3000 {
            let rank = Rank(random.u32(..RANKS));
            let peer = Rank((rank.0 + random.u32(1..RANKS)) % RANKS);
            match random.u16(..1000) {
                0..2 => cluster.restart(rank),
                2..5 => ranks[rank.index()] = cluster.start_rank(rank),
                5..7 => cluster.host(rank).signals(rank).cut_wanted.store(true, SeqCst),
                7..50 => ranks[rank.index()].step_back(),
                draw @ 50..300 => {
                    let size = random.usize(..if draw < 120 { MAX_BODY } else { 100 });
                    cluster.log(rank.index(), peer.index(), size);
                    sends_with_a_loan += usize::from(ranks[rank.index()].has(peer));
                    match draw % 2 {
                        0 => ranks[rank.index()].send(peer),
                        _ => ranks[rank.index()].send_in_burst(peer, Duration::default),
                    }
                }
                300..650 => _ = ranks[rank.index()].poll(),
                _ => _ = cluster.step(rank.index()),
            }
        }
        cluster.settle();
    }
    assert!(sends_with_a_loan > 500, "{sends_with_a_loan}");
}

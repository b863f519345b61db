//! Links between hosts, each with a memory of its own. All addresses are loopback's.

use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use mio::Poll;
use socket2::{Domain, Socket, Type};
use undying_log::{Descriptors, Host, SEGMENT_BYTES};
use undying_protocol::control::{Report, Settings, Transport};
use undying_protocol::ledger::Ledger;
use undying_protocol::stream::{MAX_BODY, StreamId, StreamWriter};
use undying_protocol::trim::RecoveryPoint;
use undying_protocol::{Position, Rank};
use undying_transport::Links;

use crate::cluster::{A, B, Cluster, settings};

fn segment(number: u64) -> Position {
    Position(number * SEGMENT_BYTES as u64)
}

impl Cluster {
    /// Has A send to B until it is in the segment `number`.
    fn send_into(&mut self, number: u64) {
        while self.writers[0][1].tail() <= segment(number) {
            self.send(0, 1, MAX_BODY / 2);
        }
    }

    fn consume(&self, position: Position) {
        self.host(B).set_live(B, A, position);
        self.alert(B, A);
    }

    /// Lets A's log reuse what B has consumed.
    fn snapshot(&self) {
        let needs = vec![(StreamId::To(B), self.writers[0][1].tail())];
        self.host(A).publish_snapshot(A, &RecoveryPoint { needs });
    }
}

#[test]
fn only_ranks_on_different_hosts_are_linked() {
    let mut cluster = Cluster::on_hosts([0, 0, 1]);
    for (from, to) in [(0, 1), (0, 2), (2, 1)] {
        cluster.send(from, to, 100);
    }
    cluster.settle();
    assert_eq!(cluster.contents(Rank(2), StreamId::From(A)).len(), 1);
    assert_eq!(cluster.contents(B, StreamId::From(A)), []);
}

#[test]
fn nothing_new_leaves_while_a_line_is_being_cut() {
    let mut cluster = Cluster::on_hosts([0, 1, 1]);
    cluster.hosts[0].gates().cutting.store(true, SeqCst);
    cluster.send(0, 1, 8);
    cluster.send(1, 0, 8);
    cluster.run_until(|cluster| cluster.is_mirrored(B, A));
    assert_eq!(cluster.contents(B, StreamId::From(A)), []);
    cluster.hosts[0].gates().cutting.store(false, SeqCst);
    cluster.order(A, |_| ());
    cluster.settle();
}

#[test]
fn a_sender_hears_how_far_its_receiver_is_until_that_is_fenced() {
    let mut cluster = Cluster::on_hosts([0, 1, 1]);
    let live = |cluster: &Cluster| cluster.host(A).live(B, A);
    cluster.send_into(4);
    cluster.settle();
    cluster.consume(segment(2).plus(8));
    cluster.run_until(|cluster| live(cluster) == segment(2));
    cluster.restart(B);
    cluster.run_until(|cluster| live(cluster) == segment(2));

    cluster.consume(segment(9));
    assert!(cluster.step(1));
    cluster.run_until(|cluster| live(cluster) == segment(4));
    cluster.fence(B);
    cluster.host(A).set_live(B, A, segment(1));
    cluster.host(A).note_report(B, undying_protocol::Incarnation(2), A, segment(4));
    assert_eq!(live(&cluster), segment(1));
}

#[test]
fn a_fenced_peer_adds_nothing_and_its_successor_gets_everything() {
    let mut cluster = Cluster::on_hosts([0, 1, 0]);
    cluster.send_into(2);
    cluster.settle();
    cluster.fence(B);
    cluster.await_rerouted(A);
    // The old daemon lives on, and calls again and again.
    cluster.send(1, 0, 8);
    let mut rounds = 0..200;
    cluster.run_until(|_| rounds.next().is_none());
    assert_eq!(cluster.contents(A, StreamId::From(B)), []);

    cluster.kill(B);
    cluster.place(B, 2);
    cluster.restart(B);
    cluster.settle();
    assert!(cluster.contents(B, StreamId::From(A)).len() > 10);
}

#[test]
fn asking_for_what_was_trimmed_is_reported() {
    let mut cluster = Cluster::on_hosts([0, 1, 0]);
    cluster.send_into(3);
    cluster.settle();
    cluster.consume(segment(3));
    cluster.run_until(|cluster| cluster.host(A).live(B, A) == segment(3));
    cluster.snapshot();
    cluster.send_into(8);
    cluster.kill(B);
    cluster.place(B, 2);
    cluster.restart(B);
    cluster.run_until(|cluster| matches!(cluster.reports[0].last(), Some(Report::LogLost(_))));
}

#[test]
fn what_is_kept_of_a_leaving_neighbour_moves_into_the_inbox() {
    let mut cluster = Cluster::on_hosts([0, 0, 0]);
    let (host, inbox) = (cluster.host(A).clone(), StreamId::From(A));
    cluster.send_into(5);
    host.publish_prologue(B, &[(inbox, Position(8))]);
    host.set_live(B, A, segment(4));
    host.publish_snapshot(B, &RecoveryPoint { needs: vec![(inbox, segment(4))] });
    cluster.snapshot();
    cluster.send_into(9);
    cluster.send(1, 0, 8);
    cluster.kill(A);
    host.set_here(A, false);
    cluster.fence(A);
    for _ in 0..2 {
        cluster.await_rerouted(B);
        let copy = cluster.contents_from(B, inbox, segment(4));
        assert!(copy == cluster.contents_from(A, StreamId::To(B), segment(4)) && copy.len() > 30);
        assert!(host.kept_segments(B).contains(&(inbox.index(), Position::START)));
        assert_eq!(host.announced(B, inbox), segment(4));
        cluster.restart(B);
    }

    cluster.place(A, 1);
    cluster.restart(A);
    cluster.run_until(|cluster| cluster.contents(A, StreamId::From(B)).len() == 1);
}

#[test]
fn a_silent_address_and_a_stranger_are_passed_over_once() {
    // On one host the daemon takes only 127.0.0.1, which leaves its port free on the others.
    let mut cluster = Cluster::new(1, 1 << 30);
    let port = cluster.port(B);
    let at = |last: u8| SocketAddr::from(([127, 0, 0, last], port));
    let silent = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    silent.bind(&at(2).into()).unwrap();
    silent.listen(0).unwrap();
    let _fills_the_backlog = TcpStream::connect(at(2)).unwrap();
    let stranger = TcpListener::bind(at(3)).unwrap();
    stranger.set_nonblocking(true).unwrap();
    cluster.set_addresses(B, &["127.0.0.2", "127.0.0.3", "127.0.0.4", "127.0.0.1"]);

    let mut callers = Vec::new();
    for _ in 0..2 {
        cluster.send(0, 1, 8);
        cluster.run_until(|cluster| {
            if let Ok((mut caller, _)) = stranger.accept() {
                caller.write_all(&[b'x'; 100]).unwrap();
                callers.push(caller);
            }
            cluster.is_mirrored(A, B)
        });
        cluster.host(A).signals(A).cut_wanted.store(true, SeqCst);
        cluster.step(0);
    }
    assert_eq!(callers.len(), 1);
}

#[test]
fn a_daemon_is_reached_over_either_version_of_ip() {
    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    for address in ["127.0.0.5", if has_ipv6 { "::1" } else { "127.0.0.6" }] {
        let mut cluster = Cluster::on_hosts([0, 1, 1]);
        cluster.set_addresses(B, &[address]);
        cluster.send(0, 1, 8);
        cluster.settle();
    }
}

#[test]
fn a_range_of_ports_that_is_used_up_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let settings = Settings { transport: Transport::Tcp, ports: Some(port..=port), ..settings() };
    let host = Arc::new(Host::create(settings, Descriptors::default()).unwrap().0);
    let poll = Poll::new().unwrap();
    let listen = || Links::new(host.clone(), B, poll.registry(), 0);
    let error = listen().err().unwrap();
    assert_eq!(error.kind(), ErrorKind::AddrInUse);
    assert!(error.to_string().contains(&format!("every port from {port} to {port} is taken")));
    drop(taken);
    assert_eq!(listen().unwrap().port(), port);
}

//! Nobody without the job's secret can connect, and no other user can read a log.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use undying_integration_tests::{Job, Transport, descriptors, on_both_transports};
use undying_protocol::link::{Credentials, Handshake};
use undying_protocol::{Incarnation, Position, Rank};

use crate::rounds::{self, RANKS};

const NOBODY: u32 = 65534;

on_both_transports!(no_other_user_can_read_a_log);

/// The addresses on which a process listens, as `/proc/net/tcp` spells them.
fn listening(pid: i32) -> Vec<String> {
    let held = descriptors(pid);
    let tables = ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")));
    let rows = tables.iter().flatten().flat_map(|table| table.lines());
    rows.map(|row| row.split_whitespace().collect::<Vec<_>>())
        .filter(|row| row[3] == "0A")
        .filter(|row| held.iter().any(|(_, target)| *target == format!("socket:[{}]", row[9])))
        .map(|row| row[1].to_owned())
        .collect()
}

fn no_other_user_can_read_a_log(transport: Transport) {
    let job = rounds::start_busy(&rounds::paced(transport));
    let mut logs = descriptors(job.launcher_pid());
    logs.retain(|(_, target)| target.ends_with("(deleted)"));
    assert!(logs.iter().any(|(_, target)| target.contains("memfd:undying-log")), "{logs:?}");
    for (path, target) in &logs {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{target}");
        // Only root can become another user and try.
        if rustix::process::geteuid().is_root() {
            let mut read = Command::new("head");
            let output = read.arg("-c1").arg(path).uid(NOBODY).gid(NOBODY).output().unwrap();
            assert!(!output.status.success() && output.stdout.is_empty(), "{target}");
        }
    }
    job.succeed();
}

#[test]
fn a_job_on_shared_memory_listens_nowhere() {
    let job = rounds::start_busy(&rounds::paced(Transport::SharedMemory));
    for process in job.processes() {
        assert_eq!(listening(process.pid), [""; 0], "{process:?}");
    }
    job.succeed();
}

fn connect(job: &Job, rank: u32) -> TcpStream {
    let [address] = listening(job.daemon(rank).pid).try_into().unwrap();
    let port = address.strip_prefix("0100007F:").expect("a daemon listens on loopback only");
    let stream = TcpStream::connect(("127.0.0.1", u16::from_str_radix(port, 16).unwrap())).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

#[track_caller]
fn assert_closed_unanswered(mut stream: TcpStream) {
    let answer = stream.read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(answer, Ok(0) | Err(ErrorKind::ConnectionReset)), "{answer:?}");
}

#[test]
fn strangers_are_turned_away_and_the_job_goes_on() {
    let job = rounds::start_busy(&rounds::paced(Transport::Tcp));
    let silent = connect(&job, 1);

    let mut garbage = connect(&job, 1);
    garbage.write_all(&b"GET / HTTP/1.1\r\n".repeat(8)).unwrap();
    assert_closed_unanswered(garbage);

    // All zeros is what the secret would be if nobody had set it.
    let incarnation = Incarnation(99);
    let guess = Credentials { secret: [0; 32], ranks: RANKS, rank: Rank(0), incarnation };
    let (mut handshake, mut stream) = (Handshake::dial(guess, Rank(1), [1; 16]), connect(&job, 1));
    let count = stream.write(handshake.poll_output()).unwrap();
    handshake.handle_written(count);
    let mut greeting = vec![0; handshake.wanted()];
    stream.read_exact(&mut greeting).unwrap();
    handshake.handle_input(&greeting).unwrap();
    handshake.prove(Position::START);
    stream.write_all(handshake.poll_output()).unwrap();
    assert_closed_unanswered(stream);
    // This one goes when its time for a handshake is up.
    assert_closed_unanswered(silent);

    let outcome = job.succeed();
    rounds::assert_fault_free(&outcome);
    outcome.assert_never_says("undying: ");
}

//! Dialogues with the server. Real clients talk to it in the tests of whole jobs.

use proptest::prelude::*;

use crate::{Connection, Output, Process, Server, Stage, Violation};

const INIT: &str = "cmd=init pmi_version=1 pmi_subversion=1";

/// Client `10 * P + N` is connection N of process P.
struct Job(Server);

fn connection(client: u32) -> Connection {
    Connection { process: client / 10, number: client % 10 }
}

impl Job {
    fn new(nodes: &[u32], ranks: u32) -> Job {
        let processes: Vec<_> =
            nodes.iter().map(|&node| Process { node, appnum: node, ranks }).collect();
        Job(Server::new("job", &processes))
    }

    fn started(nodes: &[u32], version: u32) -> Job {
        let mut job = Job::new(nodes, 1);
        for process in 0..nodes.len() as u32 {
            job.say(10 * process, &format!("cmd=init pmi_version={version} pmi_subversion=0"));
        }
        job
    }

    /// Sends a request a byte at a time, and returns each answer after its client's number.
    fn say(&mut self, client: u32, request: &str) -> String {
        let framed = match request.ends_with(';') {
            true => format!("{:>6}{request}", request.len()),
            false => format!("{request}\n"),
        };
        framed.bytes().for_each(|byte| self.0.handle_input(connection(client), &[byte]).unwrap());
        let describe = |output| match output {
            Output::Send(to, bytes) => {
                format!("{}{}: {}", to.process, to.number, String::from_utf8(bytes).unwrap())
            }
            other => format!("{other:?}"),
        };
        std::iter::from_fn(|| self.0.poll_output()).map(describe).collect()
    }

    fn put(&mut self, client: u32, key: &str, value: &str) -> bool {
        let answer = self.say(client, &format!("cmd=put kvsname=job key={key} value={value}"));
        assert_eq!(answer.contains("rc=0"), !answer.contains("msg=duplicate_key"), "{answer}");
        answer.contains("rc=0")
    }
}

#[test]
fn version_1_shares_values_across_a_barrier() {
    let mut job = Job::started(&[0, 1], 1);
    assert_eq!(job.say(10, "cmd=get_appnum"), "10: cmd=appnum rc=0 appnum=1\n");
    assert!(job.put(0, "k", "a=b=="));
    assert_eq!(job.say(0, "cmd=barrier_in"), "");
    assert_eq!(
        job.say(10, "cmd=barrier_in"),
        "00: cmd=barrier_out rc=0\n10: cmd=barrier_out rc=0\n"
    );
    assert!(job.say(10, "key=k  cmd=get kvsname=job ").ends_with("rc=0 msg=success value=a=b==\n"));
    assert!(job.say(10, "cmd=get kvsname=job key=absent").contains("rc=-1"));
    assert!(job.say(10, "cmd=get kvsname=other key=k").contains("rc=-1"));
    assert!(
        job.say(0, "cmd=get kvsname=job key=PMI_process_mapping").ends_with("=(vector,(0,2,1))\n")
    );
    assert_eq!(job.say(0, "cmd=finalize"), "00: cmd=finalize_ack rc=0\n");
    assert!(job.0.stages(0).eq([Stage::Finalized]) && job.0.stages(1).eq([Stage::Initialised]));
    let abort = Output::Abort { rank: 1, code: 9, reason: "no more".into() };
    assert_eq!(job.say(10, "cmd=abort exitcode=9 message=no more"), format!("{abort:?}"));
}

#[test]
fn a_key_is_put_once() {
    let mut job = Job::started(&[0, 0], 1);
    assert!(job.put(0, "k", "1"));
    assert!(
        !job.put(0, "k", "1") && !job.put(10, "k", "2") && !job.put(0, "PMI_process_mapping", "x")
    );
    assert!(
        job.say(0, &format!("cmd=put key=long value={}", "x".repeat(1025))).contains("too_long")
    );
}

#[test]
fn a_restarted_rank_repeats_its_puts_and_barriers() {
    let mut job = Job::started(&[0, 0], 1);
    assert!(job.put(0, "read", "1") && job.put(0, "unread", "1"));
    for client in [0, 10, 0] {
        job.say(client, "cmd=barrier_in");
    }
    job.say(10, "cmd=get key=read");
    job.0.handle_close(connection(0));

    job.say(1, INIT);
    assert!(!job.put(1, "read", "2"), "another rank has acted on the first value");
    assert!(job.put(1, "read", "1") && job.put(1, "unread", "2") && !job.put(1, "read", "1"));
    assert_eq!(job.say(1, "cmd=barrier_in"), "01: cmd=barrier_out rc=0\n");
    assert_eq!(job.say(10, "cmd=barrier_in"), "", "the first life's entry no longer counts");
    assert_eq!(job.say(1, "cmd=barrier_in").matches("barrier_out").count(), 2);
}

#[test]
fn a_second_program_starts_afresh() {
    let mut job = Job::started(&[0], 1);
    for value in ["1", "2"] {
        assert!(job.put(0, "k", value));
        assert!(job.say(0, "cmd=get key=k").ends_with(&format!("={value}\n")));
        job.say(0, "cmd=finalize");
        job.say(0, INIT);
    }
}

#[test]
fn the_connections_of_one_process_take_its_ranks() {
    let mut job = Job::new(&[0, 1], 2);
    assert!(
        job.say(17, "cmd=initack pmiid=1").contains("17: cmd=set size=4\n17: cmd=set rank=2\n")
    );
    assert!(job.say(13, "cmd=initack pmiid=1").contains("rank=3\n"));
    assert_eq!(job.0.handle_input(connection(14), b"cmd=initack\n"), Err(Violation::NoFreeRank));
}

#[test]
fn version_2_has_a_space_for_each_node() {
    let mut job = Job::started(&[0, 0, 1], 2);
    assert!(job.say(20, "cmd=fullinit;pmirank=2;").contains(";rank=2;size=3;appnum=1;"));
    assert_eq!(job.say(0, "cmd=info-getnodeattr;thrid=7;key=k;wait=TRUE;"), "");
    assert_eq!(job.say(20, "cmd=info-putnodeattr;key=k;value=far;").matches("cmd=").count(), 1);
    let answers = job.say(10, "cmd=info-putnodeattr;key=k;value=a;;b;");
    assert!(
        answers.ends_with(
            "00: 65    cmd=info-getnodeattr-response;thrid=7;rc=0;found=TRUE;value=a;;b;"
        ),
        "{answers}"
    );
    assert!(job.say(0, "cmd=kvs-get;jobid=job;key=k;").ends_with("rc=0;found=FALSE;"));
    assert!(job.say(0, "cmd=ring;").contains("ring-response;rc=-1;"));
}

#[test]
fn spawning_is_refused_with_one_answer() {
    let mut job = Job::started(&[0], 1);
    let part = |number| format!("mcmd=spawn\nnprocs=1\ntotspawns=2\nspawnssofar={number}\nendcmd");
    assert_eq!(job.say(0, &part(1)), "");
    assert!(job.say(0, &part(2)).contains("cmd=spawn_result rc=-1"));
}

#[test]
fn what_cannot_be_answered_is_a_violation() {
    for (input, violation) in [
        (b"hello\n".to_vec(), Violation::Malformed),
        (b"cmd=get key=k\n".to_vec(), Violation::BeforeInit("get".into())),
        (vec![b'x'; 100_000], Violation::TooLong),
        (b"cmd=init pmi_version=2\n999999".to_vec(), Violation::TooLong),
        (b"cmd=init pmi_version=2\n-1    ".to_vec(), Violation::Malformed),
    ] {
        assert_eq!(Job::new(&[0], 1).0.handle_input(connection(0), &input), Err(violation));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(8),
        ..ProptestConfig::default()
    })]
    /// Ranks restart at any moment, yet none passes a barrier that another has never entered.
    #[test]
    fn barriers_hold_whoever_restarts(steps in prop::collection::vec((0..3usize, 0..5u8), 0..200)) {
        let mut job = Job::started(&[0, 0, 0], 1);
        let (mut entered, mut left, mut furthest) = ([0; 3], [0; 3], [0; 3]);
        for (rank, step) in steps {
            if step == 0 {
                job.say(10 * rank as u32, INIT);
                (entered[rank], left[rank]) = (0, 0);
            } else if entered[rank] == left[rank] {
                entered[rank] += 1;
                furthest[rank] = furthest[rank].max(entered[rank]);
                for line in job.say(10 * rank as u32, "cmd=barrier_in").lines() {
                    left[line[..1].parse::<usize>().unwrap()] += 1;
                }
            }
            prop_assert!(left.iter().max() <= furthest.iter().min());
            prop_assert!(left.iter().min() >= entered.iter().min());
        }
    }
}

//! Lines are never torn, lost or repeated.

use undying_integration_tests::{Outcome, Run, Transport, on_both_transports, program};

const RANKS: u32 = 3;
const LINES: usize = 60;

on_both_transports!(lines_written_in_pieces_stay_whole_under_kills);

/// What `chatter.c` writes as one line.
fn line(rank: u32, index: usize) -> String {
    let width = if index % 20 == 7 { 50_000 } else { index };
    let piece = char::from(b'a' + rank as u8).to_string().repeat(width);
    format!("rank {rank} line {index} {piece}|{piece}|{piece}|")
}

#[track_caller]
fn assert_whole(outcome: &Outcome, text: &str) {
    let theirs = || text.lines().filter(|line| !line.starts_with("undying: "));
    for rank in 0..RANKS {
        let prefix = format!("rank {rank} ");
        let found: Vec<_> = theirs().filter(|line| line.starts_with(&prefix)).collect();
        let wanted: Vec<_> = (0..LINES).map(|index| line(rank, index)).collect();
        outcome.assert_lines(
            &prefix,
            &found,
            &wanted.iter().map(String::as_str).collect::<Vec<_>>(),
        );
    }
    assert_eq!(theirs().count(), RANKS as usize * LINES, "{outcome}");
}

fn lines_written_in_pieces_stay_whole_under_kills(transport: Transport) {
    // A line takes three messages, so each of these falls in the middle of one. Line 7 is long.
    let faults = ["rank:0@msg:23", "rank:1@msg:100", "rank:1@msg:50", "daemon:2@msg:83"];
    for buffering in ["unbuffered", "buffered"] {
        let run = Run::new(RANKS, program("chatter.c")).transport(transport);
        let run = run.arg(LINES.to_string()).arg(buffering);
        for outcome in [run.succeed(), run.clone().kills(faults).succeed()] {
            assert_whole(&outcome, &outcome.stdout);
            assert_whole(&outcome, &outcome.stderr);
            assert!(!outcome.stdout.contains("undying"), "our own lines go to stderr");
        }
    }
}

#[test]
fn a_last_line_without_a_newline_comes_out_as_it_is() {
    let outcome = Run::new(2, program("endings.c")).arg("unterminated").succeed();
    assert_eq!(outcome.stdout, "no newline");
}

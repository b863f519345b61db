//! The demos, the examples, and through them the Rust API. Each checks its own result.

use undying_integration_tests::{
    Run, Transport, on_both_transports, program, python, root, rust_example, undying,
};

const DEMOS: [&str; 7] = ["heat", "cg", "farm", "rootless", "vote", "sections", "brackets"];

on_both_transports!(every_part_of_the_rust_api_survives_kills, the_c_example_survives_a_kill);

#[test]
fn every_demo_is_killed_and_gets_the_clean_result() {
    for name in DEMOS {
        let outcome = Run::bare(undying()).arg("demo").arg(name).succeed();
        assert!(outcome.stdout.ends_with("bit for bit.\n"), "{outcome}");
        let restarted = (outcome.restarted_ranks(), outcome.restarted_daemons());
        assert_eq!(restarted, (vec![0, 2], vec![1]), "{outcome}");
    }
}

#[test]
fn the_demos_check_out_on_an_odd_number_of_ranks_over_tcp() {
    for name in ["rootless", "vote", "sections", "brackets"] {
        let run = Run::new(3, undying()).args(["demo-rank", name]).transport(Transport::Tcp);
        let outcome = run.kill("rank:1@msg:30").succeed();
        assert!(outcome.restarted_ranks() == [1] && !outcome.stdout.is_empty(), "{outcome}");
    }
}

fn every_part_of_the_rust_api_survives_kills(transport: Transport) {
    let run = Run::new(5, rust_example("tour")).arg("25").transport(transport);
    let run = run.env("UNDYING_SNAPSHOTS", "off").kill("rank:3@msg:50").kill("rank:1@msg:650");
    let outcome = run.succeed();
    assert_eq!(outcome.stdout.matches("did 25 rounds").count(), 5, "{outcome}");
    assert_eq!(outcome.restarted_ranks(), [1, 3], "{outcome}");
    outcome.assert_says(&["rank 1", "from its checkpoint"]);
}

#[test]
fn the_rust_api_needs_no_launcher() {
    assert_eq!(
        Run::bare(rust_example("tour")).arg("12").succeed().stdout,
        "rank 0 did 12 rounds\n"
    );
}

fn the_c_example_survives_a_kill(transport: Transport) {
    let source = root().join("examples/c/auction.c");
    let run = Run::new(4, program(source.to_str().unwrap())).transport(transport);
    let outcome = run.clone().kill("rank:2@msg:100").kill("rank:0@msg:302").succeed();
    assert!(outcome.stdout.contains("has won") && outcome.restarted_ranks() == [0, 2], "{outcome}");
    outcome.assert_same_lines(&run.succeed());
}

#[test]
fn the_python_example_survives_its_masters_death() {
    let run = Run::new(3, python()).arg(root().join("examples/python/pi.py"));
    let outcome = run.kill("rank:0@msg:100").succeed();
    assert_eq!(
        (outcome.stdout.as_str(), outcome.restarted_ranks()),
        ("pi is about 3.14159265359\n", vec![0])
    );
}

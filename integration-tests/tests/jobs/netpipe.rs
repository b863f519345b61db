//! Debian's NetPIPE binary, as it is packaged.

use undying_integration_tests::{Run, Transport, on_both_transports};

on_both_transports!(its_integrity_check_passes_with_and_without_kills);

fn its_integrity_check_passes_with_and_without_kills(transport: Transport) {
    let run = Run::new(2, "NPmpich2").transport(transport);
    let run = run.args(["-i", "-n", "20", "-u", "1048576", "-p", "0"]);
    let clean = run.succeed();
    let killed = run.kill("rank:1@msg:300").kill("rank:0@msg:600").succeed();
    let [expected, found] =
        [&clean, &killed].map(|outcome| outcome.stderr.matches("Integrity check passed").count());
    assert!(expected >= 30 && !clean.stderr.contains("failed"), "{clean}");
    assert_eq!(found, expected, "{killed}");
    assert_eq!(killed.restarted_ranks(), [0, 1], "{killed}");
    killed.assert_same_file(&clean, "np.out");
}

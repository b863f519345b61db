//! The simulator's share of CI.

use undying_simulator::{Count, Report, Schedule};

#[test]
fn thousands_of_schedules_end_right_and_meet_every_kind_of_fault() {
    let mut total = Report::default();
    for seed in 0..20_000 {
        total += Schedule::Seeded(seed).run().unwrap();
    }
    for seed in 0..8_000 {
        total += Schedule::Hosts(seed).run().unwrap();
    }
    for &count in Count::ALL {
        assert!(total[count] > 0, "no schedule had any {}", count.label());
    }
}

#[test]
fn a_process_may_die_at_every_write() {
    for schedule in (0..20).flat_map(|seed| Schedule::every_crash(seed).unwrap()) {
        let report = schedule.run().unwrap();
        assert_eq!(report[Count::RankKills] + report[Count::DaemonKills], 1, "{schedule:?}");
    }
}

#[test]
fn a_seed_repeats_a_run_exactly() {
    let run = |seed| Schedule::Seeded(seed).run().unwrap();
    for seed in 0..200 {
        assert_eq!(run(seed), run(seed));
        assert_eq!(Schedule::Hosts(seed).run(), Schedule::Hosts(seed).run());
        assert_ne!(run(seed).fingerprint, run(seed + 1).fingerprint);
    }
}

#[test]
fn at_4096_ranks_a_recovery_involves_only_the_victims_peers() {
    let report = Schedule::Scale { ranks: 4096 }.run().unwrap();
    assert_eq!([Count::RankKills, Count::FromStart].map(|count| report[count]), [1, 1]);
    // A rank has 12 partners in an allreduce, 24 in the last barrier, and 2 neighbours.
    assert!(report[Count::Connections] <= 4096 * 38 / 2);
    assert!((1..=38).contains(&report[Count::Reconnections]));
    assert!((1..=4 * 14).contains(&report[Count::Replayed]));
}

#[test]
fn at_1024_ranks_hosts_are_lost_and_healed_and_a_rank_migrates_with_no_restart() {
    let report = Schedule::Fleet { ranks: 1024 }.run().unwrap();
    let blows = [Count::HostsLost, Count::HostsHealed, Count::Migrations, Count::JobRestarts];
    assert_eq!(blows.map(|count| report[count]), [2, 1, 1, 0], "{report}");
    assert!(report[Count::LossesInCollectives] > 0, "{report}");
}

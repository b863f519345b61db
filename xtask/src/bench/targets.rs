//! The speeds that Undying aims for, and whether it has them.

use std::ops::RangeInclusive;

use super::Row;
use super::cases::{Group, KIB, MIB};

pub struct Verdict {
    pub work: String,
    pub target: String,
    pub found: String,
    pub is_met: bool,
}

/// Speeds are multiples of the faster peer's.
struct Target {
    work: &'static str,
    groups: &'static [Group],
    sizes: RangeInclusive<usize>,
    /// The least geometric mean, and the least of any case.
    mean: Option<f64>,
    least: f64,
}

const SHARED: &[Group] = &[Group::Messages, Group::Collectives, Group::Languages];
const SMALL: RangeInclusive<usize> = 0..=64 * KIB;
const LARGE: RangeInclusive<usize> = 64 * KIB + 1..=usize::MAX;
const ANY: RangeInclusive<usize> = 0..=usize::MAX;

const fn target(
    work: &'static str,
    groups: &'static [Group],
    sizes: RangeInclusive<usize>,
    mean: Option<f64>,
    least: f64,
) -> Target {
    Target { work, groups, sizes, mean, least }
}

const TARGETS: [Target; 10] = [
    target("2 ranks, shared memory, up to 64 KiB", SHARED, SMALL, Some(2.0), 1.0),
    target("The same, 1 MiB", SHARED, MIB..=MIB, None, 1.0),
    target("The same, up to 64 MiB", SHARED, LARGE, None, 0.7),
    target("Collectives, 8 and 32 ranks on 2 cores", &[Group::Crowded], ANY, Some(2.0), 1.0),
    target("TCP on one host, up to 64 KiB", &[Group::Tcp], SMALL, Some(1.25), 0.7),
    target("The same, larger", &[Group::Tcp], LARGE, None, 0.7),
    target("TCP between two hosts, up to 64 KiB", &[Group::Hosts], SMALL, Some(1.25), 0.7),
    target("The same between hosts, larger", &[Group::Hosts], LARGE, None, 0.7),
    target("Start to exit, 16 ranks", &[Group::Start], ANY, None, 10.0),
    target("LAMMPS and PETSc, against MPICH", &[Group::Programs], ANY, None, 1.0),
];

impl Target {
    /// `None` if none of its cases was chosen.
    fn judge(&self, rows: &[Row]) -> Option<Verdict> {
        let is_ours =
            |row: &&Row| self.groups.contains(&row.group) && self.sizes.contains(&row.size);
        let rows: Vec<_> = rows.iter().filter(is_ours).collect();
        let speeds: Vec<_> =
            rows.iter().filter_map(|row| Some((row.speed()?, &row.label))).collect();
        let (least, worst) = *speeds.iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
        let mean =
            (speeds.iter().map(|(speed, _)| speed.ln()).sum::<f64>() / speeds.len() as f64).exp();
        let below = speeds.iter().filter(|(speed, _)| *speed < self.least).count();
        let mut found = match rows.len() {
            1 => format!("{least:.2}"),
            cases => {
                format!("mean {mean:.2}; least {least:.2} ({worst}); {below} of {cases} below")
            }
        };
        if speeds.len() < rows.len() {
            found += &format!("; {} not measured", rows.len() - speeds.len());
        }
        let wanted_mean = self.mean.map(|mean| format!("mean {mean}; ")).unwrap_or_default();
        Some(Verdict {
            work: self.work.into(),
            target: format!("{wanted_mean}none below {}", self.least),
            found,
            is_met: speeds.len() == rows.len() && below == 0 && mean >= self.mean.unwrap_or(0.0),
        })
    }
}

pub fn judge(rows: &[Row]) -> Vec<Verdict> {
    TARGETS.iter().filter_map(|target| target.judge(rows)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(times: [&[f64]; 3]) -> Row {
        Row { group: Group::Crowded, label: "case".into(), size: 8, times: times.map(Vec::from) }
    }

    #[test]
    fn a_target_needs_its_mean_and_every_case_against_the_faster_peer() {
        let is_met = |rows: &[Row]| judge(rows)[0].is_met;
        let fast = || row([&[1.0], &[9.0], &[]]);
        assert!(is_met(&[fast(), row([&[1.0], &[1.0], &[5.0]])]));
        assert!(!is_met(&[fast(), row([&[1.0], &[5.0], &[0.9]])]));
        assert!(!is_met(&[row([&[1.0], &[1.9], &[5.0]])]));
        assert!(!is_met(&[fast(), row([&[], &[1.0], &[1.0]])]));
    }
}

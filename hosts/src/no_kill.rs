//! Looking for `--no-kill`. Slurm does not say whether a job has it, so this reads how it was asked for.

use std::fs;

const VARIABLES: [&str; 3] = ["SLURM_NO_KILL", "SBATCH_NO_KILL", "SALLOC_NO_KILL"];

fn asks_for_it<'a>(words: impl Iterator<Item = &'a str>) -> bool {
    // The short options that take no value, and so may come before `k` in one word.
    let is_short = |word: &str| {
        let letters = word.strip_prefix('-').unwrap_or_default();
        letters.trim_start_matches(['H', 'O', 'Q', 's', 'v', 'W']).starts_with('k')
    };
    let last = words.filter(|word| word.starts_with("--no-k") || is_short(word)).last();
    last.is_some_and(|word| !word.ends_with("off"))
}

fn script_asks_for_it(script: &str) -> bool {
    let head =
        script.lines().take_while(|line| line.trim().is_empty() || line.trim().starts_with('#'));
    let directives = head.filter_map(|line| line.strip_prefix("#SBATCH")?.split('#').next());
    asks_for_it(directives.flat_map(str::split_whitespace))
}

fn parent(pid: &u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

/// Whether the `salloc` or the batch script above this process, or the environment, asks for it.
pub fn sees_no_kill() -> bool {
    let is_on = |value: String| !["off", "no"].contains(&value.as_str());
    let asks = |pid| {
        let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let line = String::from_utf8_lossy(&line);
        let is_salloc = line.split('\0').next().is_some_and(|name| name.ends_with("salloc"));
        let script = line.split('\0').find(|word| word.ends_with("/slurm_script"));
        is_salloc && asks_for_it(line.split('\0'))
            || script.is_some_and(|path| {
                script_asks_for_it(&String::from_utf8_lossy(&fs::read(path).unwrap_or_default()))
            })
    };
    VARIABLES.iter().any(|name| std::env::var(name).is_ok_and(is_on))
        || std::iter::successors(Some(std::process::id()), parent).any(asks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_directive_that_slurm_reads_counts() {
        for (directives, expected) in [
            ("#SBATCH -N 4 --no-kill", true),
            ("\n# ours\n#SBATCH -Qk", true),
            ("#SBATCH --no-kill=off", false),
            ("##SBATCH --no-kill", false),
            ("#SBATCH -Jkelp # --no-kill", false),
            ("date\n#SBATCH --no-kill", false),
        ] {
            assert_eq!(script_asks_for_it(&format!("#!/bin/sh\n{directives}\n")), expected);
        }
    }
}

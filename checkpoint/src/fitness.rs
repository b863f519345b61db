//! Whether a fork of this process would be faithful, and whether it would fit.

use std::fmt;
use std::time::Duration;

use undying_os::arena;
use undying_os::machine::{available_memory, field, read};

/// Why no snapshot is taken. It completes the sentence "The rank cannot be snapshotted: …".
#[derive(Debug)]
pub enum Unfit {
    Threads,
    SharedMapping(String),
    Memory,
    Other(String),
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Unfit::Threads => f.write_str("it has threads, which a fork would lose"),
            Unfit::SharedMapping(name) => write!(f, "it maps {name}, which a fork would not copy"),
            Unfit::Memory => f.write_str("a copy would not fit in memory"),
            Unfit::Other(reason) => f.write_str(reason),
        }
    }
}

/// Checks, after a fork, that the threads of libraries that stop for one really did.
pub fn check_threads_are_gone() -> Result<(), Unfit> {
    // A thread that has been joined stays in the count for a moment.
    for _ in 0..20 {
        if field(&read("/proc/self/status"), "Threads:") == Some(1) {
            return Ok(());
        }
        std::thread::sleep(Duration::from_micros(250));
    }
    Err(Unfit::Threads)
}

/// The name of the first mapping in `maps` that a fork would share or lose.
fn unforkable_mapping(maps: &str) -> Option<&str> {
    maps.lines().find_map(|line| {
        let mut fields = line.splitn(6, ' ');
        let start = usize::from_str_radix(fields.next()?.split('-').next()?, 16).ok()?;
        let permissions = fields.next()?;
        let name = fields.nth(3).unwrap_or_default().trim_start();
        let shared = permissions.contains('w') && permissions.ends_with('s');
        let device =
            ["/dev/nvidia", "/dev/kfd", "/dev/dri/"].iter().any(|gpu| name.starts_with(gpu));
        let is_ours = arena::contains(start) || name.starts_with("/memfd:undying-log");
        ((shared || device) && !is_ours).then_some(name)
    })
}

/// The memory that a snapshot may come to duplicate.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    pub private_bytes: u64,
    /// Page faults so far. After a fork, each is a page being copied.
    pub faults: u64,
}

impl Footprint {
    pub fn measure() -> Footprint {
        let stat = read("/proc/self/stat");
        let after_name = stat.rsplit(')').next().unwrap_or_default();
        Footprint {
            private_bytes: field(&read("/proc/self/status"), "RssAnon:").unwrap_or(0) << 10,
            faults: after_name
                .split_whitespace()
                .nth(7)
                .and_then(|count| count.parse().ok())
                .unwrap_or(0),
        }
    }

    /// `held` is what the snapshot that is being replaced will give back. Each of the host's
    /// `ranks` is taken to ask for the same at the same time.
    pub fn check_fork(&self, ranks: u32, held: u64) -> Result<(), Unfit> {
        if let Some(name) = unforkable_mapping(&read("/proc/self/maps")) {
            return Err(Unfit::SharedMapping(name.to_owned()));
        }
        let wanted = self.private_bytes.saturating_sub(held) * u64::from(ranks);
        if wanted > available_memory() / 10 * 9 { Err(Unfit::Memory) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_programs_writable_shared_mappings_count() {
        let harmless = "210000000000-210000010000 rw-s 00000000 00:01 7    /memfd:undying-log (deleted)\n\
                        7ffff7d00000-7ffff7d07000 r--s 00000000 fe:00 9    /usr/lib/gconv.cache\n\
                        7ffff7e00000-7ffff7e07000 rw-p 00000000 00:00 0 \n";
        assert_eq!(unforkable_mapping(harmless), None);
        let shared =
            format!("{harmless}7ffff7f00000-7ffff7f07000 rw-s 00000000 fe:00 3    /data/a b\n");
        assert_eq!(unforkable_mapping(&shared), Some("/data/a b"));
    }

    #[test]
    fn a_process_larger_than_the_machine_is_refused() {
        let huge = Footprint { private_bytes: 1 << 50, faults: 0 };
        assert!(matches!(huge.check_fork(1, 0), Err(Unfit::Memory)));
        assert!(Footprint::measure().check_fork(1, 0).is_ok());
    }
}

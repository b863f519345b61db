//! Whether a fork of this process would be faithful, and whether it would fit.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use undying_os::machine::{available_memory, field, read};
use undying_os::maps;
use undying_os::process::Stat;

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
fn unforkable_mapping(maps: &[u8]) -> Option<&Path> {
    let is_unforkable = |mapping: &maps::Mapping| {
        let is_gpu = |gpu: &&str| mapping.name.starts_with(gpu.as_bytes());
        let is_shared = mapping.allows(b'w') && mapping.allows(b's') && !mapping.is_left_out();
        is_shared || ["/dev/nvidia", "/dev/kfd", "/dev/dri/"].iter().any(is_gpu)
    };
    maps::parse(maps).find(is_unforkable).map(|mapping| mapping.path())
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
        Footprint {
            private_bytes: field(&read("/proc/self/status"), "RssAnon:").unwrap_or(0) << 10,
            faults: Stat::of("self").field(Stat::MINOR_FAULTS),
        }
    }

    /// Makes [`Footprint::touched_bytes`] count from now. Unlike a fork, that causes no page faults.
    pub fn forget_touches() {
        let _ = std::fs::write("/proc/self/clear_refs", "1");
    }

    /// What the process has read or written, which bounds what a fork would have had to copy.
    pub fn touched_bytes() -> u64 {
        let is_own = |mapping: &maps::Mapping| !mapping.is_left_out();
        let details = std::fs::read("/proc/self/smaps").unwrap_or_default();
        let touched =
            maps::parse(&details).filter(is_own).map(|it| it.touched_bytes.min(it.private_bytes));
        touched.sum::<usize>() as u64
    }

    /// `held` is what the snapshot that is being replaced will give back. Each of the host's
    /// `ranks` is taken to ask for the same at the same time.
    pub fn check_fork(&self, ranks: u32, held: u64) -> Result<(), Unfit> {
        if let Some(name) = unforkable_mapping(&maps::read().unwrap_or_default()) {
            return Err(Unfit::SharedMapping(name.display().to_string()));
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
        assert_eq!(unforkable_mapping(harmless.as_bytes()), None);
        let shared =
            format!("{harmless}7ffff7f00000-7ffff7f07000 rw-s 00000000 fe:00 3    /data/a b\n");
        assert_eq!(unforkable_mapping(shared.as_bytes()), Some(Path::new("/data/a b")));
    }

    #[test]
    fn a_process_larger_than_the_machine_is_refused() {
        let huge = Footprint { private_bytes: 1 << 50, faults: 0 };
        assert!(matches!(huge.check_fork(1, 0), Err(Unfit::Memory)));
        assert!(Footprint::measure().check_fork(1, 0).is_ok());
    }
}

//! Reading the kernel's tables, and what they say about memory, control groups included.

use std::ffi::CStr;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, Mode, OFlags};

/// The number after `name` in one of the kernel's tables.
pub fn field(table: &str, name: &str) -> Option<u64> {
    table.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

/// One of the kernel's tables, or nothing if this kernel lacks it.
pub fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The numbered entries of a directory in `/proc`. Unlike `read_dir`, it stays off the C heap.
pub fn numbers_in(directory: &CStr) -> Vec<i32> {
    let opened = rustix::fs::open(directory, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let entries = opened.and_then(Dir::new).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect()
}

/// The names that each version of control groups gives to a limit, its use, and its kills.
const VERSION_2: [&str; 3] = ["memory.max", "memory.current", "memory.events"];
const VERSION_1: [&str; 3] =
    ["memory.limit_in_bytes", "memory.usage_in_bytes", "memory.oom_control"];

/// The directories of this process's memory control groups, innermost first.
fn control_groups() -> Vec<(PathBuf, [&'static str; 3])> {
    let mut found = Vec::new();
    for line in read("/proc/self/cgroup").lines() {
        let (root, files, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", VERSION_2, group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", VERSION_1, group),
            _ => continue,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        found.extend(groups.map(|group| (Path::new(root).join(group), files)));
    }
    found
}

/// How much more memory this process could use before the machine or a limit runs out.
pub fn available_memory() -> u64 {
    let headrooms = control_groups().into_iter().filter_map(|(directory, [limit, used, _])| {
        let [limit, used] = [limit, used].map(|file| field(&read(directory.join(file)), ""));
        let limit = limit?;
        let reclaimable =
            field(&read(directory.join("memory.stat")), "inactive_file ").unwrap_or(0);
        Some(limit.saturating_add(reclaimable).saturating_sub(used?))
    });
    let machine = field(&read("/proc/meminfo"), "MemAvailable:").map(|kib| kib << 10);
    headrooms.chain(machine).min().unwrap_or(u64::MAX)
}

/// How many processes the kernel has killed for lack of memory, in the narrowest scope it counts.
pub fn out_of_memory_kills() -> u64 {
    let tables = control_groups().into_iter().map(|(directory, [.., kills])| directory.join(kills));
    tables
        .chain(["/proc/vmstat".into()])
        .find_map(|table| field(&read(table), "oom_kill "))
        .unwrap_or(0)
}

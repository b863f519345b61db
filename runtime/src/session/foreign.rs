//! Noticing that another launcher started this process, as one of many that could never meet.

use std::os::unix::ffi::OsStrExt;

/// The variables in which launchers say how many processes they started.
const SIZES: [&str; 5] = [
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "FLUX_JOB_SIZE",
    "SLURM_STEP_NUM_TASKS",
];
/// Launchers that set one of these may give the size only through a protocol of their own.
const RANKS: [&str; 4] = ["PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID"];

/// The command to use instead, unless this process is alone.
pub(super) fn advice() -> Option<String> {
    let size = SIZES.iter().find_map(|name| std::env::var(name).ok()?.parse::<u32>().ok());
    let ranks = match size {
        Some(size @ 2..) => size.to_string(),
        None if RANKS.iter().any(|name| std::env::var_os(name).is_some()) => "N".into(),
        _ => return None,
    };
    let words = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let words = words.strip_suffix(b"\0").unwrap_or(&words).split(|&byte| byte == 0);
    let command = shlex::bytes::try_join(words).unwrap_or_default();
    Some(format!("undying run -n {ranks} {}", std::ffi::OsStr::from_bytes(&command).display()))
}

//! Making sure that a replay changes no file. The journal sees to the rank's main thread; Landlock
//! also covers its other threads, its children and the debugger.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, path_beneath_rules,
};

/// From here on, this process and all that it starts can write only to devices and below `writable`.
pub fn forbid_writes(writable: &[PathBuf]) -> Result<(), Box<dyn std::error::Error>> {
    if let Some(missing) = writable.iter().find(|path| !path.exists()) {
        return Err(format!("--writable names {missing:?}, which does not exist").into());
    }
    let writes = AccessFs::from_write(ABI::V3);
    let entries = Path::new("/dev").read_dir().into_iter().flatten().flatten();
    let devices = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_char_device()));
    // A debugger writes to its program's memory through /proc.
    let system = devices.map(|entry| entry.path()).chain(["/dev/pts".into(), "/proc".into()]);
    let status = Ruleset::default()
        .handle_access(writes)?
        .create()?
        .add_rules(path_beneath_rules(system, AccessFs::WriteFile))?
        .add_rules(path_beneath_rules(writable, writes))?
        .restrict_self()?;
    if status.ruleset == RulesetStatus::NotEnforced
        && !writable.iter().any(|it| it == Path::new("/"))
    {
        let refusal = "this kernel has no Landlock, so nothing would keep the rank's threads and \
                       children from changing files; `--writable /` accepts that";
        return Err(refusal.into());
    }
    Ok(())
}

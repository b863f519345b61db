//! Beginning and ending a generation's record, and making the job's files durable.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use crate::entry::{self, Before, Layout};

/// Starts an empty record of the job's changes from now on, in place of any with this number.
pub fn begin(job_dir: &Path, generation: u64) -> io::Result<()> {
    let layout = Layout::of(job_dir, generation);
    if !Layout::all(job_dir).exists() {
        DirBuilder::new().recursive(true).mode(0o700).create(Layout::all(job_dir))?;
        let mut options = File::options();
        options.create(true).append(true).mode(0o600).open(Layout::portable(job_dir))?;
    }
    // The names go first and at once, so a record that is half removed asks for nothing to be restored.
    discard(&layout.names())?;
    for folder in Layout::FOLDERS.map(|folder| layout.root.join(folder)) {
        discard(&folder)?;
        // The copies are of files that other users may have no right to read.
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    for note in [layout.spoiled(), layout.missed(), layout.children()] {
        unless_missing(fs::remove_file(note))?;
    }
    if !layout.version().exists() {
        fs::write(layout.version(), entry::VERSION)?;
    }
    Ok(())
}

/// Removes a generation's record. Ranks may still be adding to it.
pub fn forget(job_dir: &Path, generation: u64) -> io::Result<()> {
    discard(&Layout::of(job_dir, generation).root)
}

fn discard(folder: &Path) -> io::Result<()> {
    let aside = folder.with_extension("discarded");
    // A rank that was in the middle of an entry may have kept the last attempt from finishing.
    let _ = fs::remove_dir_all(&aside);
    unless_missing(fs::rename(folder, &aside))?;
    let _ = fs::remove_dir_all(&aside);
    Ok(())
}

fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// The generations that have a record.
pub(crate) fn present(job_dir: &Path) -> io::Result<Vec<u64>> {
    let entries = fs::read_dir(Layout::all(job_dir))?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

/// Makes all that the job has written so far, and the records, survive a crash of the machine.
pub fn sync(job_dir: &Path) -> io::Result<()> {
    let mut parents = BTreeSet::from([job_dir.to_owned()]);
    for (path, before) in Layout::of(job_dir, 0).load_names()? {
        // A directory of the job's own may have been filled under another name.
        sync_tree(&path, !matches!(before, Before::Directory { .. }))?;
        parents.extend(path.parent().map(Path::to_owned));
    }
    parents.iter().try_for_each(|parent| sync_tree(parent, false))?;
    sync_tree(&Layout::all(job_dir), true)
}

/// The job goes on meanwhile, so anything may vanish.
fn sync_tree(path: &Path, with_contents: bool) -> io::Result<()> {
    let Ok(found) = fs::symlink_metadata(path) else { return Ok(()) };
    if found.is_dir() && with_contents {
        fs::read_dir(path)
            .into_iter()
            .flatten()
            .flatten()
            .try_for_each(|child| sync_tree(&child.path(), true))?;
    }
    match (found.is_dir() || found.is_file()).then(|| File::open(path)) {
        Some(Ok(file)) => file.sync_all(),
        _ => Ok(()),
    }
}

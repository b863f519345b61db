//! Puts the files back as the job found them, and keeps what the job wrote.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, Permissions};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::FileType;

use crate::entry::{self, Before, Excerpt, Layout, Original};
use crate::{Facts, FileId, Restored, generations};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Spoiled(String),
    #[error("the record of the job's changes to files, {}, is incomplete or in another format", .0.display())]
    Incomplete(PathBuf),
    #[error("{} was removed or shortened by something other than the job's ranks", .0.display())]
    Lost(PathBuf),
    #[error("{} was changed by something other than the job's ranks", .0.display())]
    Changed(PathBuf),
    #[error("{} was changed on a disk of that host's own, and is older than the point to go back to", .0.display())]
    Local(PathBuf),
    #[error("cannot restore {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
}

/// What a rollback did.
#[derive(Debug)]
pub struct Rollback {
    /// The directory that now holds what the job had written. It exists only if there was anything.
    pub displaced: PathBuf,
    /// A rank had started other processes. They will run again.
    pub had_children: bool,
    /// Each path, with the disk that a file was removed from there.
    touched: Vec<(PathBuf, Option<FileId>)>,
}

impl Rollback {
    /// For [`crate::roll_back_here`] on the job's other hosts. No rank may have started since.
    pub fn restored(&self) -> Vec<Restored> {
        let outcome = |(path, removed_from): &(PathBuf, Option<FileId>)| {
            let now = Facts::at(path).ok().filter(|now| now.is_none_or(|it| it.is_regular()))?;
            let file = now.map(|it| (it.length, it.modified));
            Some(Restored { path: path.into(), file, removed_from: *removed_from })
        };
        self.touched.iter().filter_map(outcome).collect()
    }
}

/// Restores every path that the job has touched since `generation` began, and begins that anew. Older
/// generations stay valid, and newer ones are forgotten. No rank may be running.
///
/// Only an [`Error::Io`] or a kill can leave the work half done, and then it can be repeated.
pub fn roll_back(job_dir: &Path, generation: u64) -> Result<Rollback, Error> {
    crate::name_files_as_in(job_dir);
    let layout = Layout::of(job_dir, generation);
    if let Ok(reason) = fs::read_to_string(layout.spoiled()) {
        return Err(Error::Spoiled(reason));
    }
    if fs::read_to_string(layout.version()).ok().as_deref() != Some(entry::VERSION) {
        return Err(Error::Incomplete(layout.root));
    }
    let missed = entry::load::<Excerpt>(&layout.missed()).map_err(about(&layout.root))?;
    if let Some(excerpt) = missed.filter(|excerpt| !excerpt.is_in_place()) {
        return Err(Error::Changed(excerpt.path.into()));
    }
    let names = load_names(&layout).map_err(about(&layout.root))?;
    let originals = names.values().filter_map(|before| match before {
        Before::File(id) => Some(*id),
        _ => None,
    });
    let work = Work { originals: originals.collect(), displaced: unused_folder(job_dir), layout };

    for (path, before) in &names {
        if !work.can_restore(path, before).map_err(about(path))? {
            return Err(Error::Lost(path.clone()));
        }
    }
    let present = generations::present(job_dir).map_err(about(job_dir))?;
    for newer in present.into_iter().filter(|&other| other > generation) {
        generations::forget(job_dir, newer).map_err(about(job_dir))?;
    }
    // All is set aside before anything is restored, since one file may be under several names.
    for (path, before) in &names {
        work.set_aside(path, before).map_err(about(path))?;
    }
    for (path, before) in &names {
        work.restore(path, before).map_err(about(path))?;
    }

    let had_children = work.layout.children().exists();
    let disk_of = |before| match before {
        Before::File(id) => entry::load(&work.layout.disk(id)).ok().flatten(),
        _ => None,
    };
    let touched = names.into_iter().map(|(path, before)| (path, disk_of(before))).collect();
    generations::begin(job_dir, generation).map_err(about(&work.layout.root))?;
    Ok(Rollback { displaced: work.displaced, had_children, touched })
}

pub(crate) fn about(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Io { path: path.into(), source }
}

pub(crate) fn place_in(displaced: &Path, path: &Path) -> io::Result<PathBuf> {
    let place = displaced.join(path.strip_prefix("/").unwrap_or(path));
    fs::create_dir_all(place.parent().unwrap_or(displaced))?;
    Ok(place)
}

/// A file is copied unless it `may_be_renamed`.
pub(crate) fn move_tree(
    from: &Path,
    to: &Path,
    may_be_renamed: &dyn Fn(FileId) -> bool,
) -> io::Result<()> {
    let Some(now) = Facts::at(from)? else { return Ok(()) };
    if now.kind == FileType::Directory {
        fs::create_dir(to)?;
        for child in fs::read_dir(from)? {
            let name = child?.file_name();
            move_tree(&from.join(&name), &to.join(&name), may_be_renamed)?;
        }
        fs::set_permissions(to, Permissions::from_mode(now.permissions | 0o700))?;
        return fs::remove_dir(from);
    }
    if may_be_renamed(now.id) && fs::rename(from, to).is_ok() {
        return Ok(());
    }
    match now.kind {
        FileType::RegularFile => drop(fs::copy(from, to)?),
        FileType::Symlink => symlink(fs::read_link(from)?, to)?,
        _ => {}
    }
    fs::remove_file(from)
}

fn unused_folder(job_dir: &Path) -> PathBuf {
    let mut folders = (1..).map(|number| job_dir.join(format!("displaced/{number}")));
    folders.find(|folder| !folder.exists()).expect("the numbers do not end")
}

/// Parents sort first. Whatever is inside a directory that the job made goes with that directory.
fn load_names(layout: &Layout) -> io::Result<BTreeMap<PathBuf, Before>> {
    let mut names = layout.load_names()?;
    let no_directories =
        names.iter().filter(|(_, before)| !matches!(before, Before::Directory { .. }));
    let no_directories: HashSet<PathBuf> = no_directories.map(|(path, _)| path.clone()).collect();
    names.retain(|path, _| !path.ancestors().skip(1).any(|parent| no_directories.contains(parent)));
    Ok(names)
}

struct Work {
    layout: Layout,
    originals: HashSet<FileId>,
    displaced: PathBuf,
}

impl Work {
    fn original(&self, id: FileId) -> io::Result<Original> {
        entry::load(&self.layout.original(id))?.ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn can_restore(&self, path: &Path, before: &Before) -> io::Result<bool> {
        let &Before::File(id) = before else { return Ok(true) };
        let length = self.original(id)?.length;
        let in_place = Facts::at(path)?.filter(|now| now.id == id);
        let source =
            Facts::at(&self.layout.copy(id))?.or(Facts::at(&self.layout.link(id))?).or(in_place);
        Ok(source.is_some_and(|source| source.length >= length))
    }

    fn set_aside(&self, path: &Path, before: &Before) -> io::Result<()> {
        let Some(now) = Facts::at(path)? else { return Ok(()) };
        match before {
            Before::Directory { .. } if now.kind == FileType::Directory => Ok(()),
            Before::Link { target } if fs::read_link(path).is_ok_and(|now| now == *target) => {
                Ok(())
            }
            Before::Special if !now.is_regular() => Ok(()),
            Before::File(id) if *id == now.id => self.set_aside_changes(path, now),
            // An original is about to get its old bytes back, so what it holds now needs a file of its own.
            _ => move_tree(path, &self.place_for(path)?, &|id| !self.originals.contains(&id)),
        }
    }

    /// The file stays where it is, so that its other names and its owner survive.
    fn set_aside_changes(&self, path: &Path, now: Facts) -> io::Result<()> {
        let length = self.original(now.id)?.length;
        if self.layout.copy(now.id).exists() {
            fs::copy(path, self.place_for(path)?)?;
        } else if now.length > length {
            let mut place = self.place_for(path)?.into_os_string();
            if length > 0 {
                place.push(".appended");
            }
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start(length))?;
            io::copy(&mut file, &mut File::create(&place)?)?;
            fs::set_permissions(place, Permissions::from_mode(now.permissions))?;
        }
        Ok(())
    }

    fn place_for(&self, path: &Path) -> io::Result<PathBuf> {
        place_in(&self.displaced, path)
    }

    fn restore(&self, path: &Path, before: &Before) -> io::Result<()> {
        let now = Facts::at(path)?;
        match before {
            Before::File(id) => self.restore_file(path, *id, now.is_some()),
            Before::Directory { permissions } => {
                fs::create_dir_all(path)?;
                restore_permissions(path, *permissions)
            }
            Before::Link { target } if now.is_none() => symlink(target, path),
            Before::Link { .. } | Before::Absent | Before::Special => Ok(()),
        }
    }

    fn restore_file(&self, path: &Path, id: FileId, in_place: bool) -> io::Result<()> {
        let original = self.original(id)?;
        let (link, copy) = (self.layout.link(id), self.layout.copy(id));
        if !in_place {
            if link.exists() { fs::hard_link(link, path)? } else { drop(File::create_new(path)?) }
        }
        let now = fs::metadata(path)?;
        if copy.exists() || now.len() != original.length {
            if now.permissions().readonly() {
                restore_permissions(path, 0o600)?;
            }
            let mut file = File::options().write(true).open(path)?;
            if copy.exists() {
                io::copy(&mut File::open(copy)?, &mut file)?;
            }
            file.set_len(original.length)?;
        }
        restore_permissions(path, original.permissions)?;
        // Only the owner may set the time, while anyone with write permission may have changed it.
        let _ = File::open(path)
            .and_then(|file| file.set_modified(SystemTime::UNIX_EPOCH + original.modified));
        Ok(())
    }
}

fn restore_permissions(path: &Path, permissions: u32) -> io::Result<()> {
    if fs::metadata(path)?.permissions().mode() & 0o7777 == permissions {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(permissions))
}

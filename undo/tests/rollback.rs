//! Changes files as a rank would, rolls back, and compares the tree with what it was.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;
use undying_undo::{Error, Facts, FileId, Store, begin, roll_back, roll_back_here, sync};

const NAMES: [&str; 8] = ["a", "b", "twin", "link", "old/c", "old/d", "new", "new/e"];

#[derive(Clone, Debug)]
enum Change {
    Write(&'static str, u64),
    Append(&'static str),
    Truncate(&'static str),
    Remove(&'static str),
    Rename(&'static str, &'static str),
    Link(&'static str, &'static str),
    MakeDirectory(&'static str),
    Chmod(&'static str),
}

struct Job {
    files: PathBuf,
    dir: TempDir,
    stores: Vec<Store>,
    _files: TempDir,
}

impl Job {
    fn new(files_in: &Path, job_dirs_in: &Path) -> Job {
        let (scratch, dir) =
            (TempDir::new_in(files_in).unwrap(), TempDir::new_in(job_dirs_in).unwrap());
        let files = scratch.path().canonicalize().unwrap();
        fs::create_dir(files.join("old")).unwrap();
        for name in ["a", "b", "old/c"] {
            fs::write(files.join(name), format!("the original {name}")).unwrap();
        }
        fs::write(files.join("twin"), "another").unwrap();
        symlink("nowhere/at/all", files.join("link")).unwrap();
        begin(dir.path(), 0).unwrap();
        Job { files, stores: vec![Store::of(dir.path(), 0)], dir, _files: scratch }
    }

    fn keep(&self, tell: impl Fn(&Store) -> std::io::Result<()>) {
        self.stores.iter().for_each(|store| tell(store).unwrap());
    }

    fn write(&self, name: &str, offset: impl FnOnce(&File) -> u64, act: impl FnOnce(&File, u64)) {
        let path = self.files.join(name);
        self.keep(|store| store.before_change(&path));
        if let Ok(file) = File::options().write(true).create(true).truncate(false).open(path) {
            let offset = offset(&file);
            self.keep(|store| store.before_write(file.as_fd(), offset).map(drop));
            act(&file, offset);
        }
    }

    /// A change may fail, as a program's may.
    fn apply(&self, change: &Change) {
        let at = |name| self.files.join(name);
        let put = |file: &File, offset| file.write_all_at(b"NEW", offset).unwrap();
        let _ = match *change {
            Change::Write(name, offset) => return self.write(name, |_| offset, put),
            Change::Append(name) => {
                return self.write(name, |file| file.metadata().unwrap().len(), put);
            }
            Change::Truncate(name) => {
                return self.write(name, |_| 2, |file, to| file.set_len(to).unwrap());
            }
            Change::Remove(name) => {
                self.keep(|store| store.before_removal(&at(name)));
                fs::remove_file(at(name)).or_else(|_| fs::remove_dir(at(name)))
            }
            Change::Rename(from, to) => {
                self.keep(|store| store.before_rename(&at(from), &at(to)));
                fs::rename(at(from), at(to))
            }
            Change::Link(from, to) => {
                self.keep(|store| store.before_change(&at(from)));
                self.keep(|store| store.before_change(&at(to)));
                fs::hard_link(at(from), at(to))
            }
            Change::MakeDirectory(name) => {
                self.keep(|store| store.before_change(&at(name)));
                fs::create_dir(at(name))
            }
            Change::Chmod(name) => {
                self.keep(|store| store.before_change(&at(name)));
                fs::set_permissions(at(name), Permissions::from_mode(0o700))
            }
        };
    }
}

fn tree(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(root).unwrap().map(Result::unwrap) {
        let metadata = entry.metadata().unwrap();
        if metadata.is_dir() {
            found.extend(tree(&entry.path()));
        }
        found.insert(
            entry.path(),
            (metadata.permissions().mode(), fs::read(entry.path()).unwrap_or_default()),
        );
    }
    found
}

fn ids(root: &Path) -> Vec<FileId> {
    let files = tree(root).into_keys().filter_map(|path| Facts::at(&path).unwrap());
    files.filter(Facts::is_regular).map(|facts| facts.id).collect()
}

fn change() -> impl Strategy<Value = Change> {
    let name = || proptest::sample::select(&NAMES[..]);
    prop_oneof![
        (name(), 0..30u64).prop_map(|(name, offset)| Change::Write(name, offset)),
        name().prop_map(Change::Append),
        name().prop_map(Change::Truncate),
        name().prop_map(Change::Remove),
        (name(), name()).prop_map(|(from, to)| Change::Rename(from, to)),
        (name(), name()).prop_map(|(from, to)| Change::Link(from, to)),
        name().prop_map(Change::MakeDirectory),
        name().prop_map(Change::Chmod),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// A job directory on another file system can keep no links, only copies.
    #[test]
    fn any_changes_are_undone(changes in proptest::collection::vec(change(), 0..25), elsewhere: bool) {
        let job = Job::new(&std::env::temp_dir(), &if elsewhere { "/dev/shm".into() } else { std::env::temp_dir() });
        let before = tree(&job.files);
        changes.iter().for_each(|change| job.apply(change));
        roll_back(job.dir.path(), 0).unwrap();
        prop_assert_eq!(tree(&job.files), before);
    }

    #[test]
    fn going_back_to_a_later_generation_leaves_the_first_valid(
        [early, late, again] in proptest::array::uniform3(proptest::collection::vec(change(), 0..12)),
    ) {
        // Shared memory has no disk to wait for.
        let mut job = Job::new(Path::new("/dev/shm"), Path::new("/dev/shm"));
        let at_start = tree(&job.files);
        early.iter().for_each(|change| job.apply(change));
        begin(job.dir.path(), 1).unwrap();
        job.stores.push(Store::of(job.dir.path(), 1));
        sync(job.dir.path()).unwrap();
        let (at_line, ids_at_line) = (tree(&job.files), ids(&job.files));

        late.iter().for_each(|change| job.apply(change));
        let outcome = roll_back(job.dir.path(), 1);
        prop_assume!(!matches!(outcome, Err(Error::Spoiled(_))));
        outcome.unwrap();
        prop_assert_eq!(tree(&job.files), at_line);
        prop_assert_eq!(ids(&job.files), ids_at_line);

        again.iter().for_each(|change| job.apply(change));
        roll_back(job.dir.path(), 0).unwrap();
        prop_assert_eq!(tree(&job.files), at_start);
        prop_assert!(job.stores[1].is_forgotten());
    }
}

#[test]
fn what_the_job_wrote_is_kept_by_each_rollback() {
    let job = Job::new(&std::env::temp_dir(), &std::env::temp_dir());
    for round in ["1", "2"] {
        let changes = [Change::Append("a"), Change::Rename("b", "new"), Change::Write("new", 0)];
        changes.iter().for_each(|change| job.apply(change));
        assert_eq!(
            fs::read_dir(job.dir.path().join("undo/0/copies")).unwrap().count(),
            1,
            "appending copies nothing"
        );

        let displaced = roll_back(job.dir.path(), 0).unwrap().displaced;
        assert!(displaced.ends_with(round));
        let kept = displaced.join(job.files.strip_prefix("/").unwrap());
        assert_eq!(fs::read_to_string(kept.join("a.appended")).unwrap(), "NEW");
        assert_eq!(fs::read_to_string(kept.join("new")).unwrap(), "NEW original b");
    }
}

#[test]
fn an_unsound_rollback_is_refused_and_touches_nothing() {
    let refusal = |harm: &dyn Fn(&Job)| {
        let job = Job::new(&std::env::temp_dir(), &std::env::temp_dir());
        job.apply(&Change::Append("a"));
        job.apply(&Change::Append("b"));
        harm(&job);
        let before = tree(&job.files);
        let error = roll_back(job.dir.path(), 0).unwrap_err();
        assert_eq!(tree(&job.files), before);
        error
    };
    let moved = refusal(&|job| job.apply(&Change::Rename("old", "new")));
    assert!(moved.to_string().contains("old, a directory older than the job"), "{moved}");
    let removed = refusal(&|job| fs::remove_file(job.files.join("b")).unwrap());
    assert!(matches!(removed, Error::Lost(path) if path.ends_with("b")));
    let newer = refusal(&|job| fs::write(job.dir.path().join("undo/0/version"), "2\n").unwrap());
    assert!(matches!(newer, Error::Incomplete(_)));
}

#[test]
fn a_file_that_stays_removed_from_a_hosts_own_disk_is_named() {
    let job = Job::new(&std::env::temp_dir(), Path::new("/dev/shm"));
    let path = job.files.join("a");
    job.keep(|store| store.before_removal(&path));
    fs::remove_file(&path).unwrap();
    let rollback = roll_back(job.dir.path(), 0).unwrap();
    let (restored, displaced) = (rollback.restored(), rollback.displaced);
    let finish_here = || roll_back_here(&restored, Duration::MAX, &displaced);
    assert!(matches!(finish_here(), Ok(false)));
    // As on a host whose disk the rollback could not reach.
    fs::remove_file(&path).unwrap();
    assert!(matches!(finish_here(), Err(Error::Local(named)) if named == path));
}

//! The job directory: what a job needs in order to go back, and what it leaves if it fails.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::FlockOperation;
use rustix::io::Errno;
use undying_checkpoint::store::{MANIFEST, Manifest, Store};
use undying_log::sealed;

use crate::error::During;
use crate::{Error, JobSpec, Program};

const DEFAULT_PARENT: &str = ".undying";
/// Without this file, the manifest's one program is the job's.
const PROGRAMS_FILE: &str = "job-programs";
/// Holds the build of Undying that wrote the job's images.
pub const BUILDS: &str = "builds";
/// Present if the job runs on another MPI library.
const NATIVE_FILE: &str = "job-is-native";
const PROGRAMS: sealed::Kind = sealed::Kind { tag: *b"prgs", version: 1, name: "a job's programs" };

/// What one host leaves for another in `lines/`. It is gone once that has been read.
pub const HANDOVER: sealed::Kind = sealed::Kind { tag: *b"hand", version: 1, name: "a handover" };
/// How to reach the launcher, while a job on several hosts runs.
pub const CONTACT_FILE: &str = "contact";
pub const CONTACT: sealed::Kind = sealed::Kind { tag: *b"cont", version: 1, name: "a contact" };

pub struct JobDir {
    pub path: PathBuf,
    pub store: Store,
    pub manifest: Manifest,
    /// Unless set, the job is over for good when this is dropped.
    pub keep: bool,
    /// The earlier contents of its files, and its strategies, outlast it even then: a replay reads them.
    pub keep_originals: bool,
    _lock: File,
}

fn create(path: &Path) -> io::Result<PathBuf> {
    let create = || DirBuilder::new().recursive(true).mode(0o700).create(path);
    // Another job that ends just now may remove the parent.
    create().or_else(|_| create())?;
    fs::canonicalize(path)
}

/// Names this run of a job.
pub fn id(manifest: &Manifest) -> String {
    format!("{:x}-{}", manifest.started_ns / 1_000_000_000, std::process::id())
}

fn manifest(spec: &JobSpec) -> io::Result<Manifest> {
    Ok(Manifest {
        ranks: spec.ranks,
        program: spec.programs[0].executable.clone(),
        arguments: spec.programs[0].arguments.clone(),
        directory: std::env::current_dir()?.into(),
        preloaded: spec.toolkit.is_some(),
        named: spec.job_dir.is_some(),
        transport: spec.transport,
        on_divergence: spec.on_divergence,
        started_ns: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
        finished: false,
    })
}

/// For another host, where the same path may lead elsewhere. The error reads on from its name.
pub fn check_visible(path: &Path, started_ns: u64) -> Result<(), String> {
    match Store(path.to_owned()).read_manifest() {
        Ok(manifest) if manifest.started_ns == started_ns => Ok(()),
        _ => Err(format!(
            "cannot see the job directory {path:?}; name one on shared storage with --job-dir"
        )),
    }
}

fn lock(path: &Path) -> Result<File, Error> {
    let directory = File::open(path).during(format!("open the job directory {path:?}"))?;
    match rustix::fs::flock(&directory, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::WOULDBLOCK) => Err(Error::JobDirBusy(path.to_owned())),
        // Some cluster file systems have no locks, and a job must still run there.
        _ => Ok(directory),
    }
}

impl JobDir {
    /// Why no line is of use.
    pub fn why_tied_to_start(&self) -> Option<String> {
        undying_undo::Store::of(&self.path, 0).why_tied_to_start()
    }

    /// For a new job. Where the working directory is read-only, an unnamed one goes in `scratch`.
    pub fn create(spec: &JobSpec, scratch: &Path) -> Result<JobDir, Error> {
        let manifest = manifest(spec).during("find the working directory")?;
        let id = id(&manifest);
        let path = match &spec.job_dir {
            Some(path) => create(path).during(format!("make the job directory {path:?}"))?,
            None => create(&Path::new(DEFAULT_PARENT).join(&id))
                .or_else(|_| create(&scratch.join(format!("undying-job-{id}"))))
                .during("make a job directory; name one with --job-dir")?,
        };
        let (lock, store) = (lock(&path)?, Store(path.clone()));
        if !store.committed().is_empty() {
            return Err(Error::JobDirResumable(path));
        }
        // Our own files are replaced and removed, so the names must not be the user's.
        let ours = [
            store.manifest(),
            store.interval(),
            store.checkpoints(),
            store.lines(),
            path.join("undo"),
            path.join(PROGRAMS_FILE),
            path.join(NATIVE_FILE),
            path.join(CONTACT_FILE),
            path.join(crate::strategies::FILE),
        ];
        if let Some(taken) =
            ours.into_iter().find(|name| name.exists()).filter(|_| store.read_manifest().is_err())
        {
            return Err(Error::JobDirTaken(taken));
        }
        let job_dir =
            JobDir { path, store, manifest, keep: false, keep_originals: false, _lock: lock };
        (job_dir.write_manifest())
            .and_then(|()| job_dir.forget_progress())
            .and_then(|()| job_dir.write_programs(&spec.programs))
            .and_then(|()| undying_undo::begin(&job_dir.path, 0))
            .during(format!("write to {:?}", job_dir.path))?;
        Ok(job_dir)
    }

    /// For a job that is to be resumed. It changes nothing.
    pub fn open(path: &Path) -> Result<JobDir, Error> {
        let path = fs::canonicalize(path).during(format!("open the job directory {path:?}"))?;
        let (lock, store) = (lock(&path)?, Store(path.clone()));
        if !store.manifest().exists() {
            let advice = "name the job's --job-dir, or its folder in .undying";
            return Err(Error::Resume(format!("{:?} is missing; {advice}", store.manifest())));
        }
        let manifest = store.read_manifest().map_err(|error| Error::Resume(error.to_string()))?;
        if path.join(NATIVE_FILE).exists() {
            return Err(Error::Resume("a --native job has no checkpoints; run it again".into()));
        }
        Ok(JobDir { path, store, manifest, keep: true, keep_originals: false, _lock: lock })
    }

    fn write_manifest(&self) -> io::Result<()> {
        let mut file = sealed::Writer::create(&self.store.manifest(), MANIFEST)?;
        file.value(&self.manifest)?;
        file.finish().map(drop)
    }

    fn write_programs(&self, programs: &[Program]) -> io::Result<()> {
        if programs == [self.manifests_program()] {
            return Ok(());
        }
        sealed::commit(&self.path.join(PROGRAMS_FILE), PROGRAMS, |file| file.value(&programs))
    }

    pub fn mark_native(&self) -> io::Result<()> {
        fs::write(self.path.join(NATIVE_FILE), "")
    }

    fn manifests_program(&self) -> Program {
        let Manifest { ranks, program, arguments, .. } = self.manifest.clone();
        Program::new(ranks, program, arguments)
    }

    pub fn programs(&self) -> Result<Vec<Program>, Error> {
        let path = self.path.join(PROGRAMS_FILE);
        if !path.exists() {
            return Ok(vec![self.manifests_program()]);
        }
        let read = sealed::Reader::open(&path, PROGRAMS).and_then(|mut file| {
            let programs: Vec<Program> = file.value()?;
            let ranks: u64 = programs.iter().map(|program| u64::from(program.ranks)).sum();
            if ranks == self.manifest.ranks.into() { Ok(programs) } else { Err(file.damaged()) }
        });
        read.map_err(|error| Error::Resume(error.to_string()))
    }

    fn forget_progress(&self) -> io::Result<()> {
        let _ = fs::remove_file(self.store.interval());
        let _ = [PROGRAMS_FILE, NATIVE_FILE].map(|name| fs::remove_file(self.path.join(name)));
        let _ = fs::remove_dir_all(self.path.join(BUILDS));
        // The lines go first: without them nothing refers to the rest.
        let parts = [self.store.lines(), self.store.checkpoints(), self.path.join("undo")];
        let count = parts.len() - usize::from(self.keep_originals);
        if !self.keep_originals {
            let _ = fs::remove_file(self.path.join(crate::strategies::FILE));
        }
        parts[..count].iter().filter(|part| part.exists()).try_for_each(fs::remove_dir_all)
    }
}

impl Drop for JobDir {
    /// Files that a rollback displaced are the user's, and keep even an unnamed directory alive.
    fn drop(&mut self) {
        if self.keep {
            return;
        }
        self.manifest.finished = true;
        let _ = self.write_manifest().and_then(|()| self.forget_progress());
        let parent = self.path.parent().filter(|parent| parent.ends_with(DEFAULT_PARENT));
        let is_empty = fs::read_dir(&self.path).is_ok_and(|entries| entries.count() <= 1);
        if !self.manifest.named && is_empty {
            let _ = fs::remove_dir_all(&self.path);
            let _ = parent.map(fs::remove_dir);
        }
    }
}

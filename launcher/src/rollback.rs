//! Putting the job's files back: first those that the launcher sees, then each host's own.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use undying_protocol::Rank;
use undying_undo::{Note, Restored, Rollback, Store};

use crate::job_dir::JobDir;

/// What is left for the hosts to do, on the disks that only they see.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LocalRollback {
    restored: Vec<Restored>,
    job_began: Duration,
    displaced: OsString,
}

/// For the user, if the launcher's rollback has moved anything.
pub fn displacement(rollback: &Rollback) -> Option<String> {
    let folder = Some(&rollback.displaced).filter(|folder| folder.exists())?;
    Some(format!("the files that the job had written since are kept in {}", folder.display()))
}

impl LocalRollback {
    pub fn after(rollback: &Rollback, job_dir: &JobDir) -> LocalRollback {
        LocalRollback {
            restored: rollback.restored(),
            job_began: Duration::from_nanos(job_dir.manifest.started_ns),
            displaced: rollback.displaced.clone().into(),
        }
    }

    /// The share of one host, which displaces into a folder of its own.
    pub fn for_host(&self, name: &str) -> LocalRollback {
        let displaced = Path::new(&self.displaced).join(format!("on-{name}")).into();
        LocalRollback { displaced, ..self.clone() }
    }

    /// No rank may run on any host until all have done this, or its new files could be displaced.
    /// Returns what to tell the user.
    pub fn carry_out(&self) -> Result<Option<String>, String> {
        let folder = PathBuf::from(&self.displaced);
        let has_moved = undying_undo::roll_back_here(&self.restored, self.job_began, &folder)
            .map_err(|error| format!("on host {}, {error}", undying_hosts::this_host()))?;
        let place = folder.display();
        Ok(has_moved
            .then(|| format!("what the job had written on a host's own disks is kept in {place}")))
    }
}

/// Whether a child of `rank` has left a process running, which no replay would start again.
pub fn has_background_process(job_dir: &Path, rank: Rank) -> bool {
    Store::of(job_dir, 0).has_note(rank.0, Note::Background)
}

//! Joining the hosts' parts into one line on disk, which does not say where any rank ran.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;

use undying_checkpoint::store::{LINE, Line, LineMember, PROLOGUE, Store};
use undying_log::{archive, sealed};
use undying_os::fail_point;

use super::lines::Offers;
use crate::job_dir::HANDOVER;
use crate::messages::Part;

pub(super) struct Commit {
    pub store: Store,
    pub job: u64,
    pub generation: u64,
    pub offers: Offers,
    pub journal_keys: Vec<u64>,
    pub parts: Vec<(PathBuf, Part)>,
    pub prologue: Option<u64>,
    /// Where this build is to be kept, if the line has images.
    pub build: Option<PathBuf>,
    /// Standard input so far, and whether that is all of it.
    pub input: (Vec<u8>, bool),
}

/// Makes one archive of the next in each of `parts`.
fn join(parts: &mut [sealed::Reader], file: &mut sealed::Writer) -> io::Result<()> {
    parts.iter_mut().try_for_each(|part| archive::copy_runs(part, file))?;
    archive::finish(file)
}

impl Commit {
    pub fn write(mut self) -> io::Result<Line> {
        let (line, store) = (self.line(), &self.store);
        let open = |(path, _): &(PathBuf, _)| sealed::Reader::open(path, HANDOVER);
        let parts: Result<Vec<_>, _> = self.parts.iter().map(open).collect();
        let mut parts = parts.map_err(io::Error::other)?;
        match self.prologue {
            None => {
                sealed::commit(&store.prologue(line.prologue), PROLOGUE, |it| join(&mut parts, it))?
            }
            Some(_) => (parts.iter_mut())
                .try_for_each(|part| archive::read(part, 0, |_, _| ()))
                .map_err(io::Error::other)?,
        }
        // Without it the line still serves this build, and the next line tries again.
        let _ = self.build.as_deref().map(super::builds::keep);
        sealed::commit(&store.line(self.generation), LINE, |file| {
            file.value(&line)?;
            file.section(&self.input.0)?;
            join(&mut parts, file)?;
            fail_point::reach("line-drafted");
            for path in [store.checkpoints(), store.manifest(), store.0.clone()] {
                File::open(path)?.sync_all()?;
            }
            crate::strategies::sync(&store.0)
        })?;
        fail_point::reach("line-committed");
        Ok(line)
    }

    fn line(&mut self) -> Line {
        let (mut ends, mut programs) = (BTreeMap::new(), BTreeMap::new());
        for (_, part) in &mut self.parts {
            ends.extend(part.prologue_ends.drain(..));
            programs.extend(part.programs.drain(..));
        }
        let members = self.offers.0.iter().zip(&self.journal_keys).zip(ends.into_values());
        let members = members.map(|((offer, &journal_key), prologue_ends)| LineMember {
            serial: offer.serial,
            streams: offer.streams.clone(),
            journal_key,
            prologue_ends,
        });
        Line {
            job: self.job,
            prologue: self.prologue.unwrap_or(self.generation),
            members: members.collect(),
            programs: programs.into_iter().collect(),
            input_is_complete: self.input.1,
        }
    }
}

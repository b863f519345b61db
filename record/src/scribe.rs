//! Writing the parts of a record that come from hosts, and the index.

use std::io;
use std::path::{Path, PathBuf};

use undying_log::archive::{self, Run};
use undying_log::sealed;

use crate::format::{self, CHUNK, IndexHead, Part, Placed};
use crate::tally::Tallies;

pub struct Scribe {
    folder: PathBuf,
    log: sealed::Writer,
    pub(crate) timeline: sealed::Writer,
    pub(crate) origins: sealed::Writer,
    tallies: Tallies,
    placed: Vec<Placed>,
}

impl Scribe {
    pub(crate) fn new(folder: &Path) -> io::Result<Scribe> {
        format::create_folder(folder)?;
        Ok(Scribe {
            folder: folder.to_owned(),
            log: Part::Log.create(folder)?,
            timeline: Part::Timeline.create(folder)?,
            origins: Part::Origins.create(folder)?,
            tallies: Tallies::default(),
            placed: Vec::new(),
        })
    }

    /// A stream's runs come in order.
    pub(crate) fn add_run(&mut self, run: Run, bytes: &[u8]) -> io::Result<()> {
        self.placed.push(Placed { run, offset: self.log.length()? });
        archive::write(&mut self.log, run, bytes)?;
        self.tallies.add(run, &archive::parse(run.start, bytes).unwrap_or_default());
        Ok(())
    }

    pub(crate) fn log_length(&mut self) -> io::Result<u64> {
        self.log.length()
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        [&mut self.log, &mut self.timeline, &mut self.origins]
            .into_iter()
            .try_for_each(|it| it.flush())
    }

    /// Ends the log and writes the index. Every other part must be complete.
    pub(crate) fn finish(mut self) -> io::Result<()> {
        archive::finish(&mut self.log)?;
        self.flush()?;
        let parts = Part::ALL.into_iter().take_while(|&part| part != Part::Index);
        let lengths = parts.map(|part| Ok(part.path_in(&self.folder).metadata()?.len()));
        let streams: Vec<_> = self.tallies.streams.into_iter().collect();
        let mut index = Part::Index.create(&self.folder)?;
        index.value(&IndexHead {
            lengths: lengths.collect::<io::Result<_>>()?,
            by_call: self.tallies.by_call,
            streams: streams.len() as u64,
            runs: self.placed.len() as u64,
        })?;
        streams.chunks(CHUNK).try_for_each(|chunk| index.value(&chunk))?;
        self.placed.chunks(CHUNK).try_for_each(|chunk| index.value(&chunk))?;
        index.flush()
    }
}

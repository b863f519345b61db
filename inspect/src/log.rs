//! The recorded log: through its index, or from end to end.

use std::io;

use serde::de::DeserializeOwned;
use undying_log::archive::{self, Run};
use undying_log::{SEGMENT_BYTES, sealed};
use undying_protocol::control;
use undying_protocol::stream::{self, StreamId};
use undying_record::format::{Part, Placed};
use undying_record::tally::Tallies;

use crate::damage::Damage;
use crate::record::Record;
use crate::text;

/// The most that an encoded [`Run`] takes.
const RUN_BYTES: usize = 32;

pub type Records<'b> = Vec<(stream::Record, &'b [u8])>;

#[derive(Debug, Default)]
pub struct Index {
    pub tallies: Tallies,
    /// In the order of the file.
    pub runs: Vec<Placed>,
}

fn read_list<T: DeserializeOwned>(
    file: &mut sealed::Reader,
    count: u64,
    is_valid: impl Fn(&T) -> bool,
) -> Result<Vec<T>, sealed::Error> {
    let mut all = Vec::new();
    while (all.len() as u64) < count {
        let chunk: Vec<T> = file.value()?;
        if !chunk.iter().all(&is_valid) {
            return Err(file.damaged());
        }
        all.extend(chunk);
    }
    Ok(all)
}

impl Record {
    fn is_in_job(&self, run: &Run) -> bool {
        let ranks = self.manifest.ranks;
        run.owner.0 < ranks && run.stream.index() < StreamId::count(ranks)
    }

    /// The stored index, if it is there and intact. Counts alone are quicker to read.
    pub fn stored_index(&self, with_runs: bool) -> Option<Index> {
        let (head, ranks) = (self.head.as_ref()?, self.manifest.ranks);
        let read = || -> Result<Index, sealed::Error> {
            let mut file = Part::Index.open(&self.job_dir)?;
            file.section()?;
            let streams = read_list(
                &mut file,
                head.streams,
                |((owner, index), _): &((undying_protocol::Rank, usize), _)| {
                    owner.0 < ranks && *index < StreamId::count(ranks)
                },
            )?;
            let count = if with_runs { head.runs } else { 0 };
            let runs = read_list(&mut file, count, |placed: &Placed| self.is_in_job(&placed.run))?;
            if with_runs && !file.is_at_end() {
                file.section()?;
                return Err(file.damaged());
            }
            let tallies =
                Tallies { streams: streams.into_iter().collect(), by_call: head.by_call.clone() };
            Ok(Index { tallies, runs })
        };
        read().map_err(|error| self.note(error)).ok()
    }

    pub fn index(&self, with_runs: bool) -> Index {
        // Opening the log at least shows whether it has its length.
        let stored = self.file(Part::Log).and_then(|_| self.stored_index(with_runs));
        stored.unwrap_or_else(|| self.scan(|_, _| ()))
    }

    /// The next run and its records. `None` at the mark that ends the log.
    fn read_run<'b>(
        &self,
        file: &mut sealed::Reader,
        bytes: &'b mut Vec<u8>,
    ) -> Result<Option<(Run, Records<'b>)>, sealed::Error> {
        file.section_into(bytes, RUN_BYTES)?;
        // After damage, what comes next may be a few records that begin like a run.
        let is_exact = |run: &Option<Run>| control::encode(run).is_ok_and(|again| again == *bytes);
        let run = control::decode(bytes).ok().filter(is_exact).ok_or_else(|| file.damaged())?;
        let Some(run) = run else { return Ok(None) };
        file.section_into(bytes, SEGMENT_BYTES)?;
        let records = archive::parse(run.start, bytes).filter(|_| self.is_in_job(&run));
        Ok(Some((run, records.ok_or_else(|| file.damaged())?)))
    }

    /// Reads and counts every run that is intact.
    pub fn scan(&self, mut visit: impl FnMut(Run, &Records)) -> Index {
        let mut index = Index::default();
        let Some(mut file) = self.file(Part::Log) else { return index };
        let (bar, mut bytes) = (text::progress("Reading the log", file.length()), Vec::new());
        let mut is_lost = false;
        while !file.is_at_end() {
            let offset = file.offset();
            match self.read_run(&mut file, &mut bytes) {
                Ok(Some((run, records))) => {
                    index.tallies.add(run, &records);
                    index.runs.push(Placed { run, offset });
                    visit(run, &records);
                    is_lost = false;
                }
                Ok(None) => break,
                Err(_) if is_lost && file.recover(RUN_BYTES).is_ok_and(|found| found) => {}
                Err(error) => {
                    self.step_over(Part::Log, &mut file, error, RUN_BYTES);
                    is_lost = true;
                }
            }
            bar.set_position(offset);
        }
        index
    }

    /// Shows `visit` the wanted runs that are intact, stream by stream.
    pub fn runs(
        &self,
        mut runs: Vec<Placed>,
        wanted: impl Fn(&Run) -> bool,
        show_progress: bool,
        mut visit: impl FnMut(Run, &Records) -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(mut file) = self.file(Part::Log) else { return Ok(()) };
        let each = file.length() / runs.len().max(1) as u64;
        runs.retain(|placed| wanted(&placed.run));
        runs.sort_by_key(|placed| (placed.run.owner, placed.run.stream.index()));
        let total = if show_progress { each * runs.len() as u64 } else { 0 };
        let (bar, mut bytes) = (text::progress("Reading the log", total), Vec::new());
        for Placed { offset, run } in runs {
            match file.seek(offset).and_then(|()| self.read_run(&mut file, &mut bytes)) {
                Ok(Some((found, records))) if found == run => visit(run, &records)?,
                Ok(_) => self.note(Damage::corruption(
                    self.path(Part::Log),
                    offset,
                    "the index expects another run",
                )),
                Err(error) => self.note(error),
            }
            bar.inc(each);
        }
        Ok(())
    }
}

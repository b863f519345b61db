//! Joining what several hosts have copied into one record.
//!
//! A rank that moved is in two shares. The earlier one counts only up to the line that the rank
//! went back to, since past that it may hold what the new life did otherwise.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use undying_log::archive::{self, Run};
use undying_log::sealed;
use undying_protocol::stream::Record;
use undying_protocol::{Position, Rank};

use crate::format::Part;
use crate::scribe::Scribe;
use crate::tally::follows;

/// What a host copies of ranks that started there together.
pub(crate) struct Share {
    pub folder: PathBuf,
    pub ranks: Vec<Rank>,
}

/// A position in each stream, by owner and index.
type Positions = BTreeMap<(Rank, usize), Position>;

impl Share {
    /// The share of a lost host stops early, and all before that is good.
    fn each_run(
        &self,
        mut visit: impl FnMut(Run, &[Record], &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let Ok(mut file) = Part::Log.open_in(&self.folder) else { return Ok(()) };
        while let Ok(Some(run)) = file.value::<Option<Run>>()
            && let Ok(bytes) = file.section()
            && let Some(records) = archive::parse(run.start, &bytes)
        {
            visit(run, &Vec::from_iter(records.into_iter().map(|(record, _)| record)), &bytes)?;
        }
        Ok(())
    }

    fn copy(&self, part: Part, to: &mut sealed::Writer) -> io::Result<()> {
        let Ok(mut file) = part.open_in(&self.folder) else { return Ok(()) };
        std::iter::from_fn(|| file.section().ok()).try_for_each(|bytes| to.section(&bytes))
    }

    /// Where each stream goes on after the first stretch that it lacks.
    fn resumptions(&self) -> io::Result<Positions> {
        let (mut found, mut ends) = (Positions::new(), Positions::new());
        self.each_run(|run, records, _| {
            let key = (run.owner, run.stream.index());
            let end = ends.entry(key).or_insert(Position::START);
            for &record in records {
                let is_padding = archive::is_padding(record);
                if found.get(&key).is_none_or(|&resumed| resumed == *end)
                    && (is_padding || !follows(*end, record.start))
                {
                    found.insert(key, if is_padding { record.end() } else { record.start });
                }
                *end = record.end();
            }
            Ok(())
        })?;
        Ok(found)
    }
}

/// `shares` are in the order in which their ranks started.
pub(crate) fn join(shares: &[Share], scribe: &mut Scribe) -> io::Result<()> {
    let mut homes: BTreeMap<Rank, Vec<usize>> = BTreeMap::new();
    let mut resumptions = BTreeMap::new();
    for (index, share) in shares.iter().enumerate() {
        share.ranks.iter().for_each(|&rank| homes.entry(rank).or_default().push(index));
        if share.ranks.iter().any(|rank| homes[rank].len() > 1) {
            resumptions.insert(index, share.resumptions()?);
        }
    }
    let mut written = Positions::new();
    for (index, share) in shares.iter().enumerate() {
        share.copy(Part::Timeline, &mut scribe.timeline)?;
        share.copy(Part::Origins, &mut scribe.origins)?;
        share.each_run(|run, records, bytes| {
            let key = (run.owner, run.stream.index());
            let later = homes.get(&run.owner).into_iter().flatten().filter(|&&home| home > index);
            let limit = later.map(|home| resumptions[home].get(&key).copied());
            let limit = limit.min().map_or(Position::END, |it| it.unwrap_or(Position::START));
            let next = written.entry(key).or_insert(Position::START);
            let mut kept = records.iter().filter(|it| it.start >= *next && it.end() <= limit);
            let Some(first) = kept.next() else { return Ok(()) };
            *next = kept.next_back().unwrap_or(first).end();
            let offset = |position: Position| (position.0 - run.start.0) as usize;
            scribe.add_run(
                Run { start: first.start, ..run },
                &bytes[offset(first.start)..offset(*next)],
            )
        })?;
    }
    Ok(())
}

//! Putting back into memory what one rank read and wrote.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use undying_log::Loader;
use undying_log::archive::Run;
use undying_log::{Host, Spiller};
use undying_os::machine;
use undying_protocol::Rank;
use undying_protocol::stream::StreamId;
use undying_record::format::Part;

use crate::record::Record;

fn refuse_damage(record: &Record) -> io::Result<()> {
    // The log of a job whose launcher was killed ends in the middle of a run.
    let damage = record.damage().into_iter().filter(|_| record.head.is_some());
    let mut needed = damage
        .filter(|it| [Part::Log, Part::Input].iter().any(|&part| it.file == record.path(part)));
    needed.next().map_or(Ok(()), |damage| Err(io::Error::other(damage.to_string())))
}

/// The rank's own streams, and those that the others sent it.
pub fn streams(record: &Record, host: &Arc<Host>, rank: Rank) -> io::Result<()> {
    let is_needed = |owner, stream| owner == rank || stream == StreamId::To(rank);
    let index = record.index(true);
    refuse_damage(record)?;
    let mut needed = (index.tallies.streams.iter())
        .filter(|&(&(owner, stream), _)| is_needed(owner, StreamId::from_index(stream)));
    if needed.any(|(_, tally)| tally.gap.is_some() || tally.disorder.is_some())
        || index.tallies.of(rank, StreamId::Journal).is_none()
    {
        return Err(io::Error::other(match record.manifest.recorded {
            true => "the record lacks part of its log; `undying inspect JOB_DIR verify` says why",
            false => {
                "the start of its log had been trimmed; run the job with --record to keep it all"
            }
        }));
    }
    let board = host.board(rank);
    let sent = index.tallies.channels().filter(|&(sender, ..)| sender == rank);
    board.sends.store(sent.map(|(.., tally)| tally.sent).sum(), SeqCst);
    board.claimed.store(true, SeqCst);
    board.prologue_ended.store(true, SeqCst);
    board.recovering.store(true, SeqCst);

    let mut loader = Loader::new(host.clone(), host.ranks());
    let mut spillers: Vec<_> =
        host.ranks().map(|owner| Spiller::new(host.clone(), owner)).collect();
    let mut room = machine::available_memory() / 4;
    record.runs(
        index.runs,
        |run: &Run| is_needed(run.owner, run.stream),
        true,
        |run, records| {
            loader.load(run, records);
            room = room
                .saturating_sub(records.last().map_or(0, |(last, _)| last.end().0 - run.start.0));
            if room == 0 {
                host.signals(run.owner).spill_wanted.store(u32::MAX, SeqCst);
                spillers[run.owner.index()].relieve();
            }
            Ok(())
        },
    )?;
    refuse_damage(record)
}

/// The job's standard input, if this is the rank that read it.
pub fn input(record: &Record, rank: Rank) -> io::Result<Option<File>> {
    if rank != Rank(0) {
        return Ok(None);
    }
    let mut file = tempfile::tempfile()?;
    record.sections(Part::Input, |piece| file.write_all(piece).map(|()| true))?;
    refuse_damage(record).map(|()| Some(file))
}

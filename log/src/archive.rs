//! Runs of a stream's records in a [`sealed`] file, to be loaded back at the same positions.
//!
//! A run is two sections: a [`Run`], then its records as they lie in the log. An archive is any
//! number of runs, and then `None` in place of a `Run`.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use undying_protocol::stream::{MAX_BODY, Record, StreamId, StreamReader, WORD_BYTES, Word};
use undying_protocol::{Position, Rank};

use crate::{Host, Reader, SEGMENT_BYTES, sealed};

/// Records that are adjacent in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub owner: Rank,
    pub stream: StreamId,
    pub start: Position,
}

/// Stores the published records from `run.start` up to `limit`, while `wanted` holds. Returns where they end.
pub fn store(
    file: &mut sealed::Writer,
    host: &Arc<Host>,
    run: Run,
    limit: Position,
    wanted: impl FnMut(Record) -> bool,
) -> io::Result<Position> {
    store_from(file, Reader::new(host.clone(), run.owner, run.stream).up_to(limit), run, wanted)
}

/// Like [`store`], from any copy of the stream.
pub fn store_from(
    file: &mut sealed::Writer,
    mut reader: Reader,
    mut run: Run,
    mut wanted: impl FnMut(Record) -> bool,
) -> io::Result<Position> {
    let mut bytes = Vec::new();
    // A reader starts here, even if the first record is in the next segment or there is none.
    write(file, run, &[])?;
    let mut goes_on = true;
    while goes_on {
        let keep = |record| {
            goes_on = wanted(record);
            goes_on
        };
        run.start = gather(&mut reader, run.start, keep, &mut bytes);
        if bytes.is_empty() {
            break;
        }
        write(file, run, &bytes)?;
        run.start = run.start.plus(bytes.len());
    }
    Ok(run.start)
}

/// Fills `bytes` with the next run of wanted records at or after `start`, and returns where it starts.
pub fn gather(
    reader: &mut Reader,
    mut start: Position,
    mut wanted: impl FnMut(Record) -> bool,
    bytes: &mut Vec<u8>,
) -> Position {
    bytes.clear();
    let mut end = start;
    while let Some(record) = reader.record(end)
        && (record.start == end || end == start)
        && wanted(record)
    {
        if end == start {
            start = record.start;
        }
        end = record.end();
    }
    if end > start {
        reader.view(start, (end.0 - start.0) as usize, |viewed| {
            bytes.clear();
            bytes.extend_from_slice(viewed);
        });
    }
    start
}

pub fn write(file: &mut sealed::Writer, run: Run, bytes: &[u8]) -> io::Result<()> {
    file.value(&Some(run))?;
    file.section(bytes)
}

/// Adds the runs of the archive that comes next in `from` to the one that `to` is getting.
pub fn copy_runs(from: &mut sealed::Reader, to: &mut sealed::Writer) -> io::Result<()> {
    while let Some(run) = from.value().map_err(io::Error::other)? {
        write(to, run, &from.section().map_err(io::Error::other)?)?;
    }
    Ok(())
}

/// Whether a record only fills the place of others, in a log that was loaded with gaps.
pub fn is_padding(record: Record) -> bool {
    record.word.kind() == undying_protocol::stream::PADDING
}

pub fn finish(file: &mut sealed::Writer) -> io::Result<()> {
    file.value(&None::<Run>)
}

/// Splits a run's bytes into records. `None` if they are not records, or do not fit their segment.
pub fn parse(start: Position, mut bytes: &[u8]) -> Option<Vec<(Record, &[u8])>> {
    let offset = start.0 as usize % SEGMENT_BYTES;
    if !offset.is_multiple_of(WORD_BYTES)
        || offset + bytes.len() + WORD_BYTES > SEGMENT_BYTES
        || start.0 >> 57 != 0
    {
        return None;
    }
    let (mut records, mut start) = (Vec::new(), start);
    while let Some((word, rest)) = bytes.split_first_chunk() {
        let record = Record { word: Word(u64::from_le_bytes(*word)), start };
        if record.word.kind() == 0 || record.word.body_size() > MAX_BODY {
            return None;
        }
        records.push((record, rest.get(..record.word.body_size())?));
        (bytes, start) = (bytes.get(record.word.record_size()..)?, record.end());
    }
    bytes.is_empty().then_some(records)
}

/// Shows `visit` each run of the archive that comes next in `file`, with its records and their bodies.
pub fn read(
    file: &mut sealed::Reader,
    ranks: u32,
    mut visit: impl FnMut(Run, &[(Record, &[u8])]),
) -> Result<(), sealed::Error> {
    while let Some(run) = file.value::<Option<Run>>()? {
        let bytes = file.section()?;
        let in_job = run.owner.0 < ranks && run.stream.index() < StreamId::count(ranks);
        visit(run, &parse(run.start, &bytes).filter(|_| in_job).ok_or_else(|| file.damaged())?);
    }
    Ok(())
}

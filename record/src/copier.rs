//! Copying the log and the timelines from a host's memory to the record.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::UNIX_EPOCH;

use undying_log::archive::{self, Run};
use undying_log::{Host, Reader, SEGMENT_BYTES};
use undying_protocol::notes::Moment;
use undying_protocol::stream::{Record, StreamId, StreamReader};
use undying_protocol::{Position, Rank};

use crate::format::Origin;
use crate::{Berth, Scribe, monotonic_ns};

/// How much of its log's end a job leaves that was not recorded.
const TAIL_BYTES: usize = 128 << 20;
/// A section of the timeline waits for this many moments, until everything is copied.
const SECTION_MOMENTS: u64 = 4096;
/// A stream's share of one pass, so that no other has to wait for long.
const RUNS_PER_TURN: usize = 8;
const SECTIONS_PER_TURN: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Segments that are full.
    Closed,
    /// All that can no longer change.
    Settled,
    /// No rank is alive.
    All,
}

pub struct Copier {
    host: Arc<Host>,
    owners: Vec<Rank>,
    pub scribe: Scribe,
    /// Turns this host's monotonic clock into the launcher's, wrapping.
    clock_shift: u64,
    /// Where to go on in each stream, by owner and stream index.
    next: BTreeMap<(Rank, usize), Position>,
    buffer: Vec<u8>,
}

/// What a daemon received is a copy of what its peer sent.
fn is_original(stream: &StreamId) -> bool {
    !matches!(stream, StreamId::From(_))
}

impl Copier {
    pub fn new(host: Arc<Host>, owners: Vec<Rank>, berth: &Berth) -> io::Result<Copier> {
        let since_1970 = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let shift = |origin: u64| origin.wrapping_add(since_1970).wrapping_sub(monotonic_ns());
        let (clock_shift, scribe) = (berth.origin.map_or(0, shift), Scribe::new(&berth.folder)?);
        Ok(Copier { host, owners, scribe, clock_shift, next: BTreeMap::new(), buffer: Vec::new() })
    }

    /// Takes those that are of its ranks.
    pub fn add_origins(&mut self, origins: &mut Vec<Origin>) -> io::Result<()> {
        let mut ours = origins.extract_if(.., |origin| self.owners.contains(&origin.rank));
        ours.try_for_each(|origin| self.scribe.origins.value(&origin))
    }

    /// Copies some of what is new. True if there may be more.
    pub fn pass(&mut self, extent: Extent) -> io::Result<bool> {
        let mut is_behind = false;
        for index in 0..self.owners.len() {
            is_behind |= self.copy_rank(self.owners[index], extent)?;
        }
        self.scribe.flush().map(|()| is_behind)
    }

    /// Copies all that is left of ranks that have stopped, and follows them no more.
    pub fn see_off(&mut self, ranks: &[Rank]) -> io::Result<()> {
        for rank in Vec::from_iter(self.owners.extract_if(.., |owner| ranks.contains(owner))) {
            while self.copy_rank(rank, Extent::All)? {}
        }
        self.scribe.flush()
    }

    fn copy_rank(&mut self, owner: Rank, extent: Extent) -> io::Result<bool> {
        let least = if extent == Extent::Closed { SECTION_MOMENTS } else { 1 };
        let mut is_behind = self.copy_moments(owner, least)?;
        // Until it is claimed, the journal may be erased and begun again.
        let has_journal = extent == Extent::All || self.host.board(owner).claimed.load(SeqCst);
        for stream in StreamId::all(self.host.settings.ranks).filter(is_original) {
            if has_journal || stream != StreamId::Journal {
                is_behind |= self.follow(owner, stream, extent)?;
            }
        }
        Ok(is_behind)
    }

    fn copy_moments(&mut self, rank: Rank, least: u64) -> io::Result<bool> {
        // A rank that adds them as fast as they are taken must not keep the others waiting.
        for _ in 0..SECTIONS_PER_TURN {
            self.buffer.clear();
            self.buffer.extend_from_slice(&u64::from(rank.0).to_le_bytes());
            self.host.notebook(rank).take_moments(least, SECTION_MOMENTS, &mut self.buffer);
            if self.buffer.len() == 8 {
                return Ok(false);
            }
            for time in self.buffer.as_chunks_mut().0.iter_mut().skip(1).step_by(Moment::WORDS) {
                *time = u64::from_le_bytes(*time).wrapping_add(self.clock_shift).to_le_bytes();
            }
            self.scribe.timeline.section(&self.buffer)?;
        }
        Ok(true)
    }

    fn follow(&mut self, owner: Rank, stream: StreamId, extent: Extent) -> io::Result<bool> {
        let Some(head) = self.host.head(owner, stream) else { return Ok(false) };
        let key = (owner, stream.index());
        let first = self.next.get(&key).copied().unwrap_or(Position::START);
        if extent == Extent::Closed && first >= head {
            return Ok(false);
        }
        let mut reader = Reader::new(self.host.clone(), owner, stream);
        let mut ahead = Reader::new(self.host.clone(), owner, stream);
        // The last outcome may be a count that still grows.
        let mut wanted = |record: Record| match extent {
            _ if record.start < head => true,
            Extent::Closed => false,
            Extent::Settled if stream == StreamId::Outcomes => ahead.record(record.end()).is_some(),
            Extent::Settled | Extent::All => true,
        };
        let (mut start, mut turns) = (first, 0);
        while turns < RUNS_PER_TURN {
            start = match self.copy_run(&mut reader, Run { owner, stream, start }, &mut wanted)? {
                Some(end) if end == start => break,
                Some(end) => end,
                // There was no room to hold it, or the job went on from a checkpoint.
                None => {
                    let kept = self.host.kept_segments(owner);
                    let later = kept.range((key.1, start.plus(1))..(key.1, Position::END)).next();
                    later.map_or(head.max(start), |&(_, position)| position)
                }
            };
            turns += 1;
        }
        if turns < RUNS_PER_TURN && extent == Extent::Closed {
            start = start.max(head);
        }
        if start != first {
            self.next.insert(key, start);
            self.host.publish_recorded(owner, stream, start);
        }
        Ok(turns == RUNS_PER_TURN)
    }

    /// Copies the next run at or after `from`, and returns its end. `None` if it is gone.
    fn copy_run(
        &mut self,
        reader: &mut Reader,
        from: Run,
        wanted: impl FnMut(Record) -> bool,
    ) -> io::Result<Option<Position>> {
        let bytes = &mut self.buffer;
        let gather = || archive::gather(reader, from.start, wanted, bytes);
        let Ok(start) = Host::catch_loss(gather) else { return Ok(None) };
        if !bytes.is_empty() {
            self.scribe.add_run(Run { start, ..from }, bytes)?;
        }
        Ok(Some(start.plus(bytes.len())))
    }

    /// Copies as many of each stream's last segments as fit the budget. No rank is alive.
    pub fn copy_tails(&mut self) -> io::Result<()> {
        let mut streams: BTreeMap<(Rank, usize), Vec<Position>> = BTreeMap::new();
        for &owner in &self.owners {
            for (index, start) in self.host.kept_segments(owner) {
                streams.entry((owner, index)).or_default().push(start);
            }
        }
        streams.retain(|&(_, index), _| is_original(&StreamId::from_index(index)));
        // Most streams fill little of their last segment.
        let cost = |each: usize| streams.values().map(|all| all.len().min(each) - 1).sum::<usize>();
        let share = TAIL_BYTES * self.owners.len() / self.host.settings.ranks as usize;
        let budget = share / SEGMENT_BYTES;
        let each = (2..=budget).take_while(|&each| cost(each) <= budget).last().unwrap_or(1);
        for ((owner, index), starts) in streams {
            let stream = StreamId::from_index(index);
            let mut reader = Reader::new(self.host.clone(), owner, stream);
            for &start in &starts[starts.len().saturating_sub(each)..] {
                if self.scribe.log_length()? < 2 * share as u64 {
                    let end = start.plus(SEGMENT_BYTES);
                    self.copy_run(&mut reader, Run { owner, stream, start }, |it| it.start < end)?;
                }
            }
        }
        self.scribe.flush()
    }
}

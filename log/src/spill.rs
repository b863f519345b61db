//! The spill file, where a daemon moves its rank's oldest segments when memory is short.
//!
//! A host has one, without a name, so it goes when the job does. Each rank has a share of it.
//!
//! ```text
//! slot  | version: u32 | CRC-32: u32 | segment's name: u64 | padding to 4 KiB | the segment |
//! ```

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use rustix::fs::{FallocateFlags, OFlags};
use undying_os::fail_point;
use undying_protocol::Rank;
use undying_protocol::ledger::Ledger;
use undying_protocol::stream::StreamId;
use undying_protocol::trim::Retention;

use crate::volume::{Segment, start_of};
use crate::{Host, SEGMENT_BYTES, VolumeId};

const VERSION: u32 = 1;
const HEADER_BYTES: usize = 4096;
pub(crate) const SLOT_BYTES: usize = HEADER_BYTES + SEGMENT_BYTES;
/// Segments moved in one go. The daemon's sockets wait meanwhile.
const BATCH: usize = 16;

fn header(segment: Segment, bytes: &[u8]) -> Vec<u8> {
    [&VERSION.to_le_bytes()[..], &crc32fast::hash(bytes).to_le_bytes(), &segment.0.to_le_bytes()]
        .concat()
}

impl Host {
    pub(crate) fn spill_directory(&self, rank: Rank) -> &[AtomicU64] {
        let used = self.daemon_board(rank).spill_slots.load(Acquire) as usize;
        self.slice(
            self.daemon_part(rank).start + self.layout.row(5),
            used.min(self.layout.spill_slots),
        )
    }

    fn spill_offset(&self, rank: Rank, slot: usize) -> u64 {
        ((rank.index() * self.layout.spill_slots + slot) * SLOT_BYTES) as u64
    }

    /// The disk that a rank's log takes.
    pub fn spilled_bytes(&self, rank: Rank) -> u64 {
        (self.spill_directory(rank).iter().filter_map(Segment::in_entry).count() * SLOT_BYTES)
            as u64
    }
}

/// A reader's private copy of one segment.
pub(crate) struct SpilledSegment {
    slot_bytes: Vec<u64>,
    last_slot: usize,
}

impl SpilledSegment {
    pub fn new() -> Box<SpilledSegment> {
        Box::new(SpilledSegment { slot_bytes: vec![0; SLOT_BYTES / 8], last_slot: 0 })
    }

    fn slot_bytes(&mut self) -> &mut [u8] {
        // SAFETY: any words can be seen as bytes. They are words so that records stay aligned.
        unsafe { std::slice::from_raw_parts_mut(self.slot_bytes.as_mut_ptr().cast(), SLOT_BYTES) }
    }

    pub fn bytes(&mut self) -> &[u8] {
        &self.slot_bytes()[HEADER_BYTES..]
    }

    /// The error completes a sentence about the segment.
    pub fn load(&mut self, host: &Host, owner: Rank, segment: Segment) -> Result<(), String> {
        self.last_slot =
            segment.find(host.spill_directory(owner), self.last_slot).ok_or("is gone")?;
        let offset = host.spill_offset(owner, self.last_slot);
        let bytes = self.slot_bytes();
        (host.reopen(host.descriptors.spill, OFlags::RDONLY))
            .and_then(|file| File::from(file).read_exact_at(bytes, offset))
            .map_err(|error| format!("cannot be read back from disk: {error}"))?;
        match bytes.starts_with(&header(segment, &bytes[HEADER_BYTES..])) {
            true => Ok(()),
            false => Err("was damaged on disk".into()),
        }
    }
}

/// What a call of [`Spiller::relieve`] came to.
#[derive(Debug)]
pub enum Relief {
    NotNeeded,
    Spilled,
    /// There was no room on disk, so old log was given up, and the rungs that need it.
    Waived(io::Error),
}

/// The daemon's side of the spill file. All that it knows is in shared memory.
pub struct Spiller {
    host: Arc<Host>,
    rank: Rank,
    file: Option<File>,
    free: Vec<usize>,
    /// The trim epoch at the last search for slots to free.
    searched: Option<u64>,
}

impl Spiller {
    pub fn new(host: Arc<Host>, rank: Rank) -> Spiller {
        Spiller { host, rank, file: None, free: Vec::new(), searched: None }
    }

    fn file(&mut self) -> io::Result<&File> {
        let open = || self.host.reopen(self.host.descriptors.spill, OFlags::RDWR);
        Ok(match &mut self.file {
            Some(file) => file,
            empty => empty.insert(open()?.into()),
        })
    }

    /// Makes room in each volume that has asked for it.
    pub fn relieve(&mut self) -> Relief {
        let wanted = self.host.signals(self.rank).spill_wanted.swap(0, SeqCst);
        let mut relief = Relief::NotNeeded;
        for id in VolumeId::ALL.into_iter().filter(|id| wanted & id.bit() != 0) {
            // Until it is claimed, the journal may be erased and begun again.
            if id == VolumeId::Journal && !self.host.board(self.rank).claimed.load(SeqCst) {
                continue;
            }
            relief = match self.spill_oldest(id) {
                Ok(()) => Relief::Spilled,
                Err(error) if self.waive() => return Relief::Waived(error),
                Err(_) => relief,
            };
        }
        relief
    }

    /// Frees the disk that nobody can need any more.
    pub fn trim(&mut self) {
        let (host, rank) = (self.host.clone(), self.rank);
        let epoch = host.trim_epoch().load(SeqCst);
        if self.searched.replace(epoch) == Some(epoch) {
            return;
        }
        self.free.clear();
        for (slot, entry) in host.spill_directory(rank).iter().enumerate().rev() {
            if let Some(segment) = Segment::in_entry(entry) {
                let stream = segment.stream();
                if !host.discard_announcing(rank, stream, segment.end(), host.dropped(rank, stream))
                {
                    continue;
                }
                fail_point::reach("spill-dropped");
                entry.store(0, Release);
                let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                let offset = host.spill_offset(rank, slot);
                let _ = self
                    .file()
                    .map(|file| rustix::fs::fallocate(file, hole, offset, SLOT_BYTES as u64));
            }
            self.free.push(slot);
        }
    }

    fn unspilled(&self, id: VolumeId, stream: StreamId) -> std::ops::Range<u64> {
        let first = self.host.spilled(self.rank, stream).load(SeqCst) / SEGMENT_BYTES as u64;
        let volume = self.host.volume(self.rank, id);
        // A discarder may have announced more than it took, if a recovery stopped it.
        let discarded = volume.discarded(stream).load(SeqCst);
        let kept = discarded.min(self.host.floor(self.rank, stream).0) / SEGMENT_BYTES as u64;
        let last = volume.opened(stream).load(Acquire).saturating_sub(1);
        // What was discarded after a prologue says nothing about the prologue.
        let prologue =
            self.host.kept_for_prologue(self.rank, stream).0.div_ceil(SEGMENT_BYTES as u64);
        if first < prologue && prologue < kept {
            first..prologue
        } else if first < prologue {
            first..last
        } else {
            first.max(kept)..last
        }
    }

    /// Spills from the stream that holds the most memory.
    fn spill_oldest(&mut self, id: VolumeId) -> io::Result<()> {
        let (host, rank) = (self.host.clone(), self.rank);
        let streams = StreamId::all(host.layout.ranks).filter(|&stream| VolumeId::of(stream) == id);
        let Some(stream) = streams.max_by_key(|&stream| self.unspilled(id, stream).count()) else {
            return Ok(());
        };
        self.trim();
        let searched = self.searched;
        let mut moved = 0;
        let result = self.unspilled(id, stream).take(BATCH).try_for_each(|number| {
            let segment = Segment::new(stream, number);
            if !host.discard_announcing(rank, stream, segment.end(), host.dropped(rank, stream)) {
                self.write(id, segment)?;
            }
            fail_point::reach("spill-listed");
            host.spilled(rank, stream).store(segment.end().0, SeqCst);
            fail_point::reach("spill-marked");
            host.trim_epoch().fetch_add(1, SeqCst);
            moved += 1;
            Ok(())
        });
        // Our own steps of the epoch free nothing on disk.
        self.searched = searched.map(|epoch| epoch + moved);
        host.ask_for_snapshots(rank, id);
        result
    }

    fn write(&mut self, id: VolumeId, segment: Segment) -> io::Result<()> {
        let (host, rank) = (self.host.clone(), self.rank);
        let used = host.spill_directory(rank).len();
        let slot = self.free.last().copied().unwrap_or(used);
        if slot == host.layout.spill_slots {
            return Err(io::Error::other("--log-disk is used up"));
        }
        let file = self.file()?;
        let volume = host.volume(rank, id);
        // The writer may discard the segment at any time. Then nobody will ask for the copy.
        let Some(source) = segment.find(volume.directory(), 0) else { return Ok(()) };
        // SAFETY: the slot is within the mapping. If it is reused meanwhile, the copy is dropped.
        let bytes =
            unsafe { std::slice::from_raw_parts(volume.segment_address(source), SEGMENT_BYTES) };
        let offset = host.spill_offset(rank, slot);
        file.write_all_at(bytes, offset + HEADER_BYTES as u64)?;
        file.write_all_at(&header(segment, bytes), offset)?;
        fail_point::reach("spill-written");
        if volume.directory()[source].load(SeqCst) == segment.0 {
            host.daemon_board(rank).spill_slots.fetch_max(slot as u64 + 1, Release);
            host.spill_directory(rank)[slot].store(segment.0, Release);
            self.free.pop();
        }
        Ok(())
    }

    /// Gives up all of the log that only recovery points need. False if there is none.
    fn waive(&mut self) -> bool {
        let (host, rank) = (&self.host, self.rank);
        let mut any = false;
        for stream in StreamId::all(host.layout.ranks) {
            let opened = host.volume(rank, VolumeId::of(stream)).opened(stream).load(Acquire);
            let last = start_of(opened.saturating_sub(1));
            let unneeded = host.floor_for(rank, stream, Retention::Waived).min(last);
            if unneeded >= host.floor(rank, stream).plus(SEGMENT_BYTES) {
                host.waived(rank, stream).store(unneeded.0, SeqCst);
                any = true;
            }
        }
        host.trim_epoch().fetch_add(1, SeqCst);
        any
    }
}

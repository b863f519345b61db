//! Reading the log without holding it: finding what is still there, and surviving what goes.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, SeqCst};

use undying_protocol::stream::StreamId;
use undying_protocol::{Position, Rank};

use crate::volume::{Segment, start_of};
use crate::{Host, VolumeId};

struct Loss(String);

impl Host {
    pub(crate) fn give_up(reason: &str) -> ! {
        resume_unwind(Box::new(Loss(reason.to_owned())))
    }

    /// Fails with the reason if part of the log that `read` asks for is gone. Any other panic goes on.
    pub fn catch_loss<T>(read: impl FnOnce() -> T) -> Result<T, String> {
        catch_unwind(AssertUnwindSafe(read)).map_err(|panic| match panic.downcast::<Loss>() {
            Ok(loss) => loss.0,
            Err(other) => resume_unwind(other),
        })
    }

    /// Where the segment starts that is being written. `None` if the stream is empty.
    pub fn head(&self, owner: Rank, stream: StreamId) -> Option<Position> {
        let opened = self.volume(owner, VolumeId::of(stream)).opened(stream).load(Acquire);
        opened.checked_sub(1).map(start_of)
    }

    /// The starts of the segments of a rank's streams that are in memory or on disk, by stream index.
    pub fn kept_segments(&self, owner: Rank) -> BTreeSet<(usize, Position)> {
        let directories = VolumeId::ALL.map(|id| self.volume(owner, id).directory());
        let entries = directories.into_iter().chain([self.spill_directory(owner)]).flatten();
        let name = |segment: Segment| (segment.stream().index(), start_of(segment.number()));
        entries.filter_map(Segment::in_entry).map(name).collect()
    }

    /// How many bytes of a rank's streams have been given up so far.
    pub fn trimmed_bytes(&self, owner: Rank) -> u64 {
        let trimmed = |stream| {
            let discarded = self.volume(owner, VolumeId::of(stream)).discarded(stream).load(SeqCst);
            discarded.max(self.dropped(owner, stream).load(SeqCst))
        };
        // Only the streams that have begun, so that no page of the others' marks is touched.
        let begun: BTreeSet<_> =
            self.kept_segments(owner).into_iter().map(|(index, _)| index).collect();
        begun.into_iter().map(StreamId::from_index).map(trimmed).sum()
    }
}

//! Packing a host's determinants into parcels. The rules are in [`undying_protocol::custody`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use undying_protocol::Rank;
use undying_protocol::custody::{Mark, Parcel, STREAMS};
use undying_protocol::stream::StreamId;

use crate::{Cutter, Host, Reader};

/// What one recipient has been given.
#[derive(Clone, Default)]
pub struct Delivered {
    epoch: u64,
    /// By owner and stream index. What the launcher has acknowledged counts as given too.
    marks: BTreeMap<(Rank, usize), Mark>,
}

impl Delivered {
    pub fn marks(&self) -> impl Iterator<Item = (Rank, StreamId, Mark)> {
        self.marks.iter().map(|(&(owner, index), &mark)| (owner, StreamId::from_index(index), mark))
    }

    pub fn forget(&mut self, owner: Rank) {
        self.marks.retain(|&(known, _), _| known != owner);
    }
}

pub struct Courier {
    host: Arc<Host>,
    cutter: Cutter,
    /// The ranks whose logs are here, as of this many changes to that.
    readers: Vec<(Rank, StreamId, Reader)>,
    census: Option<u64>,
}

impl Courier {
    pub fn new(host: Arc<Host>, cutter: Cutter) -> Courier {
        Courier { host, cutter, readers: Vec::new(), census: None }
    }

    #[inline]
    pub fn has_news_for(&self, recipient: &Delivered) -> bool {
        self.host.was_written_since(self.cutter, recipient.epoch)
    }

    fn take_census(&mut self) {
        let (host, census) = (&self.host, self.host.gates().census.load(SeqCst));
        if self.census.replace(census) != Some(census) {
            let streams = host.ranks_here().flat_map(|rank| STREAMS.map(|stream| (rank, stream)));
            let open = |(rank, id)| (rank, id, Reader::new(host.clone(), rank, id).forgiving());
            self.readers = streams.map(open).collect();
        }
    }

    /// What `recipient` lacks, up to a cut that is made now. `None` if that is more than `most`
    /// bytes, or if the host moved on too far while it was read.
    pub fn pack(&mut self, recipient: &mut Delivered, most: usize) -> Option<Parcel> {
        let host = self.host.clone();
        let (epoch, mut parcel) = (host.begin_epoch(self.cutter), Parcel::default());
        self.take_census();
        let mut advanced = Vec::new();
        for (owner, stream, reader) in &mut self.readers {
            // Until it is claimed, the journal may be erased and begun again.
            if *stream == StreamId::Journal && !host.board(*owner).claimed.load(SeqCst) {
                continue;
            }
            let (custody, key) = (host.custody(*owner, *stream)?, (*owner, stream.index()));
            let from = custody.kept().max(recipient.marks.get(&key).copied().unwrap_or_default());
            let is_before_cut = |at| epoch.follows(custody, at);
            let reached = parcel.add((*owner, *stream), reader, from, is_before_cut, most);
            if reader.take_loss() {
                return None;
            }
            advanced.extend(Some((key, reached.ok()?)).filter(|&(_, mark)| mark != from));
        }
        epoch.was_whole().then(|| {
            recipient.epoch = epoch.number;
            recipient.marks.extend(advanced);
            parcel
        })
    }
}

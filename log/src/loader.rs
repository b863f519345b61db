//! Filling the logs of ranks that are about to start, with records at the positions they once had.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use undying_protocol::custody::{self, Mark, Piece};
use undying_protocol::stream::{Record, StreamId, StreamWriter};
use undying_protocol::{Position, Rank};

use crate::archive::{self, Run};
use crate::{Host, Pool, VolumeId, Writer};

/// Some determinants of this rank are nowhere, though later ones are.
#[derive(Debug, PartialEq, Eq)]
pub struct Missing(pub Rank);

struct Filling {
    writer: Writer,
    last: Option<Record>,
}

/// Each stream's runs come in order, and may overlap.
pub struct Loader {
    host: Arc<Host>,
    ranks: HashSet<Rank>,
    pools: HashMap<(Rank, u8), Arc<Pool>>,
    streams: HashMap<(Rank, StreamId), Filling>,
}

impl Loader {
    /// `host` is the agent's. `ranks` have empty logs and no processes; others' runs are ignored.
    pub fn new(host: Arc<Host>, ranks: impl IntoIterator<Item = Rank>) -> Loader {
        let ranks = ranks.into_iter().collect();
        Loader { host, ranks, pools: HashMap::new(), streams: HashMap::new() }
    }

    pub fn load(&mut self, run: Run, records: &[(Record, &[u8])]) {
        self.fill(run, records);
        // Over sockets the receiver has a copy of its own.
        if let StreamId::To(peer) = run.stream
            && !self.host.reads_in_place(peer, run.owner)
        {
            self.fill(Run { owner: peer, stream: StreamId::From(run.owner), ..run }, records);
        }
    }

    /// Whether a piece holds anything that is not loaded yet.
    pub fn lacks(&self, piece: &Piece) -> bool {
        self.ranks.contains(&piece.owner) && piece.end() >= self.tail(piece.owner, piece.stream)
    }

    /// Continues a stream of determinants, which must have no gap.
    pub fn extend(&mut self, piece: &Piece) -> Result<(), Missing> {
        let Piece { owner, stream, start, follows, .. } = *piece;
        if self.lacks(piece) {
            let records = archive::parse(start, &piece.bytes);
            let records = records.filter(|_| follows <= self.tail(owner, stream));
            self.fill(Run { owner, stream, start }, &records.ok_or(Missing(owner))?);
        }
        Ok(())
    }

    /// A mark that lies at most one record before the end of what is loaded.
    pub fn mark(&self, owner: Rank, stream: StreamId) -> Mark {
        let last = self.streams.get(&(owner, stream)).and_then(|filling| filling.last);
        Mark { at: last.map_or(self.tail(owner, stream), |record| record.start), polls: 0 }
    }

    fn tail(&self, owner: Rank, stream: StreamId) -> Position {
        self.streams.get(&(owner, stream)).map_or(Position::START, |it| it.writer.tail())
    }

    fn fill(&mut self, Run { owner, stream, start }: Run, records: &[(Record, &[u8])]) {
        if !self.ranks.contains(&owner) {
            return;
        }
        let volume = VolumeId::of(stream);
        let pool = (self.pools.entry((owner, volume as u8)))
            .or_insert_with(|| Pool::new(self.host.clone(), owner, volume));
        let Filling { writer, last } = (self.streams.entry((owner, stream)))
            .or_insert_with(|| Filling { writer: Writer::new(pool.clone(), stream), last: None });
        if start > writer.tail() {
            writer.skip_to(start);
            *last = None;
        }
        for &(record, body) in records {
            let has_grown = |old: Record| {
                old.start == record.start && custody::has_grown(stream, old.word, record.word)
            };
            if record.start >= writer.tail() {
                writer.append(record.word, |into| into.copy_from_slice(body));
                *last = Some(record);
            } else if last.is_some_and(has_grown) {
                assert!(writer.amend(record.word), "no line is cut while a log is loaded");
                *last = Some(record);
            }
        }
    }
}

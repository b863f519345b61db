//! One send to many ranks.

use undying_protocol::label::{Label, Labelled};
use undying_protocol::{Class, Envelope, Rank, Tag};

use crate::session::Guard;
use crate::{Communicator, Data, Result};

/// Sends `data` to each of `peers`, which take it with ordinary receives. It never waits, and a large
/// payload is logged once.
pub fn multicast(
    guard: &mut Guard,
    communicator: &Communicator,
    peers: &[usize],
    tag: Tag,
    data: &Data,
) -> Result {
    let peers = communicator.peers().subset(peers)?;
    let envelope =
        Envelope { peer: Rank(0), context: communicator.context(), tag, class: Class::Point };
    let payload = Labelled(data, Label::new(data.datatype().element(), None));
    guard.endpoint.multicast(envelope, peers.members().iter().copied(), &payload);
    Ok(())
}

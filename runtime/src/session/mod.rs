//! This process as a rank: its endpoint, the lock around it, and its life from `MPI_Init` on.

mod buffers;
mod carrying;
mod channels;
mod checkpoints;
mod contiguous;
mod destination;
mod foreign;
mod gathering;
mod guard;
mod images;
mod life;
mod medium;
mod notes;
mod outcomes;
mod snapshots;
mod sockets;
mod stub;
mod waiting;

use std::ops::{Deref, DerefMut};

pub use channels::Voter;
pub(crate) use channels::Voters;
pub use checkpoints::{CheckpointError, Restored};
pub(crate) use contiguous::Contiguous;
pub use destination::Destination;
pub(crate) use gathering::Gathering;
pub use guard::{Guard, enter, this_thread};
pub use images::thaw_if_ordered;
pub use life::{InitError, abort, finalize, init, notice, on_load, rank_and_size, wtime};
pub use undying_protocol::endpoint::{Completion, Ticket, Want};
pub use undying_protocol::matching::PendingId;

use crate::Objects;

pub type Endpoint = undying_protocol::endpoint::Endpoint<medium::SharedLog, Destination>;

pub struct Session {
    pub endpoint: Connected,
    pub objects: Objects,
    life: life::Life,
}

/// The endpoint. It must not be used before [`init`].
#[derive(Default)]
pub struct Connected(Option<Endpoint>);

impl Deref for Connected {
    type Target = Endpoint;

    #[inline]
    fn deref(&self) -> &Endpoint {
        self.0.as_ref().expect("MPI is initialised")
    }
}

impl DerefMut for Connected {
    #[inline]
    fn deref_mut(&mut self) -> &mut Endpoint {
        self.0.as_mut().expect("MPI is initialised")
    }
}

impl Session {
    /// Advances every receive and nonblocking collective. True if anything moved.
    #[inline]
    pub fn progress(&mut self) -> bool {
        let endpoint = &mut *self.endpoint;
        endpoint.medium.sockets.progress() | endpoint.progress() | self.objects.progress(endpoint)
    }
}

//! The program's calls on a channel that never wait.

use undying_protocol::Buffer;
use undying_protocol::endpoint::{Endpoint, Medium};

use super::{Channel, ChannelId, Channels, Machine, Mail, Parcels, Plug, Result, Sort};

/// The largest buffer that an engine keeps for its next mail.
const SPARE_BYTES: usize = 64 << 20;

/// The channel's port and its machine, which must be of the named sort.
macro_rules! parts {
    ($channels:expr, $id:expr, $sort:ident) => {
        match $channels.open.get_mut(&$id) {
            Some(Channel { port, machine: Machine::$sort(machine), .. }) => (port, machine),
            _ => return Err(Sort::$sort.unknown()),
        }
    };
}

impl Channels {
    pub fn broadcast<M: Medium, B: Buffer>(
        &mut self,
        endpoint: &mut Endpoint<M, B>,
        id: ChannelId,
        body: &[u8],
    ) -> Result {
        let (port, engine) = parts!(self, id, Engine);
        engine.broadcast(&mut Plug { port, endpoint }, body)
    }

    /// Ends the life of the mail that was picked up last.
    pub fn discard_mail(&mut self, id: ChannelId) -> Result {
        let (port, engine) = parts!(self, id, Engine);
        if let Some(mail) = engine.picked_up.take().filter(|mail| mail.body.len() <= SPARE_BYTES) {
            port.spare = mail.body;
        }
        Ok(())
    }

    /// The mail that was picked up last, unless it has been taken from here.
    pub fn mail(&mut self, id: ChannelId) -> Result<&mut Option<Mail>> {
        Ok(&mut parts!(self, id, Engine).1.picked_up)
    }

    pub fn propose<M: Medium, B: Buffer>(
        &mut self,
        endpoint: &mut Endpoint<M, B>,
        id: ChannelId,
        proposal: u64,
        body: &[u8],
    ) -> Result {
        let (port, engine) = parts!(self, id, Engine);
        engine.propose(&mut Plug { port, endpoint }, proposal, body)
    }

    /// Whether this rank's proposal was approved, or `None` while it is open. It is told once.
    pub fn collect(&mut self, id: ChannelId, proposal: u64) -> Result<Option<bool>> {
        parts!(self, id, Engine).1.collect(proposal)
    }

    /// Begins the next iteration, and gives its number.
    pub fn begin(&mut self, id: ChannelId) -> Result<u64> {
        Ok(parts!(self, id, Brackets).1.begin())
    }

    #[inline]
    pub fn send_in<M: Medium, B: Buffer>(
        &mut self,
        endpoint: &mut Endpoint<M, B>,
        id: ChannelId,
        iteration: u64,
        to: usize,
        body: &[u8],
    ) -> Result {
        let (port, brackets) = parts!(self, id, Brackets);
        brackets.send(&mut Plug { port, endpoint }, iteration, to, body)
    }

    /// Says that this rank will send no more in an iteration that it has not ended.
    pub fn seal<M: Medium, B: Buffer>(
        &mut self,
        endpoint: &mut Endpoint<M, B>,
        id: ChannelId,
        iteration: u64,
    ) -> Result {
        let (port, brackets) = parts!(self, id, Brackets);
        brackets.seal(&mut Plug { port, endpoint }, iteration)
    }

    /// What an iteration that has ended brought, and is still to be read.
    pub fn delivered(&mut self, id: ChannelId, iteration: u64) -> Result<&mut Parcels> {
        parts!(self, id, Brackets).1.delivered(iteration)
    }

    /// Takes what [`Channels::delivered`] shows, and forgets the iteration.
    pub fn take_delivered(&mut self, id: ChannelId, iteration: u64) -> Result<Parcels> {
        parts!(self, id, Brackets).1.take_delivered(iteration)
    }

    #[inline]
    pub fn stream<M: Medium, B: Buffer>(
        &mut self,
        endpoint: &mut Endpoint<M, B>,
        id: ChannelId,
        to: usize,
        body: &[u8],
    ) -> Result {
        let (port, stream) = parts!(self, id, Stream);
        stream.send(&mut Plug { port, endpoint }, to, body)?;
        self.backlog.get_or_insert_default().has_grown = true;
        Ok(())
    }

    pub fn flush<M: Medium, B: Buffer>(
        &mut self,
        endpoint: &mut Endpoint<M, B>,
        id: ChannelId,
    ) -> Result {
        let (port, stream) = parts!(self, id, Stream);
        stream.flush(&mut Plug { port, endpoint });
        Ok(())
    }

    /// What is still to be read of a stream's current bundle.
    #[inline]
    pub fn streamed(&mut self, id: ChannelId) -> Result<&mut Parcels> {
        Ok(&mut parts!(self, id, Stream).1.current)
    }
}

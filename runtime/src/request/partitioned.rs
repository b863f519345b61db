//! Partitioned transfers. The buffer travels as one message once its last partition is ready, so the
//! order in which threads mark partitions never reaches the log.

use super::{Activity, Kind, Owner, Quorum, RequestId, Transfer, select};
use crate::session::Guard;
use crate::{Result, ensure, error};

pub(super) struct Partitions {
    transfer: Transfer,
    ready: Vec<bool>,
    unready: usize,
}

impl Partitions {
    /// Begins a round. Returns the transfer if it can begin now.
    pub fn restart(&mut self) -> Option<Transfer> {
        self.ready.fill(false);
        self.unready = if self.is_send() { self.ready.len() } else { 0 };
        self.due()
    }

    fn due(&self) -> Option<Transfer> {
        (self.unready == 0).then(|| self.transfer.clone())
    }

    fn is_send(&self) -> bool {
        matches!(self.transfer, Transfer::Send { .. })
    }
}

impl RequestId {
    pub fn partitioned(
        guard: &mut Guard,
        owner: Owner,
        transfer: Transfer,
        partitions: usize,
    ) -> RequestId {
        let partitions = Partitions { transfer, ready: vec![false; partitions], unready: 0 };
        RequestId::add(guard, owner, Kind::Partitioned(Box::new(partitions)), Activity::Inactive)
    }

    pub fn mark_ready(self, guard: &mut Guard, partition: i64) -> Result {
        ensure!(self.is_active(guard), Request, "request is not active");
        let (partitions, index) = self.partition(guard, partition, true)?;
        ensure!(!partitions.ready[index], Arg, "partition {partition} is already marked ready");
        partitions.ready[index] = true;
        partitions.unready -= 1;
        if let Some(transfer) = partitions.due() {
            self.get(guard).activity = transfer.begin(guard);
        }
        Ok(())
    }

    pub fn has_arrived(self, guard: &mut Guard, partition: i64) -> Result<bool> {
        self.partition(guard, partition, false)?;
        let arrived = select(guard, 1, |_| Some(self), Quorum::All, false).is_some();
        if arrived {
            self.outcome(guard).result?;
        }
        Ok(arrived)
    }

    fn partition(
        self,
        guard: &mut Guard,
        partition: i64,
        sending: bool,
    ) -> Result<(&mut Partitions, usize)> {
        match &mut self.get(guard).kind {
            Kind::Partitioned(partitions) if partitions.is_send() == sending => {
                let count = partitions.ready.len();
                ensure!(
                    (0..count as i64).contains(&partition),
                    Arg,
                    "partition is {partition}, but there are {count}"
                );
                Ok((partitions, partition as usize))
            }
            _ => Err(error!(
                Request,
                "request is not a partitioned {}",
                if sending { "send" } else { "receive" }
            )),
        }
    }
}

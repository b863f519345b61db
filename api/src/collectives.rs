//! Operations that every member of a communicator takes part in.

use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;
use undying_runtime::Operation;
use undying_runtime::collective::{Collective, Items, Root, Task};

use crate::encoding::{decode, encode};
use crate::error::ensure;
use crate::memory::{Lent, zeroed};
use crate::reduce::{Reduction, bind};
use crate::world::enter;
use crate::{Communicator, Result};

fn decode_each<T: DeserializeOwned>(mut bytes: &[u8], lens: &[usize]) -> Result<Vec<T>> {
    lens.iter().map(|&len| decode(bytes.split_off(..len).expect("the lengths add up"))).collect()
}

/// Each collective's arguments, for its blocking form and for the one in a scope.
impl Communicator {
    pub(crate) fn task<'a>(
        &'a self,
        collective: Collective<'a>,
        input: Items,
        output: Items,
    ) -> Task<'a> {
        Task { communicator: &self.inner, collective, input, output, operation: None }
    }

    fn root(&self, root: usize) -> Result<Root> {
        Ok(self.inner.root(self.member(root, "root")?))
    }

    /// A block for each rank.
    fn blocks(&self, all: &Lent) -> Result<Items> {
        let (count, size) = (all.data.count(), self.size());
        ensure!(
            count.is_multiple_of(size),
            Argument,
            "{count} values cannot be shared equally by {size} ranks"
        );
        Ok(Items::Uniform { whole: all.data.clone(), each: count / size })
    }

    fn blocks_like(&self, all: &Lent, one: &Lent) -> Result<Items> {
        let (count, each, size) = (all.data.count(), one.data.count(), self.size());
        ensure!(
            each.checked_mul(size) == Some(count),
            Argument,
            "the buffer for all ranks has {count} values, and not {each} for each of {size}"
        );
        self.blocks(all)
    }

    pub(crate) fn broadcast_task(&self, root: usize, values: &Lent) -> Result<Task<'_>> {
        let collective = Collective::Bcast { root: self.root(root)? };
        Ok(self.task(collective, Items::Absent, Items::block(values.data.clone())))
    }

    /// In place.
    fn reduction_task<'a>(
        &'a self,
        collective: Collective<'a>,
        values: &Lent,
        operation: Operation,
    ) -> Task<'a> {
        let items = Items::elements(values.data.clone());
        Task { operation: Some(operation), ..self.task(collective, items.clone(), items) }
    }

    pub(crate) fn all_reduce_task(&self, values: &Lent, operation: Operation) -> Task<'_> {
        self.reduction_task(Collective::Allreduce { len: values.data.count() }, values, operation)
    }

    pub(crate) fn all_gather_task(&self, own: &Lent, all: &Lent) -> Result<Task<'_>> {
        let (input, output) = (Items::block(own.data.clone()), self.blocks_like(all, own)?);
        Ok(self.task(Collective::Allgather { uniform: true }, input, output))
    }

    pub(crate) fn all_to_all_task(&self, outgoing: &Lent, incoming: &Lent) -> Result<Task<'_>> {
        let (sent, room) = (outgoing.data.count(), incoming.data.count());
        ensure!(
            sent == room,
            Argument,
            "{sent} values go out, but there is room for {room} to come in"
        );
        Ok(self.task(Collective::Alltoall, self.blocks(outgoing)?, self.blocks(incoming)?))
    }
}

fn run(task: Task) -> Result {
    Ok(task.run(&mut enter()?)?)
}

/// Collectives on slices. Every rank must give slices of the same lengths, and the same root.
///
/// ```
/// # use undying::reduce::{Max, Sum};
/// # let world = undying::World::join()?;
/// let (rank, size) = (world.rank(), world.size());
/// let mut limits = [rank, 2 * rank];
/// world.all_reduce(&mut limits, Max)?;
/// assert_eq!(limits, [size - 1, 2 * size - 2]);
///
/// let mut ranks = vec![0; size];
/// world.all_gather(&[rank], &mut ranks)?;
/// assert!(ranks.into_iter().eq(0..size));
///
/// let mut so_far = [1];
/// world.scan(&mut so_far, Sum)?;
/// assert_eq!(so_far, [rank + 1]);
/// # world.leave()?;
/// # undying::Result::Ok(())
/// ```
impl Communicator {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result {
        run(self.task(Collective::Barrier, Items::Absent, Items::Absent))
    }

    /// Gives every rank the root's `values`.
    pub fn broadcast<T: Pod>(&self, root: usize, values: &mut [T]) -> Result {
        run(self.broadcast_task(root, &Lent::output(values))?)
    }

    /// Combines all ranks' `values` into the root's. The other ranks' stay as they are.
    pub fn reduce<T: Pod>(&self, root: usize, values: &mut [T], with: impl Reduction<T>) -> Result {
        let (root, len) = (self.root(root)?, values.len());
        let task = self.reduction_task(
            Collective::Reduce { root, len },
            &Lent::output(values),
            bind(with),
        );
        run(if root == Root::Here { task } else { Task { output: Items::Absent, ..task } })
    }

    /// Combines all ranks' `values`, and gives each the result.
    pub fn all_reduce<T: Pod>(&self, values: &mut [T], with: impl Reduction<T>) -> Result {
        run(self.all_reduce_task(&Lent::output(values), bind(with)))
    }

    /// Gives each rank the combination of its own `values` and those of all lower ranks.
    pub fn scan<T: Pod>(&self, values: &mut [T], with: impl Reduction<T>) -> Result {
        let collective = Collective::Scan { len: values.len() };
        run(self.reduction_task(collective, &Lent::output(values), bind(with)))
    }

    /// Gives each rank the combination of all lower ranks' `values`. Rank 0's stay as they are.
    pub fn exclusive_scan<T: Pod>(&self, values: &mut [T], with: impl Reduction<T>) -> Result {
        let collective = Collective::Exscan { len: values.len() };
        let task = self.reduction_task(collective, &Lent::output(values), bind(with));
        run(if self.rank() > 0 { task } else { Task { output: Items::Absent, ..task } })
    }

    /// Combines all ranks' `all`, and gives each its block of the result in `own`.
    pub fn reduce_scatter<T: Pod>(
        &self,
        all: &[T],
        own: &mut [T],
        with: impl Reduction<T>,
    ) -> Result {
        let (lens, all, own) = (vec![own.len(); self.size()], Lent::input(all), Lent::output(own));
        self.blocks_like(&all, &own)?;
        let (input, output) = (Items::elements(all.data), Items::elements(own.data));
        let task = self.task(Collective::ReduceScatter { lens: &lens }, input, output);
        run(Task { operation: Some(bind(with)), ..task })
    }

    /// Puts every rank's `own` into the root's `all`, in order. Elsewhere `all` may be empty.
    pub fn gather<T: Pod>(&self, root: usize, own: &[T], all: &mut [T]) -> Result {
        let (root, own, all) = (self.root(root)?, Lent::input(own), Lent::output(all));
        let output = if root == Root::Here { self.blocks_like(&all, &own)? } else { Items::Absent };
        run(self.task(Collective::Gather { root }, Items::block(own.data), output))
    }

    /// Gives each rank its block of the root's `all` in `own`. Elsewhere `all` may be empty.
    pub fn scatter<T: Pod>(&self, root: usize, all: &[T], own: &mut [T]) -> Result {
        let (root, all, own) = (self.root(root)?, Lent::input(all), Lent::output(own));
        let input = if root == Root::Here { self.blocks_like(&all, &own)? } else { Items::Absent };
        run(self.task(Collective::Scatter { root }, input, Items::block(own.data)))
    }

    /// Puts every rank's `own` into every rank's `all`, in order.
    pub fn all_gather<T: Pod>(&self, own: &[T], all: &mut [T]) -> Result {
        run(self.all_gather_task(&Lent::input(own), &Lent::output(all))?)
    }

    /// Both slices have a block for each rank. Block `j` of rank `i` becomes block `i` of rank `j`.
    pub fn all_to_all<T: Pod>(&self, outgoing: &[T], incoming: &mut [T]) -> Result {
        run(self.all_to_all_task(&Lent::input(outgoing), &Lent::output(incoming))?)
    }
}

/// Collectives on serde values, whose sizes may differ from rank to rank.
///
/// ```
/// # let world = undying::World::join()?;
/// let mut title = if world.rank() == 0 { "melt".to_owned() } else { String::new() };
/// world.broadcast_value(0, &mut title)?;
/// let pieces: Vec<Vec<u8>> = world.all_gather_values(&vec![7; world.rank()])?;
/// assert_eq!((title.as_str(), pieces.len()), ("melt", world.size()));
/// # world.leave()?;
/// # undying::Result::Ok(())
/// ```
impl Communicator {
    /// Gives every rank the root's `value`.
    pub fn broadcast_value<T: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        value: &mut T,
    ) -> Result {
        let mut bytes = if root == self.rank() { encode(value)? } else { Vec::new() };
        let mut len = [bytes.len()];
        self.broadcast(root, &mut len)?;
        bytes.resize(len[0], 0);
        self.broadcast(root, &mut bytes)?;
        if root != self.rank() {
            *value = decode(&bytes)?;
        }
        Ok(())
    }

    /// Every rank's value, in order, at the root. The other ranks get none.
    pub fn gather_values<T: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        own: &T,
    ) -> Result<Vec<T>> {
        let (own, mut lens) =
            (encode(own)?, vec![0; if root == self.rank() { self.size() } else { 0 }]);
        self.gather(root, &[own.len()], &mut lens)?;
        let input = Items::block(Lent::input(&own).data);
        self.collect(Collective::Gather { root: self.root(root)? }, input, &lens)
    }

    /// Every rank's value, in order.
    pub fn all_gather_values<T: Serialize + DeserializeOwned>(&self, own: &T) -> Result<Vec<T>> {
        let (own, mut lens) = (encode(own)?, vec![0; self.size()]);
        self.all_gather(&[own.len()], &mut lens)?;
        self.collect(
            Collective::Allgather { uniform: false },
            Items::block(Lent::input(&own).data),
            &lens,
        )
    }

    /// Gives each rank its one of the root's values. Elsewhere `all` may be empty.
    pub fn scatter_values<T: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        all: &[T],
    ) -> Result<T> {
        let (bytes, lens) =
            if root == self.rank() { self.encode_each(all)? } else { Default::default() };
        let mut len = [0];
        self.scatter(root, &lens, &mut len)?;
        let input = Items::cut(&Lent::input(&bytes).data, lens.into_iter());
        Ok(self.collect(Collective::Scatter { root: self.root(root)? }, input, &len)?.remove(0))
    }

    /// Sends each rank its one of `outgoing`, and gives what each rank sent to this one.
    pub fn all_to_all_values<T: Serialize + DeserializeOwned>(
        &self,
        outgoing: &[T],
    ) -> Result<Vec<T>> {
        let ((bytes, sent), mut lens) = (self.encode_each(outgoing)?, vec![0; self.size()]);
        self.all_to_all(&sent, &mut lens)?;
        self.collect(
            Collective::Alltoall,
            Items::cut(&Lent::input(&bytes).data, sent.into_iter()),
            &lens,
        )
    }

    fn encode_each<T: Serialize>(&self, values: &[T]) -> Result<(Vec<u8>, Vec<usize>)> {
        let (count, size) = (values.len(), self.size());
        ensure!(count == size, Argument, "there are {count} values for {size} ranks");
        let each: Vec<_> = values.iter().map(encode).collect::<Result<_>>()?;
        Ok((each.concat(), each.iter().map(Vec::len).collect()))
    }

    /// Runs a collective whose output is values of these lengths.
    fn collect<T: DeserializeOwned>(
        &self,
        collective: Collective,
        input: Items,
        lens: &[usize],
    ) -> Result<Vec<T>> {
        let mut bytes = zeroed(lens.iter().fold(0, |total, &len| len.saturating_add(total)))?;
        run(self.task(
            collective,
            input,
            Items::cut(&Lent::output(&mut bytes).data, lens.iter().copied()),
        ))?;
        decode_each(&bytes, lens)
    }
}

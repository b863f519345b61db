//! Blocking collectives on the library's own integers, for setting up communicators.

use std::rc::Rc;

use super::{Collective, Items, Task};
use crate::operation::Builtin;
use crate::session::Guard;
use crate::{Communicator, Data, Datatype, Element, Number, Operation, Predefined, Result};

impl Data {
    /// Lends `words` to `action`, which must not keep the description.
    pub(crate) fn with_words<T>(words: &mut [i64], action: impl FnOnce(Data) -> T) -> T {
        let datatype = Datatype::predefined(Element::Number(Number::I64), None);
        // SAFETY: `words` stays borrowed for as long as `action` runs.
        action(unsafe { Data::new(words.as_mut_ptr().cast(), words.len(), datatype) })
    }
}

fn run(
    guard: &mut Guard,
    communicator: &Rc<Communicator>,
    collective: Collective,
    input: Items,
    output: Items,
) -> Result {
    Task { communicator, collective, input, output, operation: None }.run(guard)
}

/// Every member's words, in rank order.
pub fn allgather_words<const N: usize>(
    guard: &mut Guard,
    communicator: &Rc<Communicator>,
    mine: [i64; N],
) -> Result<Vec<[i64; N]>> {
    let mut all = vec![mine; communicator.size()];
    Data::with_words(all.as_flattened_mut(), |whole| {
        let input = Items::block(whole.part(communicator.rank() * N, N));
        run(
            guard,
            communicator,
            Collective::Allgather { uniform: true },
            input,
            Items::Uniform { whole, each: N },
        )
    })?;
    Ok(all)
}

/// Replaces `words` with their sums over every member.
pub(super) fn sum_words(
    guard: &mut Guard,
    communicator: &Rc<Communicator>,
    words: &mut [i64],
) -> Result {
    Data::with_words(words, |data| {
        let operation = Some(Operation::Builtin(Builtin::new(Predefined::Sum, data.datatype())?));
        let (collective, items) =
            (Collective::Allreduce { len: data.count() }, Items::elements(data));
        Task { communicator, collective, input: items.clone(), output: items, operation }.run(guard)
    })
}

/// The root's `words`, however many they are.
pub fn bcast_words(
    guard: &mut Guard,
    communicator: &Rc<Communicator>,
    root: usize,
    mut words: Vec<i64>,
) -> Result<Vec<i64>> {
    let root = communicator.root(root);
    let mut bcast = |words: &mut [i64]| {
        Data::with_words(words, |data| {
            run(guard, communicator, Collective::Bcast { root }, Items::Absent, Items::block(data))
        })
    };
    let mut len = [words.len() as i64];
    bcast(&mut len)?;
    words.resize(len[0] as usize, 0);
    bcast(&mut words)?;
    Ok(words)
}

/// Sends each member its list, and returns the lists sent here, joined in rank order.
pub fn alltoall_words(
    guard: &mut Guard,
    communicator: &Rc<Communicator>,
    lists: &[Vec<i64>],
) -> Result<Vec<i64>> {
    let sent: Vec<_> = lists.iter().map(|list| list.len() as i64).collect();
    let mut received = sent.clone();
    Data::with_words(&mut received, |lens| {
        run(
            guard,
            communicator,
            Collective::Alltoall,
            Items::elements(lens.clone()),
            Items::elements(lens),
        )
    })?;
    let cut = |whole: Data, lens: &[i64]| Items::cut(&whole, lens.iter().map(|&len| len as usize));
    let mut joined = vec![0; received.iter().sum::<i64>() as usize];
    Data::with_words(&mut lists.concat(), |input| {
        Data::with_words(&mut joined, |output| {
            run(
                guard,
                communicator,
                Collective::Alltoall,
                cut(input, &sent),
                cut(output, &received),
            )
        })
    })?;
    Ok(joined)
}

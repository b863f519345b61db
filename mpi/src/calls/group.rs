//! Groups.

use undying_runtime::{Group, Likeness, Result, ensure};

use crate::abi::*;
use crate::arguments::{self, Array, Handle, Pointer, natural};
use crate::call::Call;

pub(super) fn give(call: &mut Call, group: Group, out: Pointer<i32>) -> Result {
    out.give(if group.size() == 0 { MPI_GROUP_EMPTY } else { call.groups.insert(group) })
}

pub fn group_size(call: &mut Call, group: Handle, size: Pointer<i32>) -> Result {
    size.give(call.groups.get(group)?.size() as i32)
}

pub fn group_rank(call: &mut Call, group: Handle, rank: Pointer<i32>) -> Result {
    let place = call.groups.get(group)?.place_of(call.lifecycle.running()?.rank);
    rank.give(place.map_or(MPI_UNDEFINED, |place| place as i32))
}

pub fn group_translate_ranks(
    call: &mut Call,
    from: Handle,
    n: i32,
    ranks: Array<i32>,
    to: Handle,
    results: Array<i32>,
) -> Result {
    let (from, to, n) = (call.groups.get(from)?, call.groups.get(to)?, natural(n, "n")?);
    let translate = |rank| match rank {
        MPI_PROC_NULL => Ok(rank),
        _ => {
            let member = from.members()[arguments::rank(rank, from.size(), "an entry of ranks1")?];
            Ok(to.place_of(member).map_or(MPI_UNDEFINED, |place| place as i32))
        }
    };
    results.fill(n, ranks.first(n)?.iter().map(translate).collect::<Result<Vec<_>>>()?.into_iter())
}

pub fn group_compare(
    call: &mut Call,
    first: Handle,
    second: Handle,
    result: Pointer<i32>,
) -> Result {
    result.give(match call.groups.get(first)?.compare(call.groups.get(second)?) {
        Likeness::Identical => MPI_IDENT,
        Likeness::Similar => MPI_SIMILAR,
        Likeness::Unequal => MPI_UNEQUAL,
    })
}

pub fn group_union(call: &mut Call, first: Handle, second: Handle, out: Pointer<i32>) -> Result {
    give(call, call.groups.get(first)?.union(call.groups.get(second)?), out)
}

pub fn group_intersection(
    call: &mut Call,
    first: Handle,
    second: Handle,
    out: Pointer<i32>,
) -> Result {
    give(call, call.groups.get(first)?.intersection(call.groups.get(second)?), out)
}

pub fn group_difference(
    call: &mut Call,
    first: Handle,
    second: Handle,
    out: Pointer<i32>,
) -> Result {
    give(call, call.groups.get(first)?.difference(call.groups.get(second)?), out)
}

/// The group of `ranks`, or of all the others.
fn choose(
    call: &mut Call,
    group: Handle,
    ranks: impl Iterator<Item = i32>,
    name: &str,
    include: bool,
    out: Pointer<i32>,
) -> Result {
    let group = call.groups.get(group)?;
    let chosen = group.subset(&arguments::ranks(ranks, group.size(), name)?)?;
    give(call, if include { chosen } else { group.difference(&chosen) }, out)
}

fn expand(n: i32, ranges: Array<[i32; 3]>) -> Result<impl Iterator<Item = i32>> {
    let ranges = ranges.read(natural(n, "n")?)?;
    ensure!(ranges.iter().all(|range| range[2] != 0), Arg, "an entry of ranges has a stride of 0");
    Ok(ranges.into_iter().flat_map(|[first, last, stride]| {
        let ranks = std::iter::successors(Some(first), move |rank| rank.checked_add(stride));
        ranks.take_while(move |&rank| if stride > 0 { rank <= last } else { rank >= last })
    }))
}

pub fn group_incl(
    call: &mut Call,
    group: Handle,
    n: i32,
    ranks: Array<i32>,
    out: Pointer<i32>,
) -> Result {
    choose(call, group, ranks.first(natural(n, "n")?)?.iter(), ranks.name, true, out)
}

pub fn group_excl(
    call: &mut Call,
    group: Handle,
    n: i32,
    ranks: Array<i32>,
    out: Pointer<i32>,
) -> Result {
    choose(call, group, ranks.first(natural(n, "n")?)?.iter(), ranks.name, false, out)
}

pub fn group_range_incl(
    call: &mut Call,
    group: Handle,
    n: i32,
    ranges: Array<[i32; 3]>,
    out: Pointer<i32>,
) -> Result {
    choose(call, group, expand(n, ranges)?, ranges.name, true, out)
}

pub fn group_range_excl(
    call: &mut Call,
    group: Handle,
    n: i32,
    ranges: Array<[i32; 3]>,
    out: Pointer<i32>,
) -> Result {
    choose(call, group, expand(n, ranges)?, ranges.name, false, out)
}

pub fn group_free(call: &mut Call, group: Pointer<i32>) -> Result {
    // Constructors return the empty group like any other, so programs free it.
    if group.get() != MPI_GROUP_EMPTY {
        call.groups.remove(group.handle())?;
    }
    group.give(MPI_GROUP_NULL)
}

//! Committing, freeing and inspecting datatypes.

use std::rc::Rc;

use undying_runtime::{Result, ensure, error};

use super::attribute::{self, Host};
use super::type_constructor::Recipe;
use crate::abi::*;
use crate::arguments::{Address, Array, Handle, Integer, Pointer, Text};
use crate::call::Call;

pub fn type_commit(call: &mut Call, datatype: Pointer<i32>) -> Result {
    call.datatypes.get_mut(datatype.handle())?.definition.committed = true;
    Ok(())
}

pub fn type_free(call: &mut Call, datatype: Pointer<i32>) -> Result {
    let handle = datatype.handle();
    ensure!(
        call.datatypes.get(handle)?.definition.permanent.is_none(),
        Type,
        "datatype is predefined and cannot be freed"
    );
    attribute::delete_all(call, Host::Datatype(handle))?;
    call.datatypes.remove(handle)?;
    datatype.give(MPI_DATATYPE_NULL)
}

pub fn type_size(call: &mut Call, datatype: Handle, size: Integer) -> Result {
    size.give_if_defined(Some(call.layout(datatype)?.size()))
}

pub fn type_get_extent(
    call: &mut Call,
    datatype: Handle,
    lb: Pointer<i64>,
    extent: Pointer<i64>,
) -> Result {
    type_lb(call, datatype, lb)?;
    type_extent(call, datatype, extent)
}

pub fn type_get_true_extent(
    call: &mut Call,
    datatype: Handle,
    lb: Pointer<i64>,
    extent: Pointer<i64>,
) -> Result {
    let layout = call.layout(datatype)?;
    lb.set(layout.true_lower_bound() as i64);
    extent.give(layout.true_extent() as i64)
}

pub fn type_extent(call: &mut Call, datatype: Handle, extent: Pointer<i64>) -> Result {
    extent.give(call.layout(datatype)?.extent() as i64)
}

pub fn type_lb(call: &mut Call, datatype: Handle, lb: Pointer<i64>) -> Result {
    lb.give(call.layout(datatype)?.lower_bound() as i64)
}

pub fn type_ub(call: &mut Call, datatype: Handle, ub: Pointer<i64>) -> Result {
    let layout = call.layout(datatype)?;
    ub.give((layout.lower_bound() + layout.extent()) as i64)
}

pub fn type_get_name(call: &mut Call, datatype: Handle, name: Text, len: Pointer<i32>) -> Result {
    let text = if datatype.raw == MPI_DATATYPE_NULL {
        &b"MPI_DATATYPE_NULL"[..]
    } else {
        &call.datatypes.get(datatype)?.name
    };
    len.give(name.write(text, MPI_MAX_OBJECT_NAME)?)
}

pub fn type_set_name(call: &mut Call, datatype: Handle, name: Text) -> Result {
    call.datatypes.get_mut(datatype)?.name = name.read()?;
    Ok(())
}

fn recipe(call: &Call, datatype: Handle) -> Result<Option<Rc<Recipe>>> {
    let recipe = call.datatypes.get(datatype)?.definition.recipe.clone();
    let fits =
        call.is_large() || recipe.as_ref().is_none_or(|recipe| recipe.large_counts.is_empty());
    ensure!(
        fits,
        Type,
        "datatype was made by a large-count function, so it needs {}_c",
        call.function
    );
    Ok(recipe)
}

/// The numbers of integers, addresses, large counts and datatypes.
fn lens(recipe: &Recipe) -> [i64; 4] {
    [
        recipe.integers.len(),
        recipe.addresses.len(),
        recipe.large_counts.len(),
        recipe.datatypes.len(),
    ]
    .map(|len| len as i64)
}

fn envelope(
    call: &Call,
    datatype: Handle,
    outs: [Option<Integer>; 4],
    combiner: Pointer<i32>,
) -> Result {
    let recipe = recipe(call, datatype)?;
    let lens = recipe.as_deref().map_or([0; 4], lens);
    outs.into_iter()
        .zip(lens)
        .try_for_each(|(out, len)| out.map_or(Ok(()), |out| out.give(len)))?;
    combiner.give(recipe.map_or(MPI_COMBINER_NAMED, |recipe| recipe.combiner))
}

pub fn type_get_envelope(
    call: &mut Call,
    datatype: Handle,
    integers: Integer,
    addresses: Integer,
    datatypes: Integer,
    combiner: Pointer<i32>,
) -> Result {
    envelope(call, datatype, [Some(integers), Some(addresses), None, Some(datatypes)], combiner)
}

pub fn type_get_envelope_c(
    call: &mut Call,
    datatype: Handle,
    integers: Integer,
    addresses: Integer,
    large_counts: Integer,
    datatypes: Integer,
    combiner: Pointer<i32>,
) -> Result {
    envelope(call, datatype, [integers, addresses, large_counts, datatypes].map(Some), combiner)
}

pub fn type_get_contents(
    call: &mut Call,
    datatype: Handle,
    max_integers: i64,
    max_addresses: i64,
    max_datatypes: i64,
    integers: Array<i32>,
    addresses: Array<i64>,
    datatypes: Array<i32>,
) -> Result {
    // There are no large counts, so any array will do for them.
    type_get_contents_c(
        call,
        datatype,
        max_integers,
        max_addresses,
        0,
        max_datatypes,
        integers,
        addresses,
        addresses,
        datatypes,
    )
}

pub fn type_get_contents_c(
    call: &mut Call,
    datatype: Handle,
    max_integers: i64,
    max_addresses: i64,
    max_large_counts: i64,
    max_datatypes: i64,
    integers: Array<i32>,
    addresses: Array<i64>,
    large_counts: Array<i64>,
    datatypes: Array<i32>,
) -> Result {
    let recipe = recipe(call, datatype)?
        .ok_or_else(|| error!(Type, "datatype is a named type, which has no contents"))?;
    let rooms = [
        (max_integers, "integers"),
        (max_addresses, "addresses"),
        (max_large_counts, "large_counts"),
        (max_datatypes, "datatypes"),
    ];
    for ((room, name), needed) in rooms.into_iter().zip(lens(&recipe)) {
        ensure!(room >= needed, Arg, "max_{name} is {room}, but datatype has {needed}");
    }
    integers.fill(usize::MAX, recipe.integers.iter().copied())?;
    addresses.fill(usize::MAX, recipe.addresses.iter().copied())?;
    large_counts.fill(usize::MAX, recipe.large_counts.iter().copied())?;
    let handles = recipe
        .datatypes
        .iter()
        .map(|part| part.permanent.unwrap_or_else(|| call.datatypes.insert(part.clone().into())));
    datatypes.fill(usize::MAX, handles)
}

pub fn get_address(_call: &mut Call, location: Address, address: Pointer<i64>) -> Result {
    address.give(location.raw.expose_provenance() as i64)
}

pub fn aint_add(base: i64, displacement: i64) -> i64 {
    base.wrapping_add(displacement)
}

pub fn aint_diff(first: i64, second: i64) -> i64 {
    first.wrapping_sub(second)
}

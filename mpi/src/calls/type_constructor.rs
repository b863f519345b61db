//! Datatype constructors. Each records its arguments for `MPI_Type_get_contents`.

use std::rc::Rc;

use undying_runtime::datatype::{Distribution, Member, Slab};
use undying_runtime::{Datatype, Result, ensure, error};

use super::attribute::{self, Host};
use crate::abi::*;
use crate::arguments::{self, Array, Handle, Integers, Pointer, natural};
use crate::call::Call;
use crate::state::Definition;

#[derive(Default)]
pub struct Recipe {
    pub combiner: i32,
    pub integers: Vec<i32>,
    pub addresses: Vec<i64>,
    pub large_counts: Vec<i64>,
    pub datatypes: Vec<Definition>,
    /// A large-count constructor records its counts and addresses as large counts.
    large: bool,
}

impl Recipe {
    pub(super) fn new(call: &Call, combiner: i32) -> Recipe {
        Recipe { combiner, large: call.is_large(), ..Recipe::default() }
    }

    fn record_counts(&mut self, counts: &[i64]) {
        match self.large {
            true => self.large_counts.extend(counts),
            false => self.integers.extend(counts.iter().map(|&count| count as i32)),
        }
    }

    fn record_addresses(&mut self, addresses: &[i64]) {
        if self.large { &mut self.large_counts } else { &mut self.addresses }.extend(addresses);
    }

    fn count(&mut self, value: i64, name: &str) -> Result<usize> {
        self.record_counts(&[value]);
        arguments::count(value, name)
    }

    fn length(&mut self, value: i64, name: &str) -> Result<usize> {
        self.record_counts(&[value]);
        natural(value, name)
    }

    fn lengths(&mut self, values: Integers, len: usize) -> Result<Vec<usize>> {
        (0..len).map(|index| self.length(values.get(index)?, values.name())).collect()
    }

    /// Records displacements, which are in bytes or in extents of `unit`, and returns them in bytes.
    fn displacements(&mut self, values: &[i64], unit: Option<&Datatype>) -> Result<Vec<isize>> {
        match unit {
            Some(_) => self.record_counts(values),
            None => self.record_addresses(values),
        }
        let bytes = values
            .iter()
            .map(|&value| (value as isize).checked_mul(unit.map_or(1, Datatype::extent)));
        bytes.collect::<Option<_>>().ok_or_else(|| error!(Arg, "a displacement overflows 63 bits"))
    }

    pub(super) fn datatype(&mut self, call: &Call, handle: Handle) -> Result<Rc<Datatype>> {
        let definition = &call.datatypes.get(handle)?.definition;
        self.datatypes.push(definition.clone());
        Ok(definition.layout.clone())
    }

    pub(super) fn define(self, layout: Rc<Datatype>) -> Definition {
        Definition { layout, recipe: Some(Rc::new(self)), permanent: None, committed: false }
    }

    fn give(self, call: &mut Call, layout: Rc<Datatype>, newtype: Pointer<i32>) -> Result {
        newtype.give(call.datatypes.insert(self.define(layout).into()))
    }
}

pub fn type_contiguous(
    call: &mut Call,
    count: i64,
    oldtype: Handle,
    newtype: Pointer<i32>,
) -> Result {
    let mut recipe = Recipe::new(call, MPI_COMBINER_CONTIGUOUS);
    let layout =
        Datatype::contiguous(recipe.count(count, "count")?, &recipe.datatype(call, oldtype)?)?;
    recipe.give(call, layout, newtype)
}

fn vector(
    call: &mut Call,
    combiner: i32,
    count: i64,
    length: i64,
    stride: i64,
    oldtype: Handle,
    newtype: Pointer<i32>,
) -> Result {
    let mut recipe = Recipe::new(call, combiner);
    let (count, length) = (recipe.count(count, "count")?, recipe.length(length, "blocklength")?);
    let child = recipe.datatype(call, oldtype)?;
    let stride =
        recipe.displacements(&[stride], (combiner == MPI_COMBINER_VECTOR).then_some(&child))?[0];
    recipe.give(call, Datatype::strided(count, length, stride, &child)?, newtype)
}

pub fn type_vector(
    call: &mut Call,
    count: i64,
    length: i64,
    stride: i64,
    oldtype: Handle,
    newtype: Pointer<i32>,
) -> Result {
    vector(call, MPI_COMBINER_VECTOR, count, length, stride, oldtype, newtype)
}

pub fn type_create_hvector(
    call: &mut Call,
    count: i64,
    length: i64,
    stride: i64,
    oldtype: Handle,
    newtype: Pointer<i32>,
) -> Result {
    vector(call, MPI_COMBINER_HVECTOR, count, length, stride, oldtype, newtype)
}

enum Lengths {
    Same(i64),
    Each(Integers),
}

fn indexed(
    call: &mut Call,
    combiner: i32,
    count: i64,
    lengths: Lengths,
    displacements: Integers,
    oldtype: Handle,
    newtype: Pointer<i32>,
) -> Result {
    let mut recipe = Recipe::new(call, combiner);
    let count = recipe.count(count, "count")?;
    let displacements = displacements.read(count)?;
    let lengths = match lengths {
        Lengths::Same(length) => vec![recipe.length(length, "blocklength")?; count],
        Lengths::Each(lengths) => recipe.lengths(lengths, count)?,
    };
    let child = recipe.datatype(call, oldtype)?;
    let in_extents = matches!(combiner, MPI_COMBINER_INDEXED | MPI_COMBINER_INDEXED_BLOCK);
    let blocks = recipe
        .displacements(&displacements, in_extents.then_some(&child))?
        .into_iter()
        .zip(lengths);
    let members =
        blocks.map(|(displacement, count)| Member { displacement, count, datatype: child.clone() });
    recipe.give(call, Datatype::indexed(members.collect())?, newtype)
}

pub fn type_indexed(
    call: &mut Call,
    count: i64,
    lengths: Integers,
    displacements: Integers,
    oldtype: Handle,
    newtype: Pointer<i32>,
) -> Result {
    indexed(
        call,
        MPI_COMBINER_INDEXED,
        count,
        Lengths::Each(lengths),
        displacements,
        oldtype,
        newtype,
    )
}

pub fn type_create_hindexed(
    call: &mut Call,
    count: i64,
    lengths: Integers,
    displacements: Integers,
    oldtype: Handle,
    newtype: Pointer<i32>,
) -> Result {
    indexed(
        call,
        MPI_COMBINER_HINDEXED,
        count,
        Lengths::Each(lengths),
        displacements,
        oldtype,
        newtype,
    )
}

pub fn type_create_indexed_block(
    call: &mut Call,
    count: i64,
    length: i64,
    displacements: Integers,
    oldtype: Handle,
    newtype: Pointer<i32>,
) -> Result {
    indexed(
        call,
        MPI_COMBINER_INDEXED_BLOCK,
        count,
        Lengths::Same(length),
        displacements,
        oldtype,
        newtype,
    )
}

pub fn type_create_hindexed_block(
    call: &mut Call,
    count: i64,
    length: i64,
    displacements: Integers,
    oldtype: Handle,
    newtype: Pointer<i32>,
) -> Result {
    indexed(
        call,
        MPI_COMBINER_HINDEXED_BLOCK,
        count,
        Lengths::Same(length),
        displacements,
        oldtype,
        newtype,
    )
}

pub fn type_create_struct(
    call: &mut Call,
    count: i64,
    lengths: Integers,
    displacements: Integers,
    types: Array<i32>,
    newtype: Pointer<i32>,
) -> Result {
    let mut recipe = Recipe::new(call, MPI_COMBINER_STRUCT);
    let count = recipe.count(count, "count")?;
    let (lengths, types) = (recipe.lengths(lengths, count)?, types.first(count)?);
    let displacements = recipe.displacements(&displacements.read(count)?, None)?;
    let member = |index: usize| {
        let datatype = recipe.datatype(call, types.at(index).handle())?;
        Ok(Member { displacement: displacements[index], count: lengths[index], datatype })
    };
    let layout = Datatype::structure((0..count).map(member).collect::<Result<_>>()?)?;
    recipe.give(call, layout, newtype)
}

fn dimensions(ndims: i32) -> Result<usize> {
    ensure!(ndims > 0, Dims, "ndims is {ndims}, which is not positive");
    Ok(ndims as usize)
}

fn fastest_first<T>(mut dimensions: Vec<T>, order: i32) -> Result<Vec<T>> {
    ensure!(
        matches!(order, MPI_ORDER_C | MPI_ORDER_FORTRAN),
        Arg,
        "order is {order}, not MPI_ORDER_C or MPI_ORDER_FORTRAN"
    );
    if order == MPI_ORDER_C {
        dimensions.reverse();
    }
    Ok(dimensions)
}

pub fn type_create_subarray(
    call: &mut Call,
    ndims: i32,
    sizes: Integers,
    subsizes: Integers,
    starts: Integers,
    order: i32,
    oldtype: Handle,
    newtype: Pointer<i32>,
) -> Result {
    let mut recipe = Recipe::new(call, MPI_COMBINER_SUBARRAY);
    recipe.integers.push(ndims);
    let ndims = dimensions(ndims)?;
    let (sizes, lens, starts) = (
        recipe.lengths(sizes, ndims)?,
        recipe.lengths(subsizes, ndims)?,
        recipe.lengths(starts, ndims)?,
    );
    recipe.integers.push(order);
    let slab = |axis: usize| {
        let (size, start, len) = (sizes[axis], starts[axis], lens[axis]);
        ensure!(
            start + len <= size,
            Arg,
            "in dimension {axis}, start {start} plus subsize {len} exceeds size {size}"
        );
        Ok(Slab { size, start, len })
    };
    let slabs = fastest_first((0..ndims).map(slab).collect::<Result<_>>()?, order)?;
    let layout = Datatype::subarray(&slabs, &recipe.datatype(call, oldtype)?)?;
    recipe.give(call, layout, newtype)
}

pub fn type_create_darray(
    call: &mut Call,
    size: i32,
    rank: i32,
    ndims: i32,
    gsizes: Integers,
    distribs: Array<i32>,
    dargs: Array<i32>,
    psizes: Array<i32>,
    order: i32,
    oldtype: Handle,
    newtype: Pointer<i32>,
) -> Result {
    let mut recipe = Recipe::new(call, MPI_COMBINER_DARRAY);
    recipe.integers.extend([size, rank, ndims]);
    let (ndims, rank) =
        (dimensions(ndims)?, arguments::rank(rank, natural(size, "size")?, "rank")?);
    let sizes = recipe.lengths(gsizes, ndims)?;
    let (distribs, dargs, psizes) =
        (distribs.read(ndims)?, dargs.read(ndims)?, psizes.read(ndims)?);
    recipe.integers.extend([&distribs[..], &dargs, &psizes, &[order]].concat());
    let product = psizes.iter().try_fold(1i32, |product, &len| product.checked_mul(len.max(0)));
    ensure!(product == Some(size), Arg, "array_of_psizes does not make a grid of {size} processes");

    let distribution = |axis: usize| {
        let (size, processes, darg) = (sizes[axis], psizes[axis] as usize, dargs[axis]);
        let block = match (distribs[axis], darg) {
            (MPI_DISTRIBUTE_NONE, _) if processes == 1 => size,
            (MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_DFLT_DARG) => size.div_ceil(processes),
            (MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_DFLT_DARG) => 1,
            (MPI_DISTRIBUTE_BLOCK, 1..) if darg as usize * processes >= size => darg as usize,
            (MPI_DISTRIBUTE_CYCLIC, 1..) => darg as usize,
            _ => {
                return Err(error!(
                    Arg,
                    "array_of_distribs[{axis}] and array_of_dargs[{axis}] cannot deal {size} items to {processes} processes"
                ));
            }
        };
        // The grid of processes is in row-major order, whatever the array's order.
        let coordinate = rank / psizes[axis + 1..].iter().product::<i32>() as usize % processes;
        Ok(Distribution { size, block, processes, coordinate })
    };
    let distributions = fastest_first((0..ndims).map(distribution).collect::<Result<_>>()?, order)?;
    let layout = Datatype::distributed(&distributions, &recipe.datatype(call, oldtype)?)?;
    recipe.give(call, layout, newtype)
}

pub fn type_create_resized(
    call: &mut Call,
    oldtype: Handle,
    lb: i64,
    extent: i64,
    newtype: Pointer<i32>,
) -> Result {
    let mut recipe = Recipe::new(call, MPI_COMBINER_RESIZED);
    recipe.record_addresses(&[lb, extent]);
    let layout = Datatype::resized(&recipe.datatype(call, oldtype)?, lb as isize, extent as isize)?;
    recipe.give(call, layout, newtype)
}

pub fn type_dup(call: &mut Call, oldtype: Handle, newtype: Pointer<i32>) -> Result {
    let mut recipe = Recipe::new(call, MPI_COMBINER_DUP);
    let layout = recipe.datatype(call, oldtype)?;
    let definition =
        Definition { committed: recipe.datatypes[0].committed, ..recipe.define(layout) };
    let copy = Handle::new(call.datatypes.insert(definition.into()), "newtype");
    newtype.set(copy.raw);
    attribute::copy_all(call, Host::Datatype(oldtype), Host::Datatype(copy)).inspect_err(|_| {
        drop(super::datatype::type_free(call, newtype));
    })
}

//! Cartesian topologies.

use undying_runtime::topology::{Axis, Grid, Topology, balanced_factors};
use undying_runtime::{Communicator, Result, ensure, error};

use super::comm_constructor::give_child;
use crate::abi::{MPI_PROC_NULL, MPI_UNDEFINED};
use crate::arguments::{self, Array, Handle, Pointer, natural};
use crate::call::Call;

fn dimensions(ndims: i32) -> Result<usize> {
    usize::try_from(ndims).map_err(|_| error!(Dims, "ndims is {ndims}, which is negative"))
}

pub fn dims_create(_call: &mut Call, nnodes: i32, ndims: i32, out: Array<i32>) -> Result {
    let dims = out.read(dimensions(ndims)?)?;
    ensure!(nnodes > 0, Arg, "nnodes is {nnodes}, which is not positive");
    ensure!(dims.iter().all(|&len| len >= 0), Dims, "dims has a negative entry");
    let rest = dims
        .iter()
        .filter(|&&len| len > 0)
        .try_fold(nnodes, |rest, len| (rest % len == 0).then(|| rest / len));
    let factors = rest.and_then(|rest| {
        balanced_factors(rest as usize, dims.iter().filter(|&&len| len == 0).count())
    });
    let mut factors = factors
        .ok_or_else(|| error!(Dims, "dims {dims:?} cannot make a grid of {nnodes}"))?
        .into_iter();
    out.fill(
        dims.len(),
        dims.iter().map(|&len| if len > 0 { len } else { factors.next().unwrap_or(1) as i32 }),
    )
}

fn read_grid(
    parent: &Communicator,
    ndims: i32,
    dims: Array<i32>,
    periods: Array<i32>,
) -> Result<Grid> {
    let ndims = dimensions(ndims)?;
    let dims = dims.read(ndims)?;
    ensure!(
        dims.iter().all(|&len| len > 0),
        Dims,
        "dims {dims:?} has an entry that is not positive"
    );
    let axes = dims
        .iter()
        .zip(periods.read(ndims)?)
        .map(|(&len, periodic)| Axis { len: len as usize, periodic: periodic != 0 });
    let grid = Grid(axes.collect());
    ensure!(
        grid.size() <= parent.size(),
        Arg,
        "dims {dims:?} needs more than the communicator's {} ranks",
        parent.size()
    );
    Ok(grid)
}

/// The grid, and this process's rank in it.
fn grid(call: &Call, comm: Handle) -> Result<(&Grid, usize)> {
    let communicator = call.communicator(comm)?;
    match communicator.topology() {
        Some(Topology::Cartesian(grid)) => Ok((grid, communicator.rank())),
        _ => Err(error!(Topology, "comm has no Cartesian topology")),
    }
}

/// Lays `topology` over the ranks at `places`.
pub(super) fn give_topology(
    call: &mut Call,
    comm: Handle,
    places: impl IntoIterator<Item = usize>,
    topology: Topology,
    out: Pointer<i32>,
) -> Result {
    let parent = call.communicator(comm)?;
    let child =
        parent.restrict(parent.group().select(places)).map(|child| child.with_topology(topology));
    give_child(call, comm, child, out)
}

/// Ranks keep their order, and those beyond a topology of `size` are left out.
pub(super) fn mapped_rank(parent: &Communicator, size: usize) -> i32 {
    if parent.rank() < size { parent.rank() as i32 } else { MPI_UNDEFINED }
}

pub fn cart_create(
    call: &mut Call,
    comm: Handle,
    ndims: i32,
    dims: Array<i32>,
    periods: Array<i32>,
    _reorder: i32,
    out: Pointer<i32>,
) -> Result {
    let grid = read_grid(call.intracommunicator(comm)?, ndims, dims, periods)?;
    give_topology(call, comm, 0..grid.size(), Topology::Cartesian(grid), out)
}

pub fn cart_sub(call: &mut Call, comm: Handle, remain: Array<i32>, out: Pointer<i32>) -> Result {
    let (grid, rank) = grid(call, comm)?;
    let kept: Vec<_> = remain.first(grid.0.len())?.iter().map(|flag| flag != 0).collect();
    let (slice, members) = grid.slice(rank, &kept);
    give_topology(call, comm, members, Topology::Cartesian(slice), out)
}

pub fn cart_map(
    call: &mut Call,
    comm: Handle,
    ndims: i32,
    dims: Array<i32>,
    periods: Array<i32>,
    rank: Pointer<i32>,
) -> Result {
    let parent = call.intracommunicator(comm)?;
    rank.give(mapped_rank(parent, read_grid(parent, ndims, dims, periods)?.size()))
}

pub fn cartdim_get(call: &mut Call, comm: Handle, ndims: Pointer<i32>) -> Result {
    ndims.give(grid(call, comm)?.0.0.len() as i32)
}

pub fn cart_get(
    call: &mut Call,
    comm: Handle,
    maxdims: i32,
    dims: Array<i32>,
    periods: Array<i32>,
    coords: Array<i32>,
) -> Result {
    let (Grid(axes), rank) = grid(call, comm)?;
    let room = natural(maxdims, "maxdims")?;
    dims.fill(room, axes.iter().map(|axis| axis.len as i32))?;
    periods.fill(room, axes.iter().map(|axis| axis.periodic.into()))?;
    cart_coords(call, comm, rank as i32, maxdims, coords)
}

pub fn cart_coords(
    call: &mut Call,
    comm: Handle,
    rank: i32,
    maxdims: i32,
    coords: Array<i32>,
) -> Result {
    let (grid, _) = grid(call, comm)?;
    let (rank, ndims) = (arguments::rank(rank, grid.size(), "rank")?, grid.0.len());
    ensure!(
        natural(maxdims, "maxdims")? >= ndims,
        Arg,
        "maxdims is {maxdims}, but the grid has {ndims} dimensions"
    );
    coords.fill(ndims, (0..ndims).map(|axis| grid.coordinate(rank, axis) as i32))
}

pub fn cart_rank(call: &mut Call, comm: Handle, coords: Array<i32>, rank: Pointer<i32>) -> Result {
    let (Grid(axes), _) = grid(call, comm)?;
    let coords = coords.read(axes.len())?;
    let found = axes
        .iter()
        .zip(&coords)
        .try_fold(0, |rank, (axis, &at)| Some(rank * axis.len + axis.locate(at.into())?));
    rank.give(
        found.ok_or_else(|| error!(Arg, "coords {coords:?} is off the end of the grid"))? as i32
    )
}

pub fn cart_shift(
    call: &mut Call,
    comm: Handle,
    direction: i32,
    distance: i64,
    source: Pointer<i32>,
    dest: Pointer<i32>,
) -> Result {
    let (grid, rank) = grid(call, comm)?;
    ensure!(
        (direction as usize) < grid.0.len(),
        Arg,
        "direction is {direction}, but the grid has {} dimensions",
        grid.0.len()
    );
    let shifted = |distance| {
        grid.shift(rank, direction as usize, distance).map_or(MPI_PROC_NULL, |rank| rank as i32)
    };
    source.set(shifted(-distance));
    dest.give(shifted(distance))
}

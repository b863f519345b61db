//! Parts of multidimensional arrays, built one dimension at a time from the fastest-varying.

use std::rc::Rc;

use super::construct::finish;
use super::{Datatype, Member};
use crate::{Result, error};

/// The `len` indices from `start` of a dimension that has `size`.
#[derive(Clone, Copy, Debug)]
pub struct Slab {
    pub size: usize,
    pub start: usize,
    pub len: usize,
}

/// A dimension of `size` indices, dealt in blocks of `block` to `processes`, as `coordinate` sees it.
#[derive(Clone, Copy, Debug)]
pub struct Distribution {
    pub size: usize,
    pub block: usize,
    pub processes: usize,
    pub coordinate: usize,
}

impl Datatype {
    pub fn subarray(dimensions: &[Slab], element: &Rc<Datatype>) -> Result<Rc<Datatype>> {
        dimensions.iter().try_fold(element.clone(), |row, slab| {
            let whole = span(slab.size, &row)?;
            let member =
                Member { displacement: span(slab.start, &row)?, count: slab.len, datatype: row };
            dimension(vec![member], whole)
        })
    }

    pub fn distributed(
        dimensions: &[Distribution],
        element: &Rc<Datatype>,
    ) -> Result<Rc<Datatype>> {
        dimensions.iter().try_fold(
            element.clone(),
            |row, &Distribution { size, block, processes, coordinate }| {
                let first = block.saturating_mul(coordinate).min(size);
                let cycle = block.saturating_mul(processes).max(1);
                let (cycles, rest) = ((size - first) / cycle, (size - first) % cycle);
                let whole = span(size, &row)?;
                let repeated =
                    Datatype::strided(cycles, block, span(cycle.min(size), &row)?, &row)?;
                let members = vec![
                    Member { displacement: span(first, &row)?, count: 1, datatype: repeated },
                    Member {
                        displacement: span(size - rest, &row)?,
                        count: rest.min(block),
                        datatype: row,
                    },
                ];
                dimension(members, whole)
            },
        )
    }
}

fn span(count: usize, row: &Datatype) -> Result<isize> {
    (count as isize)
        .checked_mul(row.extent())
        .ok_or_else(|| error!(Arg, "the array's extent overflows 63 bits"))
}

fn dimension(members: Vec<Member>, extent: isize) -> Result<Rc<Datatype>> {
    finish(Datatype::list(members).and_then(|part| part.bounded(0, extent)))
}

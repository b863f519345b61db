//! The groups of arguments that describe a message's memory.

use std::rc::Rc;

use undying_runtime::collective::Items;
use undying_runtime::{Data, Datatype, Result, ensure};

use super::{Address, Array, Handle, Integers, count};
use crate::call::Call;

#[derive(Clone, Copy)]
pub struct Buffer {
    pub address: Address,
    pub count: i64,
    pub count_name: &'static str,
    pub datatype: Handle,
}

/// A block for each rank, with one datatype or with an array of them.
#[derive(Clone, Copy)]
pub struct Blocks<Types> {
    pub address: Address,
    pub counts: Integers,
    pub displacements: Integers,
    pub datatypes: Types,
}

/// A collective's buffer that holds a block for each rank.
pub trait Layout: Copy {
    fn address(self) -> Address;
    fn items(self, call: &Call, blocks: usize) -> Result<Items>;
}

/// `count` of `datatype`, `offset` bytes into the buffer at `address`.
#[inline(always)]
pub fn describe(
    address: Address,
    offset: isize,
    count: usize,
    datatype: &Rc<Datatype>,
) -> Result<Data> {
    let (name, origin) = (address.name, address.raw.wrapping_offset(offset));
    let bytes = count.saturating_mul(datatype.size());
    if bytes > 0 {
        ensure!(bytes <= isize::MAX as usize, Count, "{name} would hold more than 2^63 bytes");
        ensure!(!address.is_in_place(), Buffer, "{name} cannot be MPI_IN_PLACE here");
        // MPI_BOTTOM is null too, but then the datatype holds an address.
        ensure!(
            !origin.is_null() || datatype.true_lower_bound() != 0,
            Buffer,
            "{name} is a null pointer"
        );
    }
    // SAFETY: the entry point vouched for the buffer, and the standard makes the program keep it
    // until the operation completes.
    Ok(unsafe { Data::new(origin, count, datatype.clone()) })
}

impl Buffer {
    #[inline(always)]
    pub fn data(self, call: &Call) -> Result<Data> {
        describe(
            self.address,
            0,
            count(self.count, self.count_name)?,
            call.committed(self.datatype)?,
        )
    }

    /// The same count and datatype at another address.
    #[inline]
    pub fn at(self, address: Address) -> Buffer {
        Buffer { address, ..self }
    }
}

impl Layout for Buffer {
    #[inline]
    fn address(self) -> Address {
        self.address
    }

    #[inline(always)]
    fn items(self, call: &Call, blocks: usize) -> Result<Items> {
        let each = count(self.count, self.count_name)?;
        let whole =
            describe(self.address, 0, each.saturating_mul(blocks), call.committed(self.datatype)?)?;
        Ok(Items::Uniform { whole, each })
    }
}

impl Layout for Blocks<Handle> {
    fn address(self) -> Address {
        self.address
    }

    fn items(self, call: &Call, blocks: usize) -> Result<Items> {
        let datatype = call.committed(self.datatypes)?;
        let block = |index| {
            let offset = (self.displacements.get(index)? as isize).wrapping_mul(datatype.extent());
            describe(self.address, offset, self.counts.count(index)?, datatype)
        };
        (0..blocks).map(block).collect::<Result<_>>().map(Items::Listed)
    }
}

impl Layout for Blocks<Array<i32>> {
    fn address(self) -> Address {
        self.address
    }

    fn items(self, call: &Call, blocks: usize) -> Result<Items> {
        let datatypes = self.datatypes.first(blocks)?;
        let block = |index| {
            let count = self.counts.count(index)?;
            // Programs leave the datatype of an empty block null.
            let datatype = if count == 0 {
                Handle::new(crate::abi::MPI_BYTE, "")
            } else {
                datatypes.at(index).handle()
            };
            describe(
                self.address,
                self.displacements.get(index)? as isize,
                count,
                call.committed(datatype)?,
            )
        };
        (0..blocks).map(block).collect::<Result<_>>().map(Items::Listed)
    }
}

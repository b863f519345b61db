//! The portable `external32` representation: big-endian, with sizes fixed by the standard.

use std::slice;

use rustc_apfloat::ieee::{Quad, X87DoubleExtended};
use rustc_apfloat::{Float, FloatConvert};

use super::{Basic, Data, Number, Shape};

const _: () = assert!(cfg!(target_endian = "little"));

impl Data {
    pub fn external_bytes(&self) -> usize {
        self.count() * self.datatype().external_size
    }

    /// `into` must be [`Data::external_bytes`] long.
    pub fn pack_external(&self, mut into: &mut [u8]) {
        self.each_number(|address, basic| {
            // SAFETY: the number lies in the described memory.
            let native = unsafe { slice::from_raw_parts(address, basic.number.size()) };
            let mut bits = [0; 16];
            bits[..native.len()].copy_from_slice(native);
            let mut bits = u128::from_le_bytes(bits);
            if basic.number == Number::F80 {
                bits = recode::<X87DoubleExtended, Quad>(bits & ((1 << 80) - 1));
            }
            let field = into.split_off_mut(..basic.external).expect("the caller sized the buffer");
            field.copy_from_slice(&bits.to_be_bytes()[16 - basic.external..]);
        });
    }

    /// `from` must be [`Data::external_bytes`] long.
    pub fn unpack_external(&mut self, mut from: &[u8]) {
        self.each_number(|address, basic| {
            let field = from.split_off(..basic.external).expect("the caller sized the buffer");
            let negative = basic.number.is_signed_integer() && field[0] >= 0x80;
            let mut bits = [if negative { 0xff } else { 0 }; 16];
            bits[16 - field.len()..].copy_from_slice(field);
            let mut bits = u128::from_be_bytes(bits);
            if basic.number == Number::F80 {
                bits = recode::<Quad, X87DoubleExtended>(bits);
            }
            // SAFETY: the number lies in the described memory.
            let native = unsafe { slice::from_raw_parts_mut(address, basic.number.size()) };
            native.copy_from_slice(&bits.to_le_bytes()[..native.len()]);
        });
    }

    fn each_number(&self, mut visit: impl FnMut(*mut u8, Basic)) {
        let is_basic = |datatype: &super::Datatype| matches!(datatype.shape, Shape::Basic(_));
        self.datatype().rows(0, self.count(), is_basic, &mut |at, count, datatype| {
            if let Shape::Basic(basic) = datatype.shape {
                let row = self.origin().wrapping_offset(at);
                (0..count * basic.numbers)
                    .for_each(|index| visit(row.wrapping_add(index * basic.number.size()), basic));
            }
        });
    }
}

fn recode<From: FloatConvert<To>, To: Float>(bits: u128) -> u128 {
    From::from_bits(bits).convert(&mut false).value.to_bits()
}

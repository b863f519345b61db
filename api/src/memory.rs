//! How the program's slices and values are shown to the runtime.

use std::any::{TypeId, type_name};
use std::marker::PhantomData;

use bincode::Options;
use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;
use undying_runtime::{Data, Datatype, Element, Number};

use crate::error::ensure;
use crate::{Error, ErrorKind, Result};

/// What kind of number `T` is, if any. Reductions go by it, and `undying inspect` shows it.
#[inline]
pub fn element<T: Pod>() -> Option<Element> {
    macro_rules! find {
        ($($type:ty => $number:ident),*) => {$(
            if TypeId::of::<T>() == TypeId::of::<$type>() {
                return Some(Element::Number(Number::$number));
            }
        )*};
    }
    find!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, isize => I64, f32 => F32, f64 => F64);
    find!(u8 => U8, u16 => U16, u32 => U32, u64 => U64, usize => U64);
    None
}

/// A slice as the runtime sees it. Whoever passes `data` on must finish with it within `'a`.
pub struct Lent<'a> {
    pub data: Data,
    loan: PhantomData<&'a ()>,
}

impl<'a> Lent<'a> {
    /// For an area that is only read.
    pub fn input<T: Pod>(values: &'a [T]) -> Result<Lent<'a>> {
        Lent::new(values.as_ptr().cast_mut(), values.len())
    }

    pub fn output<T: Pod>(values: &'a mut [T]) -> Result<Lent<'a>> {
        Lent::new(values.as_mut_ptr(), values.len())
    }

    fn new<T: Pod>(start: *mut T, count: usize) -> Result<Lent<'a>> {
        let mut datatype = Datatype::predefined(element::<T>().unwrap_or(Element::Byte), None);
        if element::<T>().is_none() {
            datatype = Datatype::contiguous(size_of::<T>(), &datatype)?;
        }
        // SAFETY: it is a slice that is borrowed for `'a`, and any bytes are a valid `Pod`.
        Ok(Lent { data: unsafe { Data::new(start.cast(), count, datatype) }, loan: PhantomData })
    }
}

/// How many `T` a message holds.
pub fn count<T>(bytes: usize) -> Result<usize> {
    let (size, name) = (size_of::<T>(), type_name::<T>());
    ensure!(bytes.is_multiple_of(size), Encoding, "{bytes} bytes are no whole number of {name}");
    Ok(bytes.checked_div(size).unwrap_or(0))
}

pub fn zeroed<T: Pod>(count: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(count).map_err(|()| {
        Error::new(ErrorKind::System, format!("no memory for {count} of {}", type_name::<T>()))
    })
}

fn encoding() -> impl Options {
    bincode::options().with_fixint_encoding()
}

/// Replaces `bytes` with `value`.
#[inline]
pub fn encode_into<T: Serialize + ?Sized>(bytes: &mut Vec<u8>, value: &T) -> Result {
    bytes.clear();
    encoding().serialize_into(bytes, value).map_err(|error| {
        Error::new(
            ErrorKind::Encoding,
            format!("a {} cannot be encoded: {error}", type_name::<T>()),
        )
    })
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    encode_into(&mut bytes, value).map(|()| bytes)
}

#[inline]
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    encoding().deserialize(bytes).map_err(|error| {
        Error::new(ErrorKind::Encoding, format!("the message is no {}: {error}", type_name::<T>()))
    })
}

/// Unlike `bytemuck::cast_slice` it takes types of no size too.
#[inline]
pub fn bytes<T: Pod>(values: &[T]) -> &[u8] {
    bytemuck::try_cast_slice(values).unwrap_or_default()
}

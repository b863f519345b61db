//! How the program's slices are shown to the runtime.

use std::any::{TypeId, type_name};
use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use bytemuck::Pod;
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

/// Each is made once, since that costs as much as a small message.
#[inline]
pub fn datatype<T: Pod>() -> Rc<Datatype> {
    type Made = (TypeId, Rc<Datatype>);
    thread_local! {
        /// Never dropped, so that the destructor of another thread-local value may communicate.
        static MADE: ManuallyDrop<RefCell<Vec<Made>>> =
            const { ManuallyDrop::new(RefCell::new(Vec::new())) };
    }
    MADE.with(|made| {
        let mut made = made.borrow_mut();
        if let Some((_, known)) = made.iter().find(|(id, _)| *id == TypeId::of::<T>()) {
            return known.clone();
        }
        let new = make_datatype(element::<T>(), size_of::<T>());
        made.push((TypeId::of::<T>(), new.clone()));
        new
    })
}

#[cold]
fn make_datatype(element: Option<Element>, size: usize) -> Rc<Datatype> {
    match element {
        Some(number) => Datatype::predefined(number, None),
        None => Datatype::contiguous(size, &Datatype::predefined(Element::Byte, None))
            .expect("the size of a type fits an `isize`"),
    }
}

/// A slice as the runtime sees it. Whoever passes `data` on must finish with it within `'a`.
pub struct Lent<'a> {
    pub data: Data,
    loan: PhantomData<&'a ()>,
}

impl<'a> Lent<'a> {
    /// For an area that is only read.
    pub fn input<T: Pod>(values: &'a [T]) -> Lent<'a> {
        Lent::new(values.as_ptr().cast_mut(), values.len())
    }

    pub fn output<T: Pod>(values: &'a mut [T]) -> Lent<'a> {
        Lent::new(values.as_mut_ptr(), values.len())
    }

    fn new<T: Pod>(start: *mut T, count: usize) -> Lent<'a> {
        // SAFETY: it is a slice that is borrowed for `'a`, and any bytes are a valid `Pod`.
        Lent { data: unsafe { Data::new(start.cast(), count, datatype::<T>()) }, loan: PhantomData }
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

/// Unlike `bytemuck::cast_slice` it takes types of no size too.
#[inline]
pub fn bytes<T: Pod>(values: &[T]) -> &[u8] {
    bytemuck::try_cast_slice(values).unwrap_or_default()
}

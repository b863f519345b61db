//! Predefined datatypes, chosen by precision or by size.

use undying_runtime::{Datatype, Element, Number, Result, error};

use super::type_constructor::Recipe;
use crate::abi::*;
use crate::arguments::{Handle, Pointer};
use crate::call::Call;
use crate::state::Definition;

/// Fortran's kinds of real: decimal digits, decimal exponent range, representation.
const REALS: [(i32, i32, Number); 4] = [
    (6, 37, Number::F32),
    (15, 307, Number::F64),
    (18, 4931, Number::LONG_DOUBLE),
    (33, 4931, Number::F128),
];
/// Fortran's kinds of integer, by decimal range.
const INTEGERS: [(i32, Number); 5] =
    [(2, Number::I8), (4, Number::I16), (9, Number::I32), (18, Number::I64), (38, Number::I128)];

/// The same arguments always give the same handle, which is never freed.
fn intern(call: &mut Call, combiner: i32, arguments: &[i32], element: Element) -> i32 {
    let key = (combiner, [arguments[0], arguments[arguments.len() - 1]]);
    if let Some(&handle) = call.looked_up_types.get(&key) {
        return handle;
    }
    let mut recipe = Recipe::new(call, combiner);
    recipe.integers.extend(arguments);
    let definition =
        Definition { committed: true, ..recipe.define(Datatype::predefined(element, None)) };
    let handle = call.datatypes.insert(definition.into());
    call.datatypes.find_mut(handle).expect("it was just inserted").definition.permanent =
        Some(handle);
    call.looked_up_types.insert(key, handle);
    handle
}

/// `MPI_UNDEFINED` is negative, so every kind satisfies it.
fn real(precision: i32, range: i32) -> Result<Number> {
    let kind = REALS.iter().find(|kind| precision <= kind.0 && range <= kind.1);
    let kind = kind.filter(|_| (precision, range) != (MPI_UNDEFINED, MPI_UNDEFINED));
    kind.map(|kind| kind.2)
        .ok_or_else(|| error!(Arg, "no kind of real has p = {precision} and r = {range}"))
}

pub fn type_create_f90_integer(call: &mut Call, range: i32, newtype: Pointer<i32>) -> Result {
    let kind = INTEGERS
        .iter()
        .find(|kind| range <= kind.0)
        .ok_or_else(|| error!(Arg, "no kind of integer has r = {range}"))?;
    newtype.give(intern(call, MPI_COMBINER_F90_INTEGER, &[range], Element::Number(kind.1)))
}

pub fn type_create_f90_real(
    call: &mut Call,
    precision: i32,
    range: i32,
    newtype: Pointer<i32>,
) -> Result {
    newtype.give(intern(
        call,
        MPI_COMBINER_F90_REAL,
        &[precision, range],
        Element::Number(real(precision, range)?),
    ))
}

pub fn type_create_f90_complex(
    call: &mut Call,
    precision: i32,
    range: i32,
    newtype: Pointer<i32>,
) -> Result {
    newtype.give(intern(
        call,
        MPI_COMBINER_F90_COMPLEX,
        &[precision, range],
        Element::Complex(real(precision, range)?),
    ))
}

pub fn type_match_size(
    call: &mut Call,
    typeclass: i32,
    size: i32,
    datatype: Pointer<i32>,
) -> Result {
    let candidates: &[i32] = match typeclass {
        MPI_TYPECLASS_INTEGER => {
            &[MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8, MPI_INTEGER16]
        }
        MPI_TYPECLASS_REAL => &[MPI_REAL4, MPI_REAL8, MPI_REAL16],
        MPI_TYPECLASS_COMPLEX => &[MPI_COMPLEX8, MPI_COMPLEX16, MPI_COMPLEX32],
        _ => {
            return Err(error!(
                Arg,
                "typeclass is {typeclass}, which is no MPI_TYPECLASS_ constant"
            ));
        }
    };
    let fits = |raw: &&i32| {
        call.layout(Handle::new(**raw, "datatype"))
            .is_ok_and(|layout| layout.size() == size as usize)
    };
    datatype.give(
        *candidates
            .iter()
            .find(fits)
            .ok_or_else(|| error!(Arg, "size is {size}, which no type of this class has"))?,
    )
}

pub fn type_get_value_index(
    call: &mut Call,
    value: Handle,
    index: Handle,
    pair: Pointer<i32>,
) -> Result {
    call.layout(value)?;
    call.layout(index)?;
    pair.give(match (value.raw, index.raw) {
        (MPI_FLOAT, MPI_INT) => MPI_FLOAT_INT,
        (MPI_DOUBLE, MPI_INT) => MPI_DOUBLE_INT,
        (MPI_LONG_DOUBLE, MPI_INT) => MPI_LONG_DOUBLE_INT,
        (MPI_SHORT, MPI_INT) => MPI_SHORT_INT,
        (MPI_INT, MPI_INT) => MPI_2INT,
        (MPI_LONG, MPI_INT) => MPI_LONG_INT,
        (MPI_INTEGER, MPI_INTEGER) => MPI_2INTEGER,
        (MPI_REAL, MPI_REAL) => MPI_2REAL,
        (MPI_DOUBLE_PRECISION, MPI_DOUBLE_PRECISION) => MPI_2DOUBLE_PRECISION,
        _ => MPI_DATATYPE_NULL,
    })
}

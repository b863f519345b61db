//! A message's bytes, as the values that its datatype says they are.

use serde_json::{Value, json};
use undying_protocol::label::{Element, Number};

fn number_name(number: Number) -> &'static str {
    use Number::*;
    match number {
        I8 => "int8",
        I16 => "int16",
        I32 => "int32",
        I64 => "int64",
        I128 => "int128",
        U8 => "uint8",
        U16 => "uint16",
        U32 => "uint32",
        U64 => "uint64",
        F16 => "half",
        F32 => "float",
        F64 => "double",
        F80 => "long-double",
        F128 => "quad",
    }
}

/// A datatype that mixes several kinds of value has no element.
pub fn type_name(element: Option<Element>) -> String {
    match element {
        Some(Element::Number(Number::I8)) => "char".into(),
        Some(Element::Number(number)) => number_name(number).into(),
        Some(Element::Complex(number)) => format!("complex-{}", number_name(number)),
        Some(Element::Logical(_)) => "logical".into(),
        Some(Element::Byte) => "byte".into(),
        Some(Element::Opaque(Number::U8)) => "packed".into(),
        Some(Element::Opaque(_)) => "wchar".into(),
        Some(Element::Pair(value, index)) => {
            format!("{}+{}", number_name(value), number_name(index))
        }
        None => "mixed".into(),
    }
}

/// An IEEE number of any width, rounded to a double. The x87's format stores its leading bit.
fn widen(bits: u128, exponent_bits: u32, fraction_bits: u32, has_leading_bit: bool) -> f64 {
    let stored = fraction_bits + u32::from(has_leading_bit);
    let fraction = (bits & ((1 << fraction_bits) - 1)) as f64 / 2f64.powi(fraction_bits as i32);
    let (most, bias) = ((1 << exponent_bits) - 1, (1 << (exponent_bits - 1)) - 1);
    let magnitude = match (bits >> stored) as i32 & most {
        0 => fraction * 2f64.powi(1 - bias),
        exponent if exponent == most && fraction == 0.0 => f64::INFINITY,
        exponent if exponent == most => f64::NAN,
        exponent => (1.0 + fraction) * 2f64.powi(exponent - bias),
    };
    if bits >> (stored + exponent_bits) & 1 == 1 { -magnitude } else { magnitude }
}

/// What JSON's numbers cannot hold is a string.
fn number(kind: Number, bytes: &[u8]) -> Value {
    let bits = bytes.iter().rev().fold(0u128, |bits, &byte| bits << 8 | u128::from(byte));
    let spare = 128 - 8 * kind.size() as u32;
    let real = match kind {
        Number::I128 => return (bits as i128).to_string().into(),
        _ if kind.is_signed_integer() => return (((bits << spare) as i128 >> spare) as i64).into(),
        Number::F16 => widen(bits, 5, 10, false),
        // By way of its shortest digits, so that 0.1 stays 0.1.
        Number::F32 => f32::from_bits(bits as u32).to_string().parse().unwrap_or(f64::NAN),
        Number::F64 => f64::from_bits(bits as u64),
        Number::F80 => widen(bits, 15, 63, true),
        Number::F128 => widen(bits, 15, 112, false),
        _ => return (bits as u64).into(),
    };
    if real.is_finite() { real.into() } else { real.to_string().into() }
}

/// The whole values in `bytes`. `None` for a type that says nothing about them.
pub fn values(element: Option<Element>, bytes: &[u8]) -> Option<Vec<Value>> {
    let each = |size, decode: &dyn Fn(&[u8]) -> Value| {
        Some(bytes.chunks_exact(size).map(decode).collect())
    };
    let pairs = |first: Number, second: Number| {
        each(first.size() + second.size(), &|pair| {
            let (left, right) = pair.split_at(first.size());
            json!([number(first, left), number(second, right)])
        })
    };
    match element? {
        Element::Byte | Element::Opaque(Number::U8) => None,
        Element::Number(kind) | Element::Opaque(kind) => each(kind.size(), &|it| number(kind, it)),
        Element::Logical(kind) => each(kind.size(), &|it| it.iter().any(|&byte| byte != 0).into()),
        Element::Complex(kind) => pairs(kind, kind),
        Element::Pair(value, index) => pairs(value, index),
    }
}

/// Characters as a string, if they look like one: they may as well be small integers.
pub fn string(element: Option<Element>, bytes: &[u8]) -> Option<String> {
    let text =
        bytes.utf8_chunks().next().filter(|_| element == Some(Element::Number(Number::I8)))?;
    // The bytes that are shown may stop inside a character.
    let is_text = text.valid().len() + text.invalid().len() == bytes.len();
    let trimmed = text.valid().trim_end_matches('\0');
    let controls = trimmed.chars().filter(|it| it.is_control() && !it.is_whitespace()).count();
    (is_text && 4 * controls < trimmed.len()).then(|| trimmed.into())
}

pub fn hex(bytes: &[u8]) -> String {
    let digit = |value: u8| char::from(b"0123456789abcdef"[usize::from(value & 15)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(*byte)]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use Number::*;

    fn decode(element: Element, bytes: &[u8]) -> Value {
        values(Some(element), bytes).unwrap().into()
    }

    #[test]
    fn numbers_of_every_width_are_decoded() {
        assert_eq!(decode(Element::Number(I16), &[0xfe, 0xff, 1, 0, 9]), json!([-2, 1]));
        assert_eq!(decode(Element::Number(U64), &[0xff; 8]), json!([u64::MAX]));
        assert_eq!(decode(Element::Number(I128), &[0xff; 16]), json!(["-1"]));
        assert_eq!(decode(Element::Number(F16), &[0, 0xbe, 0, 0x7c]), json!([-1.5, "inf"]));
        assert_eq!(decode(Element::Number(F32), &0.1f32.to_le_bytes()), json!([0.1]));
        assert_eq!(decode(Element::Number(F64), &f64::NAN.to_le_bytes()), json!(["NaN"]));
        // The x87's padding holds anything.
        let extended = 0xabcd_4000_c000_0000_0000_0000u128;
        assert_eq!(decode(Element::Number(F80), &extended.to_le_bytes()), json!([3.0]));
        assert_eq!(
            decode(Element::Number(F128), &(0xc0008u128 << 108).to_le_bytes()),
            json!([-3.0])
        );
    }

    #[test]
    fn a_pair_is_packed_without_padding() {
        let bytes = [&2.5f64.to_le_bytes()[..], &7i32.to_le_bytes()].concat();
        assert_eq!(decode(Element::Pair(F64, I32), &bytes), json!([[2.5, 7]]));
    }

    #[test]
    fn characters_are_a_string_only_if_they_look_like_one() {
        let chars = Some(Element::Number(I8));
        assert_eq!(string(chars, b"hello\0\0").as_deref(), Some("hello"));
        assert_eq!(string(chars, &"aé".as_bytes()[..2]).as_deref(), Some("a"));
        assert_eq!(
            [&[1, 2, 3][..], &[0xff, 65], &[]].map(|it| string(chars, it)),
            [None, None, None]
        );
    }
}

use super::Predefined::*;
use super::*;
use crate::{Element, Number};

fn combine<T: Copy, const N: usize>(
    operation: Predefined,
    datatype: Rc<Datatype>,
    count: usize,
    mut left: [T; N],
    mut right: [T; N],
) -> [T; N] {
    // SAFETY: each test passes arrays that hold `count` of `datatype`.
    let describe = |array: &mut [T; N]| unsafe {
        Data::new(array.as_mut_ptr().cast(), count, datatype.clone())
    };
    Builtin::new(operation, &datatype)
        .unwrap()
        .combine(&describe(&mut left), &describe(&mut right));
    right
}

fn number(number: Number) -> Rc<Datatype> {
    Datatype::predefined(Element::Number(number), None)
}

#[test]
fn integers_wrap_and_keep_their_sign() {
    assert_eq!(combine(Sum, number(Number::I8), 2, [127i8, -3], [1, 1]), [-128, -2]);
    assert_eq!(combine(Max, number(Number::I8), 1, [-1i8], [1]), [1]);
    assert_eq!(combine(Max, number(Number::U8), 1, [255u8], [1]), [255]);
    assert_eq!(combine(LogicalXor, number(Number::I32), 2, [4, 0], [2, 8]), [0, 1]);
}

#[test]
fn complex_numbers_multiply() {
    let complex = Datatype::predefined(Element::Complex(Number::F64), None);
    assert_eq!(combine(Product, complex, 1, [1.0, 2.0], [3.0, 4.0]), [-5.0, 10.0]);
}

#[test]
fn extended_floats_keep_64_bits_and_ignore_padding() {
    let (one, epsilon, padding) =
        (0x3fff_8000_0000_0000_0000u128, 0x3fc0_8000_0000_0000_0000, 0xdead << 96);
    assert_eq!(combine(Sum, number(Number::F80), 1, [one | padding], [epsilon]), [one + 1]);
}

#[test]
fn a_tie_goes_to_the_lower_index() {
    let pair = Datatype::predefined(Element::Pair(Number::I32, Number::I32), None);
    assert_eq!(
        combine(MaxLocation, pair, 3, [5, 1, 5, 9, 7, 9], [5, 2, 5, 3, 6, 0]),
        [5, 1, 5, 3, 7, 9]
    );
}

#[test]
fn a_derived_type_is_combined_only_where_it_has_data() {
    let every_other = Datatype::strided(2, 1, 8, &number(Number::I32)).unwrap();
    assert_eq!(combine(Sum, every_other, 1, [1, 2, 3], [10, 20, 30]), [11, 20, 33]);
}

#[test]
fn an_operation_refuses_types_that_it_is_not_defined_on() {
    assert!(Builtin::new(BitAnd, &number(Number::F64)).is_err());
    assert!(Builtin::new(MinLocation, &number(Number::I32)).is_err());
    assert!(Builtin::new(Replace, &number(Number::I32)).is_err());
}

#[test]
fn a_merge_keeps_its_sides_and_can_be_written_again() {
    use undying_collectives::Side;
    use undying_protocol::Buffer;

    // Of two zeros, the maximum is the right one.
    let builtin = Builtin::new(Max, &number(Number::F64)).unwrap();
    for (len, side) in (0..70).flat_map(|len| [(len, Side::Left), (len, Side::Right)]) {
        let ours: Vec<f64> = (0..len).map(|index| (index % 3) as f64).collect();
        let (theirs, mut into) = ((-0f64).to_ne_bytes().repeat(len), vec![9f64; len + 1]);
        // SAFETY: both vectors hold `len` doubles, and outlive the merge.
        let mut merge = unsafe {
            Merge::new(builtin, side, ours.as_ptr().cast(), into.as_mut_ptr().cast(), 8 * len)
        };
        merge.write(0, &vec![0x7f; 8 * len]);
        let half = 8 * (len / 2);
        merge.write(0, &theirs[..half]);
        merge.write(half, &theirs[half..]);
        let wanted =
            ours.iter().map(|&it| if it == 0.0 && side == Side::Right { -0.0 } else { it });
        assert!(wanted.chain([9.0]).map(f64::to_bits).eq(into.into_iter().map(f64::to_bits)));
    }
}

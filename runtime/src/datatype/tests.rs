//! Checks random datatypes against their flattened type maps.

use std::rc::Rc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use undying_protocol::{Buffer, Payload};

use super::*;

/// A datatype, and the offset of each of its packed bytes.
#[derive(Clone, Debug)]
struct Sample(Rc<Datatype>, Vec<isize>);

impl Sample {
    fn basic(number: Number) -> Sample {
        Sample(
            Datatype::predefined(Element::Number(number), None),
            (0..number.size() as isize).collect(),
        )
    }

    fn repeated(&self, at: isize, count: usize) -> impl Iterator<Item = isize> {
        (0..count as isize).flat_map(move |index| {
            self.1.iter().map(move |byte| at + index * self.0.extent() + byte)
        })
    }
}

fn samples() -> impl Strategy<Value = Sample> {
    let basic = prop::sample::select(vec![Number::U8, Number::I16, Number::F32, Number::F64])
        .prop_map(Sample::basic);
    basic.prop_recursive(3, 16, 3, |inner| {
        prop_oneof![
            (0..4usize, 0..4usize, -4..8isize, inner.clone()).prop_map(
                |(count, length, stride, child)| {
                    let stride = stride * child.0.extent();
                    let bytes = (0..count as isize)
                        .flat_map(|block| child.repeated(block * stride, length))
                        .collect();
                    Sample(Datatype::strided(count, length, stride, &child.0).unwrap(), bytes)
                }
            ),
            prop::collection::vec((-8..16isize, 0..3usize, inner.clone()), 0..4).prop_map(
                |members| {
                    let bytes = members
                        .iter()
                        .flat_map(|(at, count, child)| child.repeated(*at, *count))
                        .collect();
                    let members = members.into_iter().map(|(displacement, count, child)| Member {
                        displacement,
                        count,
                        datatype: child.0,
                    });
                    Sample(Datatype::structure(members.collect()).unwrap(), bytes)
                }
            ),
            (-8..8isize, -8..24isize, inner).prop_map(|(lower, extent, child)| Sample(
                Datatype::resized(&child.0, lower, extent).unwrap(),
                child.1
            )),
        ]
    })
}

fn describe<T>(memory: &mut [T], origin: isize, count: usize, datatype: &Rc<Datatype>) -> Data {
    // SAFETY: each test keeps its memory alive, and large enough for the datatype.
    unsafe {
        Data::new(memory.as_mut_ptr().cast::<u8>().wrapping_offset(origin), count, datatype.clone())
    }
}

fn offsets(datatype: &Datatype) -> Vec<isize> {
    let mut offsets = Vec::new();
    datatype.runs(0, 0, datatype.size(), &mut |runs| {
        offsets.extend(runs.starts().flat_map(|at| at..at + runs.len as isize))
    });
    offsets
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_range_is_gathered_and_scattered(sample in samples(), count in 1..4usize, a: usize, b: usize) {
        let bytes: Vec<_> = sample.repeated(0, count).collect();
        prop_assert_eq!(bytes.len(), count * sample.0.size());
        let (Some(&low), Some(&high)) = (bytes.iter().min(), bytes.iter().max()) else { return Ok(()) };
        prop_assert_eq!(sample.0.footprint(count), (low, high + 1));

        let start = a % bytes.len();
        let range = &bytes[start..=start + b % (bytes.len() - start)];
        let mut memory: Vec<u8> = (low..=high).map(|at| at.rem_euclid(251) as u8 + 1).collect();
        let mut packed = vec![0; range.len()];
        describe(&mut memory, -low, count, &sample.0).read(start, &mut packed);
        prop_assert!(range.iter().map(|at| memory[(at - low) as usize]).eq(packed.iter().copied()));

        let (mut scattered, mut expected) = (vec![0; memory.len()], vec![0; memory.len()]);
        describe(&mut scattered, -low, count, &sample.0).write(start, &packed);
        range.iter().zip(packed).for_each(|(at, byte)| expected[(at - low) as usize] = byte);
        prop_assert_eq!(scattered, expected);
    }

    #[test]
    fn values_and_bytes_convert_both_ways(sample in samples(), values in 0..40usize) {
        if let Some(bytes) = sample.0.bytes_of(values) {
            prop_assert_eq!(sample.0.basics_in(bytes), Some(values));
        } else {
            prop_assert_eq!(sample.0.size(), 0);
        }
    }
}

#[test]
fn pairs_are_padded_like_c_structs() {
    let pair = Datatype::predefined(Element::Pair(Number::F64, Number::I32), None);
    assert_eq!((pair.size(), pair.extent(), pair.true_extent()), (12, 16, 12));
    assert_eq!(
        offsets(&Datatype::predefined(Element::Pair(Number::I16, Number::I32), None)),
        [0, 1, 4, 5, 6, 7]
    );
    assert_eq!((pair.basics_in(20), pair.basics_in(21)), (Some(3), None));
}

#[test]
fn array_parts_pick_the_right_indices() {
    let byte = Sample::basic(Number::U8).0;
    let slabs = [Slab { size: 4, start: 1, len: 2 }, Slab { size: 3, start: 1, len: 2 }];
    let subarray = Datatype::subarray(&slabs, &byte).unwrap();
    assert_eq!((offsets(&subarray), subarray.extent()), (vec![5, 6, 9, 10], 12));

    for (size, block, processes) in [(11, 2, 3), (10, 4, 3), (3, 2, 4), (12, 2, 3), (7, 7, 1)] {
        for coordinate in 0..processes {
            let part = Datatype::distributed(
                &[Distribution { size, block, processes, coordinate }],
                &byte,
            )
            .unwrap();
            let owned = (0..size).filter(|index| index / block % processes == coordinate);
            assert_eq!(offsets(&part), owned.map(|index| index as isize).collect::<Vec<_>>());
            assert_eq!(part.extent(), size as isize);
        }
    }
}

#[test]
fn a_huge_type_is_reached_anywhere_at_once_and_overflow_is_refused() {
    let double = Sample::basic(Number::F64).0;
    let huge = Datatype::strided(1 << 50, 1, 16, &double).unwrap();
    let mut runs = Vec::new();
    huge.runs(0, huge.size() - 4, 4, &mut |found| {
        runs.extend(found.starts().map(|at| (at, found.len)))
    });
    assert_eq!(runs, [((1 << 54) - 12, 4)]);
    assert!(Datatype::contiguous(1 << 20, &huge).is_err());
}

#[test]
fn external32_is_big_endian_and_narrows_longs() {
    let long = Datatype::predefined(Element::Number(Number::I64), Some(4));
    let (mut packed, mut back) = ([0; 8], [0i64; 2]);
    describe(&mut [258i64, -2], 0, 2, &long).pack_external(&mut packed);
    assert_eq!(packed, [0, 0, 1, 2, 255, 255, 255, 254]);
    describe(&mut back, 0, 2, &long).unpack_external(&packed);
    assert_eq!(back, [258, -2]);

    let (one_and_a_half, mut quad) = (0x3fff_c000_0000_0000_0000u128, [0; 16]);
    let extended = Datatype::predefined(Element::Number(Number::F80), None);
    describe(&mut [one_and_a_half], 0, 1, &extended).pack_external(&mut quad);
    assert_eq!(u128::from_be_bytes(quad), 0x3fff_8000 << 96);
}

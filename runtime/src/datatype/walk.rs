//! Traversals of a datatype's tree. They compute offsets and touch no memory.

use super::{Datatype, Shape};

/// `count` runs of `len` bytes, `stride` apart. The first is `at` from the array's origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Runs {
    pub at: isize,
    pub len: usize,
    pub count: usize,
    pub stride: isize,
}

impl Runs {
    #[inline(always)]
    pub fn one(at: isize, len: usize) -> Runs {
        Runs { at, len, count: 1, stride: 0 }
    }

    #[inline(always)]
    pub fn starts(self) -> impl Iterator<Item = isize> {
        (0..self.count).map(move |index| self.at + index as isize * self.stride)
    }
}

impl Datatype {
    /// Visits the runs that hold the `len` packed bytes from `skip` of an array of these at `origin`.
    /// Finding the first takes a division or a binary search at each level of the tree.
    #[inline]
    pub(super) fn runs(
        &self,
        origin: isize,
        skip: usize,
        len: usize,
        visit: &mut impl FnMut(Runs),
    ) {
        if len == 0 {
            return;
        }
        if self.dense && (self.extent() == self.size as isize || skip + len <= self.size) {
            visit(Runs::one(origin + self.true_lower + skip as isize, len));
        } else {
            self.scattered_runs(origin, skip, len, visit);
        }
    }

    fn scattered_runs(&self, origin: isize, skip: usize, len: usize, visit: &mut impl FnMut(Runs)) {
        if self.dense {
            return even_runs(origin + self.true_lower, self.extent(), self.size, skip, len, visit);
        }
        pieces(origin, self.extent(), self.size, skip, len, |origin, skip, len| {
            match &self.shape {
                Shape::Basic(_) => unreachable!("a basic type is dense"),
                Shape::Strided { length, stride, child, .. } if child.is_run(*length) => even_runs(
                    origin + child.true_lower,
                    *stride,
                    length * child.size,
                    skip,
                    len,
                    visit,
                ),
                Shape::Strided { length, stride, child, .. } => {
                    pieces(origin, *stride, length * child.size, skip, len, |origin, skip, len| {
                        child.runs(origin, skip, len, visit)
                    })
                }
                Shape::Listed(blocks) => {
                    let first = if skip == 0 {
                        0
                    } else {
                        blocks.partition_point(|block| block.offset <= skip) - 1
                    };
                    let end = skip + len;
                    for block in blocks[first..].iter().take_while(|block| block.offset < end) {
                        let member = &block.member;
                        let from = skip.saturating_sub(block.offset);
                        let to = (member.count * member.datatype.size).min(end - block.offset);
                        member.datatype.runs(origin + member.displacement, from, to - from, visit);
                    }
                }
            }
        });
    }

    /// Visits in order, as (offset, count, type), the rows of the outermost types that are `wanted`
    /// in `count` of these at `origin`. Every basic type must be wanted.
    pub(super) fn rows(
        &self,
        origin: isize,
        count: usize,
        wanted: fn(&Datatype) -> bool,
        visit: &mut impl FnMut(isize, usize, &Datatype),
    ) {
        if wanted(self) {
            return visit(origin, count, self);
        }
        for origin in (0..count as isize).map(|index| origin + index * self.extent()) {
            match &self.shape {
                Shape::Basic(_) => unreachable!("every basic type is wanted"),
                Shape::Strided { count, length, stride, child } => {
                    for block in 0..*count as isize {
                        child.rows(origin + block * stride, *length, wanted, visit);
                    }
                }
                Shape::Listed(blocks) => {
                    for member in blocks.iter().map(|block| &block.member) {
                        member.datatype.rows(
                            origin + member.displacement,
                            member.count,
                            wanted,
                            visit,
                        );
                    }
                }
            }
        }
    }

    /// Visits, as (offset, count), the rows of elements in `count` of these.
    pub(crate) fn element_rows(&self, count: usize, mut visit: impl FnMut(isize, usize)) {
        self.rows(0, count, |datatype| datatype.atomic, &mut |at, count, _| visit(at, count));
    }
}

/// Like [`pieces`] for items that are runs. All the whole ones make one visit.
#[inline]
fn even_runs(
    origin: isize,
    stride: isize,
    size: usize,
    skip: usize,
    len: usize,
    visit: &mut impl FnMut(Runs),
) {
    let (index, skip) = if skip < size { (0, skip) } else { (skip / size, skip % size) };
    let (mut at, mut len) = (origin + index as isize * stride, len);
    if skip > 0 {
        let head = len.min(size - skip);
        visit(Runs::one(at + skip as isize, head));
        (at, len) = (at.wrapping_add(stride), len - head);
    }
    let (count, tail) = (len / size, len % size);
    if count > 0 {
        visit(Runs { at, len: size, count, stride });
    }
    if tail > 0 {
        visit(Runs::one(at + count as isize * stride, tail));
    }
}

/// Splits the packed range of `len` bytes from `skip` among items of `size` packed bytes that lie
/// `stride` apart, and visits each as (its origin, bytes to skip in it, bytes to take).
#[inline]
fn pieces(
    origin: isize,
    stride: isize,
    size: usize,
    skip: usize,
    mut len: usize,
    mut visit: impl FnMut(isize, usize, usize),
) {
    let (index, mut skip) = if skip < size { (0, skip) } else { (skip / size, skip % size) };
    let mut origin = origin + index as isize * stride;
    while len > 0 {
        let taken = len.min(size - skip);
        visit(origin, skip, taken);
        (origin, skip, len) = (origin.wrapping_add(stride), 0, len - taken);
    }
}

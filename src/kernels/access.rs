//! Index arithmetic: from the row-major index of an element being computed to a position in memory.

use smallvec::{SmallVec, smallvec};

use crate::graph::{Dim, Size, Sizes, Slot, Values, View, coalesce};

/// Layouts applied one after another, each taking a row-major index to the next. With none, it is the identity.
///
/// Reading through a view of a value that is never stored composes two accesses. They usually merge into one layout;
/// where they don't, the kernel divides once more, so any view can be fused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Access(pub(super) Vec<Link>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Link {
    /// Sizes and strides, coalesced.
    pub dims: SmallVec<[Dim; 4]>,
    pub offset: Offset,
}

/// A sum of multiples of run-time words, and of a size.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Offset {
    pub terms: Vec<(Slot, Size)>,
    pub fixed: Size,
    /// Whether the sum is known to be a multiple of four.
    pub aligned: bool,
}

/// Where an access sends four neighbouring indices, the first of which is a multiple of four.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quad {
    /// To four neighbours, the first of which is a multiple of four.
    Adjacent,
    Same,
    Scattered,
}

impl Offset {
    pub fn of(view: &View) -> Offset {
        Offset {
            terms: view.offset.map(|slot| (slot, Size::ONE)).into_iter().collect(),
            fixed: Size::ZERO,
            aligned: view.aligned,
        }
    }

    pub fn is_zero(&self) -> bool {
        self.terms.is_empty() && self.fixed == 0
    }

    pub fn evaluate(&self, words: &[u32], values: &Values) -> u32 {
        let term = |&(slot, factor): &(Slot, Size)| words[slot].wrapping_mul(values.get(factor) as u32);
        self.terms.iter().map(term).fold(values.get(self.fixed) as u32, u32::wrapping_add)
    }
}

impl Access {
    pub fn of(view: &View) -> Access {
        let mut access = Access::default();
        access.push(Link { dims: coalesce(view.dims()), offset: Offset::of(view) });
        access
    }

    /// That of the elements of `view` whose first coordinate is `part`.
    pub fn of_part(view: &View, part: usize) -> Access {
        let (mut access, fixed) = (Access::default(), view.strides[0] * part);
        let offset = Offset { fixed, aligned: view.aligned && fixed.is_multiple_of(4), ..Offset::of(view) };
        access.push(Link { dims: coalesce(view.dims().skip(1)), offset });
        access
    }

    pub fn is_identity(&self) -> bool {
        self.0.is_empty()
    }

    /// This access, followed by `next`.
    pub fn then(&self, next: &Access) -> Access {
        let mut access = self.clone();
        next.0.iter().for_each(|link| access.push(link.clone()));
        access
    }

    /// What composing views has added to it, measured in steps: links, each with its divisions, and offset terms.
    pub(super) fn growth(&self) -> usize {
        const LINK_STEPS: usize = 6;
        let terms: usize = self.0.iter().map(|link| link.offset.terms.len().saturating_sub(1)).sum();
        LINK_STEPS * self.0.len().saturating_sub(1) + terms
    }

    /// Roughly, the arithmetic instructions that it takes for each element.
    pub(super) fn cost(&self) -> usize {
        let divisions: usize = self.0.iter().map(|link| link.dims.len().saturating_sub(1)).sum();
        if self.quad() == Quad::Scattered { 16 + 8 * divisions } else { 2 * divisions }
    }

    /// The most distinct positions that `count` indices can reach.
    pub fn reach(&self, count: Size) -> Size {
        let distinct = |link: &Link| link.dims.iter().filter(|dim| dim.1 != 0).map(|dim| dim.0).product::<Size>();
        self.0.iter().map(distinct).fold(count, Size::min)
    }

    pub(super) fn quad(&self) -> Quad {
        self.0.iter().map(Link::quad).find(|&quad| quad != Quad::Adjacent).unwrap_or(Quad::Adjacent)
    }

    fn push(&mut self, mut link: Link) {
        if let Some(merged) = self.0.last().and_then(|last| last.merge(&link)) {
            self.0.pop();
            link = merged;
        }
        // Without dimensions there is one index, 0, which stays 0.
        let is_identity = link.offset.is_zero() && link.dims.len() <= 1 && link.dims.iter().all(|dim| dim.1 == 1);
        if !is_identity {
            self.0.push(link);
        }
    }
}

impl Link {
    /// One link that does the work of `self` and then `next`, if there is one for every offset.
    fn merge(&self, next: &Link) -> Option<Link> {
        let mut offset = next.offset.clone();
        if let [] | [_] = next.dims[..] {
            let factor = next.dims.first().map_or(Size::ZERO, |dim| dim.1);
            if factor != 0 {
                offset.terms.extend(self.offset.terms.iter().map(|&(slot, own)| (slot, own * factor)));
                offset.fixed = offset.fixed + self.offset.fixed * factor;
                offset.aligned &= self.offset.aligned || factor % 4 == 0;
            }
            return Some(Link {
                dims: coalesce(self.dims.iter().map(|&(size, stride)| (size, stride * factor))),
                offset,
            });
        }
        if !self.offset.is_zero() {
            return None;
        }

        // Each of our dimensions must walk along `next`'s dimensions without a carry from one into another.
        let mut furthest: Sizes = smallvec![Size::ZERO; next.dims.len()];
        let mut dims: SmallVec<[Dim; 4]> = SmallVec::new();
        for &(mut size, stride) in self.dims.iter().rev() {
            if stride < 0 {
                return None;
            }
            let mut step = stride;
            for (&(extent, next_stride), furthest) in next.dims.iter().zip(&mut furthest).rev() {
                if step == 0 || size == 1 {
                    break;
                }
                if step < extent {
                    let taken = if (size - 1) * step < extent { size } else { extent / step };
                    *furthest = *furthest + (taken - 1) * step;
                    if size % taken != 0 || *furthest >= extent {
                        return None;
                    }
                    dims.push((taken, step * next_stride));
                    (size, step) = (size / taken, step * taken);
                }
                if size > 1 && step % extent != 0 {
                    return None;
                }
                step = step / extent;
            }
            if stride != 0 && size > 1 {
                return None;
            }
            dims.push((size, Size::ZERO));
        }
        Some(Link { dims: coalesce(dims.into_iter().rev()), offset })
    }

    fn quad(&self) -> Quad {
        let Some((&(size, stride), outer)) = self.dims.split_last() else { return Quad::Same };
        let is_whole = || outer.is_empty() || size % 4 == 0;
        if stride == 0 && is_whole() {
            Quad::Same
        } else if stride == 1 && self.offset.aligned && is_whole() && outer.iter().all(|dim| dim.1 % 4 == 0) {
            Quad::Adjacent
        } else {
            Quad::Scattered
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(dims: &[(usize, usize)]) -> View {
        let (shape, strides) = dims.iter().map(|&(size, stride)| (Size::from(size), Size::from(stride))).unzip();
        View { shape, strides, offset: None, aligned: true }
    }

    fn locate(dims: &[(usize, usize)], mut index: usize) -> usize {
        let term = |&(size, stride): &(usize, usize)| {
            let digit = index % size;
            index /= size;
            digit * stride
        };
        dims.iter().rev().map(term).sum()
    }

    #[test]
    fn composition_reaches_the_same_positions_as_its_parts() {
        let inners = [&[(4, 1), (6, 4)][..], &[(2, 0), (3, 5), (4, 1)], &[(24, 3)], &[(3, 40), (2, 1), (4, 7)]];
        let (mut merged, mut chained) = (0, 0);
        for inner in inners {
            for code in 0..8 * 13 * 12 * 5 {
                let outer = [(code % 8 + 1, code / 8 % 13), (code / 104 % 12 + 1, code / 1248)];
                let count = outer[0].0 * outer[1].0;
                if locate(&outer, count - 1) >= 24 {
                    continue;
                }
                let access = Access::of(&view(&outer)).then(&Access::of(&view(inner)));
                *(if access.0.len() > 1 { &mut chained } else { &mut merged }) += 1;
                for index in 0..count {
                    let dims =
                        |link: &Link| link.dims.iter().map(|dim| (dim.0.fixed(), dim.1.fixed())).collect::<Vec<_>>();
                    let got = access.0.iter().fold(index, |index, link| locate(&dims(link), index));
                    assert_eq!(got, locate(inner, locate(&outer, index)), "{outer:?} into {inner:?}");
                }
            }
        }
        assert!(merged > 1000 && chained > 1000, "{merged} merged, {chained} chained");
    }

    #[test]
    fn two_transposes_cancel() {
        let there = Access::of(&view(&[(4, 1), (6, 4)]));
        assert!(Access::of(&view(&[(6, 1), (4, 6)])).then(&there).is_identity());
    }
}

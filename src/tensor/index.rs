//! Python's subscripts: `x.slice(s![.., 1..3, -1])`.

use std::ops::{Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use super::args::Int;
use super::{Tensor, op};
use crate::error::{Result, ensure, invalid};
use crate::layout::{Layout, wrap};

/// One part of a subscript. [`s!`](crate::s) makes them from integers, ranges, [`NewAxis`] and [`Ellipsis`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Index {
    part: Subscript,
    step: isize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Subscript {
    At(isize),
    Range(isize, isize),
    NewAxis,
    Ellipsis,
}

/// In a subscript, adds a dimension of size 1, like Python's `None`.
#[derive(Clone, Copy, Debug)]
pub struct NewAxis;

/// In a subscript, stands for all the dimensions that the other parts don't name, like Python's `...`.
#[derive(Clone, Copy, Debug)]
pub struct Ellipsis;

/// A subscript for [`Tensor::slice`]. Negative numbers count from the end, and `range;step` takes every `step`-th.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let x = Tensor::zeros([4, 5, 6], &device)?;
/// assert_eq!(x.slice(s![1..-1, ..;2, -1])?.shape(), [2, 3]); // x[1:-1, ::2, -1]
/// assert_eq!(x.slice(s![Ellipsis, NewAxis, ..2])?.shape(), [4, 5, 1, 2]); // x[..., None, :2]
/// # Ok::<(), Error>(())
/// ```
#[macro_export]
macro_rules! s {
    ($($part:expr $(; $step:expr)?),* $(,)?) => {{
        #[allow(clippy::reversed_empty_ranges)]
        let parts = [$($crate::Index::from($part)$(.step($step))?),*];
        parts
    }};
}

impl Index {
    /// Takes every `step`-th element of a range.
    #[must_use]
    pub fn step(self, step: isize) -> Index {
        Index { step, ..self }
    }

    fn of(part: Subscript) -> Index {
        Index { part, step: 1 }
    }

    fn range<T: Int>(range: impl RangeBounds<T>) -> Index {
        let start = if let Bound::Included(start) = range.start_bound() { start.get() } else { 0 };
        let end = match range.end_bound() {
            Bound::Excluded(end) => end.get(),
            Bound::Included(end) if end.get() != -1 => end.get().saturating_add(1),
            _ => isize::MAX,
        };
        Index::of(Subscript::Range(start, end))
    }
}

macro_rules! ranges {
    ($($range:ident),*) => {$(
        impl<T: Int> From<$range<T>> for Index {
            fn from(range: $range<T>) -> Index {
                Index::range(range)
            }
        }
    )*};
}

ranges!(Range, RangeFrom, RangeTo, RangeInclusive, RangeToInclusive);

impl<T: Int> From<T> for Index {
    fn from(index: T) -> Index {
        Index::of(Subscript::At(index.get()))
    }
}

impl From<RangeFull> for Index {
    fn from(range: RangeFull) -> Index {
        Index::range::<isize>(range)
    }
}

impl From<NewAxis> for Index {
    fn from(_: NewAxis) -> Index {
        Index::of(Subscript::NewAxis)
    }
}

impl From<Ellipsis> for Index {
    fn from(_: Ellipsis) -> Index {
        Index::of(Subscript::Ellipsis)
    }
}

impl Tensor {
    /// The view that a subscript selects. See [`s!`](crate::s). As in Python, a range is cut to the dimension.
    ///
    /// To assign to it, write through it: `x.slice(s![0])?.copy_(&row)?`.
    #[track_caller]
    pub fn slice(&self, parts: impl AsRef<[Index]>) -> Result<Tensor> {
        op("slice", || self.view_by(|layout| subscript(layout, parts.as_ref())))
    }
}

fn subscript(mut layout: Layout, parts: &[Index]) -> Result<Layout> {
    let shape = layout.shape.clone();
    let named = parts.iter().filter(|index| matches!(index.part, Subscript::At(_) | Subscript::Range(..))).count();
    ensure!(named <= shape.len(), "{named} indices are too many for shape {shape:?}");
    ensure!(
        parts.iter().filter(|index| index.part == Subscript::Ellipsis).count() <= 1,
        "a subscript can have only one Ellipsis"
    );
    let mut dim = 0;
    for &Index { part, step } in parts {
        ensure!(step > 0, "a step must be positive, not {step}: flip reverses a dimension");
        ensure!(step == 1 || matches!(part, Subscript::Range(..)), "only a range can have a step");
        match part {
            Subscript::At(index) => {
                let size = layout.shape[dim];
                let outside =
                    || invalid!("index {index} is out of range for a dimension of size {size}, in shape {shape:?}");
                layout = layout.select(dim, wrap(index, size).ok_or_else(outside)?);
            }
            Subscript::Range(start, end) => {
                let size = layout.shape[dim] as isize;
                let [start, end] = [start, end].map(|at| (if at < 0 { at + size } else { at }).clamp(0, size) as usize);
                layout = layout.slice(dim, start, end.saturating_sub(start).div_ceil(step as usize), step as usize);
                dim += 1;
            }
            Subscript::NewAxis => {
                layout = layout.unsqueeze(dim);
                dim += 1;
            }
            Subscript::Ellipsis => dim += shape.len() - named,
        }
    }
    Ok(layout)
}

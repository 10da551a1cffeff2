//! Shapes, and strided layouts over a flat run of elements.
//!
//! A layout's methods take dimensions that are already in range; the functions here check what users pass.

use smallvec::SmallVec;

use crate::error::{Result, ensure, invalid};

pub(crate) const MAX_RANK: usize = 8;
/// Kernels count elements in 32 bits.
pub(crate) const MAX_ELEMENTS: usize = i32::MAX as usize;

pub(crate) type Shape = SmallVec<[usize; 4]>;
pub(crate) type Strides = SmallVec<[isize; 4]>;

/// Element `[i, j, ..]` lives at `offset + i * strides[0] + j * strides[1] + ..`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub shape: Shape,
    pub strides: Strides,
    pub offset: usize,
}

/// `SmallVec`'s own constructors loop or call `memcpy`. Every op makes several of these, so the usual lengths do neither.
#[inline(always)]
fn tabulate<T: Copy + Default>(len: usize, item: impl Fn(usize) -> T) -> SmallVec<[T; 4]> {
    if len > 4 {
        return (0..len).map(item).collect();
    }
    let item = |index| if index < len { item(index) } else { T::default() };
    SmallVec::from_buf_and_len([item(0), item(1), item(2), item(3)], len)
}

/// A shape or strides with these items.
#[inline(always)]
pub(crate) fn copied<T: Copy + Default>(items: &[T]) -> SmallVec<[T; 4]> {
    tabulate(items.len(), |index| items[index])
}

/// The number of elements in `shape`.
pub(crate) fn numel(shape: &[usize]) -> usize {
    shape.iter().product()
}

impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Layout {
        Layout { shape: copied(&self.shape), strides: copied(&self.strides), offset: self.offset }
    }
}

impl Layout {
    /// The row-major layout of `shape`.
    #[inline]
    pub fn dense(shape: &[usize]) -> Layout {
        let mut strides: Strides = tabulate(shape.len(), |_| 0);
        let mut step = 1;
        for (stride, &size) in strides.iter_mut().zip(shape).rev() {
            *stride = step;
            step *= size.max(1) as isize;
        }
        Layout { shape: copied(shape), strides, offset: 0 }
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    #[inline]
    pub fn numel(&self) -> usize {
        numel(&self.shape)
    }

    /// Each dimension's size and stride, outermost first.
    #[inline]
    pub fn dims(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Whether the elements are adjacent and in row-major order.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let mut step = 1;
        let in_order = self.dims().rev().all(|(size, stride)| {
            let fits = size == 1 || stride == step;
            step *= size as isize;
            fits
        });
        in_order || self.numel() == 0
    }

    /// Whether this is all of `len` elements, in their order.
    #[inline]
    pub fn is_whole(&self, len: usize) -> bool {
        self.numel() == len && self.is_contiguous()
    }

    /// The distance from the first element to one past the last, for strides that aren't negative.
    #[inline]
    pub fn span(&self) -> usize {
        if self.numel() == 0 {
            return 0;
        }
        1 + self.dims().map(|(size, stride)| (size - 1) * stride.max(0) as usize).sum::<usize>()
    }

    /// The dimensions along which one element repeats.
    pub fn expanded_dims(&self) -> Shape {
        (0..self.rank()).filter(|&d| self.strides[d] == 0 && self.shape[d] > 1).collect()
    }

    /// Whether two elements may share a position.
    pub fn overlaps(&self) -> bool {
        self.overlap().is_some()
    }

    /// A dimension whose stride doesn't clear those with smaller strides, and how many of its steps would.
    pub fn overlap(&self) -> Option<(usize, usize)> {
        if self.is_contiguous() {
            return None;
        }
        let mut reach = 0;
        for dim in self.memory_order().into_iter().rev().filter(|&dim| self.shape[dim] > 1) {
            let stride = self.strides[dim].unsigned_abs();
            if stride <= reach {
                return Some((dim, reach.checked_div(stride).map_or(self.shape[dim], |steps| steps + 1)));
            }
            reach += stride * (self.shape[dim] - 1);
        }
        None
    }

    /// The dimensions from the largest stride to the smallest.
    pub fn memory_order(&self) -> Shape {
        let mut order: Shape = (0..self.rank()).collect();
        order.sort_by_key(|&d| std::cmp::Reverse(self.strides[d]));
        order
    }

    pub fn permute(&self, order: &[usize]) -> Layout {
        let shape = order.iter().map(|&d| self.shape[d]).collect();
        Layout { shape, strides: order.iter().map(|&d| self.strides[d]).collect(), offset: self.offset }
    }

    pub fn transpose(mut self, a: usize, b: usize) -> Layout {
        self.shape.swap(a, b);
        self.strides.swap(a, b);
        self
    }

    /// Keeps `count` elements of `dim`, from `start`, `step` apart.
    pub fn slice(mut self, dim: usize, start: usize, count: usize, step: usize) -> Layout {
        if count > 0 {
            self.offset = self.offset.wrapping_add_signed(start as isize * self.strides[dim]);
        }
        if count > 1 {
            self.strides[dim] *= step as isize;
        }
        self.shape[dim] = count;
        self
    }

    /// Drops `dim`, keeping its element `index`.
    pub fn select(self, dim: usize, index: usize) -> Layout {
        let mut layout = self.slice(dim, index, 1, 1);
        layout.shape.remove(dim);
        layout.strides.remove(dim);
        layout
    }

    pub fn unsqueeze(mut self, dim: usize) -> Layout {
        let stride = if dim < self.rank() { self.strides[dim] * self.shape[dim] as isize } else { 1 };
        self.shape.insert(dim, 1);
        self.strides.insert(dim, stride);
        self
    }

    /// Reverses `dim`. Only kernels see such a layout: a tensor's strides are never negative.
    pub fn flip(mut self, dim: usize) -> Layout {
        self.offset += self.shape[dim].saturating_sub(1) * self.strides[dim] as usize;
        self.strides[dim] = -self.strides[dim];
        self
    }

    /// Repeats dimensions of size 1 and adds leading ones, if that can give `shape`.
    #[inline]
    pub fn broadcast(&self, shape: &[usize]) -> Option<Layout> {
        let added = shape.len().checked_sub(self.rank())?;
        let mut strides: Strides = tabulate(shape.len(), |_| 0);
        for (d, (size, stride)) in self.dims().enumerate() {
            if size == shape[added + d] {
                strides[added + d] = stride;
            } else if size != 1 {
                return None;
            }
        }
        Some(Layout { shape: copied(shape), strides, offset: self.offset })
    }

    /// The same elements in the same order under a `shape` of as many elements, if strides can express that.
    pub fn reshape(&self, shape: &[usize]) -> Option<Layout> {
        let mut layout = Layout { offset: self.offset, ..Layout::dense(shape) };
        if self.is_contiguous() {
            return Some(layout);
        }
        let mut runs = coalesce(self.dims());
        let (mut left, mut stride) = (1, 1);
        for (d, &size) in shape.iter().enumerate().rev() {
            if left == 1 && size > 1 {
                (left, stride) = runs.pop()?;
            }
            if left % size != 0 {
                return None;
            }
            layout.strides[d] = stride;
            left /= size;
            stride *= size as isize;
        }
        Some(layout)
    }
}

/// Whether layouts that differ only in evenly spaced offsets hold each of `len` elements once, as the parts that `chunk`
/// makes of a dense tensor do.
pub(crate) fn are_parts_of(len: usize, parts: &[&Layout]) -> bool {
    let [first, second, ..] = parts else { return false };
    let is_in_step = |(index, part): (usize, &&Layout)| {
        part.shape == first.shape && part.strides == first.strides && part.offset == index * second.offset
    };
    let mut all = (*first).clone().unsqueeze(0);
    (all.shape[0], all.strides[0]) = (parts.len(), second.offset as isize);
    parts.iter().enumerate().all(is_in_step) && all.permute(&all.memory_order()).is_whole(len)
}

/// The elements before dimension `dim`, along it, and after it.
pub(crate) fn around(shape: &[usize], dim: usize) -> [usize; 3] {
    [numel(&shape[..dim]), shape[dim], numel(&shape[dim + 1..])]
}

/// Drops dimensions of size 1 and merges neighbours that one stride can walk.
fn coalesce(dims: impl IntoIterator<Item = (usize, isize)>) -> SmallVec<[(usize, isize); 4]> {
    let mut runs: SmallVec<[(usize, isize); 4]> = SmallVec::new();
    for (size, stride) in dims.into_iter().filter(|&(size, _)| size != 1) {
        match runs.last_mut() {
            Some(outer) if outer.1 == stride * size as isize => *outer = (outer.0 * size, stride),
            _ => runs.push((size, stride)),
        }
    }
    runs
}

/// Refuses a shape that no tensor can have.
pub(crate) fn check_shape(shape: &[usize]) -> Result<()> {
    ensure!(shape.len() <= MAX_RANK, "shape {shape:?} has more than the {MAX_RANK} dimensions that a tensor can have");
    check_count(shape)
}

/// Refuses a shape with more elements than kernels can count.
#[inline]
pub(crate) fn check_count(shape: &[usize]) -> Result<()> {
    let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
    ensure!(
        count.is_some_and(|count| count <= MAX_ELEMENTS),
        "shape {shape:?} has more than the {MAX_ELEMENTS} elements that a tensor can have"
    );
    Ok(())
}

/// The shape to which two shapes broadcast.
pub(crate) fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = copied(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        ensure!(*size == other || *size == 1 || other == 1, "shapes {a:?} and {b:?} don't broadcast");
        if *size == 1 {
            *size = other;
        }
    }
    Ok(shape)
}

/// `index` among `count` items, counted from the end if it is negative.
pub(crate) fn wrap(index: isize, count: usize) -> Option<usize> {
    let index = if index < 0 { count.checked_add_signed(index)? } else { index as usize };
    (index < count).then_some(index)
}

/// Resolves a dimension of `shape` that may count from the end.
pub(crate) fn resolve_dim(dim: isize, shape: &[usize]) -> Result<usize> {
    wrap(dim, shape.len()).ok_or_else(|| invalid!("dimension {dim} is out of range for shape {shape:?}"))
}

/// Resolves several dimensions of `shape`, each of which may appear once.
pub(crate) fn resolve_dims(dims: &[isize], shape: &[usize]) -> Result<Shape> {
    let mut resolved = Shape::new();
    for &dim in dims {
        let dim = resolve_dim(dim, shape)?;
        ensure!(!resolved.contains(&dim), "dimension {dim} appears twice in {dims:?}");
        resolved.push(dim);
    }
    Ok(resolved)
}

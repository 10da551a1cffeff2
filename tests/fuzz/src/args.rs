//! Makes up the arguments of one call: right ones, or with one of them wrong on purpose.

use rushlight::prelude::*;

use crate::ops::Class;
use crate::run::Handles;

const MAX_INPUT: usize = 40_000;

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, count: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % count.max(1) as u64) as usize
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }
}

/// Which argument is to be wrong, and what became of it.
pub struct Poison {
    /// How many arguments that could be wrong come before it.
    pub after: usize,
    pub other_device: Device,
    /// Once it has been made: what it is, and whether the op must refuse it.
    pub given: Option<(String, bool)>,
}

pub struct Args<'a> {
    pub device: &'a Device,
    pub handles: &'a mut Handles,
    pub poison: Option<Poison>,
    pub(crate) class: Class,
    pub(crate) structure: Random,
    /// Chooses what is no part of a plan's key: data, scalars, and where slices start.
    pub(crate) numbers: Random,
    pub(crate) sizes: &'a [usize],
    pub(crate) dtypes: &'a [DType],
}

impl<'a> Args<'a> {
    /// For a call on new tensors, none of them empty.
    pub fn hostile(device: &'a Device, handles: &'a mut Handles, seed: u64, poison: Poison) -> Args<'a> {
        let (structure, numbers, poison) = (Random(seed), Random(!seed), Some(poison));
        Args {
            device,
            handles,
            poison,
            class: Class::Ring,
            structure,
            numbers,
            sizes: &[2, 3, 4],
            dtypes: &[DType::F32],
        }
    }

    /// One of `wrong`, if this is the argument to poison.
    fn wrong<T: Clone + std::fmt::Debug>(&mut self, must_fail: bool, wrong: &[T]) -> Option<T> {
        let poison = self.poison.as_mut().filter(|poison| poison.given.is_none())?;
        if let Some(after) = poison.after.checked_sub(1) {
            poison.after = after;
            return None;
        }
        let value = self.numbers.pick(wrong);
        poison.given = Some((format!("{value:?}"), must_fail));
        Some(value)
    }

    pub fn flag(&mut self) -> bool {
        self.below(2) == 0
    }

    pub fn below(&mut self, count: usize) -> usize {
        self.structure.below(count)
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        self.structure.pick(items)
    }

    pub fn dtype(&mut self) -> DType {
        self.structure.pick(self.dtypes)
    }

    /// A size for an operand.
    pub fn extent(&mut self) -> usize {
        if self.poison.is_none() && self.below(50) == 0 { 0 } else { self.structure.pick(self.sizes) }
    }

    /// A size that the op is told, which no tensor can have when it is wrong.
    pub fn size(&mut self, right: usize) -> usize {
        self.wrong(true, &[usize::MAX, usize::MAX / 2 + 1, usize::MAX / 4 + 2, (usize::MAX >> 31) + 4]).unwrap_or(right)
    }

    /// From 1 to `most`. A huge one, or 0, may have a meaning.
    pub fn count(&mut self, most: usize) -> usize {
        let right = 1 + self.below(most);
        self.wrong(false, &[0, usize::MAX, usize::MAX / 2, usize::MAX / 2 + 1, (usize::MAX >> 32) + 1]).unwrap_or(right)
    }

    /// From -2 to 2. A huge one may have a meaning.
    pub fn offset(&mut self) -> isize {
        let right = self.below(5) as isize - 2;
        self.wrong(false, &[isize::MIN, isize::MAX, isize::MIN + 1, i32::MAX as isize]).unwrap_or(right)
    }

    /// A place along a dimension of `size`.
    pub fn place(&mut self, size: usize) -> isize {
        let right = self.numbers.below(size) as isize;
        self.wrong(true, &[isize::MIN, isize::MAX, 1000, -1000]).unwrap_or(right)
    }

    /// A small whole number, which changes from run to run.
    pub fn number(&mut self) -> f64 {
        let right = self.numbers.pick(&[-2.0, -1.0, 1.0, 2.0, 2.0, 3.0]);
        self.wrong(false, &[f64::NAN, f64::INFINITY, -1e300, 0.0]).unwrap_or(right)
    }

    pub fn probability(&mut self) -> f64 {
        let right = self.numbers.pick(&[0.25, 0.5, 0.75]);
        self.wrong(true, &[f64::NAN, -0.5, 1.5]).unwrap_or(right)
    }

    /// A dimension of `x` and its size.
    pub fn axis(&mut self, x: &Tensor) -> (usize, usize) {
        let dim = self.below(x.ndim());
        (dim, x.shape().get(dim).copied().unwrap_or(1))
    }

    /// `dim` as the op is told it.
    pub fn told(&mut self, x: &Tensor, dim: usize) -> isize {
        let right = dim as isize - if self.flag() { x.ndim() as isize } else { 0 };
        self.wrong(true, &[9, -10, isize::MAX, isize::MIN]).unwrap_or(right)
    }

    pub fn dim(&mut self, x: &Tensor) -> isize {
        let dim = self.axis(x).0;
        self.told(x, dim)
    }

    pub fn dims(&mut self, x: &Tensor) -> Vec<isize> {
        let chosen: Vec<usize> = (0..x.ndim()).filter(|_| self.flag()).collect();
        chosen.into_iter().map(|dim| self.told(x, dim)).collect()
    }

    pub fn shape(&mut self, rank: usize) -> Vec<usize> {
        let mut shape: Vec<usize> = (0..rank).map(|_| self.extent()).collect();
        while shape.iter().product::<usize>() > MAX_INPUT {
            shape.iter_mut().max().into_iter().for_each(|size| *size = 3);
        }
        shape
    }

    /// A shape that the op is told.
    pub fn new_shape(&mut self) -> Vec<usize> {
        let rank = self.below(4);
        let shape = self.shape(rank);
        let wrong = [vec![1; 9], vec![1 << 16; 4], vec![usize::MAX, 2], vec![usize::MAX / 2 + 1, 2], vec![1 << 30, 2]];
        self.wrong(true, &wrong).unwrap_or(shape)
    }

    fn upload(&mut self, shape: &[usize], low: i32, count: usize, dtype: DType) -> Result<Tensor> {
        let data: Vec<i32> = (0..shape.iter().product()).map(|_| low + self.numbers.below(count) as i32).collect();
        Tensor::from_slice(&data, shape, self.device)?.to_dtype(dtype)
    }

    fn input(&mut self, tensor: Tensor) -> Result<Tensor> {
        if tensor.dtype().is_float() && self.poison.is_none() && self.below(3) == 0 {
            tensor.requires_grad_(true)?;
        }
        self.handles.add_input(&tensor);
        Ok(tensor)
    }

    fn fresh(&mut self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        let tensor =
            if dtype == DType::U8 { self.upload(shape, 0, 4, dtype) } else { self.upload(shape, -3, 7, dtype) }?;
        self.input(tensor)
    }

    /// Recent handles come up most, which makes long chains.
    fn existing(&mut self, suits: impl Fn(&[usize], DType) -> bool) -> Option<Tensor> {
        let (recent, roll) = (self.pick(&[1, 1, 2, usize::MAX]), self.below(1 << 20));
        self.handles.take(self.class, suits, |count| roll % count.min(recent)).filter(|_| self.poison.is_none())
    }

    fn such(&mut self, ranks: std::ops::RangeInclusive<usize>, float: bool) -> Result<Tensor> {
        if let Some(dtype) = self.wrong(false, &[DType::Bool, DType::U8, DType::I32, DType::BF16]) {
            return self.fresh(&vec![2; (*ranks.start()).max(1)], dtype);
        }
        let suits = |shape: &[usize], dtype: DType| ranks.contains(&shape.len()) && (!float || dtype.is_float());
        if let Some(tensor) = self.existing(suits) {
            return Ok(tensor);
        }
        let least = (*ranks.start()).max(usize::from(self.poison.is_some()));
        let rank = least + self.below(1 + (*ranks.end()).min(3).saturating_sub(least));
        let (shape, dtype) = (self.shape(rank), self.dtype());
        self.fresh(&shape, if float && !dtype.is_float() { DType::F32 } else { dtype })
    }

    /// The tensor that the op is called on.
    pub fn x(&mut self) -> Result<Tensor> {
        self.such(0..=6, false)
    }

    pub fn array(&mut self, least_rank: usize) -> Result<Tensor> {
        self.such(least_rank..=6, false)
    }

    pub fn float(&mut self) -> Result<Tensor> {
        self.such(1..=6, true)
    }

    pub fn integers(&mut self) -> Result<Tensor> {
        let dtype = self.pick(&[DType::I64, DType::I32, DType::I8, DType::U8]);
        self.x()?.to_dtype(dtype)
    }

    /// The tensor that the op is called on, where that needs a certain shape.
    pub fn exactly(&mut self, shape: &[usize]) -> Result<Tensor> {
        if self.poison.is_some() { self.fresh(shape, DType::F32) } else { self.shaped(shape, DType::F32) }
    }

    /// A matrix of complex numbers.
    pub fn complex(&mut self) -> Result<Tensor> {
        let shape = [self.extent(), self.extent(), 2];
        self.exactly(&shape)
    }

    /// A floating-point tensor with so many dimensions.
    pub fn ranked(&mut self, rank: usize) -> Result<Tensor> {
        match self.wrong(false, &[0, 1, 7]) {
            Some(rank) => self.fresh(&vec![2; rank], DType::F32),
            None => self.such(rank..=rank, true),
        }
    }

    /// A second tensor, which is on another device, or of a shape that fits nothing, or of another dtype when it is wrong.
    fn stray(&mut self, shape: &[usize], dtype: DType) -> Option<Result<Tensor>> {
        if let Some(dtype) = self.wrong(false, &[DType::Bool, DType::I32, DType::F16]) {
            return Some(Tensor::zeros(shape, (self.device, dtype)));
        }
        Some(match self.wrong(true, &["another device", "another shape"])? {
            "another device" => Tensor::zeros(shape, (&self.poison.as_ref()?.other_device, dtype)),
            _ => Tensor::zeros([11, 13, 17, 19, 23], (self.device, dtype)),
        })
    }

    /// An operand of `shape`, cut from an earlier tensor where that is possible.
    pub fn shaped(&mut self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        if let Some(stray) = self.stray(shape, dtype) {
            return stray;
        }
        let holds = |own: &[usize], own_dtype| {
            own_dtype == dtype && own.len() == shape.len() && own.iter().zip(shape).all(|(own, size)| own >= size)
        };
        let Some(whole) = (self.below(4) > 0).then(|| self.existing(holds)).flatten() else {
            return self.fresh(shape, dtype);
        };
        shape.iter().enumerate().try_fold(whole, |view, (dim, &size)| match view.shape()[dim] - size {
            0 => Ok(view),
            spare => view.narrow(dim as isize, self.numbers.below(spare + 1) as isize, size),
        })
    }

    pub fn like(&mut self, x: &Tensor) -> Result<Tensor> {
        self.shaped(x.shape(), x.dtype())
    }

    /// An operand that broadcasts to `x`.
    pub fn other(&mut self, x: &Tensor) -> Result<Tensor> {
        if self.flag() {
            return self.like(x);
        }
        let shape = x.shape()[self.below(x.ndim() + 1)..].to_vec();
        let shape: Vec<usize> = shape.into_iter().map(|size| if self.below(3) == 0 { 1 } else { size }).collect();
        let dtype = self.dtype();
        self.shaped(&shape, dtype)
    }

    /// Indices below `bound`, but for a rare one that is out of range.
    pub fn index(&mut self, shape: &[usize], bound: usize) -> Result<Tensor> {
        if let Some(dtype) = self.wrong(true, &[DType::F16]) {
            return Tensor::zeros(shape, (self.device, dtype));
        }
        if self.wrong(true, &["another device"]).is_some() {
            return Tensor::zeros(shape, (self.poison.as_ref().map_or(self.device, |p| &p.other_device), DType::I32));
        }
        let low = if self.poison.is_none() && self.below(25) == 0 { bound as i32 } else { 0 };
        let dtype = self.pick(&[DType::I32, DType::I32, DType::I64]);
        self.upload(shape, low, bound, dtype)
    }

    pub fn mask(&mut self, shape: &[usize]) -> Result<Tensor> {
        self.stray(shape, DType::Bool).unwrap_or_else(|| self.upload(shape, 0, 2, DType::Bool))
    }

    /// New numbers between 0 and 1, no two of them close.
    pub fn distinct(&mut self, shape: &[usize]) -> Result<Tensor> {
        let count: usize = shape.iter().product();
        let mut data: Vec<f32> = (0..count).map(|place| (place as f32 + 1.0) / (count as f32 + 1.0)).collect();
        (1..count).for_each(|last| data.swap(last, self.numbers.below(last + 1)));
        let tensor = Tensor::from_slice(&data, shape, self.device)?;
        self.handles.note_rough();
        if self.poison.is_none() && self.flag() {
            self.handles.add_leaf(&tensor.requires_grad_(true)?);
        }
        Ok(tensor)
    }

    /// A new tensor of [`distinct`](Args::distinct) numbers.
    pub fn spread(&mut self, rank: usize) -> Result<Tensor> {
        let shape: Vec<usize> = (0..rank).map(|_| 2 + self.below(3)).collect();
        self.distinct(&shape)
    }

    /// Two symmetric, positive definite matrices whose eigenvalues lie well apart.
    pub fn matrices(&mut self) -> Result<Tensor> {
        if let Some(shape) = self.wrong(true, &[&[3][..], &[]]) {
            return Tensor::ones(shape, self.device);
        }
        let side = 1 + self.below(3);
        let noise = (self.distinct(&[2, side, side])? * 0.1)?;
        (&noise + noise.transpose(1, 2))?
            + (Tensor::arange(1.0..side as f64 + 1.0, self.device)?.diag(0) * Tensor::new(2.0, self.device)?)
    }
}

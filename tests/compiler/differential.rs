//! Compiled equals eager, on random programs that read nothing until they end, so that large graphs are fused.
//!
//! All data are integers small enough for their dtype to hold exactly, so values must be equal and not only close.
//! `RUSHLIGHT_PROGRAMS=100..1100` runs the programs of other seeds.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use rushlight::prelude::*;
use rushlight::{Variant, with_variants};

use crate::common::*;

const SEEDS: Range<u64> = 0..16;
const DTYPES: [DType; 6] = [DType::F32, DType::F16, DType::BF16, DType::I32, DType::U8, DType::Bool];
/// Operands are at most this large, so that even `bf16` holds the product of two.
const SMALL: usize = 15;
/// Sizes for most programs, and for those whose kernels are specialised, vectorised and split without being forced.
const SIZES: [&[usize]; 2] = [&[1, 2, 3, 4, 4, 5, 8, 8, 12], &[1, 4, 128, 130, 132, 257]];

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, count: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % count.max(1) as u64) as usize
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }
}

/// A tensor, and a bound on the magnitudes in its storage, which its views share.
#[derive(Clone)]
struct Handle {
    tensor: Tensor,
    bound: Rc<Cell<usize>>,
}

impl Handle {
    fn new(tensor: Tensor, bound: usize) -> Handle {
        let bound = match tensor.dtype() {
            DType::Bool => 1,
            DType::U8 => 255,
            _ => bound,
        };
        Handle { tensor, bound: Rc::new(Cell::new(bound)) }
    }

    fn alias(&self, tensor: Tensor) -> Handle {
        Handle { tensor, bound: self.bound.clone() }
    }

    fn small(&self) -> Result<Handle> {
        if self.bound.get() <= SMALL {
            return Ok(self.clone());
        }
        Ok(Handle { tensor: self.tensor.remainder(7)?, bound: Rc::new(Cell::new(6)) })
    }

    /// It as an operand beside `dtype`. Gradients aren't small, so none may pass through a half dtype.
    fn beside(&self, dtype: DType) -> Tensor {
        if is_half(dtype) { self.tensor.detach() } else { self.tensor.clone() }
    }

    /// It as an operand of sums that reach `bound`.
    fn summable(&self, bound: usize) -> Result<Tensor> {
        if holds(self.tensor.dtype(), bound) { Ok(self.tensor.clone()) } else { self.tensor.to_dtype(DType::F32) }
    }
}

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

fn holds(dtype: DType, bound: usize) -> bool {
    bound <= if is_half(dtype) { 256 } else { 1 << 20 }
}

/// Makes up a program while it runs it. Its choices depend on shapes and dtypes, and never on data.
struct Author<'a> {
    device: &'a Device,
    structure: Random,
    /// Chooses what is no part of a plan's key: data, scalars and where slices start.
    numbers: Random,
    dtypes: Vec<DType>,
    sizes: &'a [usize],
    handles: Vec<Handle>,
    leaves: Vec<Tensor>,
    /// Each step's result or error.
    log: Vec<String>,
}

impl Author<'_> {
    fn size(&mut self) -> usize {
        if self.structure.one_in(60) { 0 } else { self.structure.pick(self.sizes) }
    }

    fn dim(&mut self, tensor: &Tensor) -> (isize, usize) {
        let dim = self.structure.below(tensor.ndim());
        (dim as isize, tensor.shape().get(dim).copied().unwrap_or(1))
    }

    fn upload(&mut self, shape: &[usize], range: Range<i32>, dtype: DType) -> Result<Tensor> {
        let count = shape.iter().product();
        let data: Vec<i32> = (0..count).map(|_| range.start + self.numbers.below(range.len()) as i32).collect();
        Tensor::from_slice(&data, shape, self.device)?.to_dtype(dtype)
    }

    fn input(&mut self, shape: &[usize]) -> Result<Handle> {
        let dtype = self.structure.pick(&self.dtypes);
        let tensor = self.upload(shape, -3..4, dtype)?;
        if dtype == DType::F32 && self.structure.one_in(3) {
            self.leaves.push(tensor.requires_grad_(true)?);
        }
        Ok(Handle::new(tensor, 3))
    }

    /// Recent handles come up most, which makes long chains.
    fn any(&mut self) -> Handle {
        let recent = self.structure.pick(&[1, 3, usize::MAX]).min(self.handles.len());
        self.handles[self.handles.len() - 1 - self.structure.below(recent)].clone()
    }

    fn window(&mut self, tensor: &Tensor, shape: &[usize]) -> Result<Tensor> {
        shape.iter().enumerate().try_fold(tensor.clone(), |view, (dim, &size)| {
            view.narrow(dim as isize, self.numbers.below(tensor.shape()[dim] - size + 1) as isize, size)
        })
    }

    /// A tensor of `shape`, cut from an earlier one where that is possible.
    fn shaped(&mut self, shape: &[usize]) -> Result<Handle> {
        let count = shape.iter().product();
        for _ in 0..4 {
            let handle = self.any();
            let (tensor, own) = (&handle.tensor, handle.tensor.shape());
            if own.len() == shape.len() && own.iter().zip(shape).all(|(own, size)| own >= size) {
                return Ok(handle.alias(self.window(tensor, shape)?));
            } else if let Ok(expanded) = tensor.expand(shape) {
                return Ok(handle.alias(expanded));
            } else if tensor.numel() >= count && self.structure.one_in(2) {
                return Ok(handle.alias(self.window(&tensor.reshape([tensor.numel()])?, &[count])?.reshape(shape)?));
            }
        }
        self.input(shape)
    }

    fn broadcastable(&mut self, shape: &[usize]) -> Result<Handle> {
        let shape: Vec<_> = shape.iter().map(|&size| if self.structure.one_in(5) { 1 } else { size }).collect();
        self.shaped(&shape)
    }

    fn view(&mut self) -> Result<Handle> {
        let handle = self.any();
        let x = &handle.tensor;
        let ((dim, size), (other, _)) = (self.dim(x), self.dim(x));
        let length = (1 + self.structure.below(size)).min(size);
        Ok(handle.alias(match self.structure.below(10) {
            0 | 1 => x.transpose(dim, other)?,
            2 | 3 => x.narrow(dim, self.numbers.below(size - length + 1) as isize, length)?,
            4 => x.select(dim, self.numbers.below(size) as isize)?,
            5 => x.unfold(dim, length, 1 + self.structure.below(3))?,
            6 => x.diagonal(0, dim, other)?,
            7 => x.unsqueeze(0)?.expand([&[self.size()], x.shape()].concat())?,
            8 => x.reshape([-1, size as isize])?,
            _ => x.detach(),
        }))
    }

    fn unary(&mut self) -> Result<Handle> {
        let handle = self.any();
        let (x, dtype) = (&handle.tensor, self.structure.pick(&self.dtypes));
        let result = match self.structure.below(8) {
            0 => x.copy()?,
            1 => x.flip([self.dim(x).0])?,
            2 => x.abs()?,
            3 => x.gt(self.numbers.below(3) as i32)?,
            4 => return Ok(Handle::new(handle.small()?.tensor.add(self.numbers.below(3) as i32)?, SMALL + 2)),
            _ if dtype == x.dtype() => x.copy()?,
            // Beyond this, `f16` overflows. Below, a cast may round, and must then do so in both modes.
            _ if handle.bound.get() > 30_000 => handle.small()?.beside(dtype).to_dtype(dtype)?,
            _ => handle.beside(dtype).to_dtype(dtype)?,
        };
        Ok(Handle::new(result, handle.bound.get()))
    }

    fn binary(&mut self, left: Handle) -> Result<Handle> {
        let (left, right) = (left.small()?, self.broadcastable(left.tensor.shape())?.small()?);
        let (a, b) = (left.beside(right.tensor.dtype()), right.beside(left.tensor.dtype()));
        let (p, q) = (left.bound.get(), right.bound.get());
        Ok(match self.structure.below(6) {
            0 | 1 => Handle::new(a.add(&b)?, p + q),
            2 => Handle::new(a.sub(&b)?, p + q),
            3 => Handle::new(a.mul(&b)?, p * q),
            4 => Handle::new(a.maximum(&b)?, p.max(q)),
            _ => Handle::new(self.broadcastable(a.shape())?.tensor.gt(0)?.choose(&a, &b)?, p.max(q)),
        })
    }

    /// A sum of more buffers than one kernel can bind, some of whose partial sums get a handle.
    fn wide_sum(&mut self) -> Result<Handle> {
        let mut sum = self.any().small()?.summable(usize::MAX)?;
        for _ in 0..4 + self.structure.below(8) {
            sum = sum.add(self.upload(sum.shape(), -3..4, DType::F32))?;
            if self.structure.one_in(3) {
                self.handles.push(Handle::new(sum.clone(), 48));
            }
        }
        Ok(Handle::new(sum, 48))
    }

    fn write(&mut self) -> Result<Handle> {
        let base = self.any();
        let mut shape = base.tensor.shape().to_vec();
        for size in &mut shape {
            *size = self.structure.pick(&[*size, *size, size.div_ceil(2), 1, 4]).min(*size);
        }
        let (target, dtype) = (self.window(&base.tensor, &shape)?, base.tensor.dtype());
        let allowed = if self.leaves.iter().any(|leaf| leaf.shares_storage(&target)) { 4 } else { 1 };
        for _ in 0..1 + self.structure.below(2) {
            let source = match self.structure.below(3) {
                0 => base.alias(self.window(&base.tensor, &shape)?).small()?,
                _ => self.broadcastable(&shape)?.small()?,
            };
            let (old, new, kind) = (base.bound.get(), source.bound.get(), self.structure.below(6));
            let source = source.beside(dtype);
            let source = if dtype == DType::F32 { source } else { source.to_dtype(dtype)? };
            let target = base.alias(target.clone()).beside(source.dtype());
            let write = || match kind {
                0 | 1 if holds(dtype, old + new) => target.add_(&source).map(|_| old + new),
                2 if holds(dtype, old * new) => target.mul_(&source).map(|_| old * new),
                3 => target.fill_(1).map(|_| 1),
                _ => target.copy_(&source).map(|_| new),
            };
            let bound = if self.structure.one_in(allowed) { write() } else { no_grad(write) }?;
            base.bound.set(old.max(Handle::new(target, bound).bound.get()));
        }
        Ok(base)
    }

    /// Writes a tensor over its own transpose, so that each invocation reads what another writes.
    fn shuffle(&mut self) -> Result<Handle> {
        let base = self.any();
        let target = base.tensor.transpose(0, -1)?;
        target.copy_(base.tensor.reshape(target.shape()))?;
        Ok(base)
    }

    fn reduce(&mut self) -> Result<Handle> {
        let handle = self.any().small()?;
        let (x, bound) = (&handle.tensor, handle.bound.get());
        let (dim, size) = self.dim(x);
        Ok(match self.structure.below(7) {
            0 => Handle::new(handle.summable(bound * size)?.sum(dim)?, bound * size),
            1 => Handle::new(handle.summable(bound * size)?.sum(keepdim(dim))?, bound * size),
            2 => Handle::new(handle.summable(bound * size)?.cumsum(dim)?, bound * size),
            3 => Handle::new(handle.summable(bound * x.numel())?.sum(..)?, bound * x.numel()),
            4 => Handle::new(x.amax(keepdim(dim))?, bound),
            5 => Handle::new(x.min(dim)?.0, bound),
            _ => Handle::new(x.argmax(dim)?, size),
        })
    }

    fn matmul(&mut self) -> Result<Handle> {
        let left = self.any().small()?;
        let shape = [left.tensor.size(-1)?, self.size()];
        let right = self.shaped(&shape)?.small()?;
        let bound = left.bound.get() * right.bound.get() * shape[0];
        let dtype = Some(left.tensor.dtype()).filter(|&own| is_half(own) && holds(own, bound)).unwrap_or(DType::F32);
        let product = left.beside(dtype).to_dtype(dtype)?.matmul(&right.beside(dtype).to_dtype(dtype)?)?;
        let product = Handle::new(product, bound);
        if self.structure.one_in(2) { self.binary(product) } else { Ok(product) }
    }

    fn cat(&mut self) -> Result<Handle> {
        let first = self.any().small()?;
        let (dim, dtype) = (self.dim(&first.tensor).0, first.tensor.dtype());
        let mut parts = vec![first.tensor.clone()];
        for _ in 0..self.structure.below(3) {
            let mut shape = first.tensor.shape().to_vec();
            if let Some(size) = shape.get_mut(dim as usize) {
                *size = self.structure.below(5);
            }
            parts.push(self.shaped(&shape)?.small()?.beside(dtype).to_dtype(dtype)?);
        }
        Ok(Handle::new(Tensor::cat(&parts, dim)?, SMALL))
    }

    fn gather(&mut self) -> Result<Handle> {
        let table = self.any();
        let (dim, size) = self.dim(&table.tensor);
        let whole_slices = self.structure.one_in(2);
        let shape = if whole_slices { vec![self.size()] } else { table.tensor.shape().to_vec() };
        let index = self.shaped(&shape)?.tensor.to_dtype(DType::I32)?.remainder(size.max(1) as i32)?;
        let x = &table.tensor;
        Ok(Handle::new(
            if whole_slices { x.index_select(dim, &index) } else { x.gather(dim, &index) }?,
            table.bound.get(),
        ))
    }

    fn backward(&mut self) -> Result<Handle> {
        let tracked = self.handles.iter().rev().find(|handle| handle.tensor.requires_grad()).cloned();
        let handle = tracked.unwrap_or_else(|| self.any());
        let gradient = self.upload(handle.tensor.shape(), -2..3, DType::F32)?;
        handle
            .tensor
            .backward_with(BackwardOptions::new().gradient(&gradient).retain_graph(!self.structure.one_in(3)))?;
        Ok(handle)
    }

    fn step(&mut self, last: bool) {
        let (name, outcome) = match self.structure.below(28) {
            choice if last || choice == 0 => ("backward", self.backward()),
            ..=4 => ("view", self.view()),
            5..=8 => ("unary", self.unary()),
            9..=14 => {
                let left = self.any();
                ("binary", self.binary(left))
            }
            15..=19 => ("write", self.write()),
            20 | 21 => ("reduce", self.reduce()),
            22 => ("matmul", self.matmul()),
            23 => ("cat", self.cat()),
            24 => ("wide sum", self.wide_sum()),
            25 | 26 => ("shuffle", self.shuffle()),
            _ => ("gather", self.gather()),
        };
        match outcome {
            Ok(handle) => {
                let x = &handle.tensor;
                self.log.push(format!("{name}: {} {:?} {:?} v{}", x.dtype(), x.shape(), x.strides(), x.version()));
                if x.numel() <= 2000.max(self.sizes[self.sizes.len() - 1].pow(2)) {
                    self.handles.push(handle);
                }
            }
            Err(error) => self.log.push(format!("{name}: {error}")),
        }
        if self.handles.len() > 4 && self.structure.one_in(3) {
            self.handles.remove(self.structure.below(self.handles.len() - 1));
        }
    }
}

/// What a user can see once a program has run.
struct Outcome {
    log: Vec<String>,
    /// The version and elements of each tensor that was kept.
    kept: Vec<(u64, Vec<f32>)>,
    gradients: Vec<Option<Vec<f32>>>,
}

/// Runs program `seed`. Of the other two seeds, one chooses its numbers and one the handles that outlive it.
fn outcome(device: &Device, [seed, numbers, keep]: [u64; 3], compiled: bool) -> Result<Outcome> {
    let (mut structure, mut keep) = (Random(seed), Random(!seed ^ (keep << 32)));
    let dtypes = match structure.below(3) {
        0 => vec![DType::F32],
        1 => vec![DType::F32, structure.pick(&DTYPES)],
        _ => DTYPES.to_vec(),
    };
    let (steps, preserve) = (8 + structure.below(24), structure.one_in(2));
    let large = structure.one_in(10);
    let (sizes, ranks) = (SIZES[usize::from(large)], if large { [2; 4] } else { [1, 2, 2, 3] });
    let numbers = Random(seed ^ ((numbers + 1) << 40));
    let mut author = Author { device, structure, numbers, dtypes, sizes, handles: vec![], leaves: vec![], log: vec![] };
    let mut kept = Vec::new();
    for _ in 0..3 {
        let shape: Vec<_> = (0..author.structure.pick(&ranks)).map(|_| author.size()).collect();
        let input = author.input(&shape)?;
        // An input without a snapshot, whose handle is dropped, gives its buffer to the plan.
        if keep.one_in(4) {
            kept.push(input.tensor.detach().copy()?);
        }
        author.handles.push(input);
    }
    let mut work = || {
        (0..=steps).for_each(|step| author.step(step == steps));
        let handles = std::mem::take(&mut author.handles).into_iter().rev().enumerate();
        kept.extend(handles.filter(|(age, _)| *age < 2 || keep.one_in(3)).map(|(_, handle)| handle.tensor.detach()));
        Ok(())
    };
    run(compiled, || if preserve { preserve_saved(work) } else { work() })?;
    let read = |tensor: &Tensor| tensor.to_dtype(DType::F32)?.to_vec::<f32>();
    Ok(Outcome {
        log: author.log,
        kept: kept.iter().map(|tensor| Ok((tensor.version(), read(tensor)?))).collect::<Result<_>>()?,
        gradients: author
            .leaves
            .iter()
            .map(|leaf| leaf.grad().as_ref().map(read).transpose())
            .collect::<Result<_>>()?,
    })
}

/// Gradients may be large, and those of tied maxima are fractions.
fn gradients_agree(got: &Option<Vec<f32>>, want: &Option<Vec<f32>>) -> bool {
    let (Some(got), Some(want)) = (got, want) else { return got == want };
    let tolerance = 1e-5 * want.iter().fold(1.0, |largest, x| x.abs().max(largest));
    got.len() == want.len() && got.iter().zip(want).all(|(got, want)| (got - want).abs() <= tolerance)
}

fn difference(device: &Device, seeds: [u64; 3], variants: &[Variant]) -> Result<Option<String>> {
    let want = outcome(device, seeds, false)?;
    let got = with_variants(variants, || outcome(device, seeds, true))?;
    let describe = |(got, want): (&dyn std::fmt::Debug, &dyn std::fmt::Debug)| format!("{got:?}\nis not\n{want:?}");
    let step = got.log.iter().zip(&want.log).find(|(got, want)| got != want).map(|(a, b)| describe((a, b)));
    let value = got.kept.iter().zip(&want.kept).find(|(got, want)| got != want).map(|(a, b)| describe((a, b)));
    let mut gradients = got.gradients.iter().zip(&want.gradients);
    let gradient = gradients.find(|(got, want)| !gradients_agree(got, want)).map(|(a, b)| describe((a, b)));
    Ok(step.or(value).or(gradient).map(|difference| format!("{difference}\nafter\n{}", want.log.join("\n"))))
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("RUSHLIGHT_PROGRAMS") else { return SEEDS };
    let (start, end) = range.split_once("..").unwrap_or(("0", &range));
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn random_programs_mean_the_same_compiled_and_eager() -> Result<()> {
    let devices = [device(), Device::builder().default_limits(true).build()?];
    let forced: [&[Variant]; 5] = [
        &[],
        &[Variant::ElementwiseVec4],
        &[],
        &[Variant::ElementwiseVec4, Variant::ReduceTree, Variant::MatmulRegisterTiled],
        &[Variant::MatmulWorkgroupTiled],
    ];
    let mut failures = Vec::new();
    for seed in seeds() {
        let (device, variants) = (&devices[seed as usize % 2], forced[seed as usize % 5]);
        // The later rounds meet the plans of the earlier ones, first with other offsets and then with other handles.
        let rounds = [[seed, 0, 0], [seed, 1, 0], [seed, 1, 1]];
        let failure = rounds.into_iter().find_map(|seeds| {
            let found = difference(device, seeds, variants).unwrap_or_else(|error| Some(error.to_string()));
            found.map(|found| format!("program {seeds:?}: {found}"))
        });
        if let Some(failure) = failure {
            eprintln!("{failure}\n");
            failures.push(seed);
        }
    }
    assert!(failures.is_empty(), "programs {failures:?} differ");
    Ok(())
}

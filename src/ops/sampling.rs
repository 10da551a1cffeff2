//! Random choices: permutations, coin flips and draws from weighted categories.

use super::dropout::check_probability;
use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::generator::Generator;
use crate::graph::Fold;
use crate::options::setters;
use crate::tensor::args::keepdim;
use crate::tensor::{Draw, Tensor, TensorOptions, op};

/// Weights become whole numbers that add up to about this, so that their running sum is exact.
const TICKETS: f64 = (1 << 30) as f64;

/// Options for [`Tensor::multinomial_with`]. A `&Generator` converts into them.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SampleOptions {
    replacement: bool,
    generator: Option<Generator>,
}

impl From<&Generator> for SampleOptions {
    fn from(generator: &Generator) -> Self {
        SampleOptions::new().generator(generator)
    }
}

impl SampleOptions {
    /// Without replacement, from the device's generator.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Lets an index be drawn more than once.
        replacement: bool;
    }

    /// The generator to draw from.
    pub fn generator(self, generator: &Generator) -> Self {
        SampleOptions { generator: Some(generator.clone()), ..self }
    }
}

impl Tensor {
    /// The numbers `0..n` in a random order, `i32` by default.
    #[track_caller]
    pub fn randperm<'a>(n: usize, options: impl Into<TensorOptions<'a>>) -> Result<Tensor> {
        op("randperm", || {
            let TensorOptions { device, dtype, generator } = options.into();
            let dtype = dtype.unwrap_or(DType::I32);
            let most = match dtype {
                DType::Bool => 0,
                DType::U8 | DType::BF16 => 1 << 8,
                DType::F16 => 1 << 11,
                DType::F32 => 1 << 24,
                DType::I8 => 1 << 7,
                DType::I32 | DType::I64 => usize::MAX,
            };
            ensure!(n <= most, "{dtype} can't hold every number below {n}");
            // Equal keys keep their order, which one pass of 32-bit keys would show in a long permutation.
            let options = (device, generator.unwrap_or(device.generator()));
            let orders = Tensor::randint(i32::MIN..i32::MAX, [2, n], options)?.argsort(1)?;
            unrecorded(|| orders.select(0, 0)?.pick(0, &orders.select(0, 1)?)?.to_dtype(dtype))
        })
    }

    /// For each of these probabilities, 1 with that probability and otherwise 0, in this tensor's dtype.
    ///
    /// A probability outside `0..=1` is reported by the next read.
    #[track_caller]
    pub fn bernoulli(&self) -> Result<Tensor> {
        op("bernoulli", || self.bernoulli_with(self.device().generator()))
    }

    /// [`bernoulli`](Tensor::bernoulli), drawing from `generator`.
    #[track_caller]
    pub fn bernoulli_with(&self, generator: &Generator) -> Result<Tensor> {
        op("bernoulli", || {
            self.check_float()?;
            let outside = self.ge(0)?.logical_and(&self.le(1)?)?.logical_not()?;
            let flips = Tensor::rand(self.shape(), (self.device(), generator))?.lt(self)?.to_dtype(self.dtype())?;
            flips.unless_any(&outside, invalid!("a probability is not between 0 and 1"))
        })
    }

    /// Sets each element to 1 with probability `p` and otherwise to 0, and returns this tensor.
    #[track_caller]
    pub fn bernoulli_(&self, p: f64) -> Result<Tensor> {
        op("bernoulli_", || self.bernoulli_with_(p, self.device().generator()))
    }

    /// [`bernoulli_`](Tensor::bernoulli_), drawing from `generator`.
    #[track_caller]
    pub fn bernoulli_with_(&self, p: f64, generator: &Generator) -> Result<Tensor> {
        op("bernoulli_", || {
            check_probability(p)?;
            self.copy_(Tensor::rand(self.shape(), (self.device(), generator))?.lt(p))
        })
    }

    /// Draws `samples` different indices from each row of weights, or from one vector of them. They need not add up to 1.
    ///
    /// A weight that is negative or not finite, or too few that are positive, is reported by the next read.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let weights = Tensor::new([[0.0, 5.0, 0.0], [2.0, 0.0, 0.0]], &device)?;
    /// assert_eq!(weights.multinomial_with(2, SampleOptions::new().replacement(true))?.to_vec::<i32>()?, [1, 1, 0, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn multinomial(&self, samples: usize) -> Result<Tensor> {
        self.multinomial_with(samples, SampleOptions::new())
    }

    /// [`multinomial`](Tensor::multinomial), with options.
    #[track_caller]
    pub fn multinomial_with(&self, samples: usize, options: impl Into<SampleOptions>) -> Result<Tensor> {
        op("multinomial", || {
            let SampleOptions { replacement, generator } = options.into();
            let generator = generator.as_ref().unwrap_or(self.device().generator());
            self.check_float()?;
            ensure!(matches!(self.ndim(), 1 | 2), "weights must be a vector or a matrix, not shape {:?}", self.shape());
            let (categories, least) = (self.size(-1)?, if replacement { 1 } else { samples.max(1) });
            ensure!(categories >= least, "{samples} samples can't be drawn from {categories} categories");
            unrecorded(|| {
                let weights = self.to_dtype(DType::F32)?;
                let unusable = weights.isfinite()?.logical_and(&weights.ge(0)?)?.logical_not()?.any(-1)?;
                let faults = unusable.logical_or(&weights.gt(0)?.count(-1)?.lt(least)?)?;
                let drawn = if replacement && samples != 1 {
                    weights.draw_tickets(samples, generator)?
                } else {
                    weights.race(samples, generator)?
                };
                let reason =
                    invalid!("weights must be finite and not negative, with at least {least} above 0 in each row");
                drawn.unless_any(&faults, reason)
            })
        })
    }

    /// The first to finish, when each category takes an exponential time whose rate is its weight.
    fn race(&self, samples: usize, generator: &Generator) -> Result<Tensor> {
        let speeds = (self.log()? - Draw::next(generator).exponential(self.device(), self.shape())?.log())?;
        if samples == 1 { speeds.argmax(keepdim(-1)) } else { Ok(speeds.topk(samples, -1)?.1) }
    }

    /// Gives each category a run of tickets, and finds the holder of each ticket drawn by bisection.
    fn draw_tickets(&self, samples: usize, generator: &Generator) -> Result<Tensor> {
        let (dim, categories) = (self.ndim() - 1, self.size(-1)?);
        let shares = (self / self.amax(keepdim(-1)))?;
        let ends =
            ((&shares / shares.sum(keepdim(-1)))? * TICKETS)?.round()?.to_dtype(DType::I32)?.scan(Fold::Sum, -1)?;
        let (total, shape) = (ends.narrow(-1, -1, 1)?, [&self.shape()[..dim], &[samples]].concat());
        let tickets = (Tensor::rand(&shape, (self.device(), generator))? * &total)?;
        let tickets = tickets.to_dtype(DType::I32)?.minimum(total - 1)?;
        (0..=categories.ilog2()).rev().try_fold(tickets.zeros_like()?, |passed, bit| {
            let further = (&passed + (1 << bit))?.clamp_max(categories)?;
            ends.pick(dim, &(&further - 1)?)?.le(&tickets)?.choose(further, passed)
        })
    }
}

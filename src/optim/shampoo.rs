//! Shampoo (Gupta, Koren and Singer, 2018), in blocks, with each block's step as long as Adam's would be.

use super::adam::Moments;
use super::count::Count;
use super::groups::{Groups, Update, check_range};
use super::{Carry, Optimizer, ParamGroup, builds, groups_in};
use crate::error::{Result, ensure};
use crate::io::State;
use crate::tensor::args::keepdim;
use crate::tensor::{Tensor, op};

/// Preconditions each block `G` of a matrix's gradient from both sides, by the inverse fourth roots of running means of
/// `G Gᵀ` and `Gᵀ G`.
///
/// A parameter is the matrix of its first dimension by the rest. Each block's step has the length that Adam's would
/// have, so Adam's learning rates suit it. Vectors and scalars take Adam's step. Weight decay is decoupled.
#[derive(Debug)]
pub struct Shampoo {
    settings: ShampooBuilder,
    state: Groups<Blocks>,
}

/// See [`Shampoo::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ShampooBuilder {
    betas: (f64, f64),
    eps: f64,
    damping: f64,
    weight_decay: f64,
    block_size: usize,
    precondition_every: u64,
}

#[derive(Clone, Debug)]
struct Blocks {
    moments: Moments,
    tilings: Vec<Tiling>,
    calls: Count,
}

/// A rectangle of equal blocks, which are updated as one batch. A matrix has up to four: its edges may be narrower.
#[derive(Clone, Debug)]
struct Tiling {
    /// For rows and for columns: where it starts, how many blocks it has, and their size.
    spans: [(usize, usize, usize); 2],
    /// For each side: the running mean, and its inverse root.
    statistics: [Tensor; 2],
    roots: [Tensor; 2],
}

builds!(
    Shampoo,
    ShampooBuilder,
    ShampooBuilder {
        betas: (0.9, 0.99),
        eps: 1e-8,
        damping: 1e-4,
        weight_decay: 0.0,
        block_size: 64,
        precondition_every: 10
    }
);

impl ShampooBuilder {
    /// How much of the running mean of the gradient, and of those of its products, each step keeps: 0.9 and 0.99.
    pub fn betas(self, beta1: f64, beta2: f64) -> Self {
        ShampooBuilder { betas: (beta1, beta2), ..self }
    }

    /// What is added to the divisor of Adam's step: 1e-8 by default.
    pub fn eps(self, eps: f64) -> Self {
        ShampooBuilder { eps, ..self }
    }

    /// The share of the largest eigenvalue that is added to each before its root is taken: 1e-4 by default.
    pub fn damping(self, damping: f64) -> Self {
        ShampooBuilder { damping, ..self }
    }

    /// The strength of the weight decay: 0 by default.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        ShampooBuilder { weight_decay, ..self }
    }

    /// The most rows and columns in a block: 64 by default.
    pub fn block_size(self, block_size: usize) -> Self {
        ShampooBuilder { block_size, ..self }
    }

    /// The roots are computed on the first step, and then once in this many: 10 by default.
    pub fn precondition_every(self, steps: u64) -> Self {
        ShampooBuilder { precondition_every: steps, ..self }
    }

    fn finish(self, groups: Vec<ParamGroup>) -> Result<Shampoo> {
        Moments::check(self.betas, self.eps)?;
        check_range("damping", self.damping, 0.0..f64::INFINITY)?;
        ensure!(
            self.block_size > 0 && self.precondition_every > 0,
            "block_size and precondition_every must be at least 1"
        );
        Ok(Shampoo {
            state: Groups::new(groups, self.weight_decay, |parameter| self.start(parameter))?,
            settings: self,
        })
    }

    fn start(&self, parameter: &Tensor) -> Result<Blocks> {
        let mut tilings = Vec::new();
        if parameter.ndim() >= 2 && parameter.numel() > 0 {
            let [rows, columns] = as_matrix(parameter)?.dims()?.map(|size: usize| {
                let (block, whole) = (self.block_size, size / self.block_size);
                [(0, whole, block), (whole * block, 1, size % block)]
                    .into_iter()
                    .filter(|span| span.1 * span.2 > 0)
                    .collect::<Vec<_>>()
            });
            for spans in rows.iter().flat_map(|&rows| columns.iter().map(move |&columns| [rows, columns])) {
                let shape = |side: usize| [spans[0].1, spans[1].1, spans[side].2, spans[side].2];
                let zeros = |side| Tensor::zeros(shape(side), parameter.device());
                let identity =
                    |side: usize| Tensor::eye(spans[side].2, parameter.device())?.expand(shape(side))?.copy();
                let (statistics, roots) = ([zeros(0)?, zeros(1)?], [identity(0)?, identity(1)?]);
                statistics.iter().chain(&roots).for_each(|state| state.storage().mark_as_state());
                tilings.push(Tiling { spans, statistics, roots });
            }
        }
        Ok(Blocks { moments: Moments::new(parameter)?, tilings, calls: Count::default() })
    }

    fn apply(&self, Update { parameter, grad, state, lr, weight_decay, step }: Update<'_, Blocks>) -> Result<()> {
        let adam = state.moments.advance(step, &grad, self.betas, self.eps)?;
        state.calls.advance(step);
        let refresh = (state.calls.presumed() - 1).is_multiple_of(self.precondition_every);
        let kept = 1.0 - lr * weight_decay;
        if state.tilings.is_empty() {
            return parameter.mul_(kept)?.sub_(adam * lr).map(drop);
        }
        for tiling in &state.tilings {
            let g = tiling.blocks(&grad.contiguous()?)?;
            for (side, product) in [g.matmul(&g.t()?)?, g.t()?.matmul(&g)?].iter().enumerate() {
                tiling.statistics[side].lerp_(product, 1.0 - self.betas.1)?;
                if refresh {
                    tiling.roots[side].copy_(self.inverse_root(&tiling.statistics[side]))?;
                }
            }
            let direction = tiling.roots[0].matmul(&tiling.blocks(&state.moments.mean)?)?.matmul(&tiling.roots[1])?;
            let length = |blocks: &Tensor| blocks.square()?.sum(keepdim([-2, -1]))?.sqrt();
            let stretch = (length(&tiling.blocks(&adam)?)? / length(&direction)?.clamp_min(f32::MIN_POSITIVE))?;
            tiling.blocks(parameter)?.mul_(kept)?.sub_((direction * stretch)? * lr)?;
        }
        Ok(())
    }

    /// The inverse fourth root, up to a factor: only the step's direction is used.
    fn inverse_root(&self, statistics: &Tensor) -> Result<Tensor> {
        let (values, vectors) = statistics.eigh()?;
        let shares = (values.clamp_min(0.0)? / values.amax(keepdim(-1))?.clamp_min(f32::MIN_POSITIVE))?;
        let scales = (shares + self.damping.max(f32::EPSILON.into()))?.pow(-0.25)?;
        (&vectors * scales.unsqueeze(-2))?.matmul(&vectors.t()?)
    }
}

fn as_matrix(tensor: &Tensor) -> Result<Tensor> {
    tensor.view([tensor.shape()[0] as isize, -1])
}

impl Tiling {
    /// The view `[block row, block column, row, column]` of its part of a tensor in the parameter's shape.
    fn blocks(&self, tensor: &Tensor) -> Result<Tensor> {
        let cut = |matrix: Tensor, dim: isize| {
            let (start, count, size) = self.spans[dim as usize];
            matrix.narrow(dim, start, count * size)?.unflatten(dim, [count, size])
        };
        cut(cut(as_matrix(tensor)?, 1)?, 0)?.transpose(1, 2)
    }
}

impl Optimizer for Shampoo {
    fn step(&mut self) -> Result<()> {
        let Shampoo { settings, state } = self;
        op("Shampoo::step", || state.step(|parameter| settings.start(parameter), |update| settings.apply(update)))
    }

    fn visit_state(&mut self, state: &mut State<'_>) -> Result<()> {
        let visit = |own: &mut Blocks, state: &mut State<'_>| {
            for (number, Tiling { statistics, roots, .. }) in own.tilings.iter().enumerate() {
                for (side, name) in ["left", "right"].into_iter().enumerate() {
                    state.tensor(format_args!("tilings.{number}.{name}"), &statistics[side]);
                    state.tensor(format_args!("tilings.{number}.{name}_root"), &roots[side]);
                }
            }
            own.calls.visit("calls", state)?;
            own.moments.visit(state)
        };
        self.state.visit(state, |parameter| self.settings.start(parameter), visit)
    }

    fn replace_parameter(&mut self, old: &Tensor, new: &Tensor, carry: &Carry<'_>) -> Result<()> {
        // The blocks are others now, so their statistics start afresh.
        self.state
            .replace(old, new, |own| Ok(Blocks { moments: own.moments.carried(carry)?, ..self.settings.start(new)? }))
    }

    groups_in!(state);
}

//! A kernel at one set of sizes, and the dispatches that launching it makes.
//!
//! That is usually one. A kernel with several passes or stages has one for each, and a pass that would run long enough to
//! meet a driver's watchdog is cut into *pieces*, each a range of its workgroups. Workgroups don't depend on each other,
//! so how a pass is cut changes no result.

use std::sync::Arc;

use smallvec::SmallVec;

use super::pipelines::Built;
use crate::backend::{Backend, Dispatch, Memory, Pipeline};
use crate::error::{Error, Result};
use crate::graph::{Size, Values};
use crate::kernels::{Code, Kernel, Position, Routine, Stage};

/// A compiled kernel at one set of sizes.
#[derive(Clone)]
pub(super) struct Instance {
    pub built: Arc<Built>,
    pub values: Values,
    /// The library's routine for each of its products, where it has one for these sizes.
    products: Vec<Option<Pipeline>>,
}

/// What the dispatches of a stage share.
struct StageBindings<'a> {
    stage: &'a Stage,
    pipeline: &'a Pipeline,
    buffers: SmallVec<[&'a Memory; 16]>,
    visible_bytes: Vec<u64>,
}

/// One dispatch of a stage.
struct Piece {
    position: Position,
    grid: [u32; 3],
    work: u64,
}

impl Built {
    /// The kernel for a plan's `values`, if they pass its guards.
    pub fn at(self: &Arc<Self>, values: &Arc<Values>, backend: &dyn Backend) -> Option<Instance> {
        Some(Instance::new(self.clone(), self.formulas.evaluate(values)?, backend))
    }
}

impl Instance {
    pub fn new(built: Arc<Built>, values: Values, backend: &dyn Backend) -> Instance {
        let product = |stage: &Stage| match &stage.routine {
            Routine::Library(product) => Some(backend.library_product(&product.map(|size| values.get(size) as usize))),
            Routine::Shader(_) => None,
        };
        let products = built.kernel.stages.iter().filter_map(product).collect();
        Instance { built, values, products }
    }

    pub fn kernel(&self) -> &Kernel {
        &self.built.kernel
    }

    pub fn work(&self) -> u64 {
        self.values.amount(self.kernel().work)
    }

    pub fn workgroups(&self) -> u64 {
        self.kernel().workgroups(|size| self.values.get(size))
    }

    pub fn bytes_read(&self) -> u64 {
        self.values.amount(self.kernel().bytes_read)
    }

    pub fn bytes_written(&self) -> u64 {
        self.values.amount(self.kernel().bytes_written)
    }

    /// The bytes of each of its temporaries.
    pub fn temporaries(&self) -> Vec<u64> {
        self.amounts(&self.kernel().temporaries)
    }

    fn amounts(&self, sizes: &[Size]) -> Vec<u64> {
        sizes.iter().map(|&size| self.values.amount(size)).collect()
    }

    /// Gives `launch` the dispatches, for a run of the plan with `words`.
    pub fn dispatch<T>(
        &self,
        backend: &dyn Backend,
        buffers: &[&Memory],
        words: &[u32],
        launch: impl FnOnce(&[Dispatch<'_>]) -> Result<T>,
    ) -> Result<T> {
        // Nearly every launch is one dispatch, and an eager op shouldn't pay for lists of them.
        if let [stage @ Stage { routine: Routine::Shader(code @ Code { passes: 1, is_long: false, .. }), .. }] =
            &self.kernel().stages[..]
        {
            let (pipeline, sizes, Piece { position, grid, work }) =
                (&self.built.pipelines[0], &self.amounts(&code.visible_bytes), self.whole(code, 0));
            let words = &self.arguments(stage, words, position);
            return launch(&[Dispatch { pipeline, buffers, sizes, words, grid, work }]);
        }
        let (stages, mut pieces) = (self.bind(buffers)?, Vec::new());
        for bound in &stages {
            for piece in self.pieces(bound.stage, backend) {
                pieces.push((bound, self.arguments(bound.stage, words, piece.position), piece));
            }
        }
        let dispatches = pieces.iter().map(|(bound, words, piece)| Dispatch {
            pipeline: bound.pipeline,
            buffers: &bound.buffers,
            sizes: &bound.visible_bytes,
            words,
            grid: piece.grid,
            work: piece.work,
        });
        launch(&dispatches.collect::<Vec<_>>())
    }

    fn bind<'a>(&'a self, buffers: &[&'a Memory]) -> Result<Vec<StageBindings<'a>>> {
        let (mut shaders, mut products) = (self.built.pipelines.iter(), self.products.iter());
        let bind = |stage: &'a Stage| {
            let (pipeline, visible_bytes) = match &stage.routine {
                Routine::Shader(code) => (shaders.next(), self.amounts(&code.visible_bytes)),
                Routine::Library(_) => (products.next().and_then(Option::as_ref), Vec::new()),
            };
            let missing = || Error::Backend { reason: "the device's library has no product of these sizes".into() };
            let buffers = stage.buffers.iter().map(|&place| buffers[place]).collect();
            Ok(StageBindings { stage, pipeline: pipeline.ok_or_else(missing)?, buffers, visible_bytes })
        };
        self.kernel().stages.iter().map(bind).collect()
    }

    fn whole(&self, code: &Code, pass: usize) -> Piece {
        let grid = code.grid.map(|count| self.values.get(count) as u32);
        Piece { position: Position { pass, first_workgroup: 0 }, grid, work: self.values.amount(code.work) }
    }

    fn pieces(&self, stage: &Stage, backend: &dyn Backend) -> Vec<Piece> {
        let Routine::Shader(code) = &stage.routine else {
            return vec![Piece { position: Position::default(), grid: [0; 3], work: 0 }];
        };
        let Piece { grid, work, .. } = self.whole(code, 0);
        let count = if code.is_long { work.div_ceil(backend.longest_dispatch()) } else { 1 };
        if count == 1 {
            return (0..code.passes).map(|pass| self.whole(code, pass)).collect();
        }
        let workgroups: u64 = grid.iter().map(|&count| u64::from(count)).product();
        // A piece lies along one axis, which the whole grid's first is known to fit.
        let (step, mut pieces) = (workgroups.div_ceil(count).min(grid[0].into()), Vec::new());
        for pass in 0..code.passes {
            for first in (0..workgroups).step_by(step as usize) {
                let (own, position) = (step.min(workgroups - first), Position { pass, first_workgroup: first as u32 });
                pieces.push(Piece { position, grid: [own as u32, 1, 1], work: work / workgroups * own });
            }
        }
        pieces
    }

    fn arguments(&self, stage: &Stage, words: &[u32], position: Position) -> SmallVec<[u32; 64]> {
        stage.arguments.iter().map(|argument| argument.evaluate(words, &self.values, position)).collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::backend::Limits;
    use crate::prelude::*;
    use crate::{Variant, with_variants};

    /// Each heavy op with its gradients, and work in place, which a workgroup that ran twice would do twice.
    fn results(device: &Device) -> Result<(Vec<Vec<f32>>, u64)> {
        let leaf = |shape: &[usize]| Tensor::randn(shape, device)?.requires_grad_(true);
        let (a, b, sum) = (leaf(&[70, 45])?, leaf(&[45, 90])?, Tensor::randn([70, 90], device)?);
        let (image, filters, heads) = (leaf(&[3, 4, 13, 11])?, leaf(&[6, 4, 3, 3])?, leaf(&[2, 3, 37, 8])?);
        let matrices = Tensor::randn([5, 8, 8], device)?;
        let before = device.stats();
        let all = compile(|| {
            no_grad(|| sum.add_(a.matmul(&b)?).map(drop))?;
            let attended =
                heads.scaled_dot_product_attention_with(&heads, &heads, AttentionOptions::new().causal(true))?;
            let loss = (image.conv2d(&filters, None)?.square()?.sum(..)? + attended.square()?.sum(..)?)?;
            Ok([grad(&loss, [&image, &filters, &heads])?, vec![sum.clone(), attended, matrices.det()?]].concat())
        })?;
        Ok((all.iter().map(Tensor::to_vec).collect::<Result<_>>()?, device.stats().since(&before).dispatches))
    }

    #[test]
    fn a_dispatch_in_pieces_gives_the_same_bits() -> Result<()> {
        for variants in [&[][..], Variant::FOR_GPUS] {
            // A short axis spreads even these few workgroups over two.
            let whole = Device::builder().adjust(|limits| Limits { grid_axis: 7, ..limits }).build()?;
            let cut = Device::builder().adjust(|limits| Limits { grid_axis: 7, long_work: 5000, ..limits }).build()?;
            let [want, got] = [whole, cut].map(|device| with_variants(variants, || results(&device)));
            let ((want, few), (got, many)) = (want?, got?);
            assert!(got == want && many > 3 * few, "{many} dispatches for {few}");
        }
        Ok(())
    }
}

//! The dispatches that one launch of a kernel makes.
//!
//! That is usually one. A kernel with several passes or stages has one for each, and a pass that would run long enough to
//! meet a driver's watchdog is cut into *pieces*, each a range of its workgroups. Workgroups don't depend on each other,
//! so how a pass is cut changes no result.

use std::sync::Arc;

use smallvec::SmallVec;

use super::plans::Built;
use crate::backend::{Backend, Dispatch, Memory};
use crate::kernels::{Kernel, Position};

impl Built {
    /// Gives `launch` the dispatches, for a run of the plan with `words`.
    pub(super) fn dispatch<T>(
        &self,
        backend: &dyn Backend,
        buffers: &[&Memory],
        words: &[u32],
        launch: impl FnOnce(&[Dispatch<'_>]) -> T,
    ) -> T {
        let Built { kernel, pipeline, stages, .. } = self;
        if !stages.is_empty() {
            return dispatch_stages(stages, buffers, words, launch);
        }
        let whole =
            Dispatch { pipeline, buffers, sizes: &kernel.sizes, words: &[], grid: kernel.grid, work: kernel.work };
        let pieces = if kernel.is_long { kernel.work.div_ceil(backend.longest_dispatch()) } else { 1 };
        if pieces == 1 && kernel.passes == 1 {
            return launch(&[Dispatch { words: &arguments(kernel, words, Position::default()), ..whole }]);
        }

        let workgroups = kernel.workgroups();
        let mut parts = Vec::new();
        for pass in 0..kernel.passes {
            if pieces == 1 {
                parts.push((arguments(kernel, words, Position { pass, first_workgroup: 0 }), kernel.grid, kernel.work));
                continue;
            }
            // A piece lies along one axis, which the whole grid's first is known to fit.
            let step = workgroups.div_ceil(pieces).min(kernel.grid[0].into());
            for first in (0..workgroups).step_by(step as usize) {
                let (count, position) =
                    (step.min(workgroups - first), Position { pass, first_workgroup: first as u32 });
                parts.push((
                    arguments(kernel, words, position),
                    [count as u32, 1, 1],
                    kernel.work / workgroups * count,
                ));
            }
        }
        let dispatches = parts.iter().map(|(words, grid, work)| Dispatch { words, grid: *grid, work: *work, ..whole });
        launch(&dispatches.collect::<Vec<_>>())
    }
}

fn arguments(kernel: &Kernel, words: &[u32], position: Position) -> SmallVec<[u32; 64]> {
    kernel.arguments.iter().map(|argument| argument.evaluate(words, position)).collect()
}

fn dispatch_stages<T>(
    stages: &[Arc<Built>],
    buffers: &[&Memory],
    words: &[u32],
    launch: impl FnOnce(&[Dispatch<'_>]) -> T,
) -> T {
    let inputs = |kernel: &Kernel| {
        let bound: SmallVec<[&Memory; 8]> = kernel.buffers.iter().map(|&place| buffers[place]).collect();
        (bound, arguments(kernel, words, Position::default()))
    };
    let inputs: SmallVec<[_; 2]> = stages.iter().map(|stage| inputs(&stage.kernel)).collect();
    let dispatches = stages.iter().zip(&inputs).map(|(stage, (buffers, words))| Dispatch {
        pipeline: &stage.pipeline,
        buffers,
        sizes: &[],
        words,
        grid: stage.kernel.grid,
        work: stage.kernel.work,
    });
    launch(&dispatches.collect::<SmallVec<[_; 2]>>())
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

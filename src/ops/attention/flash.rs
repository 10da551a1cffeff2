//! Records flash attention: a value for each result of a pass, which the compiler makes one kernel.

use smallvec::{SmallVec, smallvec};

use super::Attention;
use crate::dtype::DType;
use crate::error::Result;
use crate::executor::{Device, forced};
use crate::graph::{Flash, FlashOperand, FlashPart, FlashPass, Op, Operand};
use crate::kernels::Variant;
use crate::kernels::attention::{MAX_WIDTH, Problem};
use crate::layout::{Layout, Shape, numel};
use crate::ops::dropout::survivor_scale;
use crate::tensor::Tensor;

/// On a software adapter, wider rows than this take longer to compile than matrix products take to run.
const MAX_REGISTER_WIDTH: usize = 128;
/// The buffers that the queries' gradient and their summaries take in one kernel, with a mask.
const MASKED_BINDINGS: usize = 9;

/// A pass whose operands are in place.
struct Pass {
    flash: Flash,
    device: Device,
    operands: SmallVec<[Operand; 2]>,
    /// Its results without their columns, which lie in memory as `permute(order)` of this shape.
    rows: Shape,
    order: Shape,
}

impl Attention {
    /// The variant that is forced, or else that suits the device.
    pub(super) fn variant(&self, device: &Device) -> Variant {
        let widest = self.widths[0].max(self.widths[1]);
        match Variant::among(Variant::ATTENTION, forced()) {
            _ if self.scores.contains(&0) || self.widths.contains(&0) || widest > MAX_WIDTH => Variant::AttentionPlain,
            Some(variant) => variant,
            None if device.limits().needs_short_kernels => Variant::AttentionPlain,
            None if !device.limits().software => Variant::AttentionWorkgroupTiled,
            None if widest <= MAX_REGISTER_WIDTH => Variant::AttentionRegisterTiled,
            None => Variant::AttentionPlain,
        }
    }

    /// The result and its totals, both permuted by `self.order`, or `None` if the device can't hold them.
    pub(super) fn flash(&self, variant: Variant, inputs: &[&Tensor]) -> Result<Option<[Tensor; 2]>> {
        let mut pass = self.pass(FlashPass::Forward, variant, &named(inputs), self.order.clone());
        let (width, dtype) = (self.widths[1], inputs[0].dtype());
        if !pass.fits(width.max(2), dtype) {
            return Ok(None);
        }
        if pass.flash.parts > 1 {
            let parts = [pass.record(FlashPart::ValueWide, width, dtype)?, pass.record(FlashPart::Totals, 2, dtype)?];
            pass.operands = parts.iter().map(Tensor::operand).collect();
            pass.flash = Flash { pass: FlashPass::Merge, masked: false, dropout: false, parts: 1, ..pass.flash };
        }
        let (result, totals) =
            (pass.record(FlashPart::ValueWide, width, dtype)?, pass.record(FlashPart::Totals, 2, DType::F32)?);
        Ok(Some([pass.permuted(result)?, pass.permuted(totals)?]))
    }

    /// The `wanted` gradients of the queries, keys and values, or `None` if the device can't hold them.
    pub(super) fn flash_gradients(
        &self,
        variant: Variant,
        inputs: &[&Tensor],
        [grad, result, totals]: [&Tensor; 3],
        wanted: &[bool],
    ) -> Result<Option<Vec<Option<Tensor>>>> {
        let (result, totals) = (result.unpermute(&self.order)?, totals.unpermute(&self.order)?);
        let mut operands = named(inputs);
        operands.extend([(FlashOperand::Gradient, grad), (FlashOperand::Result, &result)]);
        operands.push((FlashOperand::Totals, &totals));
        // A gradient that is laid out as its input is reaches a base of that input without a transposing copy.
        let [query_order, key_order] = [inputs[0], inputs[1]].map(|input| self.order_like(input));
        let by_query = self.pass(FlashPass::QueryGradient, variant, &operands, query_order.clone());
        // One that is still to be summed over heads or batches is not rounded yet.
        let dtype = |input: &Tensor| {
            let rows = numel(&self.scores[..self.scores.len() - 2]) * input.shape()[input.ndim() - 2];
            if input.numel() == rows * input.shape()[input.ndim() - 1] { input.dtype() } else { DType::F32 }
        };
        if !by_query.fits(self.widths[0].max(4), DType::F32) {
            return Ok(None);
        }
        let record = |pass: &Pass, index: usize| {
            let (part, width) =
                if index == 2 { (FlashPart::ValueWide, self.widths[1]) } else { (FlashPart::KeyWide, self.widths[0]) };
            wanted[index].then(|| pass.record(part, width, dtype(inputs[index]))).transpose()
        };
        let finish = |pass: &Pass, index: usize, parts: Option<Tensor>| {
            let Some(parts) = parts else { return Ok(None) };
            let whole = pass.permuted(if pass.flash.parts > 1 { parts.sum(0)? } else { parts })?;
            self.sum_heads(whole.unpermute(&pass.order)?, inputs[index]).map(Some)
        };
        let of_query = record(&by_query, 0)?;
        if !wanted[1] && !wanted[2] {
            return Ok(Some(vec![finish(&by_query, 0, of_query)?]));
        }

        let summary = if by_query.flash.masked && grad.device().limits().bindings < MASKED_BINDINGS {
            let unmasked: Vec<_> = operands.iter().copied().filter(|(role, _)| *role != FlashOperand::Mask).collect();
            self.pass(FlashPass::QueryGradient, variant, &unmasked, query_order).summary()?
        } else {
            by_query.summary()?
        };
        let of_query = finish(&by_query, 0, of_query)?;
        operands.push((FlashOperand::Summary, &summary));
        let by_key = self.pass(FlashPass::KeyGradient, variant, &operands, key_order);
        if !(1..3).all(|index| by_key.fits(self.widths[index - 1], dtype(inputs[index]))) {
            return Ok(None);
        }
        let (of_key, of_value) = (record(&by_key, 1)?, record(&by_key, 2)?);
        Ok(Some(vec![of_query, finish(&by_key, 1, of_key)?, finish(&by_key, 2, of_value)?]))
    }

    /// The order in memory of the dimensions of `input`, with its columns last. If it is broadcast, the usual order.
    fn order_like(&self, input: &Tensor) -> Shape {
        let last = self.scores.len() - 1;
        if input.ndim() != last + 1 || input.layout().overlaps() {
            return (0..=last).collect();
        }
        input.layout().memory_order().into_iter().filter(|&dim| dim != last).chain([last]).collect()
    }

    /// Sums a gradient that has the queries' heads over the run of them that each head of `input` serves.
    fn sum_heads(&self, grad: Tensor, input: &Tensor) -> Result<Tensor> {
        match (self.groups, input.shape()) {
            (Some(groups), &[.., heads, _, _]) if heads == groups => grad.unflatten(-3, [groups as isize, -1])?.sum(-3),
            _ => Ok(grad),
        }
    }

    /// A layout with the rank of the scores, and then with grouped heads as two dimensions.
    fn spread(&self, mut layout: Layout) -> Layout {
        while layout.rank() < self.scores.len() {
            layout = layout.unsqueeze(0);
        }
        let Some(groups) = self.groups else { return layout };
        let dim = layout.rank() - 3;
        let (heads, stride) = (layout.shape[dim], layout.strides[dim]);
        let run = (heads / groups).max(1);
        layout.shape[dim] = run;
        layout.shape.insert(dim, heads / run);
        layout.strides.insert(dim, stride * run as isize);
        layout
    }

    fn pass(&self, pass: FlashPass, variant: Variant, tensors: &[(FlashOperand, &Tensor)], order: Shape) -> Pass {
        let (rank, device) = (self.scores.len(), tensors[0].1.device());
        let tensor = |role| tensors.iter().find(|(theirs, _)| *theirs == role).map(|(_, tensor)| *tensor);
        let (queries, keys) = (self.scores[rank - 2], self.scores[rank - 1]);
        let (mut own, others) = if pass == FlashPass::KeyGradient { (keys, queries) } else { (queries, keys) };
        let rows: Shape = self.scores[..rank - 2].iter().copied().chain([own, 1]).collect();
        let mut positions = Layout::dense(&Layout::dense(&rows).permute(&order).shape);
        positions = positions.permute(&inverse(&order));

        // The lone queries of heads that share their keys become the rows of one problem, which reads those keys once.
        let decoding = pass == FlashPass::Forward && queries == 1;
        let last_batch = |layout: &Layout| self.spread(layout.clone()).shape.iter().rev().nth(2).copied();
        let shared = |role| tensor(role).is_some_and(|tensor| last_batch(tensor.layout()) == Some(1));
        let folded = decoding && !self.causal && shared(FlashOperand::Key) && shared(FlashOperand::Value);
        if folded {
            own = last_batch(&positions).unwrap_or(1);
        }
        let arrange = |role, layout: Layout| {
            let layout = self.spread(layout);
            let rank = layout.rank();
            let by_query = !matches!(role, FlashOperand::Key | FlashOperand::Value);
            if folded && by_query { layout.transpose(rank - 3, rank - 2) } else { layout }
        };

        let mut flash = Flash {
            pass,
            staged: variant == Variant::AttentionWorkgroupTiled,
            causal: self.causal,
            masked: tensor(FlashOperand::Mask).is_some(),
            dropout: self.dropout.is_some(),
            parts: 1,
        };
        let problem = Problem { batch: positions.numel() / own, own, others, widths: self.widths };
        flash.parts = problem.parts(&flash, device.limits(), decoding);
        let float = |x: f64| Operand::Scalar((x as f32).to_bits(), DType::F32);
        let operand = |role| {
            Some(match role {
                FlashOperand::Rows => Operand::Position(arrange(role, positions.clone())),
                FlashOperand::Places => {
                    Operand::Position(arrange(role, Layout::dense(&self.scores).slice(rank - 1, 0, 1, 1)))
                }
                FlashOperand::Scale => float(self.scale),
                FlashOperand::Probability => float(self.dropout?.0),
                FlashOperand::Boost => float(survivor_scale(self.dropout?.0)),
                FlashOperand::Draw(index) => Operand::Scalar(self.dropout?.1.words()[index], DType::I32),
                _ => Operand::Read(tensor(role)?.value(), arrange(role, tensor(role)?.layout().clone())),
            })
        };
        Pass { flash, device: device.clone(), operands: flash.operands().filter_map(operand).collect(), rows, order }
    }
}

impl Pass {
    fn row_count(&self) -> usize {
        numel(&self.rows)
    }

    /// Partial results are never rounded.
    fn stored_dtype(&self, dtype: DType) -> DType {
        if self.flash.parts > 1 { DType::F32 } else { dtype }
    }

    fn fits(&self, width: usize, dtype: DType) -> bool {
        self.device.fits_binding(&[self.flash.parts, self.row_count(), width], self.stored_dtype(dtype))
    }

    /// One of its results, as `[parts, rows, width]`.
    fn record(&self, part: FlashPart, width: usize, dtype: DType) -> Result<Tensor> {
        let parts = if part == FlashPart::Summary { 1 } else { self.flash.parts };
        let (op, shape) = (Op::Flash { flash: self.flash, part }, [parts, self.row_count(), width]);
        let value = self.device.record(op, &shape, self.stored_dtype(dtype), self.operands.clone())?;
        Ok(Tensor::from_value(&self.device, value, &shape))
    }

    /// A whole result, with the dimensions of its rows in their order in memory.
    fn permuted(&self, result: Tensor) -> Result<Tensor> {
        let mut shape: Shape = self.order.iter().map(|&dim| self.rows[dim]).collect();
        shape[self.rows.len() - 1] = result.numel() / self.row_count();
        result.into_shape(&shape)
    }

    fn summary(&self) -> Result<Tensor> {
        self.permuted(self.record(FlashPart::Summary, 4, DType::F32)?)?.unpermute(&self.order)
    }
}

/// The queries, keys, values and mask under their roles.
fn named<'a>(inputs: &[&'a Tensor]) -> Vec<(FlashOperand, &'a Tensor)> {
    let roles = [FlashOperand::Query, FlashOperand::Key, FlashOperand::Value, FlashOperand::Mask];
    roles.into_iter().zip(inputs.iter().copied()).collect()
}

fn inverse(order: &[usize]) -> Shape {
    let mut inverse: Shape = smallvec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &dim)| inverse[dim] = place);
    inverse
}

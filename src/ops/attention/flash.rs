//! Records flash attention and its gradients, each as one call.

use smallvec::{SmallVec, smallvec};

use super::Attention;
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{CheckSet, Flash, FlashOperand, FlashPass, Op, Operand, ResultSpec, Size};
use crate::layout::{Layout, Shape, are_parts_of, numel};
use crate::ops::dropout::survivor_scale;
use crate::tensor::Tensor;

/// The rows of a result: one for each query, or for each key.
struct Rows {
    /// `[.., rows, 1]`
    shape: Shape,
    /// They lie in memory as `permute(order)` of that.
    order: Shape,
}

impl Rows {
    /// A result with `columns`, whose dimensions are in their order in memory.
    fn part(&self, number: usize, columns: usize, dtype: DType) -> ResultSpec {
        let mut shape: Shape = self.order.iter().map(|&dim| self.shape[dim]).collect();
        shape[self.shape.len() - 1] = columns;
        ResultSpec { number, shape, dtype }
    }

    /// Where each row lies among the others.
    fn positions(&self) -> Layout {
        Layout::dense(&Layout::dense(&self.shape).permute(&self.order).shape).permute(&inverse(&self.order))
    }
}

impl Attention {
    /// The result and its totals, both permuted by `self.order`, or `None` if the device has no kernel for them.
    pub(super) fn flash(&self, inputs: &[&Tensor]) -> Result<Option<[Tensor; 2]>> {
        if self.scores.contains(&0) || self.widths.contains(&0) {
            return Ok(None);
        }
        let rows = self.rows(self.scores.len() - 2, self.order.clone());
        let parts = [rows.part(0, self.widths[1], inputs[0].dtype()), rows.part(1, 2, DType::F32)];
        let results =
            self.call(FlashPass::Forward, &named(inputs), [rows.positions(), rows.positions()], false, &parts)?;
        Ok(results.and_then(|results| results.try_into().ok()))
    }

    /// The `wanted` gradients of the queries, keys and values, or `None` if the device has no kernel for them.
    pub(super) fn flash_gradients(
        &self,
        inputs: &[&Tensor],
        [grad, result, totals]: [&Tensor; 3],
        wanted: &[bool],
    ) -> Result<Option<Vec<Option<Tensor>>>> {
        let (result, totals) = (result.unpermute(&self.order)?, totals.unpermute(&self.order)?);
        let mut tensors = named(inputs);
        tensors.extend([
            (FlashOperand::Gradient, grad),
            (FlashOperand::Result, &result),
            (FlashOperand::Totals, &totals),
        ]);
        if wanted[..3] == [true; 3]
            && let Some(gradients) = self.joined_gradients(&tensors)?
        {
            return Ok(Some(gradients));
        }
        // A gradient that is laid out as its input is reaches a base of that input without a transposing copy.
        let batch_rank = self.scores.len() - 2;
        let [queries, keys] = [0, 1].map(|index| self.rows(batch_rank + index, self.order_like(inputs[index])));
        let rows = [&queries, &keys, &keys];
        let part = |index: usize| {
            let (input, columns) = (inputs[index], self.widths[usize::from(index == 2)]);
            // One that is still to be summed over heads or batches is not rounded yet.
            let is_whole = input.numel() == numel(&rows[index].shape) * columns;
            rows[index].part(index, columns, if is_whole { input.dtype() } else { DType::F32 })
        };
        let parts: Vec<ResultSpec> = (0..3).filter(|&index| wanted[index]).map(part).collect();
        let Some(results) =
            self.call(FlashPass::Backward, &tensors, [queries.positions(), keys.positions()], false, &parts)?
        else {
            return Ok(None);
        };
        let mut gradients = vec![None; 3];
        for (ResultSpec { number, .. }, result) in parts.into_iter().zip(results) {
            gradients[number] = Some(self.sum_heads(result.unpermute(&rows[number].order)?, inputs[number])?);
        }
        Ok(Some(gradients))
    }

    /// If the queries, keys and values are the three parts of one projection, their gradients as the same parts of one tensor.
    fn joined_gradients(&self, tensors: &[(FlashOperand, &Tensor)]) -> Result<Option<Vec<Option<Tensor>>>> {
        let inputs @ [query, ..] = [0, 1, 2].map(|index| tensors[index].1);
        let (layouts, len, width) = (inputs.map(Tensor::layout), query.value().len(), self.widths[0]);
        let last = query.ndim() - 1;
        // Rows of neighbours that fill a dense tensor all start at multiples of their width.
        let is_joined = inputs.iter().all(|input| input.shares_storage(query))
            && are_parts_of(len, &layouts)
            && query.strides()[last] == 1;
        if !is_joined {
            return Ok(None);
        }
        let rows = [0, 1].map(|index| {
            let mut rows = layouts[index].clone().slice(last, 0, 1, 1);
            rows.strides.iter_mut().for_each(|stride| *stride /= width as isize);
            Layout { offset: rows.offset / width, ..rows }
        });
        let whole = ResultSpec { number: 0, shape: smallvec![len], dtype: query.dtype() };
        let Some(results) = self.call(FlashPass::Backward, tensors, rows, true, &[whole])? else { return Ok(None) };
        layouts.iter().map(|layout| results[0].strided(layout).map(Some)).collect::<Result<_>>().map(Some)
    }

    /// A row for each element along dimension `dim` of the scores.
    fn rows(&self, dim: usize, order: Shape) -> Rows {
        let batch = &self.scores[..self.scores.len() - 2];
        Rows { shape: batch.iter().copied().chain([self.scores[dim], 1]).collect(), order }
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

    /// Records a pass with these results, and the positions of their rows, if the device offers it.
    fn call(
        &self,
        pass: FlashPass,
        tensors: &[(FlashOperand, &Tensor)],
        [queries, keys]: [Layout; 2],
        joined: bool,
        parts: &[ResultSpec],
    ) -> Result<Option<Vec<Tensor>>> {
        let tensor = |role| tensors.iter().find(|(theirs, _)| *theirs == role).map(|(_, tensor)| *tensor);
        let (masked, dropout) = (tensor(FlashOperand::Mask).is_some(), self.dropout.is_some());
        let causal = self.band == Some(i32::MIN..=0);
        let flash = Flash {
            pass,
            causal,
            banded: self.band.is_some() && !causal,
            masked,
            dropout,
            joined,
            decoding: false,
            parts: Size::ONE,
        };
        let [rows, columns] = [2, 1].map(|back| self.scores[self.scores.len() - back] as i32);
        let float = |x: f64| Operand::Scalar((x as f32).to_bits(), DType::F32);
        let operand = |role| {
            Some(match role {
                FlashOperand::QueryRows => Operand::Position(self.spread(queries.clone())),
                FlashOperand::KeyRows => Operand::Position(self.spread(keys.clone())),
                FlashOperand::Places => {
                    Operand::Position(self.spread(Layout::dense(&self.scores).slice(self.scores.len() - 1, 0, 1, 1)))
                }
                // Kernels add these to a row's number.
                FlashOperand::Lowest => Operand::Scalar((*self.band.as_ref()?.start()).max(-rows) as u32, DType::I32),
                FlashOperand::Highest => Operand::Scalar((*self.band.as_ref()?.end()).min(columns) as u32, DType::I32),
                FlashOperand::Scale => float(self.scale),
                FlashOperand::Probability => float(self.dropout?.0),
                FlashOperand::Boost => float(survivor_scale(self.dropout?.0)),
                FlashOperand::Draw(index) => Operand::Scalar(self.dropout?.1.words()[index], DType::I32),
                _ => Operand::Read(tensor(role)?.value(), self.spread(tensor(role)?.layout().clone())),
            })
        };
        let (op, device) = (Op::Flash(flash), tensors[0].1.device());
        let operands: SmallVec<_> = flash.operands().filter_map(operand).collect();
        if !device.offers(&op, &operands, parts) {
            return Ok(None);
        }
        let call = device.record_call(op, operands, parts)?;
        let result =
            |part: &ResultSpec| Tensor::from_value(device, call.result(part, CheckSet::default()), &part.shape);
        Ok(Some(parts.iter().map(result).collect()))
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

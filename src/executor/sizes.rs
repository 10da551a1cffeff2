//! Refuses, at the call, what is too large for the device.
//!
//! The limit is on what is stored. An elementwise value inside an op may pass it, since its readers can compute it.
//! So may any `f32` value that would fit in half precision, since the kernel that computes it can narrow it.

use smallvec::SmallVec;

use super::Device;
use crate::dtype::DType;
use crate::error::{Error, Result, ensure, invalid};
use crate::graph::{Op, Operand};
use crate::kernels::{heavy, needs_stored};
use crate::layout::{check_count, numel};

impl Device {
    pub(crate) fn check_size(&self, shape: &[usize], dtype: DType) -> Result<()> {
        check_count(shape)?;
        let (bytes, limit) = (bytes(shape, dtype), self.max_tensor_bytes());
        if bytes > limit {
            return Err(too_large(shape, dtype, bytes, limit));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn check_op(&self, op: &Op, shape: &[usize], dtype: DType, operands: &[Operand]) -> Result<()> {
        check_count(shape)?;
        let may_be_narrowed = dtype == DType::F32 && bytes(shape, DType::F16) <= self.max_tensor_bytes();
        if !may_be_narrowed && !matches!(op, Op::Map(_)) {
            self.check_size(shape, dtype)?;
        }
        self.check_bindings(op, shape, dtype, operands)
    }

    /// Whether such a tensor can be made, and bound whole. An op that can choose its intermediates keeps them so.
    pub(crate) fn fits_binding(&self, shape: &[usize], dtype: DType) -> bool {
        check_count(shape).is_ok() && bytes(shape, dtype) <= self.0.limits.binding_bytes
    }

    /// Refuses an op whose own kernel, with nothing fused into it, would take more bindings than there are.
    #[inline]
    pub(super) fn check_bindings(&self, op: &Op, shape: &[usize], dtype: DType, operands: &[Operand]) -> Result<()> {
        let limits = &self.0.limits;
        let read = operands.iter().filter_map(|operand| match operand {
            Operand::Read(value, _) => Some(limits.windows(bytes(&[value.len()], value.dtype()))),
            _ => None,
        });
        let result = limits.windows(bytes(shape, dtype));
        if result == 1 && read.clone().all(|windows| windows == 1) {
            return Ok(());
        }
        let mut read = SmallVec::<[usize; 8]>::new();
        for (index, operand) in operands.iter().enumerate() {
            let Operand::Read(value, layout) = operand else { continue };
            let (bytes, limit) = (bytes(&[value.len()], value.dtype()), limits.buffer_bytes);
            if bytes <= limit {
                read.push(limits.windows(bytes));
            } else if needs_stored(op, index) {
                let (dtype, shape) = (value.dtype(), &layout.shape);
                return Err(too_large(shape, dtype, bytes, limit));
            }
        }
        let result = if bytes(shape, dtype) > limits.buffer_bytes { 0 } else { result };
        let largest = read.iter().copied().max().unwrap_or(0);
        let needed = read.iter().sum::<usize>() + heavy(op).map_or(result, |op| op.bindings(result, largest));
        ensure!(
            needed <= limits.bindings,
            "its tensors take {needed} bindings of {} bytes, and a kernel on this device has {}: work on smaller parts",
            limits.window_bytes(),
            limits.bindings
        );
        Ok(())
    }
}

fn too_large(shape: &[usize], dtype: DType, bytes: u64, limit: u64) -> Error {
    invalid!("a {dtype} tensor of shape {shape:?} takes {bytes} bytes, and this device's buffers hold at most {limit}")
}

fn bytes(shape: &[usize], dtype: DType) -> u64 {
    numel(shape) as u64 * dtype.size() as u64
}

#[cfg(test)]
mod tests {
    use crate::backend::Limits;
    use crate::prelude::*;
    use crate::{Variant, with_variants};

    /// Each result comes from a table of 21,600 bytes, which is three windows of 8 KiB.
    fn results(device: &Device) -> Result<Vec<Vec<f32>>> {
        let table = Tensor::randn([150, 36], device)?.requires_grad_(true)?;
        let ids = Tensor::new([149, 0, 57, 113, 57], device)?;
        let logits = ids.embedding(&table)?.matmul(&table.t()?)?;
        logits.softmax(1)?.square()?.sum(..)?.backward()?;
        let written = table.detach().copy()?;
        written.slice(s![50..120, 3..30])?.mul_(-2.0)?;
        let packed = written.to_dtype(DType::F16)?;
        packed.slice(s![.., 7])?.fill_(3)?;
        let all = [logits, table.grad().unwrap(), written.t()?, written.sum(0)?, written.argmax(1)?, packed];
        all.iter().map(|tensor| tensor.to_dtype(DType::F32)?.to_vec()).collect()
    }

    #[test]
    fn tensors_in_windows_give_what_whole_ones_do() -> Result<()> {
        let want = results(&Device::new()?)?;
        for variants in [&[][..], Variant::FOR_GPUS] {
            let device = Device::builder().binding_bytes(9000).build()?;
            let got = with_variants(variants, || compile(|| results(&device)))?;
            for (got, want) in got.iter().flatten().zip(want.iter().flatten()) {
                assert!((got - want).abs() <= 1e-4 * (1.0 + want.abs()), "{got} is not {want}");
            }
        }
        Ok(())
    }

    #[test]
    fn the_limit_on_a_tensor_is_not_one_on_what_an_op_never_stores() -> Result<()> {
        // The tensors take 60,000 bytes each, and twice as much in `f32`.
        let results = |device: &Device| {
            let table = Embedding::new(100, 300, (device, DType::BF16))?.weight;
            let (ids, mut optimizer) = (Tensor::arange(0..100, device)?, Sgd::new(&table, 0.1)?);
            let loss = ids
                .embedding(&table)?
                .dropout(0.1)?
                .gelu()?
                .layer_norm([300], None, None)?
                .softmax(1)?
                .cross_entropy(&ids)?;
            loss.backward()?;
            optimizer.step()?;
            [loss, table.sum(1)?].iter().map(|x| x.to_dtype(DType::F32)?.to_vec::<f32>()).collect::<Result<Vec<_>>>()
        };
        let small = || Device::builder().index(0).adjust(|limits| Limits { buffer_bytes: 1 << 16, ..limits }).build();
        let want = results(&Device::builder().index(0).build()?)?;
        for got in [results(&small()?)?, compile(|| results(&small()?))?] {
            for (got, want) in got.iter().flatten().zip(want.iter().flatten()) {
                assert!((got - want).abs() <= 0.01 * (1.0 + want.abs()), "{got} is not {want}");
            }
        }
        let half = Tensor::zeros([100, 300], (&small()?, DType::F16))?;
        assert!(half.to_dtype(DType::F32).unwrap_err().to_string().contains("takes 120000 bytes"));
        Ok(())
    }

    #[test]
    fn fusion_leaves_room_for_windows_and_an_op_without_room_is_refused() -> Result<()> {
        let device = Device::builder().default_limits(true).binding_bytes(1024).build()?;
        let terms = (0..6).map(|term| Tensor::full([512], term, &device)).collect::<Result<Vec<_>>>()?;
        let sum = compile(|| terms[1..].iter().try_fold(terms[0].clone(), |sum, term| sum + term))?;
        assert_eq!(sum.to_vec::<i32>()?, [15; 512]);

        let large = Tensor::ones([768], &device)?;
        let refusal = (&large + large.neg()).unwrap_err().to_string();
        assert!(refusal.starts_with("add: its tensors take 9 bindings of 1024 bytes"), "{refusal}");
        Ok(())
    }
}

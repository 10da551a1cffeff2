//! Unscaled transforms along the last axis of `f32` tensors, at any length, with their gradients.

use std::f64::consts::PI;

use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Fourier, FourierPass, Op};
use crate::layout::check_count;
use crate::ops::PadMode;
use crate::tensor::Tensor;

impl Tensor {
    /// The transform of the complex numbers `[.., len, 2]`.
    pub(super) fn transformed(&self, inverse: bool) -> Result<Tensor> {
        let len = self.size(-2)?;
        let result = unrecorded(|| {
            if len == 1 || self.numel() == 0 {
                return self.copy();
            }
            let rows = self.reshape((-1, len, 2))?;
            let fourier = Op::Fourier(Fourier { inverse, pass: FourierPass::Complex });
            if Fourier::takes(len) {
                rows.apply(fourier, &[], rows.shape(), DType::F32)
            } else {
                rows.by_chirps(inverse)
            }?
            .into_shape(self.shape())
        })?;
        result.gradient_for(self, [], move |grad, []| grad.transformed(!inverse));
        Ok(result)
    }

    /// Bluestein's method: between two multiplications by a chirp, a transform is a convolution, which may be padded.
    fn by_chirps(&self, inverse: bool) -> Result<Tensor> {
        let len = self.size(1)?;
        let padded = (2 * len - 1).next_power_of_two();
        check_count(&[self.size(0)?, padded, 2])?;
        // The angle's whole turns are taken out exactly.
        let chirp = |steps: Tensor, sense: f64| {
            let halves = (steps.to_dtype(DType::I64)?.square()? + len)?.remainder(2 * len)?;
            let angles = ((halves - len)? * (sense * PI / len as f64))?;
            Tensor::stack([angles.cos(), angles.sin()], -1)
        };
        let (places, sense) = (Tensor::iota(self.device(), padded)?, if inverse { 1.0 } else { -1.0 });
        let (outer, inner) =
            (chirp(places.narrow(0, 0, len)?, sense)?, chirp(places.minimum(places.rsub(padded))?, -sense)?);
        let spectrum = self.complex_product(&outer)?.resized(-2, padded)?.transformed(false)?;
        let convolved = spectrum.complex_product(&inner.transformed(false)?)?.transformed(true)?;
        convolved.narrow(1, 0, len)?.complex_product(&outer)? / padded as f64
    }

    fn complex_product(&self, other: &Tensor) -> Result<Tensor> {
        let signs = ((Tensor::iota(self.device(), 2)? * 2)? - 1)?;
        self * other.narrow(-1, 0, 1) + (self.flip([-1])? * (other.narrow(-1, 1, 1)? * signs))?
    }

    /// The first half of the spectrum of the real numbers `[.., len]`, as `[.., len / 2 + 1, 2]`.
    pub(super) fn half_spectrum(&self) -> Result<Tensor> {
        let len = self.size(-1)?;
        let shape = [&self.shape()[..self.ndim() - 1], &[len / 2 + 1, 2]].concat();
        let result = unrecorded(|| {
            if self.numel() == 0 || !len.is_multiple_of(2) || !Fourier::takes(len) {
                return self.as_complex()?.transformed(false)?.narrow(-2, 0, len / 2 + 1);
            }
            let (rows, fourier) =
                (self.numel() / len, Op::Fourier(Fourier { inverse: false, pass: FourierPass::Real }));
            self.reshape([rows, len / 2, 2])?
                .apply(fourier, &[], &[rows, len / 2 + 1, 2], DType::F32)?
                .into_shape(&shape)
        })?;
        result.gradient_for(self, [], move |grad, []| grad.resized(-2, len)?.transformed(true)?.select(-1, 0));
        Ok(result)
    }

    /// The `len` real numbers of which this is the first half of the spectrum.
    pub(super) fn whole_signal(&self, len: usize) -> Result<Tensor> {
        // Each frequency stands for its mirror image too, unless it is its own.
        let frequencies = Tensor::iota(self.device(), len / 2 + 1)?.unsqueeze(1)?;
        let weights = (frequencies * 2)?.remainder(len)?.eq(0)?.choose(1.0, 2.0)?;
        (self.resized(-2, len / 2 + 1)? * weights)?.resized(-2, len)?.transformed(true)?.select(-1, 0)
    }

    /// These real numbers as complex ones.
    pub(super) fn as_complex(&self) -> Result<Tensor> {
        Tensor::iota(self.device(), 2)?.eq(0)?.choose(self.unsqueeze(-1), 0.0)
    }

    /// This tensor with the end of `dim`, which counts from the last, cut off or filled with zeros.
    pub(super) fn resized(&self, dim: isize, len: usize) -> Result<Tensor> {
        let Some(added) = len.checked_sub(self.size(dim)? + 1) else { return self.narrow(dim, 0, len) };
        self.pad([vec![0; 2 * dim.unsigned_abs() - 1], vec![added + 1]].concat(), PadMode::Constant(0.0))
    }
}

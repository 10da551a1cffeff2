//! One job for each family of kernels. Its sizes span several tiles, and fit none of them evenly.

use rushlight::Variant::{self, *};
use rushlight::prelude::*;
use rushlight::with_variants;
use rushlight_conformance::Kernels;

pub struct Family {
    pub name: &'static str,
    /// Those that are compared with the plain one.
    variants: &'static [Variant],
    dtype: DType,
    shapes: &'static [&'static [usize]],
    work: fn(&[Tensor]) -> Result<Tensor>,
}

const PRODUCT: Family = Family {
    name: "product",
    variants: &[MatmulWorkgroupTiled],
    dtype: DType::F32,
    shapes: &[&[300, 276], &[276, 261]],
    work: |x| x[0].matmul(&x[1]),
};

const CONVOLUTION: Family = Family {
    name: "convolution",
    variants: &[ConvWorkgroupTiled],
    dtype: DType::F32,
    shapes: &[&[3, 20, 19, 17], &[36, 20, 3, 3]],
    work: |x| x[0].conv2d_with(&x[1], None, ConvOptions::new().padding(1)),
};

const ATTENTION: Family = Family {
    name: "attention",
    variants: &[AttentionWorkgroupTiled],
    dtype: DType::F32,
    shapes: &[&[2, 3, 150, 64], &[2, 3, 150, 64], &[2, 3, 150, 64]],
    work: |x| x[0].scaled_dot_product_attention_with(&x[1], &x[2], AttentionOptions::new().causal(true)),
};

pub const ALL: &[Family] = &[
    Family {
        name: "elementwise",
        variants: &[ElementwiseVec4],
        dtype: DType::F32,
        shapes: &[&[70, 1003], &[70, 1003]],
        work: |x| (&x[0] * &x[1] + &x[0])?.gelu(),
    },
    Family {
        name: "softmax",
        variants: &[ReduceTree, ReduceSubgroup],
        dtype: DType::F32,
        shapes: &[&[70, 3001]],
        work: |x| x[0].softmax(1),
    },
    Family {
        name: "sums of columns",
        variants: &[ReduceTree, ReduceSubgroup],
        dtype: DType::F32,
        shapes: &[&[3001, 70]],
        work: |x| x[0].square()?.sum(0),
    },
    PRODUCT,
    Family {
        name: "product in f16",
        variants: &[MatmulWorkgroupTiled, MatmulCooperative],
        dtype: DType::F16,
        ..PRODUCT
    },
    Family { name: "matrix times vector", variants: &[MatmulVector], shapes: &[&[2, 777], &[777, 530]], ..PRODUCT },
    CONVOLUTION,
    Family { name: "convolution in f16", variants: &[MatmulCooperative], dtype: DType::F16, ..CONVOLUTION },
    Family {
        name: "depthwise convolution",
        variants: &[ConvDepthwise],
        dtype: DType::F32,
        shapes: &[&[3, 20, 19, 17], &[20, 1, 3, 3]],
        work: |x| x[0].conv2d_with(&x[1], None, ConvOptions::new().padding(1).groups(20)),
    },
    Family {
        name: "interpolation",
        variants: &[ResampleTiled],
        dtype: DType::F32,
        shapes: &[&[2, 3, 37, 45]],
        work: |x| x[0].interpolate(Resize::to([71, 90]).bilinear()),
    },
    ATTENTION,
    Family {
        name: "attention in f16",
        variants: &[AttentionWorkgroupTiled, AttentionCooperative],
        dtype: DType::F16,
        ..ATTENTION
    },
    Family {
        name: "running sums",
        variants: &[ReduceSubgroup],
        dtype: DType::F32,
        shapes: &[&[7, 9001]],
        work: |x| x[0].cumsum(1),
    },
];

impl Family {
    /// Those that the device has the features for.
    pub fn variants(&self, device: &Device) -> Vec<Variant> {
        device.variants(self.variants)
    }

    /// The job's result and its gradients, for the same inputs every time. Without a `variant`, all kernels are plain.
    pub fn run(&self, variant: Option<Variant>, device: &Device) -> Result<Vec<Tensor>> {
        device.manual_seed(0);
        let random = |shape: &[usize]| Tensor::randn(shape, device)?.to_dtype(self.dtype);
        let inputs = self.shapes.iter().map(|shape| random(shape)?.requires_grad_(true));
        let inputs: Vec<Tensor> = inputs.collect::<Result<_>>()?;
        let work = || {
            let result = (self.work)(&inputs)?;
            let upstream = random(result.shape())?;
            let gradients = grad_with(&result, &inputs, BackwardOptions::new().gradient(&upstream))?;
            Ok([vec![result], gradients].concat())
        };
        match variant {
            // Convolutions take cooperative matrices only in place of workgroup tiles.
            Some(variant) => with_variants(&[ConvWorkgroupTiled, variant], || compile(work)),
            None => with_variants(Kernels::Plain.variants(), work),
        }
    }

    /// Fails unless `variant` gives what the plain kernels give. The host compares, since the device is in doubt.
    pub fn check(&self, variant: Variant, device: &Device) -> Result<()> {
        let tolerance = if self.dtype == DType::F32 { 1e-4 } else { 1e-2 };
        let (got, want) = (self.run(Some(variant), device)?, self.run(None, device)?);
        for (number, (got, want)) in got.iter().zip(&want).enumerate() {
            let floats = |x: &Tensor| x.to_dtype(DType::F32)?.to_vec::<f32>();
            compare(&floats(got)?, &floats(want)?, tolerance).map_err(|problem| match number {
                0 => Error::other(format!("in the result, {problem}")),
                _ => Error::other(format!("in the gradient of input {}, {problem}", number - 1)),
            })?;
        }
        Ok(())
    }
}

/// An element may be off by `tolerance` of its own size, or of the typical one.
pub(crate) fn compare(got: &[f32], want: &[f32], tolerance: f32) -> Result<(), String> {
    let typical = (want.iter().map(|x| x * x).sum::<f32>() / want.len() as f32).sqrt();
    if !typical.is_normal() {
        return Err(format!("the plain kernels give values of the size {typical}"));
    }
    let is_close = |at: &usize| (got[*at] - want[*at]).abs() <= tolerance * (typical + want[*at].abs());
    let mut wrong = (0..want.len()).filter(|at| !is_close(at));
    let Some(first) = wrong.next() else { return Ok(()) };
    let (count, all) = (1 + wrong.count(), want.len());
    Err(format!(
        "{count} of {all} values differ: number {first} is {}, and plain kernels give {}",
        got[first], want[first]
    ))
}

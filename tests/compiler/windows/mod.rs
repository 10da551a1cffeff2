//! Every windowed op, at random geometries, against a plain reference on the host.
//!
//! Sizes of one and windows larger than the input come up often. Each variant's result must be the reference's, and each
//! gradient the adjoint of the reference's derivative. `WINDOW_CASES` sets how many geometries each test draws.

mod attention;
mod convolution;
mod pooling;
mod resizing;
mod sampling;

use std::ops::RangeInclusive;

use rushlight::prelude::*;
use rushlight::{Variant, with_variants};

use crate::common::*;

/// SplitMix64.
struct Random(u64);

impl Random {
    fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let word = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ (word >> 31)
    }

    /// The least comes up more often than the others.
    fn size(&mut self, range: RangeInclusive<usize>) -> usize {
        let above = self.word() as usize % (range.end() - range.start() + 1);
        range.start() + if self.word().is_multiple_of(6) { 0 } else { above }
    }

    fn pair(&mut self, range: RangeInclusive<usize>) -> [usize; 2] {
        [self.size(range.clone()), self.size(range)]
    }

    fn flag(&mut self) -> bool {
        self.word().is_multiple_of(2)
    }

    fn choice(&mut self, count: usize) -> usize {
        self.word() as usize % count
    }

    /// Numbers from -1 to 1 that an `f32` holds exactly.
    fn array(&mut self, shape: &[usize]) -> Array {
        let data = (0..shape.iter().product()).map(|_| (self.word() >> 40) as f64 / f64::from(1 << 23) - 1.0).collect();
        Array { shape: shape.into(), data }
    }
}

#[derive(Clone)]
struct Array {
    shape: Vec<usize>,
    data: Vec<f64>,
}

impl Array {
    fn from_fn<const N: usize>(shape: [usize; N], element: impl FnMut([usize; N]) -> f64) -> Array {
        Array { shape: shape.into(), data: places(shape).map(element).collect() }
    }

    fn at<const N: usize>(&self, place: [usize; N]) -> f64 {
        self.data[place.iter().zip(&self.shape).fold(0, |index, (at, size)| index * size + at)]
    }

    fn tensor(&self, device: &Device) -> Result<Tensor> {
        Tensor::from_slice(&self.data, &self.shape[..], device)
    }

    fn moved(&self, direction: &Array, by: f64) -> Array {
        let data = self.data.iter().zip(&direction.data).map(|(x, along)| x + by * along).collect();
        Array { shape: self.shape.clone(), data }
    }
}

/// Every place in a shape, in row-major order.
fn places<const N: usize>(shape: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    (0..shape.iter().product()).map(move |mut index: usize| {
        let mut place = [0; N];
        for dim in (0..N).rev() {
            (place[dim], index) = (index % shape[dim], index / shape[dim]);
        }
        place
    })
}

/// One geometry of an op.
struct Case<'a> {
    name: String,
    inputs: Vec<Array>,
    op: &'a dyn Fn(&[Tensor]) -> Result<Tensor>,
    /// `None` if the geometry must be refused.
    reference: &'a dyn Fn(&[Array]) -> Option<Array>,
}

/// Runs `draw` with one seed after another.
fn for_each_case(count: u64, mut draw: impl FnMut(&mut Random, &Device) -> Result<()>) -> Result<()> {
    let device = Device::builder().autotune(false).poison_buffers(true).build()?;
    let count = std::env::var("WINDOW_CASES").map_or(count, |count| count.parse().unwrap());
    (0..count).try_for_each(|seed| draw(&mut Random(seed), &device))
}

impl Case<'_> {
    fn check(&self, variants: &[Variant], random: &mut Random, device: &Device) -> Result<()> {
        let name = format!("{} on {:?}", self.name, Vec::from_iter(self.inputs.iter().map(|input| &input.shape)));
        let leaves = self.inputs.iter().map(|input| input.tensor(device)?.requires_grad_(true));
        let leaves = leaves.collect::<Result<Vec<_>>>()?;
        let Some(want) = (self.reference)(&self.inputs) else {
            assert!(matches!((self.op)(&leaves), Err(Error::InvalidArgument { .. })), "{name} was not refused");
            return Ok(());
        };
        let upstream = random.array(&want.shape);
        let directions = Vec::from_iter(self.inputs.iter().map(|input| random.array(&input.shape)));
        let slopes = Vec::from_iter((0..leaves.len()).map(|input| self.slope(input, &directions[input], &upstream)));
        for variant in variants {
            let (got, grads) = with_variants(&[*variant], || {
                let got = (self.op)(&leaves).unwrap_or_else(|error| panic!("{name}: {error}"));
                assert_eq!(got.shape(), want.shape, "{name}");
                let options = BackwardOptions::new().gradient(&upstream.tensor(device)?);
                Ok((floats(&got), grad_with(&got, &leaves, options)?))
            })?;
            for (index, (&got, want)) in got.iter().zip(&want.data).enumerate() {
                let is_close = (f64::from(got) - want).abs() <= 5e-5 * (1.0 + want.abs());
                assert!(is_close, "{name}, {variant}: element {index} is {got}, not {want}");
            }
            for (input, grad) in grads.iter().enumerate() {
                let terms =
                    floats(grad).into_iter().zip(&directions[input].data).map(|(x, along)| f64::from(x) * along);
                let (got, size) = terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, term.hypot(size)));
                let want = slopes[input];
                assert!(
                    (got - want).abs() <= 2e-4 * (1.0 + size),
                    "{name}, {variant}: input {input} has slope {got}, not {want}"
                );
            }
        }
        Ok(())
    }

    /// The derivative of the reference's result, weighted by `upstream`, as one input moves along `direction`.
    fn slope(&self, input: usize, direction: &Array, upstream: &Array) -> f64 {
        const STEP: f64 = 1e-8;
        let [before, after] = [-STEP, STEP].map(|by| {
            let mut inputs = self.inputs.clone();
            inputs[input] = inputs[input].moved(direction, by);
            (self.reference)(&inputs).unwrap().data
        });
        after
            .iter()
            .zip(before)
            .zip(&upstream.data)
            .map(|((after, before), weight)| (after - before) * weight)
            .sum::<f64>()
            / (2.0 * STEP)
    }
}

/// A window that slides along one axis.
#[derive(Clone, Copy, Debug)]
struct Slide {
    kernel: usize,
    stride: usize,
    padding: usize,
    dilation: usize,
}

impl Slide {
    fn reach(&self) -> usize {
        self.dilation * (self.kernel - 1) + 1
    }

    /// The input that a tap of an output reads, unless that is padding.
    fn source(&self, output: usize, tap: usize, size: usize) -> Option<usize> {
        (output * self.stride + tap * self.dilation).checked_sub(self.padding).filter(|&at| at < size)
    }
}

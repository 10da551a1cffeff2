//! Pools. Rushlight's own take PyTorch's windows. Any other is padded first, and reduced one axis at a time.

use rushlight::{DType, Ellipsis, PoolOptions, Result, Tensor, keepdim, s};

use super::call::sizes;
use super::indexing::counting;
use super::reduce::widened;
use super::window::{Slide, each, is_same, padded, slides, spatial};
use super::{Call, Op};
use crate::host::numel;

pub(super) const OPS: &[Op] = &[
    Op::tensors("MaxPool", max).attributes(
        "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID| ceil_mode dilations kernel_shape pads storage_order strides",
    ),
    Op::tensor("AveragePool", |call| average(call, call.tensor(0)?)).attributes(
        "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID| ceil_mode count_include_pad dilations kernel_shape pads strides",
    ),
    Op::tensor("LpPool", power)
        .since(2)
        .attributes("auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID| ceil_mode dilations kernel_shape p pads strides"),
    Op::tensor("GlobalMaxPool", |call| call.tensor(0)?.amax(keepdim(spatial_axes(call)?))),
    Op::tensor("GlobalAveragePool", |call| call.tensor(0)?.mean(keepdim(spatial_axes(call)?))),
    Op::tensor("GlobalLpPool", |call| call.tensor(0)?.norm(call.int("p", 2) as f64, keepdim(spatial_axes(call)?)))
        .since(2)
        .attributes("p"),
    Op::tensor("MaxUnpool", unpool).reads(&[2]).attributes("kernel_shape pads strides"),
];

pub(super) fn spatial_axes(call: &Call<'_>) -> Result<Vec<usize>> {
    let x = call.array(0)?;
    ensure!(x.rank() > 2, "shape {:?} has no spatial dimension", x.shape());
    Ok((2..x.rank()).collect())
}

struct Pool {
    slides: Vec<Slide>,
    ceil_mode: bool,
    /// How far the last window of each axis sticks out past the padding, or how far short of its end it stops.
    overhangs: Vec<i64>,
}

impl Pool {
    fn new(call: &Call<'_>, x: &Tensor) -> Result<Pool> {
        let slides =
            slides(call, spatial(x), &sizes("kernel_shape", call.step.list("kernel_shape").unwrap_or_default())?)?;
        let (ceil_mode, mut overhangs) = (call.flag("ceil_mode") && !is_same(call), Vec::new());
        for (slide, &size) in slides.iter().zip(spatial(x)) {
            let (stride, room) =
                (slide.stride as i64, (size + slide.before + slide.after) as i64 - slide.reach() as i64);
            let mut last = (room + if ceil_mode { stride - 1 } else { 0 }).div_euclid(stride) * stride;
            // No window is added that starts in the padding after the input.
            if ceil_mode && last >= (size + slide.before) as i64 {
                last -= stride;
            }
            ensure!(last >= 0, "its window reaches beyond the padded input, of shape {:?}", x.shape());
            overhangs.push(last - room);
        }
        Ok(Pool { slides, ceil_mode, overhangs })
    }

    fn options(&self) -> PoolOptions {
        let field = |field: fn(&Slide) -> usize| each(&self.slides, field);
        PoolOptions::new(&field(|slide| slide.kernel)[..])
            .stride(&field(|slide| slide.stride)[..])
            .dilation(&field(|slide| slide.dilation)[..])
    }

    /// Its options with the padding, if Rushlight's pools take that.
    fn whole_options(&self) -> Option<PoolOptions> {
        let fits = self.slides.iter().all(|slide| slide.before == slide.after && slide.before <= slide.kernel / 2);
        fits.then(|| self.options().padding(&each(&self.slides, |slide| slide.before)[..]).ceil_mode(self.ceil_mode))
    }

    /// `x` with `fill` as its padding, and `beyond` as far as the windows reach past that.
    fn padded(&self, call: &Call<'_>, x: &Tensor, fill: f64, beyond: f64) -> Result<Tensor> {
        let x = padded(call, x, self.slides.iter().map(|slide| [slide.before as i64, slide.after as i64]), fill)?;
        padded(call, &x, self.overhangs.iter().map(|&overhang| [0, overhang]), beyond)
    }

    fn sums(&self, mut x: Tensor) -> Result<Tensor> {
        for (axis, slide) in (2..).zip(&self.slides) {
            x = x
                .unfold(axis, slide.reach(), slide.stride)?
                .slice(s![Ellipsis, ..; slide.dilation as isize])?
                .sum(-1)?;
        }
        Ok(x)
    }
}

fn max(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let given = call.tensor(0)?;
    let x = if given.dtype().is_float() { given.clone() } else { given.to_dtype(DType::F32)? };
    let pool = Pool::new(call, &x)?;
    ensure!(pool.slides.len() <= 3, "it takes at most 3 spatial dimensions, not shape {:?}", x.shape());
    let (input, options, offsets) = match pool.whole_options() {
        Some(options) => (x.clone(), options, vec![0; pool.slides.len()]),
        None => (
            pool.padded(call, &x, f64::NEG_INFINITY, f64::NEG_INFINITY)?,
            pool.options(),
            each(&pool.slides, |slide| slide.before),
        ),
    };
    if !call.wants(1) {
        let pool = [Tensor::max_pool1d, Tensor::max_pool2d, Tensor::max_pool3d][offsets.len() - 1];
        return Ok(vec![pool(&input, options)?.to_dtype(given.dtype())?]);
    }
    let pool = [Tensor::max_pool1d_with_indices, Tensor::max_pool2d_with_indices, Tensor::max_pool3d_with_indices]
        [offsets.len() - 1];
    let (values, within) = pool(&input, options)?;

    // ONNX counts through the whole input, where Rushlight counts within a plane of the padded one.
    let (sizes, planes) = (spatial(&x), numel(&x.shape()[..2]));
    let first = (counting(&x, planes, 0, 1)? * numel(sizes))?;
    let mut places = first.reshape([&x.shape()[..2], &vec![1; sizes.len()]].concat())?;
    for axis in 0..sizes.len() {
        let coordinate = within.floor_divide(numel(&spatial(&input)[axis + 1..]))?.remainder(spatial(&input)[axis])?;
        let stride = numel(if call.flag("storage_order") { &sizes[..axis] } else { &sizes[axis + 1..] });
        places = (places + ((coordinate - offsets[axis])? * stride))?;
    }
    Ok(vec![values.to_dtype(given.dtype())?, places.to_dtype(DType::I64)?])
}

pub(super) fn average(call: &Call<'_>, x: Tensor) -> Result<Tensor> {
    let counts_padding = call.flag("count_include_pad");
    let pool = Pool::new(call, &x)?;
    let is_dilated = pool.slides.iter().any(|slide| slide.dilation > 1);
    if let Some(options) = pool.whole_options().filter(|_| !is_dilated && pool.slides.len() <= 3) {
        let pool = [Tensor::avg_pool1d, Tensor::avg_pool2d, Tensor::avg_pool3d][pool.slides.len() - 1];
        return pool(&x, options.count_include_pad(counts_padding));
    }
    let ones = Tensor::ones([&[1, 1], spatial(&x)].concat(), x.device())?;
    // What a window sticks out past the padding never counts in PyTorch. With dilation, which PyTorch lacks, ONNX counts it.
    let counts =
        pool.sums(pool.padded(call, &ones, f64::from(counts_padding), f64::from(counts_padding && is_dilated))?)?;
    (pool.sums(pool.padded(call, &widened(&x)?, 0.0, 0.0)?)? / counts)?.to_dtype(x.dtype())
}

fn power(call: &Call<'_>) -> Result<Tensor> {
    let (x, p) = (call.tensor(0)?, call.count("p", Some(2))? as f64);
    let pool = Pool::new(call, &x)?;
    pool.sums(pool.padded(call, &widened(&x)?.abs()?.pow(p)?, 0.0, 0.0)?)?.pow(p.recip())?.to_dtype(x.dtype())
}

fn unpool(call: &Call<'_>) -> Result<Tensor> {
    let x = call.tensor(0)?;
    let slides =
        slides(call, spatial(&x), &sizes("kernel_shape", call.step.list("kernel_shape").unwrap_or_default())?)?;
    let size = |(slide, size): (&Slide, &usize)| {
        (size.saturating_sub(1) * slide.stride + slide.kernel).saturating_sub(slide.before + slide.after)
    };
    let natural = x.shape()[..2].iter().copied().chain(slides.iter().zip(spatial(&x)).map(size)).collect();
    let shape: Vec<usize> = if call.has(2) { sizes("a size", &call.ints(2)?)? } else { natural };
    let zeros = Tensor::zeros(&shape, &x)?.flatten(0, -1)?;
    zeros.scatter(0, &call.tensor(1)?.flatten(0, -1)?, x.flatten(0, -1))?.reshape(shape)
}

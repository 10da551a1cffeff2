//! Sampling images and volumes at points that are themselves a tensor.

use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::layout::{check_shape, numel};
use crate::tensor::{Tensor, op};

/// The filter and the padding for [`Tensor::grid_sample`]: bilinear with zeros, unless others are chosen.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GridOptions {
    filter: Filter,
    padding: Padding,
    align_corners: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Filter {
    Nearest,
    #[default]
    Linear,
    Cubic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Padding {
    #[default]
    Zeros,
    Border,
    Reflection,
}

impl GridOptions {
    /// PyTorch's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the nearest element.
    pub fn nearest(self) -> Self {
        GridOptions { filter: Filter::Nearest, ..self }
    }

    /// Interpolates with cubics. For images only.
    pub fn bicubic(self) -> Self {
        GridOptions { filter: Filter::Cubic, ..self }
    }

    /// A point outside the input takes the value at its edge.
    pub fn border(self) -> Self {
        GridOptions { padding: Padding::Border, ..self }
    }

    /// A point outside the input is reflected at its edges.
    pub fn reflection(self) -> Self {
        GridOptions { padding: Padding::Reflection, ..self }
    }

    /// Puts -1 and 1 at the centres of the corner elements, instead of their outer edges.
    pub fn align_corners(self, align_corners: bool) -> Self {
        GridOptions { align_corners, ..self }
    }

    /// Applies the padding to coordinates along `size` elements. Returns the new ones and their derivative.
    fn confine(&self, mut at: Tensor, size: usize) -> Result<[Tensor; 2]> {
        let (last, mut slope) = (size as f64 - 1.0, at.ones_like()?);
        if self.padding == Padding::Zeros {
            return Ok([at, slope]);
        }
        if self.padding == Padding::Reflection && size > 1 {
            let (low, span) = if self.align_corners { (0.0, last) } else { (-0.5, last + 1.0) };
            let from_edge = (at - low)?;
            let phase = from_edge.abs()?.fmod(2.0 * span)?;
            let returning = phase.ge(span)?;
            at = (returning.choose(2.0 * span - &phase, &phase)? + low)?;
            slope = returning.ne(from_edge.lt(0))?.choose(-1.0, 1.0)?;
        }
        Ok([at.hardtanh(0.0, last)?, (slope * at.between(0.0, last))?])
    }

    /// The elements along one axis that contribute to each point. `unit` runs from -1 to 1 across `size` of them.
    fn taps(&self, unit: &Tensor, size: usize) -> Result<Vec<AxisTap>> {
        let (extent, centre) = ((size - usize::from(self.align_corners)) as f64 / 2.0, (size - 1) as f64 / 2.0);
        let at = ((unit * extent)? + centre)?;
        // A cubic pads each of its taps, and the others pad the point.
        let [at, slope] =
            if self.filter == Filter::Cubic { [at.clone(), at.ones_like()?] } else { self.confine(at, size)? };
        let (slope, base) = ((slope * extent)?, if self.filter == Filter::Nearest { at.round()? } else { at.floor()? });
        let fraction = (&at - &base)?;
        let tap = |offset: i32| {
            let (mut place, towards) = ((&base + offset)?, if offset > 0 { -1.0 } else { 1.0 });
            let distance = ((&fraction - offset)? * towards)?;
            let [weight, rate] = match self.filter {
                Filter::Nearest => [at.ones_like()?, at.zeros_like()?],
                Filter::Linear => [(1.0 - distance)?, at.full_like(-1)?],
                Filter::Cubic => {
                    [place, _] = self.confine(place, size)?;
                    cubic(&distance, matches!(offset, 0 | 1))?
                }
            };
            let inside = place.between(-0.5, size as f64 - 0.5)?;
            let index = inside.choose(place.round(), 0.0)?.to_dtype(DType::I32)?;
            Ok(AxisTap { index, inside, weight, rate: (rate * towards * &slope)? })
        };
        match self.filter {
            Filter::Nearest => 0..=0,
            Filter::Linear => 0..=1,
            Filter::Cubic => -1..=2,
        }
        .map(tap)
        .collect()
    }
}

/// The cubic convolution kernel with a = -0.75 and its derivative, at a distance below 1 if `near` and else above it.
fn cubic(distance: &Tensor, near: bool) -> Result<[Tensor; 2]> {
    let [a, b, c, d] = if near { [1.25, -2.25, 0.0, 1.0] } else { [-0.75, 3.75, -6.0, 3.0] };
    let value = ((((distance * a)? + b) * distance)? + c) * distance;
    let rate = ((distance * (3.0 * a))? + 2.0 * b) * distance;
    Ok([(value? + d)?, (rate? + c)?])
}

/// One element along an axis for each point, as `[batch, 1, points]`.
struct AxisTap {
    index: Tensor,
    inside: Tensor,
    weight: Tensor,
    /// The derivative of the weight by the grid's coordinate.
    rate: Tensor,
}

/// The taps of a grid along each spatial dimension of its input.
struct Sampler {
    axes: Vec<Vec<AxisTap>>,
    sizes: Vec<usize>,
    /// `[batch, channels, points]`
    shape: [usize; 3],
}

/// One tap along each axis.
struct Corner<'a> {
    taps: Vec<&'a AxisTap>,
    /// Its place in a plane of the input.
    index: Tensor,
    inside: Tensor,
}

impl Corner<'_> {
    /// `values` times the weight, or times its derivative along `axis`.
    fn weigh(&self, values: Tensor, axis: Option<usize>) -> Result<Tensor> {
        let mut factors =
            self.taps.iter().enumerate().map(|(own, tap)| if Some(own) == axis { &tap.rate } else { &tap.weight });
        self.inside.choose(factors.try_fold(values, |product, factor| product * factor), 0.0)
    }
}

impl Sampler {
    fn new(options: &GridOptions, input: &[usize], grid: &Tensor) -> Result<Sampler> {
        let (sizes, points) = (input[2..].to_vec(), numel(&grid.shape()[1..grid.ndim() - 1]));
        let grid = grid.to_dtype(DType::F32)?.reshape([input[0], 1, points, sizes.len()])?;
        let axis = |(back, &size): (isize, &usize)| options.taps(&grid.select(3, -back)?, size);
        let axes = (1..).zip(&sizes).map(axis).collect::<Result<_>>()?;
        Ok(Sampler { axes, sizes, shape: [input[0], input[1], points] })
    }

    fn corner(&self, number: usize) -> Result<Corner<'_>> {
        let taps = self.axes.iter().zip(0..).map(|(taps, axis)| &taps[number / taps.len().pow(axis) % taps.len()]);
        let taps: Vec<&AxisTap> = taps.collect();
        let (mut index, mut inside) = (taps[0].index.clone(), taps[0].inside.clone());
        for (tap, &size) in taps.iter().zip(&self.sizes).skip(1) {
            (index, inside) = ((index * size + &tap.index)?, inside.logical_and(&tap.inside)?);
        }
        Ok(Corner { taps, index, inside })
    }

    fn sum_corners(&self, term: impl Fn(&Corner<'_>) -> Result<Tensor>) -> Result<Tensor> {
        let count = self.axes.iter().map(Vec::len).product();
        (1..count).try_fold(term(&self.corner(0)?)?, |sum, number| sum + term(&self.corner(number)?))
    }

    /// The samples of `x`, or their derivative along `axis`.
    fn read(&self, x: &Tensor, axis: Option<usize>) -> Result<Tensor> {
        let planes = x.flatten(2, -1)?;
        self.sum_corners(|corner| corner.weigh(planes.pick(2, &corner.index.expand(self.shape)?)?, axis))
    }

    /// The transpose of `read`. Channels go last, so that they share one sort of the indices.
    fn spread(&self, grad: &Tensor) -> Result<Tensor> {
        let ([batch, channels, points], places) = (self.shape, numel(&self.sizes));
        let starts = (Tensor::iota(grad.device(), batch)?.view([batch, 1, 1])? * places)?;
        let sums = self.sum_corners(|corner| {
            let rows = corner.weigh(grad.reshape(self.shape)?, None)?.t()?.reshape([batch * points, channels])?;
            rows.deposit(0, &(&starts + &corner.index)?.reshape([batch * points, 1])?, batch * places)
        })?;
        sums.view([batch, places, channels])?.t()
    }
}

impl Tensor {
    /// The grid at which [`grid_sample`](Tensor::grid_sample) gives a result of `shape`, `[batch, channels, height, width]`,
    /// that is the input under these affine maps `[batch, 2, 3]`. For volumes they are `[batch, 3, 4]`.
    #[track_caller]
    pub fn affine_grid(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        self.affine_grid_with(shape, GridOptions::new())
    }

    /// [`affine_grid`](Tensor::affine_grid), for sampling with `options`. Only `align_corners` matters to it.
    #[track_caller]
    pub fn affine_grid_with(&self, shape: impl AsRef<[usize]>, options: GridOptions) -> Result<Tensor> {
        op("affine_grid", || {
            let shape = shape.as_ref();
            self.check_float()?;
            ensure!(
                matches!(shape.len(), 4 | 5) && self.shape() == [shape[0], shape.len() - 2, shape.len() - 1],
                "maps of shape {:?} don't fit a result of shape {shape:?}: images take [batch, 2, 3], and volumes [batch, 3, 4]",
                self.shape()
            );
            let (sizes, rank) = (&shape[2..], shape.len() - 2);
            check_shape(&[&shape[..1], sizes, &[rank]].concat())?;
            let maps = self.to_dtype(DType::F32)?.reshape([&shape[..1], &vec![1; rank], &[rank, rank + 1]].concat())?;
            let mut grid = maps.select(-1, rank)?;
            for (axis, &size) in sizes.iter().enumerate() {
                let doubled = ((Tensor::iota(self.device(), size)? * 2.0)? - (size as f64 - 1.0))?;
                let unit = (doubled / size.saturating_sub(usize::from(options.align_corners)).max(1))?;
                grid = (grid + maps.select(-1, rank - 1 - axis)? * unit.along(axis, rank + 1))?;
            }
            grid.to_dtype(self.dtype())
        })
    }

    /// Samples images `[batch, channels, height, width]` at the points `[batch, rows, columns, 2]` of `grid`, giving
    /// `[batch, channels, rows, columns]`. A point is `(x, y)`, from -1 at the left and top to 1 at the right and
    /// bottom. Volumes have one more dimension, and points `(x, y, z)`.
    ///
    /// ```
    /// # use rushlight::{prelude::*, GridOptions};
    /// # let device = Device::new()?;
    /// let image = Tensor::new([[[[0.0, 2.0], [4.0, 6.0]]]], &device)?;
    /// let grid = Tensor::new([[[[0.0, 0.0], [9.0, -9.0]]]], &device)?;
    /// assert_eq!(image.grid_sample_with(&grid, GridOptions::new().border())?.to_vec::<f32>()?, [3.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn grid_sample(&self, grid: &Tensor) -> Result<Tensor> {
        self.grid_sample_with(grid, GridOptions::new())
    }

    /// [`grid_sample`](Tensor::grid_sample), with options.
    #[track_caller]
    pub fn grid_sample_with(&self, grid: &Tensor, options: GridOptions) -> Result<Tensor> {
        op("grid_sample", || {
            let [x, grid] = self.matched(grid)?;
            x.check_float()?;
            let (input, points, rank) = (x.shape(), grid.shape(), x.ndim());
            ensure!(
                matches!(rank, 4 | 5) && !input[2..].contains(&0),
                "the input must be a batch of images or volumes, with elements, not shape {input:?}"
            );
            ensure!(
                points.len() == rank && points[0] == input[0] && points[rank - 1] == rank - 2,
                "a grid of shape {points:?} doesn't fit an input of shape {input:?}"
            );
            ensure!(rank == 4 || options.filter != Filter::Cubic, "bicubic is for images, not shape {input:?}");
            let shape = [&input[..2], &points[1..rank - 1]].concat();
            let result = unrecorded(|| {
                Sampler::new(&options, input, &grid)?.read(&x, None)?.to_dtype(x.dtype())?.into_shape(&shape)
            })?;
            let for_input = options.clone();
            result.gradient_for(&x, [&x, &grid], move |grad, [x, grid]| {
                Sampler::new(&for_input, x.shape(), grid)?.spread(grad)?.reshape(x.shape())
            });
            result.gradient_for(&grid, [&x, &grid], move |grad, [x, grid]| {
                let sampler = Sampler::new(&options, x.shape(), grid)?;
                let along = |axis| (sampler.read(x, Some(axis))? * grad.reshape(sampler.shape))?.sum(1);
                Tensor::stack(&(0..rank - 2).rev().map(along).collect::<Result<Vec<_>>>()?, -1)?.reshape(grid.shape())
            });
            Ok(result)
        })
    }
}

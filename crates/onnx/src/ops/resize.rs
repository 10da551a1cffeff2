//! Resampling. `Resize` uses Rushlight's kernels where it means what PyTorch does, and otherwise a table of taps for each axis.

use rushlight::{DType, GridOptions, Resize, Result, Tensor};

use super::call::{axes, sizes};
use super::{Call, Op};
use crate::array::Array;
use crate::element::{Element, Number};
use crate::host::{Host, check_shape};

pub(super) const OPS: &[Op] = &[
    Op::tensor("Resize", resize).reads(&[1, 2, 3]).attributes(
        "antialias axes cubic_coeff_a exclude_outside extrapolation_value mode=nearest|linear|cubic \
         coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize \
         keep_aspect_ratio_policy=stretch|not_larger|not_smaller nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil",
    ),
    Op::tensor("Upsample", resize).reads(&[1]).attributes("mode=nearest|linear scales"),
    Op::tensor("GridSample", grid_sample).attributes("align_corners mode=linear|bilinear|nearest|cubic|bicubic padding_mode=zeros|border|reflection"),
    Op::tensor("AffineGrid", affine_grid).reads(&[1]).attributes("align_corners"),
];

/// A table of taps has at most this many, so that a size from a file can't fill the host's memory.
const MAX_TAPS: usize = 1 << 24;

/// How one axis changes. Coordinates are computed in `f32`, as other runtimes do, so that ties fall the same way.
#[derive(Clone, Copy)]
struct Change {
    from: usize,
    to: usize,
    scale: f32,
    /// The part of the input to resize, as fractions of it.
    region: [f32; 2],
}

struct Method<'a> {
    mode: &'a str,
    coordinates: &'a str,
    rounding: &'a str,
    cubic: f32,
    antialias: bool,
    excludes_outside: bool,
}

fn changes(call: &Call<'_>, shape: &[usize]) -> Result<Vec<Change>> {
    let floats = |input: usize| -> Result<Vec<f32>> {
        Ok(if call.has(input) {
            call.host(input)?.numbers.iter().map(|number| number.float() as f32).collect()
        } else {
            Vec::new()
        })
    };
    let is_old = call.step.opset < 11;
    let mut scales = floats(if is_old { 1 } else { 2 })?;
    scales.extend(call.floats("scales").iter().map(|&scale| scale as f32));
    let (region, wanted) = (
        if is_old { Vec::new() } else { floats(1)? },
        sizes("a size", &call.ints_or(3, "sizes")?.unwrap_or_default())?,
    );
    let named =
        call.step.list("axes").map_or_else(|| Ok((0..shape.len()).collect()), |named| axes(named, shape.len()))?;
    ensure!(
        scales.len().max(wanted.len()) == named.len(),
        "it needs a scale or a size for each of {} axes",
        named.len()
    );

    let mut changes: Vec<Change> =
        shape.iter().map(|&size| Change { from: size, to: size, scale: 1.0, region: [0.0, 1.0] }).collect();
    let ratios = named.iter().zip(&wanted).map(|(&axis, &size)| size as f32 / shape[axis] as f32);
    let common = match call.text("keep_aspect_ratio_policy", "stretch") {
        "not_larger" => ratios.reduce(f32::min),
        "not_smaller" => ratios.reduce(f32::max),
        _ => None,
    };
    for (index, &axis) in named.iter().enumerate() {
        let (change, from) = (&mut changes[axis], shape[axis] as f32);
        if region.len() == 2 * named.len() && call.text("coordinate_transformation_mode", "") == "tf_crop_and_resize" {
            change.region = [region[index], region[named.len() + index]];
        }
        (change.scale, change.to) = match (common, wanted.get(index), scales.get(index)) {
            (Some(scale), ..) => (scale, (scale * from).round() as usize),
            (None, Some(&size), _) => (if size == change.from { 1.0 } else { size as f32 / from }, size),
            (None, None, Some(&scale)) => (scale, (scale * from) as usize),
            (None, None, None) => return Err(invalid!("its scales and sizes don't fit its axes")),
        };
        ensure!(change.scale > 0.0 || change.to == 0, "a scale can't be {}", change.scale);
    }
    Ok(changes)
}

impl Change {
    fn is_none(&self) -> bool {
        self.from == self.to && self.scale == 1.0 && self.region == [0.0, 1.0]
    }

    /// Where in the input the output `index` lies.
    fn source(&self, coordinates: &str, index: usize) -> f32 {
        let (x, from, to, [start, end]) = (index as f32, self.from as f32, self.to as f32, self.region);
        match coordinates {
            "asymmetric" => x / self.scale,
            "tf_half_pixel_for_nn" => (x + 0.5) / self.scale,
            "align_corners" | "pytorch_half_pixel" if self.to == 1 => 0.0,
            "align_corners" => x * (from - 1.0) / (to - 1.0),
            "tf_crop_and_resize" if self.to == 1 => (start + end) / 2.0 * (from - 1.0),
            "tf_crop_and_resize" => start * (from - 1.0) + x * (end - start) * (from - 1.0) / (to - 1.0),
            "half_pixel_symmetric" => from / 2.0 * (1.0 - to / (self.scale * from)) + (x + 0.5) / self.scale - 0.5,
            _ => (x + 0.5) / self.scale - 0.5,
        }
    }
}

impl Method<'_> {
    /// The same resizing in PyTorch's terms, if it has them.
    fn built_in(&self, changes: &[Change]) -> Option<Resize> {
        let (kept, spatial) = changes.split_at_checked(2).filter(|(_, spatial)| (1..=3).contains(&spatial.len()))?;
        let is_exact = |change: &Change| change.to > 1 && change.scale == change.to as f32 / change.from as f32;
        if !kept.iter().all(Change::is_none) || !spatial.iter().all(is_exact) || self.antialias || self.excludes_outside
        {
            return None;
        }
        let resize = Resize::to(&Vec::from_iter(spatial.iter().map(|change| change.to))[..]);
        let align_corners = match self.coordinates {
            "asymmetric" if (self.mode, self.rounding) == ("nearest", "floor") => {
                return spatial.iter().all(|change| change.to.is_multiple_of(change.from)).then(|| resize.nearest());
            }
            "half_pixel" | "pytorch_half_pixel" => false,
            "align_corners" => true,
            _ => return None,
        };
        let resize = match (self.mode, spatial.len()) {
            ("linear", 1) => resize.linear(),
            ("linear", 2) => resize.bilinear(),
            ("linear", 3) => resize.trilinear(),
            ("cubic", 2) if self.cubic == -0.75 => resize.bicubic(),
            _ => return None,
        };
        Some(resize.align_corners(align_corners))
    }

    fn weight(&self, distance: f32) -> f32 {
        let (d, a) = (distance.abs(), self.cubic);
        match self.mode {
            "linear" => (1.0 - d).max(0.0),
            _ if d <= 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            _ if d < 2.0 => a * (((d - 5.0) * d + 8.0) * d - 4.0),
            _ => 0.0,
        }
    }

    fn resample(&self, call: &Call<'_>, x: Tensor, axis: usize, change: &Change) -> Result<Tensor> {
        let squeeze = if self.antialias { change.scale.min(1.0) } else { 1.0 };
        let radius = (if self.mode == "linear" { 1.0 } else { 2.0 } / squeeze).ceil() as usize;
        let taps = if self.mode == "nearest" { 1 } else { radius.saturating_mul(2) };
        ensure!(
            change.to.max(1).saturating_mul(taps) <= MAX_TAPS,
            "resizing {} elements to {} takes too many taps",
            change.from,
            change.to
        );
        let (last, mut places, mut weights) = (change.from as i64 - 1, Vec::new(), Vec::new());
        for source in (0..change.to).map(|index| change.source(self.coordinates, index)) {
            let first = match (self.mode, self.rounding) {
                ("nearest", "round_prefer_floor") => (source - 0.5).ceil(),
                ("nearest", "round_prefer_ceil") => (source + 0.5).floor(),
                ("nearest", "ceil") => source.ceil(),
                ("nearest", _) => source.floor(),
                _ => source.floor() + 1.0 - radius as f32,
            } as i32;
            let own = (0..taps as i64).map(|tap| i64::from(first) + tap);
            let counts = |place: i64| !self.excludes_outside || (0..=last).contains(&place);
            let row: Vec<f32> = own
                .clone()
                .map(|place| f32::from(counts(place)) * self.weight((place as f32 - source) * squeeze))
                .collect();
            let total: f32 = row.iter().sum();
            weights.extend(row.iter().map(|weight| Number::Float((weight / total).into())));
            places.extend(own.map(|place| Number::Int(place.min(last).max(0))));
        }
        let samples = |shape: &[usize]| {
            Array::from(x.clone())
                .gather(axis, &Host::new(Element::I32, shape, places.iter().copied()).into(), call.place)?
                .tensor(call.place)
        };
        if self.mode == "nearest" {
            return samples(&[change.to]);
        }
        let weights = Host::new(Element::F32, &[vec![change.to, taps], vec![1; x.ndim() - axis - 1]].concat(), weights);
        (samples(&[change.to, taps])? * weights.tensor(x.device()))?.sum(axis + 1)
    }
}

fn resize(call: &Call<'_>) -> Result<Tensor> {
    let (mut x, is_old) = (call.tensor(0)?, call.step.opset < 11);
    let (changes, dtype) = (changes(call, x.shape())?, x.dtype());
    let shape: Vec<usize> = changes.iter().map(|change| change.to).collect();
    check_shape(&shape)?;
    if shape.contains(&0) {
        return Tensor::zeros(shape, &x);
    }
    let method = Method {
        mode: call.text("mode", "nearest"),
        coordinates: call.text("coordinate_transformation_mode", if is_old { "asymmetric" } else { "half_pixel" }),
        rounding: call.text("nearest_mode", if is_old { "floor" } else { "round_prefer_floor" }),
        cubic: call.float("cubic_coeff_a", -0.75) as f32,
        antialias: call.flag("antialias"),
        excludes_outside: call.flag("exclude_outside"),
    };
    if let Some(resize) = method.built_in(&changes).filter(|_| dtype.is_float()) {
        return x.interpolate(resize);
    }
    let changed = || changes.iter().enumerate().filter(|(_, change)| !change.is_none());
    for (axis, change) in changed() {
        x = method.resample(call, x, axis, change)?;
    }
    for (axis, change) in changed().filter(|_| method.coordinates == "tf_crop_and_resize") {
        let is_outside = |index| !(0.0..=change.from as f32 - 1.0).contains(&change.source(method.coordinates, index));
        let shape = [vec![change.to], vec![1; x.ndim() - axis - 1]].concat();
        let outside = Host::new(Element::Bool, &shape, (0..change.to).map(|index| is_outside(index).into()));
        x = x.masked_fill(&outside.tensor(x.device())?, call.float("extrapolation_value", 0.0))?;
    }
    if x.dtype().is_float() && !dtype.is_float() {
        let (least, most) = Element::of_dtype(dtype).range();
        x = x.round()?.clamp(least as f64, most as f64)?;
    }
    x.to_dtype(dtype)
}

fn grid_sample(call: &Call<'_>) -> Result<Tensor> {
    let options = GridOptions::new().align_corners(call.flag("align_corners"));
    let options = match call.text("mode", "linear") {
        "nearest" => options.nearest(),
        "cubic" | "bicubic" => options.bicubic(),
        _ => options,
    };
    let options = match call.text("padding_mode", "zeros") {
        "border" => options.border(),
        "reflection" => options.reflection(),
        _ => options,
    };
    let x = call.tensor(0)?;
    x.to_dtype(DType::F32)?.grid_sample_with(&call.tensor(1)?.to_dtype(DType::F32)?, options)?.to_dtype(x.dtype())
}

fn affine_grid(call: &Call<'_>) -> Result<Tensor> {
    call.tensor(0)?.affine_grid_with(
        sizes("a size", &call.ints(1)?)?,
        GridOptions::new().align_corners(call.flag("align_corners")),
    )
}

use rushlight::Variant;
use rushlight::prelude::*;

use super::{Array, Case, for_each_case};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Filter {
    Nearest,
    NearestExact,
    Linear,
    Cubic,
}

#[derive(Clone, Copy, Debug)]
struct Axis {
    filter: Filter,
    align_corners: bool,
    antialias: bool,
    input: usize,
    output: usize,
    factor: Option<f64>,
}

/// Keys' cubic.
pub fn cubic(distance: f64, a: f64) -> f64 {
    match distance.abs() {
        x if x <= 1.0 => (a + 2.0) * x.powi(3) - (a + 3.0) * x * x + 1.0,
        x if x < 2.0 => a * (x.powi(3) - 5.0 * x * x + 8.0 * x - 4.0),
        _ => 0.0,
    }
}

impl Axis {
    /// In `f32`, since that decides which input is nearest.
    fn scale(&self) -> f32 {
        let Axis { filter, input, output, .. } = *self;
        match self.factor {
            _ if self.align_corners && output == 1 => 0.0,
            _ if self.align_corners => (input - 1) as f32 / (output - 1) as f32,
            _ if input == output && (self.antialias || matches!(filter, Filter::Nearest | Filter::Linear)) => 1.0,
            _ if output == 2 * input && filter == Filter::Nearest => 0.5,
            Some(factor) => factor.recip() as f32,
            None => input as f32 / output as f32,
        }
    }

    /// The inputs of one output, with their weights.
    fn taps(&self, output: usize) -> Vec<(usize, f64)> {
        let (scale, at) = (f64::from(self.scale()), output as f64);
        let inside = |place: f64| place.clamp(0.0, self.input as f64 - 1.0) as usize;
        let centre = if self.align_corners { at * scale } else { (at + 0.5) * scale - 0.5 };
        let weight = |distance: f64, a| match self.filter {
            Filter::Cubic => cubic(distance, a),
            _ => (1.0 - distance.abs()).max(0.0),
        };
        match self.filter {
            Filter::Nearest => vec![(inside((output as f32 * self.scale()).into()), 1.0)],
            Filter::NearestExact => vec![(inside(((output as f32 + 0.5) * self.scale()).into()), 1.0)],
            _ if self.antialias => {
                let weights = (0..self.input).map(|input| weight((input as f64 - centre) / scale.max(1.0), -0.5));
                let total: f64 = weights.clone().sum();
                weights.map(|weight| weight / total).enumerate().collect()
            }
            _ => (-1..=2)
                .map(|tap| centre.floor() + f64::from(tap))
                .map(|at| (inside(at), weight(at - centre, -0.75)))
                .collect(),
        }
    }
}

#[test]
fn resizing_at_any_geometry() -> Result<()> {
    for_each_case(90, |random, device| {
        let filter = [Filter::Nearest, Filter::NearestExact, Filter::Linear, Filter::Cubic][random.choice(4)];
        let smooth = matches!(filter, Filter::Linear | Filter::Cubic);
        let (option, by_factor) = (random.choice(3), random.flag());
        let (align_corners, antialias) = (smooth && option == 1, smooth && option == 2);
        let axes = [0, 1].map(|_| {
            let (input, output) = (random.size(1..=14), random.size(1..=14));
            let factor = by_factor.then(|| (output as f64 + random.size(1..=9) as f64 / 10.0) / input as f64);
            Axis { filter, align_corners, antialias, input, output, factor }
        });
        let resize = match axes.map(|axis| axis.factor) {
            [Some(height), Some(width)] => Resize::by_each([height, width]),
            _ => Resize::to(axes.map(|axis| axis.output)),
        };
        let resize =
            [Resize::nearest, Resize::nearest_exact, Resize::bilinear, Resize::bicubic][filter as usize](resize);
        let resize = resize.align_corners(align_corners).antialias(antialias);
        let pixel = |x: &Array, [_, c, row, column]: [usize; 4]| {
            let line = |i| axes[1].taps(column).into_iter().map(|(j, weight)| weight * x.at([0, c, i, j])).sum::<f64>();
            axes[0].taps(row).into_iter().map(|(i, weight)| weight * line(i)).sum()
        };
        let case = Case {
            name: format!("{resize:?}"),
            inputs: vec![random.array(&[1, 2, axes[0].input, axes[1].input])],
            op: &|x| x[0].interpolate(resize.clone()),
            reference: &|x| Some(Array::from_fn([1, 2, axes[0].output, axes[1].output], |place| pixel(&x[0], place))),
        };
        case.check(Variant::RESAMPLE, random, device)
    })
}

//! Padding, `unfold` and `grid_sample`.

use rushlight::prelude::*;
use rushlight::{GridOptions, PadMode, Variant};

use super::resizing::cubic;
use super::{Array, Case, for_each_case, places};

#[test]
fn padding_of_any_width() -> Result<()> {
    for_each_case(60, |random, device| {
        let mode = [PadMode::Constant(0.5), PadMode::Reflect, PadMode::Replicate, PadMode::Circular][random.choice(4)];
        let (size, pads) = (random.pair(1..=6), [0, 1].map(|_| random.pair(0..=4)));
        let fits = |axis: usize| match mode {
            PadMode::Reflect => pads[axis].iter().all(|&pad| pad < size[axis]),
            PadMode::Circular => pads[axis].iter().all(|&pad| pad <= size[axis]),
            _ => true,
        };
        let source = |axis: usize, at: usize| {
            let (at, last) = (at as isize - pads[axis][0] as isize, size[axis] as isize - 1);
            let at = match mode {
                PadMode::Reflect => last - (last - at.abs()).abs(),
                PadMode::Replicate => at.clamp(0, last),
                PadMode::Circular => at.rem_euclid(last + 1),
                _ => at,
            };
            (0..=last).contains(&at).then_some(at as usize)
        };
        let [height, width] = [0, 1].map(|axis| size[axis] + pads[axis][0] + pads[axis][1]);
        let element = |x: &Array, [_, c, i, j]: [usize; 4]| Some(x.at([0, c, source(0, i)?, source(1, j)?]));
        let case = Case {
            name: format!("{mode:?} by {pads:?}"),
            inputs: vec![random.array(&[1, 2, size[0], size[1]])],
            op: &|x| x[0].pad([pads[1], pads[0]].concat(), mode),
            reference: &|x| {
                (fits(0) && fits(1))
                    .then(|| Array::from_fn([1, 2, height, width], |at| element(&x[0], at).unwrap_or(0.5)))
            },
        };
        case.check(Variant::ELEMENTWISE, random, device)
    })
}

#[test]
fn unfolding_at_any_geometry() -> Result<()> {
    for_each_case(60, |random, device| {
        let (size, windows, steps) = (random.pair(1..=9), random.pair(1..=5), random.pair(1..=4));
        let count = |axis: usize| Some(size[axis].checked_sub(windows[axis])? / steps[axis] + 1);
        let case = Case {
            name: format!("windows of {windows:?}, {steps:?} apart"),
            inputs: vec![random.array(&size)],
            op: &|x| x[0].unfold(0, windows[0], steps[0])?.unfold(1, windows[1], steps[1])?.copy(),
            reference: &|x| {
                let element = |[row, column, i, j]: [usize; 4]| x[0].at([row * steps[0] + i, column * steps[1] + j]);
                Some(Array::from_fn([count(0)?, count(1)?, windows[0], windows[1]], element))
            },
        };
        case.check(Variant::ELEMENTWISE, random, device)
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outside {
    Zeros,
    Border,
    Reflection,
}

#[derive(Clone, Copy, Debug)]
struct Sampler {
    /// 1 for the nearest element, 2 for linear and 4 for cubic.
    taps: usize,
    outside: Outside,
    align_corners: bool,
}

impl Sampler {
    fn fold_in(&self, at: f64, size: usize) -> f64 {
        let last = size as f64 - 1.0;
        let (low, span) = if self.align_corners { (0.0, last) } else { (-0.5, last + 1.0) };
        match self.outside {
            Outside::Zeros => at,
            Outside::Reflection if span > 0.0 => {
                (low + span - ((at - low).rem_euclid(2.0 * span) - span).abs()).clamp(0.0, last)
            }
            Outside::Border | Outside::Reflection => at.clamp(0.0, last),
        }
    }

    /// The inputs that a coordinate reads along an axis, with their weights.
    fn read(&self, coordinate: f64, size: usize) -> Vec<(usize, f64)> {
        let share = (coordinate + 1.0) / 2.0;
        let at = if self.align_corners { share * (size as f64 - 1.0) } else { share * size as f64 - 0.5 };
        let inside = self.fold_in(at, size);
        let taps = match self.taps {
            1 => vec![(inside.round_ties_even(), 1.0)],
            2 => [0.0, 1.0].map(|tap| inside.floor() + tap).map(|tap| (tap, 1.0 - (tap - inside).abs())).into(),
            _ => [-1.0, 0.0, 1.0, 2.0]
                .map(|tap| at.floor() + tap)
                .map(|tap| (self.fold_in(tap, size), cubic(tap - at, -0.75)))
                .into(),
        };
        taps.into_iter()
            .filter(|(tap, _)| (0.0..size as f64).contains(tap))
            .map(|(tap, weight)| (tap as usize, weight))
            .collect()
    }

    fn options(&self) -> GridOptions {
        let options = GridOptions::new().align_corners(self.align_corners);
        let options = match self.taps {
            1 => options.nearest(),
            2 => options,
            _ => options.bicubic(),
        };
        match self.outside {
            Outside::Zeros => options,
            Outside::Border => options.border(),
            Outside::Reflection => options.reflection(),
        }
    }
}

#[test]
fn sampling_on_any_grid() -> Result<()> {
    for_each_case(16, |random, device| {
        let outside = [Outside::Zeros, Outside::Border, Outside::Reflection][random.choice(3)];
        let sampler = Sampler { taps: [1, 2, 4][random.choice(3)], outside, align_corners: random.flag() };
        let (size, points) = (random.pair(1..=5), random.pair(1..=4));
        let mut grid = random.array(&[2, points[0], points[1], 2]);
        grid.data.iter_mut().for_each(|coordinate| *coordinate *= 2.0);
        let sample = |x: &Array, grid: &Array, [n, c, row, column]: [usize; 4]| {
            let [down, across] = [0, 1].map(|axis| sampler.read(grid.at([n, row, column, 1 - axis]), size[axis]));
            let term = |[i, j]: [usize; 2]| down[i].1 * across[j].1 * x.at([n, c, down[i].0, across[j].0]);
            places([down.len(), across.len()]).map(term).sum()
        };
        let case = Case {
            name: format!("{sampler:?}"),
            inputs: vec![random.array(&[2, 2, size[0], size[1]]), grid],
            op: &|x| x[0].grid_sample_with(&x[1], sampler.options()),
            reference: &|x| Some(Array::from_fn([2, 2, points[0], points[1]], |place| sample(&x[0], &x[1], place))),
        };
        case.check(&[Variant::ElementwiseVec4], random, device)
    })
}

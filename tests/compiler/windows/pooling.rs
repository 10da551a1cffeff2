use rushlight::prelude::*;
use rushlight::{PoolOptions, Variant};

use super::{Array, Case, Random, Slide, for_each_case, places};

fn draw_slide(random: &mut Random, most_dilation: usize) -> Slide {
    let kernel = random.size(1..=9);
    let (stride, padding) = (random.size(1..=4), random.size(0..=kernel / 2));
    Slide { kernel, stride, padding, dilation: random.size(1..=most_dilation) }
}

fn options(slides: [Slide; 2], ceil_mode: bool) -> PoolOptions {
    let options = PoolOptions::new(slides.map(|slide| slide.kernel)).stride(slides.map(|slide| slide.stride));
    options.padding(slides.map(|slide| slide.padding)).dilation(slides.map(|slide| slide.dilation)).ceil_mode(ceil_mode)
}

/// `fold` is given the elements of each window, and the window's place.
fn pool(x: &Array, slides: [Slide; 2], ceil_mode: bool, fold: impl Fn(Vec<f64>, [usize; 2]) -> f64) -> Option<Array> {
    let count = |axis: usize| {
        let (Slide { stride, padding, .. }, size) = (slides[axis], x.shape[2 + axis]);
        let room = (size + 2 * padding + if ceil_mode { stride - 1 } else { 0 }).checked_sub(slides[axis].reach())?;
        Some((0..=room / stride).filter(|output| output * stride < size + padding).count())
    };
    Some(Array::from_fn([x.shape[0], x.shape[1], count(0)?, count(1)?], |[n, c, row, column]| {
        let element = |[i, j]: [usize; 2]| {
            Some(x.at([n, c, slides[0].source(row, i, x.shape[2])?, slides[1].source(column, j, x.shape[3])?]))
        };
        fold(places(slides.map(|slide| slide.kernel)).filter_map(element).collect(), [row, column])
    }))
}

#[test]
fn average_pooling_at_any_geometry() -> Result<()> {
    for_each_case(200, |random, device| {
        let (slides, size) = ([0, 1].map(|_| draw_slide(random, 1)), random.pair(1..=12));
        let (ceil_mode, counts_padding) = (random.flag(), random.flag());
        let mean = |window: Vec<f64>, place: [usize; 2]| {
            let padded = |axis: usize| {
                let Slide { kernel, stride, padding, .. } = slides[axis];
                kernel.min(size[axis] + 2 * padding - place[axis] * stride)
            };
            window.iter().sum::<f64>() / if counts_padding { padded(0) * padded(1) } else { window.len() } as f64
        };
        let options = options(slides, ceil_mode).count_include_pad(counts_padding);
        let case = Case {
            name: format!("{options:?}"),
            inputs: vec![random.array(&[1, 2, size[0], size[1]])],
            op: &|x| x[0].avg_pool2d(options.clone()),
            reference: &|x| pool(&x[0], slides, ceil_mode, mean),
        };
        case.check(Variant::RESAMPLE, random, device)
    })
}

#[test]
fn max_pooling_at_any_geometry() -> Result<()> {
    for_each_case(100, |random, device| {
        let (slides, ceil_mode) = ([0, 1].map(|_| draw_slide(random, 2)), random.flag());
        // With a dilation, a window on a single pixel can hold nothing but padding.
        let size = slides.map(|slide| random.size(slide.dilation..=12));
        let largest = |window: Vec<f64>, _| window.into_iter().fold(f64::NEG_INFINITY, f64::max);
        let case = Case {
            name: format!("{:?}", options(slides, ceil_mode)),
            inputs: vec![random.array(&[2, 1, size[0], size[1]])],
            op: &|x| x[0].max_pool2d(options(slides, ceil_mode)),
            reference: &|x| pool(&x[0], slides, ceil_mode, largest),
        };
        case.check(&[Variant::ElementwiseVec4], random, device)
    })
}

#[test]
fn adaptive_pooling_to_any_size() -> Result<()> {
    for_each_case(60, |random, device| {
        let (from, to) = (random.pair(1..=20), random.pair(1..=20));
        let span = |axis: usize, at: usize| at * from[axis] / to[axis]..((at + 1) * from[axis]).div_ceil(to[axis]);
        let mean = |x: &Array, [_, c, row, column]: [usize; 4]| {
            let sum: f64 = span(0, row).flat_map(|i| span(1, column).map(move |j| x.at([0, c, i, j]))).sum();
            sum / (span(0, row).len() * span(1, column).len()) as f64
        };
        let case = Case {
            name: format!("adaptive pooling to {to:?}"),
            inputs: vec![random.array(&[1, 2, from[0], from[1]])],
            op: &|x| x[0].adaptive_avg_pool2d(to),
            reference: &|x| Some(Array::from_fn([1, 2, to[0], to[1]], |place| mean(&x[0], place))),
        };
        case.check(Variant::RESAMPLE, random, device)
    })
}

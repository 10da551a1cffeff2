//! Tiled interpolation agrees with the plain kernel at every scale, forward and backward.

use rushlight::prelude::*;
use rushlight::{Variant, with_variants};

use crate::common::*;

type Filter = fn(Resize) -> Resize;

const IMAGE_FILTERS: [Filter; 6] = [
    Resize::nearest,
    Resize::nearest_exact,
    Resize::bilinear,
    |resize| resize.bilinear().align_corners(true),
    Resize::bicubic,
    |resize| resize.bicubic().align_corners(true),
];

#[track_caller]
fn agree(compiled: bool, work: impl Fn() -> Result<Vec<Tensor>>) {
    let results = |variant| with_variants(&[variant], || run(compiled, &work)).unwrap();
    for (got, want) in results(Variant::ResampleTiled).iter().zip(&results(Variant::ResamplePlain)) {
        assert_close(got, want, if got.dtype() == DType::F32 { 2e-5 } else { 1e-2 });
    }
}

fn both_ways(x: &Tensor, resize: &Resize, seed: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    let y = x.interpolate(resize.clone())?;
    x.device().manual_seed(3);
    let slope = grad_with(&y, [x], BackwardOptions::new().gradient(&seed(&y)?))?.remove(0);
    Ok(vec![y, slope])
}

#[track_caller]
fn agree_both_ways(shape: &[usize], resize: Resize, device: &Device) {
    let x = leaf(shape, device);
    agree(false, || both_ways(&x, &resize, Tensor::randn_like));
}

#[test]
fn images_at_every_kind_of_scale() {
    let device = Device::builder().default_limits(true).build().unwrap();
    let sizes = [([9, 12], [18, 24]), ([40, 24], [7, 12]), ([5, 7], [67, 45]), ([70, 53], [33, 6]), ([1, 2], [3, 1])];
    for (filter, ([height, width], size)) in IMAGE_FILTERS.into_iter().flat_map(|f| sizes.map(|size| (f, size))) {
        agree_both_ways(&[2, 3, height, width], filter(Resize::to(size)), &device);
    }
}

#[test]
fn many_ratios_of_lengths() {
    let device = device();
    let filters: [Filter; 2] = [Resize::nearest_exact, Resize::bilinear];
    for filter in filters {
        for (input, output) in (0..7).flat_map(|input| (0..7).map(move |output| (4 * input + 1, 4 * output + 3))) {
            agree_both_ways(&[1, 1, output, input], filter(Resize::to([input, output])), &device);
        }
    }
}

#[test]
fn factors_that_do_not_give_whole_sizes() {
    let device = device();
    for filter in [IMAGE_FILTERS[0], IMAGE_FILTERS[2], IMAGE_FILTERS[4]] {
        for factors in [[1.7, 2.04], [0.37, 0.51]] {
            agree_both_ways(&[1, 2, 23, 24], filter(Resize::by_each(factors)), &device);
        }
    }
}

#[test]
fn signals_and_volumes() {
    let device = device();
    for size in [9, 100] {
        agree_both_ways(&[3, 13, 40], Resize::to(size).linear(), &device);
    }
    for size in [[7, 3, 16], [2, 11, 5]] {
        agree_both_ways(&[2, 2, 5, 6, 8], Resize::to(size).trilinear(), &device);
        agree_both_ways(&[2, 2, 5, 6, 8], Resize::to(size), &device);
    }
}

#[test]
fn the_longest_axes_lose_no_reader() -> Result<()> {
    let device = device();
    for (input, output) in [(349_529, 1 << 20), (1 << 20, 700_001)] {
        let x = leaf([1, 1, input], &device);
        for resize in [Resize::to(output), Resize::to(output).nearest_exact()] {
            let [got, want] = [Variant::ResampleTiled, Variant::ResamplePlain]
                .map(|variant| with_variants(&[variant], || both_ways(&x, &resize, Tensor::ones_like)).unwrap());
            assert_eq!(got[1].sum(..)?.item::<f32>()?, output as f32);
            for (got, want) in got.iter().zip(&want) {
                assert!(!got.ne(want)?.any(..)?.item::<bool>()?);
            }
        }
    }
    Ok(())
}

#[test]
fn backward_is_the_transpose_of_forward() -> Result<()> {
    let device = device();
    // Each channel holds one element of a basis, so that the results are the map's matrix and its transpose.
    let basis =
        |height: usize, width: usize| Tensor::eye(height * width, &device)?.view([1, height * width, height, width]);
    for filter in [IMAGE_FILTERS[0], IMAGE_FILTERS[2], IMAGE_FILTERS[5]] {
        let resize = filter(Resize::to([18, 24]));
        let (matrix, transpose) = with_variants(&[Variant::ResampleTiled], || {
            let x = leaf([1, 18 * 24, 9, 12], &device);
            Ok((basis(9, 12)?.interpolate(resize.clone())?, both_ways(&x, &resize, |_| basis(18, 24))?.remove(1)))
        })?;
        assert_close(&transpose.view([18 * 24, 9 * 12])?.t()?, &matrix.view([9 * 12, 18 * 24])?, 1e-6);
    }
    Ok(())
}

#[test]
fn special_values_reach_only_their_readers() -> Result<()> {
    let device = device();
    let spoil = |x: &Tensor| {
        x.slice(s![0, 0, 4, 5])?.fill_(f64::INFINITY)?;
        x.slice(s![0, 1, 8, 6])?.fill_(f64::NAN)?;
        Ok(x.clone())
    };
    let x = spoil(&Tensor::randn([1, 2, 9, 12], &device)?)?.requires_grad_(true)?;
    for filter in [IMAGE_FILTERS[0], IMAGE_FILTERS[2], IMAGE_FILTERS[4]] {
        agree(false, || both_ways(&x, &filter(Resize::to([18, 24])), |y| spoil(&y.randn_like()?)));
    }
    Ok(())
}

#[test]
fn prologues_and_epilogues_stay_fused() -> Result<()> {
    let device = device();
    let (x, bias) = (leaf([2, 3, 16, 24], &device), Tensor::randn([3, 1, 1], &device)?);
    let weights = Tensor::randn([2, 3, 48, 32], &device)?.t()?;
    let shrink = || Ok(vec![((&x * 2.0)?.t()?.interpolate(Resize::to([12, 8]).bilinear())? + &bias)?.detach()]);
    let grow = || {
        let total = (x.interpolate(Resize::by(2.0).bilinear())? * &weights)?.sum(..)?;
        Ok(vec![(grad(&total, &x)?.remove(0) * &bias)?])
    };
    for work in [&shrink as &dyn Fn() -> Result<Vec<Tensor>>, &grow] {
        agree(true, work);
        let (_, stats) = counted(&device, || with_variants(&[Variant::ResampleTiled], || compile(work)));
        assert_eq!(stats.dispatches, 1);
    }
    agree(true, || {
        let canvas = Tensor::zeros([2, 3, 34, 51], &device)?;
        canvas.slice(s![.., .., 1..33, 2..50])?.copy_(x.detach().interpolate(Resize::by(2.0).bicubic())?)?;
        Ok(vec![canvas])
    });
    for (dtype, size) in [(DType::F16, [32, 48]), (DType::BF16, [9, 13])] {
        let half = x.to_dtype(dtype)?;
        agree(true, || both_ways(&half, &Resize::to(size).bilinear(), Tensor::randn_like));
    }
    Ok(())
}

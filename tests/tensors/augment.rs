//! Each image of a batch gets a change of its own, of the kind and within the bounds that were asked for.

use std::collections::BTreeSet;

use rushlight::prelude::*;

use crate::common::*;

/// Copies of one image of 6 by 8, whose pixels count from 1.
fn counting(batch: usize, device: &Device) -> Result<Tensor> {
    Tensor::arange(1..49, device)?.to_dtype(DType::U8)?.view([1, 1, 6, 8])?.expand([batch, 1, 6, 8])
}

#[test]
fn a_crop_is_a_window_of_the_padded_image_and_may_lie_anywhere() -> Result<()> {
    let images = counting(400, &device())?;
    let padded = images.select(0, 0)?.pad([1; 4], PadMode::Constant(0.0))?.to_vec::<u8>()?;
    let window =
        |top: usize, left: usize| Vec::from_iter((0..35).map(|at| padded[(top + at / 7) * 10 + left + at % 7]));
    let crops = images.random_crop(CropOptions::new([5, 7]).padding(1))?.to_vec::<u8>()?;
    let seen: BTreeSet<Vec<u8>> = crops.chunks(35).map(Vec::from).collect();
    assert_eq!(seen, (0..16).map(|place| window(place / 4, place % 4)).collect());
    Ok(())
}

#[test]
fn flips_come_with_their_probabilities() -> Result<()> {
    let flipped = counting(4000, &device())?.random_flip_with(FlipOptions::new().vertical(0.25))?;
    let corners = flipped.slice(s![.., 0, 0, 0])?.to_vec::<u8>()?;
    for (corner, expected) in [(1, 1500), (8, 1500), (41, 500), (48, 500)] {
        assert!(corners.iter().filter(|&&own| own == corner).count().abs_diff(expected) < 120, "corner {corner}");
    }
    Ok(())
}

#[test]
fn a_rotation_keeps_a_spot_at_its_distance_in_a_wide_image() -> Result<()> {
    let device = device();
    let images = Tensor::zeros([200, 1, 31, 61], &device)?;
    images.slice(s![.., .., 14..17, 39..42])?.fill_(1.0)?;
    let turned = images.random_affine(AffineOptions::new().degrees(60.0))?;
    let centre = |places: Tensor| (&turned * places)?.sum([1, 2, 3])? / turned.sum([1, 2, 3]);
    let x = centre(Tensor::arange(-30.0..31.0, &device)?)?;
    let y = centre(Tensor::arange(-15.0..16.0, &device)?.unsqueeze(1)?)?;
    assert_close(&x.hypot(&y)?, &x.full_like(10.0)?, 0.01);
    let degrees = (y.atan2(&x)? * 1f64.to_degrees())?;
    assert_close(&Tensor::stack([degrees.amin(..), degrees.amax(..)], 0)?, &Tensor::new([-58.5, 58.5], &device)?, 0.04);
    Ok(())
}

#[test]
fn nothing_changes_unless_it_is_asked_for() -> Result<()> {
    let images = counting(2, &device())?;
    let same = images.random_affine(AffineOptions::new())?.color_jitter(JitterOptions::new())?;
    assert_eq!(same.to_vec::<u8>()?, images.to_vec::<u8>()?);
    Ok(())
}

#[test]
fn each_jitter_keeps_what_it_is_not_about() -> Result<()> {
    let device = device();
    let images = ((Tensor::rand([1, 3, 4, 4], &device)? * 0.2)? + 0.4)?.expand([50, 3, 4, 4])?;
    let luma = Tensor::new([0.299, 0.587, 0.114], &device)?.view([3, 1, 1])?;
    let grey = |x: &Tensor| (x * &luma)?.sum(1);
    let keeps = |options: JitterOptions, kept: &dyn Fn(&Tensor) -> Result<Tensor>| {
        let changed = images.color_jitter(options)?;
        assert_close(&kept(&changed)?, &kept(&images)?, 1e-5);
        assert!(changed.std(0)?.mean(..)?.item::<f32>()? > 5e-3);
        Ok::<_, Error>(())
    };
    keeps(JitterOptions::new().brightness(0.5), &|x| x / x.sum(keepdim([1, 2, 3])))?;
    keeps(JitterOptions::new().contrast(0.5), &|x| grey(x)?.mean([1, 2]))?;
    keeps(JitterOptions::new().saturation(0.5), &grey)?;
    keeps(JitterOptions::new().hue(0.5), &|x| Tensor::stack([x.amax(1), x.amin(1)], 0))?;
    // The least of turns gives each pixel back, whichever of its channels is the brightest.
    assert_close(&images.color_jitter(JitterOptions::new().hue(1e-7))?, &images, 1e-5);
    Ok(())
}

#[test]
fn a_generator_of_its_own_repeats_the_changes_in_both_modes() -> Result<()> {
    let images = counting(9, &device())?;
    let changed = |compiled| {
        let generator = Generator::new(4);
        run(compiled, || {
            let moved = images.random_crop(CropOptions::new(4).generator(&generator))?;
            moved.random_flip_with(FlipOptions::new().generator(&generator))?.to_vec::<u8>()
        })
    };
    assert_eq!(changed(false)?, changed(true)?);
    Ok(())
}

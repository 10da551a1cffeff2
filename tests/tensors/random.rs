//! Random ops: their distributions, their seeds, and their agreement between the modes.
//!
//! Seeds are fixed, so nothing here is flaky. The bounds are five standard deviations or the like, so another
//! generator that is right would pass too.

use rushlight::distributions::{Categorical, Normal};
use rushlight::prelude::*;

use crate::common::*;

const COUNT: usize = 60_000;

fn seeded() -> Device {
    let device = device();
    device.manual_seed(2024);
    device
}

/// Pearson's test that `outcomes` follow `weights`. An outcome of weight zero must never occur.
#[track_caller]
fn assert_frequencies(outcomes: impl IntoIterator<Item = usize>, weights: &[f64]) {
    let mut counts = vec![0.0; weights.len()];
    outcomes.into_iter().for_each(|outcome| counts[outcome] += 1.0);
    let scale = counts.iter().sum::<f64>() / weights.iter().sum::<f64>();
    let (mut statistic, mut freedom) = (0.0, -1.0);
    for (&count, &weight) in counts.iter().zip(weights) {
        if weight == 0.0 {
            assert_eq!(count, 0.0, "an impossible outcome occurred");
        } else {
            statistic += (count - weight * scale).powi(2) / (weight * scale);
            freedom += 1.0;
        }
    }
    assert!(statistic < freedom + 5.0 * f64::sqrt(2.0 * freedom) + 10.0, "chi-squared is {statistic}, for {counts:?}");
}

#[track_caller]
fn assert_uniform(unit: &Tensor) {
    let values = floats(unit);
    assert!(values.iter().all(|value| (0.0..1.0).contains(value)));
    assert_frequencies(values.iter().map(|value| (value * 32.0) as usize), &[1.0; 32]);
}

#[track_caller]
fn assert_standard_normal(x: &Tensor) {
    // The standard normal distribution function at -3, -2, .. 3.
    let below = [0.0, 0.001350, 0.022750, 0.158655, 0.5, 0.841345, 0.977250, 0.998650, 1.0];
    let weights: Vec<f64> = below.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert_frequencies(floats(x).iter().map(|value| (value + 4.0).clamp(0.0, 7.0) as usize), &weights);
}

fn indices(x: &Tensor) -> Vec<usize> {
    x.to_dtype(DType::I32).unwrap().to_vec().unwrap()
}

#[test]
fn seed_zero_gives_the_published_philox_word() -> Result<()> {
    // Random123's known answer for Philox4x32-10 with a counter and a key of zeros starts 6627e8d5 e169c58d.
    let (device, generator) = (device(), Generator::new(0));
    assert_eq!(Tensor::rand([], (&device, &generator))?.item::<f32>()?, 0x6627e8 as f32 / (1 << 24) as f32);
    generator.manual_seed(0);
    let count = u32::MAX as u128;
    let expected = i64::from(i32::MIN) + ((0x6627e8d5_e169c58d * count) >> 64) as i64;
    let drawn = Tensor::randint(i32::MIN..i32::MAX, [], (&device, &generator))?;
    assert_eq!(drawn.item::<i64>()?, expected);
    Ok(())
}

#[test]
fn rand_is_uniform_and_below_one_in_every_dtype() -> Result<()> {
    let device = seeded();
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        assert_uniform(&Tensor::rand([COUNT], (&device, dtype))?);
    }
    Ok(())
}

#[test]
fn neighbours_and_successive_draws_are_independent() -> Result<()> {
    let device = seeded();
    let (first, second) = (Tensor::randint(0..6, [COUNT], &device)?, Tensor::randint(0..6, [COUNT], &device)?);
    for (a, b) in [(first.slice(s![..;2])?, first.slice(s![1..;2])?), (first, second)] {
        assert_frequencies(indices(&(a * 6 + b)?), &[1.0; 36]);
    }
    Ok(())
}

#[test]
fn randn_is_standard_normal() -> Result<()> {
    assert_standard_normal(&Tensor::randn([COUNT], &seeded())?);
    Ok(())
}

#[test]
fn randint_covers_its_range_evenly() -> Result<()> {
    let device = seeded();
    assert_frequencies(indices(&(Tensor::randint(-3..4, [COUNT], &device)? + 3)?), &[1.0; 7]);
    assert_frequencies(indices(&Tensor::zeros([COUNT], (&device, DType::U8))?.randint_like(0..256)?), &[1.0; 256]);
    let wide = Tensor::randint(0..3 << 29, [COUNT], &device)?;
    assert_frequencies(indices(&wide.floor_divide(1 << 29)?), &[1.0; 3]);
    Ok(())
}

#[test]
fn fills_follow_their_parameters_and_stay_in_their_view() -> Result<()> {
    let x = Tensor::zeros([COUNT, 4], &seeded())?;
    let columns = x.unbind(1)?;
    columns[0].uniform_(-2.0, 6.0)?;
    columns[1].normal_(3.0, 0.5)?;
    columns[2].bernoulli_(0.2)?;
    assert_uniform(&((&columns[0] + 2.0)? / 8.0)?);
    assert_standard_normal(&((&columns[1] - 3.0)? / 0.5)?);
    assert_frequencies(indices(&columns[2]), &[0.8, 0.2]);
    assert!(!columns[3].any(..)?.item::<bool>()?);
    let coarse = Tensor::zeros([COUNT], (x.device(), DType::BF16))?.uniform_(1.0, 2.0)?;
    assert!(floats(&coarse).iter().all(|value| (1.0..2.0).contains(value)));
    Ok(())
}

#[test]
fn bernoulli_follows_each_probability() -> Result<()> {
    let chances = [0.0, 0.1, 0.75, 1.0];
    let flips = Tensor::new(chances, &seeded())?.expand([COUNT, 4])?.bernoulli()?;
    for (column, chance) in flips.unbind(1)?.iter().zip(chances) {
        assert_frequencies(indices(column), &[1.0 - chance, chance]);
    }
    Ok(())
}

#[test]
fn randperm_gives_every_order_equally_often() -> Result<()> {
    let device = seeded();
    let long = indices(&Tensor::randperm(COUNT, &device)?);
    let mut sorted = long.clone();
    sorted.sort_unstable();
    assert_eq!(sorted, Vec::from_iter(0..COUNT));
    assert_frequencies(long.iter().enumerate().map(|(at, value)| at * 5 / COUNT * 5 + value * 5 / COUNT), &[1.0; 25]);
    let short = (0..600).map(|_| indices(&Tensor::randperm(3, &device).unwrap()));
    assert_frequencies(short.map(|order| order[0] * 2 + usize::from(order[1] > order[2])), &[1.0; 6]);
    assert_eq!(Tensor::randperm(0, &device)?.shape(), [0]);
    Ok(())
}

#[test]
fn multinomial_with_replacement_follows_the_weights() -> Result<()> {
    let device = seeded();
    let rows = [[0.0, 3.0, 0.0, 1.0, 0.5, 0.0], [3e38, 0.0, 3e38, 1e38, 0.0, 2e38]];
    let weights = Tensor::new(rows, &device)?;
    for (drawn, row) in
        weights.multinomial_with(COUNT, SampleOptions::new().replacement(true))?.unbind(0)?.iter().zip(rows)
    {
        assert_frequencies(indices(drawn), &row);
    }
    assert_frequencies(indices(&weights.select(0, 0)?.expand([COUNT, 6])?.multinomial(1)?), &rows[0]);
    let many: Vec<f64> = (0..3000).map(|category| f64::from(category % 3)).collect();
    assert_frequencies(
        indices(&Tensor::new(&many, &device)?.multinomial_with(COUNT, SampleOptions::new().replacement(true))?),
        &many,
    );
    Ok(())
}

#[test]
fn multinomial_without_replacement_draws_from_what_is_left() -> Result<()> {
    let weights = [0.5, 0.0, 0.3, 0.2];
    let drawn = Tensor::new(weights, &seeded())?.expand([COUNT, 4])?.multinomial(2)?;
    let chance = |(a, b): (usize, usize)| if a == b { 0.0 } else { weights[a] * weights[b] / (1.0 - weights[a]) };
    let chances: Vec<f64> = (0..16).map(|pair| chance((pair / 4, pair % 4))).collect();
    assert_frequencies(indices(&drawn).chunks(2).map(|pair| pair[0] * 4 + pair[1]), &chances);
    Ok(())
}

#[test]
fn dropout_keeps_the_mean_and_sends_gradients_to_the_survivors() -> Result<()> {
    let x = Tensor::ones([COUNT], &seeded())?.requires_grad_(true)?;
    let y = x.dropout(0.75)?;
    y.sum(..)?.backward()?;
    assert_frequencies(indices(&y), &[0.75, 0.0, 0.0, 0.0, 0.25]);
    assert_eq!(floats(&x.grad().unwrap()), floats(&y));
    assert_eq!(floats(&x.dropout(0.0)?), floats(&x));
    assert_eq!(floats(&x.dropout(1.0)?), [0.0; COUNT]);
    Ok(())
}

#[test]
fn dropout2d_drops_whole_channels() -> Result<()> {
    let y = Tensor::ones([100, 50, 2, 3], &seeded())?.dropout2d(0.5)?;
    assert_eq!(floats(&y.amin([2, 3])?), floats(&y.amax([2, 3])?));
    assert_frequencies(indices(&y.amax([2, 3])?), &[0.5, 0.0, 0.5]);
    Ok(())
}

#[test]
fn attention_drops_the_same_weights_forward_and_backward() -> Result<()> {
    let device = seeded();
    let (q, k) = (leaf([3, 4, 40, 8], &device), leaf([3, 2, 50, 8], &device));
    // With the identity as values, the result is the attention weights themselves.
    let v = Tensor::eye(50, &device)?.repeat([3, 2, 1, 1])?.requires_grad_(true)?;
    let dropped = q.scaled_dot_product_attention_with(&k, &v, AttentionOptions::new().dropout(0.25).grouped(true))?;
    assert_frequencies(indices(&dropped.ne(0)?), &[0.25, 0.75]);

    let weights = (q.matmul(&k.repeat_interleave(2, 1)?.t()?)? / 8f64.sqrt())?.softmax(-1)?;
    let plain = ((weights * dropped.ne(0))? / 0.75)?.matmul(&v.repeat_interleave(2, 1)?)?;
    assert_close(&dropped, &plain, 1e-5);
    let seed = dropped.randn_like()?;
    let gradients = |y| grad_with([y], [&q, &k, &v], BackwardOptions::new().gradient(&seed));
    for (got, want) in gradients(&dropped)?.iter().zip(&gradients(&plain)?) {
        assert_close(got, want, 1e-4);
    }
    Ok(())
}

#[test]
fn normal_samples_follow_their_parameters() -> Result<()> {
    let device = seeded();
    let mean = Tensor::new([1.0, -5.0], &device)?.requires_grad_(true)?;
    let std = Tensor::new([0.1, 3.0], &device)?.requires_grad_(true)?;
    let normal = Normal::new(&mean, &std)?;
    assert!(!normal.sample([2])?.requires_grad());
    let samples = normal.rsample([COUNT])?;
    let noise = ((&samples - &mean) / &std)?.detach();
    noise.unbind(1)?.iter().for_each(assert_standard_normal);
    samples.mean(0)?.sum(..)?.backward()?;
    assert_close(&mean.grad().unwrap(), &mean.ones_like()?, 1e-4);
    assert_close(&std.grad().unwrap(), &noise.mean(0)?, 1e-4);
    Ok(())
}

#[test]
fn categorical_samples_follow_each_row() -> Result<()> {
    let rows = [[0.2, 0.0, 0.8], [0.5, 0.4, 0.1]];
    let samples = Categorical::from_logits(&Tensor::new(rows, &seeded())?.log()?)?.sample([100, 200])?;
    assert_eq!(samples.shape(), [100, 200, 2]);
    for (drawn, row) in samples.unbind(-1)?.iter().zip(rows) {
        assert_frequencies(indices(drawn), &row);
    }
    Ok(())
}

/// One result of every op that takes a generator.
fn draw_everything(device: &Device, generator: &Generator) -> Result<Vec<Tensor>> {
    let (options, weights) = ((device, generator), Tensor::linspace(0.1, 0.9, 24, device)?.view([4, 6])?);
    Ok(vec![
        Tensor::rand([9], options)?,
        Tensor::randn([9], options)?,
        Tensor::randint(0..1000, [9], options)?,
        Tensor::randperm(9, options)?,
        weights.copy()?.uniform_with_(0.0, 2.0, generator)?,
        weights.copy()?.normal_with_(0.0, 2.0, generator)?,
        weights.copy()?.bernoulli_with_(0.5, generator)?,
        weights.bernoulli_with(generator)?,
        weights.multinomial_with(5, SampleOptions::new().replacement(true).generator(generator))?,
        weights.multinomial_with(5, generator)?,
        weights.dropout_with(0.5, generator)?,
        weights.dropout2d_with(0.5, generator)?,
        Normal::new(&weights, 1.0)?.generator(generator).sample([])?,
        Categorical::from_probs(&weights)?.generator(generator).sample([5])?,
    ])
}

#[test]
fn a_seed_gives_the_same_numbers_in_both_modes_and_another_gives_others() -> Result<()> {
    let device = seeded();
    let eager = draw_everything(&device, &Generator::new(5))?;
    let compiled = compile(|| draw_everything(&device, &Generator::new(5)))?;
    let other = compile(|| draw_everything(&device, &Generator::new(5 + (1 << 32))))?;
    for ((eager, compiled), other) in eager.iter().zip(&compiled).zip(&other) {
        assert_eq!(floats(eager), floats(compiled));
        assert_ne!(floats(eager), floats(other));
    }
    assert_eq!(device.generator().state(), Generator::new(2024).state());
    Ok(())
}

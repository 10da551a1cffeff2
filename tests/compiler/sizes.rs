//! Programs whose sizes change: they settle on a few plans, which give the bits that a plan for just those sizes gives.

use rushlight::prelude::*;
use rushlight::{Variant, with_variants};

use crate::common::*;

/// Batches of 1 to 13 and lengths of 1 to 101, in an order without a pattern. No pair comes again for 1,313 steps.
fn sizes() -> impl Iterator<Item = [usize; 2]> {
    (3..).map(|step| [1 + step * 5 % 13, 1 + step * 37 % 101])
}

fn with_gradients(result: Tensor, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    Ok([grad(&result.square()?.sum(..)?, inputs.iter().copied())?, vec![result]].concat())
}

type Program = fn([usize; 2], &Device) -> Result<Vec<Tensor>>;

/// Each kind of heavy op, with views and writes around it.
const PROGRAMS: [(&str, Program); 9] = [
    ("products and norms", |[batch, length], device| {
        let (x, weight) = (leaf([batch, 3 * length, 24], device), leaf([20, 24], device));
        let mixed = x.layer_norm([24], None, None)?.linear(&weight, None)?.gelu()?;
        with_gradients(mixed.transpose(1, 2)?.softmax(2)?.cumsum(2)?, &[&x, &weight])
    }),
    ("attention", |[batch, length], device| {
        let (queries, keys) = (leaf([batch, 4, 1 + length % 7, 8], device), leaf([batch, 2, 11 * length, 8], device));
        let options = AttentionOptions::new().grouped(true);
        with_gradients(queries.scaled_dot_product_attention_with(&keys, &keys, options)?, &[&queries, &keys])
    }),
    ("images", |[batch, length], device| {
        let (images, filters) = (leaf([batch, 3, 4 + length / 4, 4 + length % 23], device), leaf([4, 3, 3, 3], device));
        let features = images.conv2d(&filters, None)?.relu()?.max_pool2d(2)?;
        with_gradients(features.interpolate(Resize::to([9, 2 + batch]).bilinear())?, &[&images, &filters])
    }),
    ("sorts and tables", |[batch, length], device| {
        let (table, ids) = (leaf([300, 6], device), Tensor::randint(0..300, [batch, 2 * length], device)?);
        with_gradients(ids.embedding(&table)?.flatten(1, 2)?.sort(1)?.0, &[&table])
    }),
    ("spectrograms", |[batch, length], device| {
        let waves = leaf([batch, 40 + 3 * length], device);
        with_gradients(waves.stft(StftOptions::new(12).hop_length(5))?, &[&waves])
    }),
    ("alignments", |[batch, length], device| {
        let (scores, labels) = (leaf([8 + length, batch, 7], device), Tensor::randint(1..7, [batch, 3], device)?);
        let lengths = |length: usize| Tensor::full([batch], length, device);
        with_gradients(scores.ctc_loss(&labels, &lengths(8 + length)?, &lengths(3)?)?, &[&scores])
    }),
    ("writes by indices", |[batch, length], device| {
        let (table, rows) = (leaf([5000 + length, 3], device), leaf([9 * batch, 3], device));
        let index = Tensor::randint(0..40, [9 * batch], device)?;
        with_gradients(table.index_add(0, &index, &rows)?.index_copy(0, &(index + 20)?, &rows)?, &[&rows])
    }),
    ("bands", |[batch, length], device| {
        let (queries, keys) = (leaf([batch, 1 + length % 7, 8], device), leaf([batch, 7 + 3 * length, 8], device));
        let options = AttentionOptions::new().causal(true).align_to_last_key(true).window(20);
        let turned = queries.rotary_embedding(length)?;
        with_gradients(turned.scaled_dot_product_attention_with(&keys, &keys, options)?, &[&queries, &keys])
    }),
    ("writes and factors", |[batch, length], device| {
        let x = Tensor::randn([batch + 1, length + 8], device)?;
        x.narrow(1, length / 2, 4)?.mul_(x.narrow(1, 0, 1)?.copy()?)?;
        let side = 2 + length % 2;
        let matrices = x.narrow(1, 0, side * side)?.reshape([batch + 1, side, side])?;
        Ok(vec![matrices.det()?, x.t()?.flip(0)?.argmax(0)?, x])
    }),
];

fn bits(program: Program, sizes: [usize; 2], variants: &[Variant], device: &Device) -> Vec<Vec<u32>> {
    device.manual_seed(7);
    let results = with_variants(variants, || compile(|| program(sizes, device))).unwrap();
    results.iter().map(|result| floats(result).into_iter().map(f32::to_bits).collect()).collect()
}

/// `SIZE_CASES` sets how many sizes are compared, each of which compiles its kernels again.
fn compare_with_fresh_devices(variants: &[Variant]) {
    let cases: usize = std::env::var("SIZE_CASES").map_or(1, |cases| cases.parse().unwrap());
    for (name, program) in PROGRAMS {
        let (device, mut compared) = (device(), 0);
        for sizes in sizes().take(40 * cases) {
            let (got, stats) = counted(&device, || Ok(bits(program, sizes, variants, &device)));
            // With no new plan, it ran one that was made for other sizes.
            if stats.plans_built == 0 {
                assert!(got == bits(program, sizes, variants, &self::device()), "{name} at {sizes:?}");
                compared += 1;
            }
            if compared == cases {
                break;
            }
        }
        assert_eq!(compared, cases, "{name} never settled");
    }
}

#[test]
fn a_plan_made_for_other_sizes_gives_the_same_bits() {
    compare_with_fresh_devices(&[]);
}

#[test]
fn a_plan_made_for_other_sizes_gives_the_same_bits_with_the_kernels_for_gpus() {
    compare_with_fresh_devices(Variant::FOR_GPUS);
}

#[test]
fn decoding_against_a_growing_cache_settles_on_a_few_plans() -> Result<()> {
    let device = device();
    let weight = Tensor::randn([16, 16], &device)?;
    let decode = |compiled| {
        let (cache, mut x) = (Tensor::zeros([1, 300, 16], &device)?, Tensor::ones([1, 1, 16], &device)?);
        for position in 0..300 {
            x = run(compiled, || {
                let query = x.rms_norm([16], None)?.linear(&weight, None)?.tanh()?;
                cache.narrow(1, position, 1)?.copy_(&query)?;
                let seen = cache.narrow(1, 0, position + 1)?;
                (query.scaled_dot_product_attention(&seen, &seen)? * 0.01)? + (position as f64 * 0.3).sin()
            })?;
        }
        Ok(cache)
    };
    let [(compiled, stats), (eager, eager_stats)] = [true, false].map(|compiled| counted(&device, || decode(compiled)));
    assert_close(&compiled, &eager, 1e-4);
    assert!(stats.plans_built <= 10 && eager_stats.plans_built <= 30, "{stats:?} {eager_stats:?}");
    Ok(())
}

#[test]
fn training_an_encoder_on_batches_of_any_size_and_length_settles_on_a_few_plans() -> Result<()> {
    let device = device();
    let model = TransformerEncoderLayer::builder(16, 2).dim_feedforward(32).batch_first(true).build(&device)?;
    let mut optimizer = AdamW::new(model.parameters(), 1e-3)?;
    let mut train = |steps: std::ops::Range<usize>| {
        for [batch, length] in sizes().take(steps.end).skip(steps.start) {
            let x = Tensor::randn([batch + 1, length + 1, 16], &device)?;
            compile(|| {
                optimizer.zero_grad();
                model.forward(&x)?.mse_loss(&x)?.backward()?;
                optimizer.step()
            })?;
        }
        Ok(())
    };
    let [first, later] = [0..100, 100..200].map(|steps| counted(&device, || train(steps)).1.plans_built);
    assert!(first <= 12 && later <= 2, "{first} plans, and then {later}");
    Ok(())
}

/// The source of the one kernel of a program over `rows` rows.
fn source(rows: usize, device: &Device) -> Result<String> {
    let x = Tensor::ones([rows, 333], device)?;
    let (y, profile) = device.profile(|| compile(|| x.t()?.contiguous()?.exp()))?;
    assert_eq!(y.shape(), [333, rows]);
    Ok(profile.kernels()[0].wgsl().unwrap().to_owned())
}

#[test]
fn sizes_that_keep_recurring_get_the_kernels_that_they_would_have_had_if_they_had_come_first() -> Result<()> {
    let (device, own) = (device(), source(77, &device())?);
    assert!(own.contains("77u"));
    source(50, &device)?;
    let general = source(77, &device)?;
    assert!(general != own && (80..100).all(|rows| source(rows, &device).unwrap() == general));
    let later: Vec<String> = (0..12).map(|_| source(77, &device)).collect::<Result<_>>()?;
    assert!(later[0] == general && later[11] == own);
    assert_eq!(device.tuning_stats().specialized, 1);
    assert!(source(101, &device)? == general);
    Ok(())
}

#[test]
fn a_warm_up_covers_other_sizes_of_the_same_program() -> Result<()> {
    let device = device();
    let model = TransformerEncoderLayer::builder(64, 4).dim_feedforward(128).batch_first(true).build(&device)?;
    let inputs =
        [[8, 40], [5, 33], [12, 64], [7, 21]].map(|[batch, length]| Tensor::ones([batch, length, 64], &device));
    let inputs: Vec<Tensor> = inputs.into_iter().collect::<Result<_>>()?;
    let predict = |x| compile(|| no_grad(|| model.forward(x)));
    device.warm_up(|| predict(&inputs[0]))?;
    let (_, stats) = counted(&device, || inputs.iter().map(predict).collect::<Result<Vec<_>>>());
    assert_eq!(stats.pipelines_compiled, 0);
    Ok(())
}

#[test]
fn a_loop_with_more_work_than_the_cache_first_holds_stops_planning() -> Result<()> {
    let device = device();
    let x = Tensor::ones([4], &device)?;
    // Chains of different lengths share no plan.
    let round = || {
        for length in 15_000..15_012 {
            compile(|| (0..length).try_fold(x.clone(), |y, _| y.neg()))?;
        }
        Ok(())
    };
    let plans = [(); 4].map(|()| counted(&device, round).1.plans_built);
    assert!(plans[1] > 0 && plans[3] == 0, "{plans:?}");
    Ok(())
}

//! Flash attention agrees with the plain composite under every option, in little memory and with few kernels.

use rushlight::prelude::*;
use rushlight::{Variant, with_variants};

use crate::common::*;

const FLASH: [Variant; 2] = [Variant::AttentionWorkgroupTiled, Variant::AttentionRegisterTiled];

fn modest_device() -> Device {
    Device::builder().default_limits(true).build().unwrap()
}

fn causal() -> AttentionOptions {
    AttentionOptions::new().causal(true)
}

/// The result, and the gradient of each input that needs one. Every call draws the same random numbers.
fn outcome([q, k, v]: [&Tensor; 3], options: &AttentionOptions) -> Result<Vec<Tensor>> {
    q.device().manual_seed(7);
    let result = q.scaled_dot_product_attention_with(k, v, options.clone())?;
    let tracked: Vec<&Tensor> = [q, k, v].into_iter().filter(|input| input.requires_grad()).collect();
    if tracked.is_empty() {
        return Ok(vec![result]);
    }
    let gradients = grad_with(&result, &tracked, BackwardOptions::new().gradient(&result.randn_like()?))?;
    Ok([vec![result], gradients].concat())
}

#[track_caller]
fn agree_within(inputs: [&Tensor; 3], options: AttentionOptions, tolerance: f32) {
    let want = with_variants(&[Variant::AttentionPlain], || outcome(inputs, &options)).unwrap();
    for (variant, compiled) in FLASH.into_iter().flat_map(|variant| [(variant, false), (variant, true)]) {
        let got = with_variants(&[variant], || run(compiled, || outcome(inputs, &options))).unwrap();
        for (got, want) in got.iter().zip(&want) {
            assert_eq!(got.dtype(), want.dtype());
            assert_close(got, want, tolerance);
        }
    }
}

#[track_caller]
fn agree(inputs: [&Tensor; 3], options: AttentionOptions) {
    agree_within(inputs, options, 3e-5);
}

fn leaves(batch: &[usize], [queries, keys]: [usize; 2], widths: [usize; 2], device: &Device) -> [Tensor; 3] {
    [[queries, widths[0]], [keys, widths[0]], [keys, widths[1]]].map(|matrix| leaf([batch, &matrix].concat(), device))
}

#[test]
fn lengths_around_every_tile() {
    let device = modest_device();
    for lengths in [[1, 1], [1, 70], [3, 33], [17, 64], [65, 31], [70, 133], [130, 97]] {
        let inputs = leaves(&[3], lengths, [4, 4], &device);
        agree(inputs.each_ref(), causal());
    }
    // Enough tiles for the largest patches.
    agree(leaves(&[64], [67, 66], [4, 4], &device).each_ref(), causal().scale(-0.4));
}

#[test]
fn one_query_over_a_cache_of_any_length() -> Result<()> {
    let device = modest_device();
    for (case, most_keys) in [100, 512, 3000, 3000].into_iter().enumerate() {
        device.manual_seed(case as u64);
        let [keys, key_width, value_width] =
            [most_keys, 70, 70].map(|most| Tensor::randint(1..most + 1, [], &device)?.item());
        let (keys, key_width, value_width): (usize, usize, usize) = (keys?, key_width?, value_width?);
        let q = Tensor::randn([2, 6, 1, key_width], &device)?;
        let (k, v) =
            (Tensor::randn([2, 2, keys, key_width], &device)?, Tensor::randn([2, 2, keys, value_width], &device)?);
        let options = match case {
            0 => AttentionOptions::new().dropout(0.3),
            1 => AttentionOptions::new().mask(&Tensor::rand([6, 1, keys], &device)?.gt(0.5)?),
            2 => causal().align_to_last_key(true).window(keys.div_ceil(2)),
            _ => AttentionOptions::new(),
        };
        agree([&q, &k, &v], options.grouped(true));
    }
    Ok(())
}

#[test]
fn bands_of_any_width_from_either_end() -> Result<()> {
    let device = modest_device();
    for case in 0..8 {
        let drawn = Tensor::randint(1..140, [3], &device)?.to_vec::<usize>()?;
        let options = AttentionOptions::new().causal(case & 1 == 0).align_to_last_key(case & 2 == 0);
        let options = if case == 0 { options } else { options.window(drawn[2].div_ceil(case)) };
        agree(leaves(&[2], [drawn[0], drawn[1]], [4, 4], &device).each_ref(), options);
        device.manual_seed(case as u64);
    }
    Ok(())
}

#[test]
fn a_first_position_on_the_device_turns_rows_as_a_number_does() -> Result<()> {
    let x = leaf([2, 3, 4], &device());
    assert_close(&x.rotary_embedding(&Tensor::new(7, x.device())?)?, &x.rotary_embedding(7)?, 0.0);
    Ok(())
}

#[test]
fn odd_and_unequal_widths() {
    let device = modest_device();
    for widths in [[1, 3], [37, 70]] {
        agree(leaves(&[], [21, 45], widths, &device).each_ref(), AttentionOptions::new());
    }
}

#[test]
fn the_widest_heads() {
    let device = modest_device();
    agree(leaves(&[2], [19, 70], [256, 256], &device).each_ref(), AttentionOptions::new());
    agree(leaves(&[2], [5, 6], [257, 4], &device).each_ref(), causal());
}

#[test]
fn masks_that_broadcast_or_hide_whole_rows() -> Result<()> {
    let device = modest_device();
    let inputs = leaves(&[2, 3], [20, 37], [4, 4], &device);
    for shape in [&[2, 3, 20, 37][..], &[2, 1, 1, 37], &[20, 1], &[37], &[]] {
        let noise = Tensor::randn(shape, &device)?;
        let seen = noise.gt(-0.3)?;
        for mask in [&seen, &noise, &seen.choose(&noise, f64::NEG_INFINITY)?] {
            agree(inputs.each_ref(), AttentionOptions::new().mask(mask));
        }
    }
    let transposed = Tensor::randn([37, 20], (&device, DType::F16))?.t()?;
    agree(inputs.each_ref(), causal().mask(&transposed));
    Ok(())
}

#[test]
fn a_row_of_huge_negative_scores_has_equal_weights() -> Result<()> {
    // With more bindings than the default, a mask leaves room for a query's gradient and its summary in one kernel.
    let device = device();
    let inputs = leaves(&[2], [18, 40], [4, 4], &device);
    let mask = Tensor::new([[0.0], [-1e12], [f32::MIN]], &device)?.repeat([6, 1])?;
    agree(inputs.each_ref(), AttentionOptions::new().mask(&mask));
    Ok(())
}

#[test]
fn dropout_takes_the_same_draws() -> Result<()> {
    let device = modest_device();
    let (k, v) = (leaf([2, 2, 41, 4], &device), leaf([2, 2, 41, 4], &device));
    for (queries, p) in [(3, 0.3), (3, 1.0), (1, 0.5)] {
        let options = AttentionOptions::new().dropout(p).grouped(true).mask(&Tensor::randn([6, 1, 41], &device)?);
        agree([&leaf([2, 6, queries, 4], &device), &k, &v], options);
    }
    Ok(())
}

#[test]
fn grouped_heads_and_broadcast_batches() {
    let device = modest_device();
    let cases: [([&[usize]; 3], bool); 5] = [
        ([&[2, 6], &[2, 2], &[2, 2]], true),
        ([&[2, 6], &[1, 3], &[3]], true),
        ([&[2, 6], &[2, 1], &[2, 1]], true),
        ([&[3], &[2, 1], &[]], false),
        ([&[1, 1], &[2, 3], &[1, 3]], false),
    ];
    for (([q, k, v], grouped), queries) in cases.into_iter().flat_map(|case| [(case, 1), (case, 19)]) {
        let matrices = |batch: &[usize], rows| leaf([batch, &[rows, 4]].concat(), &device);
        agree([&matrices(q, queries), &matrices(k, 23), &matrices(v, 23)], AttentionOptions::new().grouped(grouped));
    }
}

#[test]
fn strided_operands_are_read_where_they_lie() -> Result<()> {
    let device = modest_device();
    let projection = leaf([2, 19, 3, 2, 4], &device);
    let [q, k, v] = [0, 1, 2].map(|index| projection.select(2, index).unwrap().transpose(1, 2).unwrap());
    agree([&q, &k, &v], causal());
    let (_, stats) = counted(&device, || q.scaled_dot_product_attention_with(&k, &v, causal()));
    assert_eq!(stats.dispatches, 1);

    let unaligned = leaf([2, 2, 19, 11], &device).narrow(-1, 1, 4)?;
    let transposed = leaf([2, 2, 4, 19], &device).t()?;
    let expanded = leaf([2, 1, 19, 1], &device).expand([2, 2, 19, 4])?;
    agree([&unaligned, &transposed, &expanded], causal());
    Ok(())
}

#[test]
fn the_gradients_of_one_projection_land_in_one_tensor() -> Result<()> {
    let device = device();
    for (shape, dim, [heads, rows]) in
        [([2, 19, 3, 2, 4], 2, [2, 1]), ([3, 2, 2, 37, 5], 0, [1, 2]), ([21, 2, 2, 3, 1], 3, [2, 0])]
    {
        let (projection, mask) = (leaf(shape, &device), Tensor::randn([1], &device)?);
        let part = |index| projection.select(dim, index)?.permute([3 - heads - rows, heads, rows, 3]);
        let slope = |order: [isize; 3]| {
            device.manual_seed(7);
            let [q, k, v] = order.map(|index| part(index).unwrap());
            let result = q.scaled_dot_product_attention_with(&k, &v, causal().mask(&mask))?;
            let options = BackwardOptions::new().gradient(&result.randn_like()?);
            let (gradients, stats) = counted(&device, || grad_with(&result, &projection, options));
            Ok::<_, Error>((gradients[0].clone(), stats.dispatches))
        };
        for (order, variant) in
            [[0, 1, 2], [2, 0, 1], [0, 1, 1]].into_iter().flat_map(|order| FLASH.map(|variant| (order, variant)))
        {
            let (got, dispatches) = with_variants(&[variant], || slope(order))?;
            assert_close(&got, &with_variants(&[Variant::AttentionPlain], || slope(order))?.0, 3e-5);
            assert_eq!(dispatches == 2, order == [0, 1, 2], "{shape:?} as {order:?} took {dispatches}");
        }
    }
    Ok(())
}

#[test]
fn only_the_wanted_gradients() {
    let device = modest_device();
    let inputs = leaves(&[2], [3, 4], [4, 4], &device);
    for wanted in [0b000, 0b001, 0b010, 0b100] {
        let input =
            |index: usize| if wanted >> index & 1 == 1 { inputs[index].clone() } else { inputs[index].detach() };
        agree([&input(0), &input(1), &input(2)], causal());
    }
}

#[test]
fn half_precision() {
    let device = modest_device();
    for (dtype, widths, tolerance) in [(DType::F16, [8, 5], 4e-3), (DType::BF16, [3, 8], 3e-2)] {
        let inputs = leaves(&[3], [4, 3], widths, &device).map(|x| x.to_dtype(dtype).unwrap());
        agree_within(inputs.each_ref(), causal(), tolerance);
        let [q, k, v] = inputs.map(|x| x.detach());
        agree_within([&q.narrow(1, 2, 1).unwrap(), &k, &v], AttentionOptions::new(), tolerance);
    }
}

#[test]
fn long_sums_are_split() -> Result<()> {
    let device = modest_device();
    for lengths in [[1, 9001], [18, 2500], [2500, 18]] {
        let inputs = leaves(&[], lengths, [4, 4], &device);
        let late = Tensor::arange(0..lengths[1] as i64, &device)?.ge(lengths[1] as f64 / 2.0)?;
        agree_within(inputs.each_ref(), AttentionOptions::new().mask(&late), 2e-4);
        agree_within(inputs.each_ref(), causal(), 2e-4);
    }
    // A software adapter is full without a split, and only the limit on an invocation's loops calls for one.
    let [q, k, v] = leaves(&[], [40, 70_000], [4, 4], &device).map(|x| x.detach());
    let last = Tensor::arange(0..70_000, &device)?.eq(69_999)?;
    let result = q.scaled_dot_product_attention_with(&k, &v, AttentionOptions::new().mask(&last))?;
    assert_close(&result, &v.narrow(0, 69_999, 1)?.expand([40, 4])?, 1e-6);
    Ok(())
}

#[test]
fn special_values_reach_the_same_results() -> Result<()> {
    let device = modest_device();
    let visible = Tensor::arange(0..35, &device)?.ne(20)?;
    for special in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        for (input, row) in [(0, 3), (1, 2), (1, 20), (1, 34), (2, 2), (2, 34)] {
            let inputs = leaves(&[2], [20, 35], [4, 4], &device).map(|x| x.detach());
            inputs[input].slice(s![0, row, 1])?.fill_(special)?;
            agree(inputs.each_ref(), AttentionOptions::new().mask(&visible));
        }
    }
    let inputs = leaves(&[2], [20, 35], [4, 4], &device);
    no_grad(|| inputs[0].slice(s![0, 3, 1])?.fill_(f64::NAN))?;
    agree(inputs.each_ref(), AttentionOptions::new().mask(&visible));
    Ok(())
}

#[test]
fn the_result_may_be_overwritten_but_not_an_input() -> Result<()> {
    let device = device();
    let x = leaf([2, 19, 4], &device);
    for &variant in Variant::ATTENTION {
        in_both_modes(|| {
            let y = x.copy()?;
            let attend = || with_variants(&[variant], || y.scaled_dot_product_attention_with(&y, &y, causal()));
            let slope = |result: Tensor| grad(&result.sum(..)?, &x);
            assert_close(&slope(attend()?.mul_(2.0)?)?[0], &(&slope(attend()?)?[0] * 2.0)?, 1e-5);
            let result = attend()?;
            y.add_(1.0)?;
            assert!(matches!(slope(result), Err(Error::SavedTensorModified(_))));
            Ok(())
        });
    }
    Ok(())
}

#[test]
fn a_checkpoint_runs_again_under_its_own_variant() -> Result<()> {
    let device = device();
    let x = leaf([2, 19, 4], &device);
    let attend = |x: &[Tensor]| x[0].scaled_dot_product_attention_with(&x[0], &x[0], causal());
    let slope = |result: Tensor| Ok::<_, Error>(grad(&result.sum(..)?, &x)?.remove(0));
    for &variant in Variant::ATTENTION {
        let result = with_variants(&[variant], || rushlight::checkpoint(attend, &x))?;
        assert_close(&slope(result)?, &slope(attend(std::slice::from_ref(&x))?)?, 1e-5);
    }
    Ok(())
}

#[test]
fn a_length_of_4096_never_holds_its_square() {
    let device = modest_device();
    let inputs = leaves(&[], [4096, 4096], [4, 4], &device);
    let square = 4096 * 4096;
    // The composite holds a few blocks of f32 scores; flash attention holds less than a bit for each score.
    let cases = [(&[][..], square / 8), (Variant::FOR_GPUS, square / 8), (&[Variant::AttentionPlain], 3 * square)];
    for ((variants, limit), compiled) in cases.into_iter().flat_map(|case| [(case, false), (case, true)]) {
        let work = || with_variants(variants, || run(compiled, || outcome(inputs.each_ref(), &causal())));
        let (_, stats) = counted(&device, work);
        assert!(stats.peak_bytes < limit, "{variants:?} held {} bytes", stats.peak_bytes);
    }
}

#[test]
fn a_growing_cache_needs_new_kernels_only_when_it_is_first_split() -> Result<()> {
    let device = device();
    let (q, cache) = (Tensor::randn([1, 4, 1, 8], &device)?, Tensor::randn([2, 1, 2, 5000, 8], &device)?);
    for (variant, compiled) in FLASH.into_iter().flat_map(|variant| [(variant, false), (variant, true)]) {
        let decode = |length: usize| {
            let [k, v] = [0, 1].map(|index| cache.select(0, index).unwrap().narrow(2, 0, length).unwrap());
            let attend = || q.scaled_dot_product_attention_with(&k, &v, AttentionOptions::new().grouped(true));
            counted(&device, || with_variants(&[variant], || run(compiled, attend))).1
        };
        decode(1);
        for length in (2..10).chain(63..67).chain([511, 512]) {
            let stats = decode(length);
            assert_eq!((stats.pipelines_compiled, stats.dispatches), (0, 1), "{variant} at length {length}");
        }
        // A long cache is split along its keys, and a second kernel joins the parts.
        decode(1024);
        for length in [1025, 2048, 4999, 5000] {
            let stats = decode(length);
            assert_eq!((stats.pipelines_compiled, stats.dispatches), (0, 2), "{variant} at length {length}");
        }
    }
    Ok(())
}

#[test]
fn a_hundred_batch_sizes_share_their_kernels() {
    for variant in FLASH {
        let device = device();
        let (all, seed) = (leaves(&[100], [4, 4], [4, 4], &device), Tensor::ones([100, 4, 4], &device).unwrap());
        let step = |batch: usize| {
            let [q, k, v] =
                all.each_ref().map(|x| x.detach().narrow(0, 0, batch).unwrap().requires_grad_(true).unwrap());
            let work = || {
                let result = q.scaled_dot_product_attention_with(&k, &v, causal())?;
                grad_with(&result, [&q, &k, &v], BackwardOptions::new().gradient(&seed.narrow(0, 0, batch)?))
            };
            counted(&device, || with_variants(&[variant], || compile(work))).1.pipelines_compiled
        };
        let counts: Vec<u64> = (1..=100).map(step).collect();
        assert!(counts.iter().sum::<u64>() <= 3 * counts[0], "{variant} compiled {counts:?}");
    }
}

#[test]
fn heads_are_split_and_joined_without_copies() -> Result<()> {
    let device = device();
    for (variant, batch_first) in FLASH.into_iter().zip([true, false]) {
        let layer = MultiheadAttention::builder(8, 2).batch_first(batch_first).build(&device)?;
        let x = Tensor::randn([18, 18, 8], &device)?;
        let attend =
            |variant| with_variants(&[variant], || layer.forward_with(&x, &x, &x, MaskOptions::new().causal(true)));
        let (result, stats) = counted(&device, || attend(variant));
        assert_eq!(stats.dispatches, 3, "two projections and attention");
        assert_close(&result, &attend(Variant::AttentionPlain)?, 1e-5);
    }
    Ok(())
}

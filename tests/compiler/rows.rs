//! Reductions that share a kernel with each other, and with the elementwise work around them.

use rushlight::prelude::*;
use rushlight::{Variant, with_variants};

use crate::common::*;

fn dispatches<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> u64 {
    counted(device, work).1.dispatches
}

#[test]
fn softmax_and_the_norms_are_one_kernel_each_way() -> Result<()> {
    let device = device();
    let (x, upstream) = (leaf([6, 8, 32], &device), Tensor::randn([6, 8, 32], &device)?);
    let (by_column, by_channel) = (Tensor::randn([32], &device)?, Tensor::randn([8], &device)?);
    let ops: [&dyn Fn() -> Result<Tensor>; 7] = [
        &|| x.softmax(-1),
        &|| x.log_softmax(1),
        &|| x.layer_norm([32], &by_column, &by_column),
        &|| x.rms_norm_with([32], &by_column, 1e-5),
        &|| x.group_norm(2, None, None),
        &|| x.instance_norm(&by_channel, None),
        &|| x.batch_norm(&by_channel, &by_channel),
    ];
    for (index, op) in ops.into_iter().enumerate() {
        for (compiled, variants) in [(false, &[][..]), (true, Variant::FOR_GPUS)] {
            with_variants(variants, || {
                let (y, forward) = counted(&device, || run(compiled, op));
                let backward = || run(compiled, || grad_with(&y, &x, BackwardOptions::new().gradient(&upstream)));
                assert_eq!((forward.dispatches, dispatches(&device, backward)), (1, 1), "op {index}, {variants:?}");
                Ok(())
            })?;
        }
    }
    Ok(())
}

#[test]
fn the_gradients_of_a_norms_weight_and_bias_share_a_kernel() -> Result<()> {
    let device = device();
    let (x, weight, bias) = (leaf([64, 32], &device), leaf([32], &device), leaf([32], &device));
    let (y, upstream) = (x.layer_norm([32], &weight, &bias)?, Tensor::randn([64, 32], &device)?);
    assert_eq!(
        dispatches(&device, || grad_with(&y, [&x, &weight, &bias], BackwardOptions::new().gradient(&upstream))),
        2
    );
    Ok(())
}

#[test]
fn cross_entropy_passes_over_its_logits_once_each_way() -> Result<()> {
    let device = device();
    let (logits, targets) = (leaf([48, 100], &device), Tensor::randint(0..100, [48], &device)?);
    let (one, bytes) = (Tensor::ones([], &device)?, 4 * 48 * 100);
    // The second kernel takes the mean of the rows, and checks the targets.
    let (loss, forward) = counted(&device, || logits.cross_entropy(&targets));
    let (_, backward) = counted(&device, || grad_with(&loss, &logits, BackwardOptions::new().gradient(&one)));
    assert_eq!((forward.dispatches, backward.dispatches), (2, 1));
    assert_eq!((forward.bytes_read / bytes, backward.bytes_read / bytes), (1, 1));
    Ok(())
}

#[test]
fn cross_entropy_notices_a_changed_target() -> Result<()> {
    let device = device();
    let targets = Tensor::new([0, 2], &device)?;
    let loss = leaf([2, 3], &device).cross_entropy(&targets)?;
    targets.fill_(1)?;
    assert!(matches!(loss.backward(), Err(Error::SavedTensorModified(_))));
    Ok(())
}

#[test]
fn sibling_reductions_read_their_operand_once() -> Result<()> {
    let device = device();
    let x = Tensor::randn([40, 60], &device)?;
    for dim in [0, 1] {
        let siblings = || Ok([x.sum(dim)?, x.amax(dim)?, x.square()?.mean(dim)?, x.argmin(dim)?, x.gt(2)?.any(dim)?]);
        let (together, stats) = counted(&device, || compile(siblings));
        assert_eq!((stats.dispatches, stats.bytes_read), (1, 4 * 40 * 60));
        together.iter().zip(siblings()?).for_each(|(got, want)| assert_close(got, &want, 1e-5));
    }
    Ok(())
}

#[test]
fn a_users_own_normalisation_is_one_kernel_and_works_in_place() -> Result<()> {
    let device = device();
    for &variant in Variant::REDUCE {
        let x = Tensor::randn([300, 200], &device)?;
        let want = x.layer_norm_with([200], None, None, 0.0)?;
        let standardise = || x.sub_(x.mean(keepdim(1)))?.div_(x.square()?.mean(keepdim(1))?.sqrt());
        let (_, stats) = counted(&device, || with_variants(&[variant], || compile(standardise)));
        assert_eq!((stats.dispatches, stats.allocations), (1, 0));
        assert_close(&x, &want, 1e-5);
    }
    Ok(())
}

/// Softmax along the middle axis, in `f64` on the host.
fn softmax_on_the_host(x: &[f32], [outer, len, inner]: [usize; 3]) -> Vec<f32> {
    let mut result = vec![0.0; x.len()];
    for start in (0..outer * inner).map(|row| row / inner * len * inner + row % inner) {
        let places = || (0..len).map(move |k| start + k * inner);
        let total: f64 = places().map(|place| f64::from(x[place]).exp()).sum();
        places().for_each(|place| result[place] = (f64::from(x[place]).exp() / total) as f32);
    }
    result
}

#[test]
fn every_variant_is_right_for_rows_of_every_length() -> Result<()> {
    let device = device();
    let shapes = [[70, 3, 1], [9, 100, 1], [5, 516, 1], [3, 1023, 1], [2, 4096, 1], [2, 9000, 1], [3, 50, 37]];
    for shape in shapes {
        let x = Tensor::randn(shape, &device)?;
        let want = (Tensor::new(softmax_on_the_host(&floats(&x), shape), &device)?.view(shape)? * shape[1] as f64)?;
        for &variant in Variant::REDUCE {
            assert_close(&(with_variants(&[variant], || x.softmax(1))? * shape[1] as f64)?, &want, 1e-5);
        }
    }
    Ok(())
}

#[test]
fn a_row_that_is_read_by_other_rows_is_not_merged() -> Result<()> {
    let device = device();
    let x = Tensor::randn([24, 24], &device)?;
    let programs: [&dyn Fn() -> Result<Tensor>; 4] = [
        &|| &x - x.sum(1),
        &|| x.t()? / x.abs()?.sum(keepdim(1)),
        &|| (&x - x.amax(keepdim(1))?.flip([0]))?.exp()?.sum(1),
        &|| {
            let centred = (&x - x.mean(keepdim(1)))?;
            Tensor::stack([&centred, &(&centred * centred.t()?.square()?.sum(keepdim(1)))?], 0)
        },
    ];
    for program in programs {
        assert_close(&with_variants(Variant::FOR_GPUS, || compile(program))?, &program()?, 1e-5);
    }
    Ok(())
}

//! What `compile` saves, by the device's counters.

use rushlight::prelude::*;

use crate::common::*;

#[test]
fn an_elementwise_chain_is_one_dispatch() -> Result<()> {
    let device = device();
    let [a, b, c] = [(); 3].map(|()| Tensor::randn([1 << 16], &device).unwrap());
    let chain = || (&a * &b + &c)?.tanh()? * 0.5 + a.relu()?;
    let ((eager, separate), (compiled, fused)) = (counted(&device, chain), counted(&device, || compile(chain)));
    assert_eq!((separate.dispatches, fused.dispatches, fused.allocations), (6, 1, 1));
    assert_eq!((fused.bytes_read, fused.bytes_written), (3 * (4 << 16), 4 << 16));
    assert_close(&compiled, &eager, 1e-6);
    Ok(())
}

#[test]
fn chains_fuse_across_views_and_broadcasts() -> Result<()> {
    let device = device();
    let (x, row) = (Tensor::randn([6, 8, 10], &device)?, Tensor::randn([6], &device)?);
    let chain = || {
        let moved = (&x * 2.0)?.permute([2, 1, 0])?.slice(s![1..;2, 2..])?;
        (moved + row.exp())?.reshape([30, 6])?.t()?.flip([0])?.slice(s![.., 3..])?.sin()
    };
    let (compiled, stats) = counted(&device, || compile(chain));
    assert_eq!((stats.dispatches, stats.allocations), (1, 1));
    assert_close(&compiled, &chain()?, 1e-6);
    Ok(())
}

#[test]
fn normalising_in_place_is_one_dispatch_and_allocates_nothing() -> Result<()> {
    let device = device();
    let (mean, std) = (Tensor::randn([3, 1, 1], &device)?, (Tensor::rand([3, 1, 1], &device)? + 0.5)?);
    let views: [fn(&Tensor) -> Result<Tensor>; 3] = [|x| Ok(x.clone()), |x| x.slice(s![1.., .., 4..20]), |x| x.t()];
    for view in views {
        let x = view(&Tensor::randn([4, 3, 32, 32], &device)?)?;
        let want = ((&x - &mean)? / &std)?;
        let (_, stats) = counted(&device, || compile(|| x.sub_(&mean)?.div_(&std)));
        assert_eq!((stats.dispatches, stats.allocations, x.version()), (1, 0, 2));
        assert_close(&x, &want, 1e-6);
    }
    Ok(())
}

#[test]
fn writing_a_row_moves_a_row() -> Result<()> {
    let device = device();
    let (matrix, row) = (Tensor::zeros([2048, 1024], &device)?, Tensor::rand([1024], &device)?);
    for compiled in [false, true] {
        let (_, stats) = counted(&device, || run(compiled, || matrix.select(0, 7)?.copy_(&row)));
        assert_eq!((stats.bytes_read, stats.bytes_written, stats.allocations), (4096, 4096, 0));
        // The source is another row of the same matrix, so it is read first.
        let (_, stats) = counted(&device, || run(compiled, || matrix.select(0, 8)?.copy_(matrix.select(0, 7)? * 2.0)));
        assert_eq!((stats.bytes_read, stats.bytes_written), (2 * 4096, 2 * 4096));
    }
    assert_close(&matrix.sum(0)?, &(row * 3.0)?, 1e-6);
    Ok(())
}

#[test]
fn gradients_of_many_rows_cost_their_rows() -> Result<()> {
    let device = device();
    let bytes = |rows: usize| {
        let (source, buffer) = (leaf([rows, 64], &device), Tensor::zeros([rows, 64], &device)?);
        for row in 0..rows as isize {
            buffer.select(0, row)?.copy_(source.select(0, row)? * 2.0)?;
        }
        let loss = buffer.sum(..)?;
        let (_, stats) = counted(&device, || loss.backward());
        assert_eq!(floats(&source.grad().unwrap()), vec![2.0; rows * 64]);
        Ok::<_, Error>(stats.bytes_read + stats.bytes_written)
    };
    assert!(bytes(200)? <= 11 * bytes(20)?);
    Ok(())
}

#[test]
fn maps_fuse_into_reductions_and_epilogues_into_products() -> Result<()> {
    let device = device();
    let (a, b, bias) =
        (Tensor::randn([48, 64], &device)?, Tensor::randn([48, 64], &device)?, Tensor::randn([48], &device)?);
    let (images, filters) = (Tensor::randn([2, 3, 8, 8], &device)?, Tensor::randn([48, 3, 3, 3], &device)?);
    let programs: [&dyn Fn() -> Result<Tensor>; 3] =
        [&|| (&a - &b)?.square()?.mean(1)?.sqrt(), &|| a.linear(&b, &bias)?.gelu()? * 2.0, &|| {
            images.conv2d_with(&filters, &bias, ConvOptions::new().padding(1))?.relu_()
        }];
    for program in programs {
        let (compiled, stats) = counted(&device, || compile(program));
        assert_eq!((stats.dispatches, stats.bytes_written), (1, 4 * compiled.numel() as u64));
        assert_close(&compiled, &program()?, 1e-5);
    }
    Ok(())
}

#[test]
fn dead_values_are_never_computed() -> Result<()> {
    let device = device();
    let x = Tensor::randn([64, 64], &device)?;
    let (_, stats) = counted(&device, || compile(|| x.matmul(&x)?.exp()?.sum(0).map(drop)));
    assert_eq!((stats.dispatches, stats.allocations), (0, 0));
    Ok(())
}

#[test]
fn a_training_loop_compiles_nothing_after_two_steps_and_does_not_grow() -> Result<()> {
    let device = device();
    let model = cnn(&device)?;
    let mut optimizer = AdamW::new(model.parameters(), 1e-3)?;
    let (images, labels) = (Tensor::rand([40, 1, 28, 28], &device)?, Tensor::randint(0..10, [40], &device)?);
    let mut seen = Vec::new();
    for step in 1..=200 {
        // The learning rate and the batch's offset change on every step.
        optimizer.set_lr(1e-3 / f64::from(step));
        let (x, y) = (images.narrow(0, step % 10 * 4, 4)?, labels.narrow(0, step % 10 * 4, 4)?);
        compile(|| train_step(&model, &mut optimizer, &x, &y))?.item::<f32>()?;
        seen.push(device.stats());
    }
    let later = seen[199].since(&seen[1]);
    assert_eq!((later.pipelines_compiled, later.plans_built), (0, 0));
    assert_eq!(seen[199].live_bytes, seen[9].live_bytes);
    assert_eq!(seen[199].cached_bytes, seen[9].cached_bytes);
    Ok(())
}

#[test]
fn a_compiled_step_equals_an_eager_one_with_less_work_and_no_more_memory() -> Result<()> {
    let [eager, compiled] = [false, true].map(|compiled| {
        let device = device();
        let model = cnn(&device)?;
        let mut optimizer = Sgd::builder().momentum(0.9).build(model.parameters(), 0.05)?;
        let (x, labels) = (Tensor::rand([16, 1, 28, 28], &device)?, Tensor::randint(0..10, [16], &device)?);
        let mut step = || run(compiled, || train_step(&model, &mut optimizer, &x, &labels))?.item::<f32>();
        step()?;
        step()?;
        Ok::<_, Error>(counted(&device, step))
    });
    let ((eager_loss, eager), (compiled_loss, compiled)) = (eager?, compiled?);
    assert!((eager_loss - compiled_loss).abs() < 1e-4, "{eager_loss} and {compiled_loss}");
    assert!(
        compiled.dispatches < eager.dispatches && compiled.bytes_written < eager.bytes_written,
        "{compiled:?} {eager:?}"
    );
    assert!(compiled.peak_bytes <= eager.peak_bytes, "{compiled:?} {eager:?}");
    assert!(compiled.submits <= 2, "{compiled:?}");
    Ok(())
}

#[test]
fn an_optimizer_step_copies_no_parameter() -> Result<()> {
    let device = device();
    let model = mlp([32, 64, 10], &device)?;
    let mut optimizer = AdamW::new(model.parameters(), 1e-3)?;
    model.forward(&Tensor::rand([8, 32], &device)?)?.sum(..)?.backward()?;
    for compiled in [false, true] {
        let (_, stats) = counted(&device, || run(compiled, || optimizer.step()));
        assert_eq!((stats.dispatches, stats.allocations), (1, 0));
    }
    Ok(())
}

#[test]
fn an_optimizer_steps_many_parameters_in_a_dispatch() -> Result<()> {
    let [roomy, modest] = [device(), Device::builder().default_limits(true).build()?].map(|device| {
        let parameters: Vec<_> = (0..24).map(|index| leaf([1 + index * index * 11], &device)).collect();
        let mut optimizer = AdamW::new(parameters.clone(), 0.1)?;
        parameters.iter().try_for_each(|parameter| parameter.sin()?.sum(..)?.backward())?;
        let want = Tensor::cat(&parameters, 0)?;
        let want = ((&want * 0.999)? - want.cos()?.sign()? * 0.1)?;
        let (_, stats) = counted(&device, || optimizer.step());
        assert_close(&Tensor::cat(&parameters, 0)?, &want, 1e-4);
        Ok::<_, Error>(stats.dispatches)
    });
    // A parameter takes four bindings, of which there are eight by default.
    assert!(roomy? <= 4);
    assert_eq!(modest?, 12);
    Ok(())
}

#[test]
fn cheap_maps_are_computed_by_the_product_that_reads_them() -> Result<()> {
    let device = device();
    let (a, b, row) =
        (Tensor::randn([96, 64], &device)?, Tensor::randn([64, 80], &device)?, Tensor::randn([64], &device)?);
    let (images, filters) = (Tensor::randn([2, 3, 8, 8], &device)?, Tensor::randn([8, 3, 3, 3], &device)?);
    let programs: [&dyn Fn() -> Result<Tensor>; 3] = [
        &|| (&a + &row)?.relu()?.matmul(&(&b * 0.5)?)?.tanh(),
        &|| (&b - 1.0)?.t()?.slice(s![4..])?.matmul(&a.abs()?.t()?),
        // The padding stays zero, and doesn't become the map of zero.
        &|| (&images + 3.0)?.conv2d_with(&filters.neg()?, None, ConvOptions::new().padding(1)),
    ];
    for program in programs {
        for variants in [&[][..], rushlight::Variant::FOR_GPUS] {
            let (compiled, stats) = counted(&device, || rushlight::with_variants(variants, || compile(program)));
            assert_eq!((stats.dispatches, stats.allocations), (1, 1));
            assert_close(&compiled, &program()?, 1e-4);
        }
    }
    Ok(())
}

#[test]
fn a_dear_map_is_not_computed_again_for_each_tile() -> Result<()> {
    let device = device();
    let (a, b) = (Tensor::randn([16, 16], &device)?, Tensor::randn([16, 1024], &device)?);
    assert_eq!(counted(&device, || compile(|| a.erf()?.matmul(&b))).1.dispatches, 2);
    Ok(())
}

#[test]
fn a_repeated_subexpression_is_computed_once() -> Result<()> {
    let device = device();
    let (x, w) = (Tensor::randn([32, 48], &device)?, Tensor::randn([48, 16], &device)?);
    let twice = || Ok([x.matmul(&w)?.exp()?, x.matmul(&w)?.tanh()?, x.matmul(&w)?, x.matmul(&w)?]);
    let (results, stats) = counted(&device, || compile(twice));
    assert_eq!(stats.dispatches, 1);
    // The two plain products are still two tensors.
    results[2].add_(1.0)?;
    let [first, second, third, fourth] = twice()?;
    results.iter().zip([first, second, (third + 1.0)?, fourth]).for_each(|(got, want)| assert_close(got, &want, 1e-5));
    Ok(())
}

#[test]
fn equal_scalars_are_shared_only_while_they_stay_equal() -> Result<()> {
    let device = device();
    let (x, w) = (Tensor::randn([32, 48], &device)?, Tensor::randn([48, 16], &device)?);
    let both = |a: f64, b: f64| (&x * a)?.matmul(&w)?.exp()? - (&x * b)?.matmul(&w)?.tanh()?;
    // The scalars, and the products and new plans that they take.
    for (a, b, products, plans) in
        [(0.1, 0.1, 1, 1), (0.2, 0.2, 1, 0), (0.1, 0.2, 2, 1), (0.2, 0.2, 2, 0), (0.2, 0.1, 2, 0)]
    {
        let (result, stats) = counted(&device, || compile(|| both(a, b)));
        assert_eq!((stats.dispatches, stats.plans_built), (products, plans), "{a} and {b}");
        assert_close(&result, &both(a, b)?, 1e-4);
    }
    Ok(())
}

#[test]
fn a_loop_settles_on_one_plan_whichever_step_it_starts_at() -> Result<()> {
    let settled = |first: i32| {
        let device = device();
        let (x, w) = (Tensor::randn([32, 48], &device)?, Tensor::randn([48, 16], &device)?);
        // The first two terms are always equal, and the third is equal to them in step 1 alone.
        let step = |number: i32| (&x * 1)?.matmul(&w)? + (&x * 1)?.matmul(&w)?.exp()? + (&x * number)?.matmul(&w)?;
        (first..3).try_for_each(|number| compile(|| step(number)).map(drop))?;
        Ok::<_, Error>(counted(&device, || compile(|| step(3))).1.dispatches)
    };
    assert_eq!([settled(1)?, settled(2)?], [2, 2]);
    Ok(())
}

#[test]
fn a_running_sum_does_not_hold_all_its_terms() -> Result<()> {
    let device = device();
    let x = Tensor::rand([64, 64], &device)?;
    let sum = || (0..30).try_fold(x.zeros_like()?, |total, term| total + x.matmul(&x.roll([term], [0])?));
    let eager = counted(&device, sum).1;
    let compiled = counted(&device, || compile(sum)).1;
    assert!(compiled.peak_bytes <= eager.peak_bytes, "{compiled:?} {eager:?}");
    Ok(())
}

#[test]
fn a_snapshot_kept_only_on_a_later_call_keeps_its_value() -> Result<()> {
    let device = device();
    for region in [s![.., ..], s![1.., ..2]] {
        let x = Tensor::zeros([3, 4], &device)?;
        let step = |keep: bool| {
            compile(|| {
                let snapshot = x.copy()?;
                x.slice(region)?.add_(1.0)?;
                Ok(keep.then_some(snapshot))
            })
        };
        step(false)?;
        let (_, cached) = counted(&device, || step(false));
        assert_eq!((cached.plans_built, cached.allocations), (0, 0));
        let snapshot = step(true)?.unwrap();
        step(false)?;
        let corner = |tensor: &Tensor| tensor.slice(s![2, 1])?.item::<f32>();
        assert_eq!((corner(&snapshot)?, corner(&x)?), (2.0, 4.0));
    }
    Ok(())
}

#[test]
fn scalars_offsets_and_eager_sizes_compile_nothing_new() -> Result<()> {
    let device = device();
    let x = Tensor::rand([50, 8], &device)?;
    let compiled = |row: isize| compile(|| (&x * row as f64)?.select(0, row)? + Tensor::rand([8], &device));
    compiled(0)?;
    let (_, stats) = counted(&device, || (1..50).try_for_each(|row| compiled(row).map(drop)));
    assert_eq!((stats.pipelines_compiled, stats.plans_built), (0, 0));

    let eager = |rows: usize| (x.narrow(0, 0, rows)?.exp()? * x.select(0, 0))?.sum(1).map(drop);
    eager(2)?;
    assert_eq!(counted(&device, || (3..50).try_for_each(eager)).1.pipelines_compiled, 0);
    Ok(())
}

#[test]
fn a_compiled_program_that_changes_size_stops_compiling() {
    let device = device();
    let step =
        |rows: usize| compile(|| (Tensor::rand([rows, 64], &device)? * Tensor::rand([64], &device))?.exp()).map(drop);
    assert_eq!(counted(&device, || (1000..1040).try_for_each(step)).1.pipelines_compiled, 2);
}

#[test]
fn a_value_equals_its_own_maximum_whatever_is_fused() -> Result<()> {
    let device = device();
    let (a, b) = ((Tensor::rand([64, 33], &device)? * 1e6)?, (Tensor::rand([64, 33], &device)? * 1e6)?);
    let (hits, weights) = compile(|| {
        let x = (&a * &b + &a)?;
        Ok((x.eq(x.amax(keepdim(1)))?.any(1)?, (&a * 12345.678)?.softmax(1)?.sum(1)?))
    })?;
    assert_eq!(hits.to_vec::<bool>()?, [true; 64]);
    assert_eq!(floats(&weights), [1.0; 64]);
    Ok(())
}

#[test]
fn every_pair_of_functions_gives_the_same_fused_as_apart() -> Result<()> {
    let functions: [fn(&Tensor) -> Result<Tensor>; 12] = [
        Tensor::sigmoid,
        Tensor::tanh,
        Tensor::exp,
        Tensor::expm1,
        Tensor::erf,
        Tensor::relu,
        Tensor::neg,
        Tensor::log,
        Tensor::sin,
        Tensor::sqrt,
        Tensor::gelu,
        Tensor::sign,
    ];
    let x = Tensor::new(
        [-0.275, 0.1, 2.0, -3.0, 0.0, 100.0, -100.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY],
        &device(),
    )?;
    for first in functions {
        for second in functions {
            assert_close(&compile(|| second(&first(&x)?))?, &second(&first(&x)?)?, 1e-5);
        }
    }
    Ok(())
}

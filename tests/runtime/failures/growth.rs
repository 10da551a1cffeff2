//! How the host's memory and work grow, counted in the allocations of the test's own thread.

use std::thread;

use super::*;
use crate::common::heap::Heap;

#[test]
fn a_million_ops_are_built_differentiated_and_dropped_on_a_small_stack_in_linear_cost() {
    let measure = |device: &Device, ops: usize| {
        let x = Tensor::zeros([2], device)?.requires_grad_(true)?;
        let before = Heap::reset_peak();
        let y = compile(|| {
            let y = (0..ops).try_fold(x.clone(), |y, _| y + 1.0)?;
            y.sum(..)?.backward().map(|()| y)
        })?;
        assert_eq!((floats(&y), floats(&x.grad().unwrap())), (vec![ops as f32; 2], vec![1.0; 2]));
        drop(y);
        let after = Heap::now();
        Ok::<_, Error>([after.peak - before.live, after.allocated - before.allocated])
    };
    let work = move || {
        let device = device();
        Ok::<_, Error>([measure(&device, 125_000)?, measure(&device, 1_000_000)?])
    };
    let [small, large] = thread::Builder::new().stack_size(2 << 20).spawn(work).unwrap().join().unwrap().unwrap();
    assert!(large[0] < 10 * small[0] && large[1] < 10 * small[1], "peak and total bytes: {small:?}, {large:?}");
}

#[test]
fn a_loop_that_never_calls_backward_holds_no_more_as_it_goes() -> Result<()> {
    let device = device();
    let (model, labels) = (mlp([4, 8, 3], &device)?, Tensor::new([0, 2], &device)?);
    for compiled in [false, true] {
        let phase = || {
            (0..500).try_for_each(|_| {
                run(compiled, || model.forward(&Tensor::randn([2, 4], &device)?)?.cross_entropy(&labels)).map(drop)
            })?;
            device.synchronize().map(|()| (Heap::now().live, device.stats().live_bytes))
        };
        let (early, _, late) = (phase()?, phase()?, phase()?);
        assert!(late.0 < early.0 + (1 << 20) && late.1 == early.1, "{early:?}, then {late:?}");
    }
    Ok(())
}

#[test]
fn a_new_size_in_every_batch_needs_no_more_plans_and_no_more_memory() -> Result<()> {
    let device = device();
    let step = |len: usize| compile(|| (0..8).try_fold(Tensor::ones([len], &device)?, |x, _| x + 1.0)).map(drop);
    let phase = |number: usize| {
        Heap::reset_peak();
        (0..4000).try_for_each(|index| step(3 * index + number))?;
        device.synchronize().map(|()| (Heap::now().peak, device.stats()))
    };
    let [_, (early, before), (late, after)] = [phase(1)?, phase(2)?, phase(3)?];
    assert_eq!((after.since(&before).pipelines_compiled, after.since(&before).plans_built), (0, 0));
    assert!(late < early + early / 20 && after.cached_bytes <= before.cached_bytes, "{early}, then {late}: {after:?}");
    Ok(())
}

/// Each step checks its labels on the device, and counts only once that check has passed.
#[test]
fn training_that_never_reads_costs_the_host_no_more_than_training_that_does() -> Result<()> {
    let device = device();
    let (model, x) = (mlp([4, 8, 3], &device)?, Tensor::randn([2, 4], &device)?);
    let (mut optimizer, labels) = (Adam::new(model.parameters(), 1e-3)?, Tensor::new([0, 2], &device)?);
    let mut bytes = |reads: bool| {
        let before = Heap::now().allocated;
        for _ in 0..100 {
            let loss = compile(|| train_step(&model, &mut optimizer, &x, &labels))?;
            reads.then(|| floats(&loss));
        }
        device.synchronize().map(|()| Heap::now().allocated - before)
    };
    let (_, reading, silent) = (bytes(true)?, bytes(true)?, bytes(false)?);
    assert!(silent < reading + reading / 4, "{silent} bytes, against {reading}");
    Ok(())
}

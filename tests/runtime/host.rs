//! What ops and steps cost the host, counted in heap allocations and submits, and that reusing staging memory mixes nothing up.

use std::thread::sleep;
use std::time::Duration;

use rushlight::prelude::*;

use crate::common::heap::Heap;
use crate::common::*;

/// Few enough that eager ops don't fill a submit, whose allocations are wgpu's and differ between its back ends.
const OPS: usize = 100;

/// The autotuner would do its own work on this thread, at times that depend on the clock.
fn untuned_device() -> Result<Device> {
    Device::builder().autotune(false).build()
}

/// What `work` returns, and the heap allocations that this thread made for it.
fn with_allocations<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, usize)> {
    let before = Heap::now().allocations;
    let result = work()?;
    Ok((result, Heap::now().allocations - before))
}

/// The least count of several runs, which leaves out planning, compiling and the growth of pools.
fn once_warm(device: &Device, mut run: impl FnMut() -> Result<(Tensor, usize)>) -> Result<usize> {
    let mut least = usize::MAX;
    for _ in 0..8 {
        least = least.min(run()?.1);
        device.synchronize()?;
    }
    Ok(least)
}

/// `ops` elementwise ops, each on the result of the one before.
fn chain(x: &Tensor, ops: usize) -> Result<Tensor> {
    (0..ops / 2).try_fold(x.clone(), |y, _| (y + x)?.tanh())
}

#[test]
fn an_eager_op_makes_a_few_allocations_whatever_its_size() -> Result<()> {
    let device = untuned_device()?;
    for (requires_grad, per_op) in [(false, 4), (true, 10)] {
        for len in [16, 16_000] {
            let x = Tensor::ones([len], &device)?.requires_grad_(requires_grad)?;
            let count = once_warm(&device, || with_allocations(|| chain(&x, OPS)))?;
            assert!((OPS..=per_op * OPS).contains(&count), "{count} allocations for {OPS} ops on {len} elements");
        }
    }
    Ok(())
}

#[test]
fn recording_an_op_makes_a_few_allocations_however_many_came_before() -> Result<()> {
    let device = untuned_device()?;
    for (requires_grad, per_op) in [(false, 4), (true, 9)] {
        for ops in [OPS, 10 * OPS] {
            let x = Tensor::ones([16], &device)?.requires_grad_(requires_grad)?;
            let count = once_warm(&device, || compile(|| with_allocations(|| chain(&x, ops))))?;
            assert!((ops..=per_op * ops).contains(&count), "{count} allocations for {ops} ops");
        }
    }
    Ok(())
}

#[test]
fn finding_and_running_a_cached_plan_makes_fewer_allocations_than_it_has_ops() -> Result<()> {
    let (device, ops) = (untuned_device()?, 10 * OPS);
    let x = Tensor::ones([16], &device)?;
    let count = once_warm(&device, || {
        let ((y, recording), all) = with_allocations(|| compile(|| with_allocations(|| chain(&x, ops))))?;
        Ok((y, all - recording))
    })?;
    assert!(count < ops, "{count} allocations for {ops} ops");
    Ok(())
}

#[test]
fn recording_a_training_step_stays_within_its_allocations() -> Result<()> {
    let device = untuned_device()?;
    let model = mlp([6, 8, 3], &device)?;
    let mut optimizer = AdamW::new(model.parameters(), 0.01)?;
    let (x, labels) = (Tensor::rand([4, 6], &device)?, Tensor::new([0, 1, 2, 0], &device)?);
    let count =
        once_warm(&device, || compile(|| with_allocations(|| train_step(&model, &mut optimizer, &x, &labels))))?;
    assert!(count <= 680, "{count} allocations");
    Ok(())
}

/// Runs `step` until twenty in a row have taken one submit each. A thread that was descheduled just before its read takes
/// two for the next few steps, so one such step proves nothing either way.
fn until_steps_take_one_submit(device: &Device, mut step: impl FnMut() -> Result<f32>) {
    let mut in_a_row = 0;
    for _ in 0..500 {
        let submits = counted(device, &mut step).1.submits;
        assert!(submits <= 2, "a step took {submits} submits");
        in_a_row = if submits == 1 { in_a_row + 1 } else { 0 };
        if in_a_row == 20 {
            return;
        }
    }
    panic!("the steps never settled at one submit each");
}

#[test]
fn a_small_step_and_its_read_share_a_submit() -> Result<()> {
    let device = device();
    let model = mlp([6, 8, 3], &device)?;
    let mut optimizer = AdamW::new(model.parameters(), 0.01)?;
    let (x, labels) = (Tensor::rand([4, 6], &device)?, Tensor::new([0, 1, 2, 0], &device)?);
    let mut step = || compile(|| train_step(&model, &mut optimizer, &x, &labels))?.item();
    step()?;
    until_steps_take_one_submit(&device, step);
    Ok(())
}

#[test]
fn compiled_work_starts_without_a_read_unless_reads_have_kept_coming_at_once() -> Result<()> {
    let device = device();
    let x = Tensor::ones([1], &device)?;
    let step = || counted(&device, || compile(|| &x * 2.0));
    for round in 0..12 {
        // An occasional read, and then reads that leave the device time to work.
        let (y, stats) = step();
        assert_eq!(stats.submits, 1);
        if round >= 6 {
            sleep(Duration::from_millis(2));
        }
        if round >= 6 || round % 2 == 0 {
            y.item::<f32>()?;
        }
    }
    until_steps_take_one_submit(&device, || step().0.item());
    assert_eq!(counted(&device, || compile(|| x.exp())).1.submits, 1);
    let (guessed, _) = step();
    assert_eq!([step().1.submits, step().1.submits], [1, 1]);
    assert_eq!(guessed.item::<f32>()?, 2.0);
    Ok(())
}

#[test]
fn transfers_of_any_size_keep_their_own_contents() -> Result<()> {
    let device = device();
    let data = |round: i32, len: i32| (0..len).map(|i| i ^ (round << 24)).collect::<Vec<i32>>();
    for round in 0..6 {
        let lens = [1, 65, 70_000, 100_000, 64, 70_001];
        let tensors = lens.map(|len| Tensor::new(data(round, len), &device).unwrap());
        let reads = tensors.each_ref().map(Tensor::to_vec_async::<i32>);
        drop(tensors[2].to_vec_async::<i32>());
        for (read, len) in reads.into_iter().zip(lens).rev() {
            assert!(pollster::block_on(read)? == data(round, len), "round {round}, {len} elements");
        }
        if round == 3 {
            device.empty_cache();
        }
    }
    Ok(())
}

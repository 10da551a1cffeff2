//! What a step costs the host, by the counters, and that reusing staging memory mixes nothing up.

use std::thread::sleep;
use std::time::Duration;

use rushlight::prelude::*;

use crate::common::*;

/// Runs `step` until it has taken one submit. A thread that was descheduled before its read takes two.
fn until_one_submit(device: &Device, mut step: impl FnMut() -> Result<f32>) {
    assert!((0..200).any(|_| counted(device, &mut step).1.submits == 1));
}

#[test]
fn a_small_step_and_its_read_share_a_submit() -> Result<()> {
    let device = device();
    let model = mlp([6, 8, 3], &device)?;
    let mut optimizer = AdamW::new(model.parameters(), 0.01)?;
    let (x, labels) = (Tensor::rand([4, 6], &device)?, Tensor::new([0, 1, 2, 0], &device)?);
    until_one_submit(&device, || compile(|| train_step(&model, &mut optimizer, &x, &labels))?.item());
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
    until_one_submit(&device, || step().0.item());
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

//! Faults of other adapters, planted on this one.

use std::any::Any;

use super::Wgpu;
use super::batch::Command;
use super::encode::Encoder;
use crate::Platform;
use crate::prelude::*;

/// Encodes what is queued and never submits it, as a command buffer that Metal has failed.
fn lose_queued_work(device: &Device) {
    let backend: &dyn Any = device.backend();
    let stream = &backend.downcast_ref::<Wgpu>().unwrap().stream;
    let state = &mut *stream.state.lock();
    let entries = state.batch.drain();
    assert!(!entries.is_empty());
    let commands = stream.device.create_command_encoder(&Default::default());
    Encoder { commands, arena: &stream.arena, ledger: state.ledger.as_mut(), offset: 0 }.encode(&entries);
    // wgpu maps the staging buffers all the same.
    for entry in entries.into_iter().filter(|entry| matches!(entry.command, Command::After(_))) {
        state.batch.push(entry.command, 0);
    }
}

fn metal() -> Result<Device> {
    Device::builder().index(0).platform(Platform::Apple).build()
}

#[test]
fn on_metal_work_that_ran_is_proven_however_it_is_mixed() -> Result<()> {
    let device = metal()?;
    device.synchronize()?;
    let (small, large) = (Tensor::new([1.0, 2.0], &device)?, Tensor::new(vec![3.0; 1 << 17], &device)?);
    let early = small.to_vec_async::<f32>();
    let (sum, time) = device.time(|| (0..600).try_fold(small.clone(), |x, _| x + Tensor::new([1.0], &device)?))?;
    assert_eq!((sum.to_vec::<f32>()?, large.to_vec::<f32>()?), (vec![601.0, 602.0], vec![3.0; 1 << 17]));
    assert!(pollster::block_on(early)? == [1.0, 2.0] && !time.is_zero());
    Ok(())
}

#[test]
fn on_metal_a_read_after_lost_work_fails_and_never_gives_old_values() -> Result<()> {
    let kernel: fn(&Tensor) -> Result<Tensor> = |x| x * 2.0;
    let upload: fn(&Tensor) -> Result<Tensor> = |x| Tensor::new([5.0, 6.0], x.device());
    for (work, submits_between) in [(kernel, 0), (kernel, 3), (upload, 0), (upload, 3)] {
        let device = metal()?;
        let x = Tensor::new([1.0, 2.0], &device)?;
        assert_eq!(x.to_vec::<f32>()?, [1.0, 2.0]);
        let lost = work(&x)?;
        lose_queued_work(&device);
        for _ in 0..submits_between {
            compile(|| x.neg())?;
        }
        let error = lost.to_vec::<f32>().unwrap_err();
        assert!(matches!(&error, Error::DeviceLost { reason } if reason.contains("dropped")), "{error}");
    }
    Ok(())
}

#[test]
fn on_metal_a_read_whose_own_copy_is_lost_fails() -> Result<()> {
    let device = metal()?;
    let (x, y) = (Tensor::new([1.0], &device)?, Tensor::new([2.0], &device)?);
    // This leaves its bytes and its receipt in the staging buffers that the next read takes.
    assert_eq!(x.item::<f32>()?, 1.0);
    let pacer = device.pace()?;
    let read = y.to_vec_async::<f32>();
    lose_queued_work(&device);
    drop(pacer);
    assert!(matches!(read.wait(), Err(Error::DeviceLost { .. })));
    Ok(())
}

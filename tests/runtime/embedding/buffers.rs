use rushlight::Stats;

use super::*;
use crate::common::{counted, floats, in_both_modes, refusal, run};

#[test]
fn each_side_sees_the_others_writes_in_order() {
    let app = App::new();
    for lent in [false, true] {
        in_both_modes(|| {
            let (x, buffer) = if lent {
                let x = Tensor::arange(0.0..4.0, &app.device)?;
                let buffer = wgpu30::lend(&x)?.buffer;
                (x, buffer)
            } else {
                let buffer = app.filled(&[0.0, 1.0, 2.0, 3.0]);
                (wgpu30::from_buffer(&buffer, 0, [4], &app.device)?, buffer)
            };
            let (mut want, mut seen) = (vec![0.0, 1.0, 2.0, 3.0], Vec::new());
            for round in 0..3 {
                x.slice(s![round..])?.add_(10.0)?;
                want[round..].iter_mut().for_each(|x| *x += 10.0);
                seen.extend([(x.copy()?, want.clone()), (x.neg()?.neg()?, want.clone())]);
                app.device.flush()?;
                assert_eq!(app.floats(&buffer, 4), want);
                app.own_pass(wgpu30::lend(&x)?.binding());
                x.mark_changed()?;
                want.iter_mut().for_each(|x| *x = 2.0 * *x + 1.0);
                seen.push((x.copy()?, want.clone()));
            }
            seen.iter().for_each(|(tensor, want)| assert_eq!(floats(tensor), *want));
            assert_eq!(x.version(), 6);
            Ok(())
        });
    }
}

#[test]
fn sharing_and_writing_in_place_copy_nothing() -> Result<()> {
    let app = App::new();
    let (buffer, own) = (app.filled(&[1.0; 1024]), Tensor::ones([1024], &app.device)?);
    let (wrapped, sharing) =
        counted(&app.device, || wgpu30::lend(&own).and_then(|_| wgpu30::from_buffer(&buffer, 0, [1024], &app.device)));
    let cost = |stats: Stats| (stats.allocations, stats.bytes_written, stats.readbacks);
    assert_eq!(cost(sharing), (0, 0, 0));
    for compiled in [false, true] {
        assert_eq!(cost(counted(&app.device, || run(compiled, || wrapped.mul_(&own))).1), (0, 4096, 0));
        assert_eq!(cost(counted(&app.device, || run(compiled, || own.slice(s![..8])?.zero_())).1), (0, 32, 0));
    }
    let replace = || compile(|| wrapped.copy_(own.exp()?.neg()).map(drop));
    assert_eq!(cost(counted(&app.device, replace).1), (0, 4096, 0));
    Ok(())
}

#[test]
fn every_kind_of_write_lands_in_the_buffer_and_older_values_survive() {
    type Program = fn(&Tensor) -> Result<Tensor>;
    let programs: [Program; 7] = [
        |x| x.copy_(x.t()?),
        |x| x.copy_(x.matmul(x)),
        |x| x.fill_(7)?.copy(),
        |x| x.index_put_([&Tensor::new([1], x.device())?], 9.0),
        // The old value is read after the write, by a result that could take its buffer.
        |x| x.copy().and_then(|old| x.slice(s![0])?.add_(100)?.sum(..) + old),
        |x| x.copy().and_then(|old| x.add_(1)?.mul_(2).and(Ok(old))),
        |x| {
            let w = x.ones_like()?.requires_grad_(true)?;
            let y = preserve_saved(|| (x * &w)?.sum(..))?;
            x.zero_()?;
            y.backward().map(|()| w.grad().unwrap())
        },
    ];
    let app = App::new();
    for (number, program) in programs.into_iter().enumerate() {
        in_both_modes(|| {
            let (buffer, plain) =
                (app.filled(&[1.0, 2.0, 3.0, 4.0]), Tensor::new([[1.0, 2.0], [3.0, 4.0]], &app.device)?);
            let shared = wgpu30::from_buffer(&buffer, 0, [2, 2], &app.device)?;
            let (got, want) = (program(&shared)?.copy()?, program(&plain)?);
            drop(shared);
            app.device.flush()?;
            assert_eq!(app.floats(&buffer, 4), floats(&plain), "program {number}");
            app.own_pass(buffer.as_entire_binding());
            assert_eq!(floats(&got), floats(&want), "program {number}");
            Ok(())
        });
    }
}

#[test]
fn a_shared_buffer_is_never_reused() {
    let app = App::new();
    in_both_modes(|| {
        let buffer = app.filled(&[1.0; 4]);
        let result = wgpu30::from_buffer(&buffer, 0, [4], &app.device)?.add(1)?;
        let x = Tensor::full([4], 5.0, &app.device)?;
        let (copy, lent) = (x.copy()?, wgpu30::lend(&x)?);
        drop(x);
        app.own_pass(lent.binding());
        let others = (0..4).map(|_| Tensor::zeros([4], &app.device)).collect::<Result<Vec<_>>>()?;
        assert_eq!([floats(&result), floats(&copy), floats(&others[3])], [[2.0; 4], [5.0; 4], [0.0; 4]]);
        assert_eq!([app.floats(&buffer, 4), app.floats(&lent.buffer, 4)], [[1.0; 4], [11.0; 4]]);
        Ok(())
    });
}

#[test]
fn a_tensor_at_an_offset_leaves_its_neighbours_alone() -> Result<()> {
    let app = App::new();
    let buffer = app.filled(&[1.0; 80]);
    let x = wgpu30::from_buffer(&buffer, 256, [7], &app.device)?;
    x.copy_(x.cumsum(0))?;
    let lent = wgpu30::lend(&x.slice(s![2..5])?)?;
    assert_eq!((&lent.buffer, lent.offset, lent.size), (&buffer, 264, 12));
    let want = [vec![1.0; 64], (1..8).map(|n| n as f32).collect(), vec![1.0; 9]].concat();
    assert_eq!((app.floats(&buffer, 80), floats(&x)), (want.clone(), want[64..71].to_vec()));
    Ok(())
}

#[test]
fn a_marked_write_is_a_version_error_at_its_line() -> Result<()> {
    let app = App::new();
    let x = wgpu30::from_buffer(&app.filled(&[1.0; 4]), 0, [4], &app.device)?;
    let loss = (&x * x.ones_like()?.requires_grad_(true)?)?.sum(..)?;
    let line = line!() + 1;
    x.mark_changed()?;
    let Err(Error::SavedTensorModified(conflict)) = loss.backward() else { panic!("backward went through") };
    assert_eq!((conflict.changed.op(), conflict.changed.location().line()), ("mark_changed", line));
    Ok(())
}

#[test]
fn a_shared_tensor_recovers_from_a_fault_when_it_is_overwritten() -> Result<()> {
    let app = App::new();
    let (x, table) = (Tensor::zeros([64], &app.device)?, Tensor::ones([64], &app.device)?);
    let lent = wgpu30::lend(&x)?;
    x.copy_(table.index_select(0, &Tensor::full([64], 64, &app.device)?))?;
    assert!(matches!(x.to_vec::<f32>(), Err(Error::IndexOutOfRange { .. })));
    app.device.set_memory_limit(0);
    x.copy_(table.cumsum(0))?;
    assert!(matches!(x.to_vec::<f32>(), Err(Error::OutOfMemory { .. })));
    app.device.set_memory_limit(None);
    assert_eq!((floats(&x.fill_(3)?), app.floats(&lent.buffer, 64)), (vec![3.0; 64], vec![3.0; 64]));
    Ok(())
}

#[test]
fn a_buffer_that_does_not_suit_is_refused_at_the_call() -> Result<()> {
    let app = App::new();
    let wrap = |buffer: &wgpu::Buffer, offset, len| wgpu30::from_buffer(buffer, offset, [len], &app.device);
    let (good, destroyed) = (app.buffer(1024, SHARED), app.buffer(16, SHARED));
    destroyed.destroy();
    let mapped = wgpu::BufferDescriptor { label: None, size: 16, usage: SHARED, mapped_at_creation: true };
    let (other, _queue) = pollster::block_on(app.adapter.request_device(&Default::default())).unwrap();
    let foreign = other.create_buffer(&wgpu::BufferDescriptor { mapped_at_creation: false, ..mapped });
    let held = wrap(&good, 0, 4)?;
    for (outcome, cause) in [
        (wrap(&app.buffer(16, Usages::COPY_DST), 0, 4), "lacks the usage COPY_SRC | STORAGE"),
        (wrap(&good, 0, 257), "takes 1040 bytes"),
        (wrap(&app.buffer(12, SHARED), 0, 3), "a multiple of 16, and the buffer has 12"),
        (wrap(&good, 4, 4), "offset 4 is not a multiple of 256"),
        (wrap(&good, 1 << 60, 4), "has 0 from offset"),
        (wrap(&good, 256, 4), "already lives in this buffer"),
        (wrap(&app.gpu.create_buffer(&mapped), 0, 4), "is mapped"),
        (wrap(&destroyed, 0, 4), "destroyed"),
        (wrap(&foreign, 0, 4), "wgpu refuses it"),
    ] {
        let message = refusal(outcome);
        assert!(message.starts_with("from_buffer: ") && message.contains(cause), "{message}");
    }
    let plain = Tensor::ones([2, 2], &app.device)?;
    assert!(refusal(wgpu30::lend(&plain.t()?)).contains("not contiguous"));
    assert!(refusal(plain.mark_changed()).contains("not shared"));
    drop(held);
    assert_eq!(floats(&wrap(&good, 256, 4)?), [0.0; 4]);
    Ok(())
}

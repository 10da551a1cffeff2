//! What users get when things go wrong or grow large. `docs/limits.md` promises each of these.

mod growth;
mod large;
mod memory;
mod process;
mod steps;
mod threads;

use rushlight::prelude::*;
use rushlight::wgpu30;

use crate::common::child::{CHILD, assert_passes, child, is_child};
use crate::common::*;

#[test]
fn a_destroyed_device_fails_each_later_call_and_a_new_one_works() -> Result<()> {
    for compiled in [false, true] {
        let device = device();
        let x = leaf([300, 300], &device);
        let (loss, under_way) = (x.matmul(&x)?.sum(..)?, x.to_vec_async::<f32>());
        let last =
            run(compiled, || x.exp().and_then(|y| wgpu30::handles(&device).map(|(gpu, _)| gpu.destroy()).and(Ok(y))))?;
        let outcomes = [
            last.to_vec::<f32>().map(drop),
            pollster::block_on(under_way).map(drop),
            pollster::block_on(loss.item_async::<f32>()).map(drop),
            loss.backward(),
            x.sin().map(drop),
            no_grad(|| x.slice(s![0])?.zero_()).map(drop),
            Tensor::new([1.0], &device).map(drop),
            Tensor::from_slice(&vec![0.0; 1 << 20], [1 << 20], &device).map(drop),
            device.synchronize(),
            device.flush(),
            device.tune(),
            device.time(|| Ok(())).map(drop),
        ];
        for (number, outcome) in outcomes.into_iter().enumerate() {
            assert!(matches!(outcome, Err(Error::DeviceLost { .. })), "call {number} gave {outcome:?}");
        }
        assert_eq!(floats(&Tensor::ones([2], &Device::new()?)?.exp()?.log()?.round()?), [1.0; 2]);
    }
    Ok(())
}

#[test]
fn a_bad_index_label_or_id_names_its_op_line_and_bound_and_touches_nothing_else() {
    type Use = fn(&Tensor, &Tensor) -> (Result<Tensor>, u32);
    let uses: [(&str, Use); 6] = [
        ("gather", |x, bad| (x.gather(1, &bad.view([2, 1]).unwrap()), line!())),
        ("cross_entropy", |x, bad| (x.cross_entropy(bad), line!())),
        ("nll_loss", |x, bad| (x.nll_loss(bad), line!())),
        ("embedding", |x, bad| (bad.embedding(&x.t().unwrap()), line!())),
        ("index_fill_", |x, bad| (x.index_fill_(1, bad, 9), line!())),
        ("index_add_", |x, bad| (x.index_add_(1, bad, &x.narrow(1, 0, 2).unwrap()), line!())),
    ];
    let device = device();
    for ((name, apply), bad) in uses.into_iter().flat_map(|used| [3, -7, i32::MAX, i32::MIN].map(|bad| (used, bad))) {
        in_both_modes(|| {
            let tensors = (0..5).map(|_| Tensor::new([[1.0; 3]; 2], &device)).collect::<Result<Vec<_>>>()?;
            let (result, line) = apply(&tensors[2], &Tensor::new([0, bad], &device)?);
            let Err(Error::IndexOutOfRange { site, bound, .. }) = result?.to_vec::<f32>() else {
                panic!("{name} took {bad}")
            };
            assert_eq!((site.op(), site.location().line(), bound), (name, line, 3));
            [0, 1, 3, 4].into_iter().for_each(|other| assert_eq!(floats(&tensors[other]), [1.0; 6]));
            Ok(())
        });
    }
}

#[test]
fn a_long_step_is_split_into_several_submits() -> Result<()> {
    let device = device();
    let (small, large) = (Tensor::ones([8], &device)?, Tensor::full([1024, 1024], 1.0 / 1024.0, &device)?);
    let (sum, many) = counted(&device, || compile(|| (0..1000).try_fold(small.clone(), |x, _| x.cumsum(0)?.sign())));
    assert!(many.dispatches >= 1000 && many.submits >= 4, "{many:?}");
    let (product, heavy) = counted(&device, || compile(|| (0..5).try_fold(large.clone(), |x, _| x.matmul(&large))));
    assert!(heavy.submits >= 2, "{heavy:?}");
    assert_eq!((floats(&sum), product.amax(..)?.item::<f32>()?), (vec![1.0; 8], 1.0 / 1024.0));
    Ok(())
}

#[test]
fn every_scope_is_restored_after_a_panic_or_an_error() -> Result<()> {
    type Body<'a> = &'a dyn Fn() -> Result<()>;
    type Scope<'a> = &'a dyn Fn(Body<'_>) -> Result<()>;
    let device = device();
    let scopes: [Scope<'_>; 9] = [
        &|body| compile(body),
        &|body| no_grad(body),
        &|body| preserve_saved(body),
        &|body| autocast(DType::F16, body),
        &|body| rushlight::detect_anomaly(body),
        &|body| rushlight::with_variants(&[rushlight::Variant::Unfused], body),
        &|body| device.warm_up(body),
        &|body| device.time(body).map(drop),
        &|body| device.profile(body).map(drop),
    ];
    for (number, scope) in scopes.into_iter().enumerate() {
        let x = leaf([2, 2], &device);
        assert!(scope(&|| x.exp().and(Err(Error::other("my own")))).is_err());
        let panics = || scope(&|| x.exp().map(|_| std::panic::resume_unwind(Box::new("on purpose"))));
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).is_err());

        let (y, stats) = counted(&device, || (x.matmul(&x)? - f64::NAN)?.gelu_tanh()?.lerp(&x, 0.5));
        assert_eq!(
            (y.dtype(), y.requires_grad(), stats.dispatches, stats.readbacks),
            (DType::F32, true, 4, 0),
            "scope {number}"
        );
        let saved = x.exp()?;
        saved.add_(1)?;
        assert!(matches!(saved.sum(..)?.backward(), Err(Error::SavedTensorModified(_))), "scope {number}");
    }
    Ok(())
}

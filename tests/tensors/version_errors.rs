//! A version error names the line that saved a tensor and the line that changed it, in both modes.

use rushlight::prelude::*;
use rushlight::{Site, VersionConflict};

use crate::common::*;

/// Evaluates an expression, and gives its line too.
macro_rules! at {
    ($call:expr) => {
        ($call?, line!())
    };
}

fn conflict(outcome: Result<()>) -> Box<VersionConflict> {
    match outcome {
        Err(Error::SavedTensorModified(conflict)) => conflict,
        other => panic!("expected a version error, got {other:?}"),
    }
}

#[track_caller]
fn assert_site(site: &Site, op: &str, module: Option<&str>, line: u32) {
    let location = site.location();
    assert_eq!((site.op(), site.module().as_deref(), location.file(), location.line()), (op, module, file!(), line));
}

struct Model {
    block: Sequential,
}

module!(Model { block });

#[test]
fn a_plain_op_and_the_first_write_after_it() {
    let device = device();
    in_both_modes(|| {
        let x = leaf([3, 4], &device);
        let (y, saved) = at!(x.tanh());
        let (_, changed) = at!(y.slice(s![.., ..2])?.mul_(10.0));
        y.add_(1.0)?;
        let conflict = conflict(y.sum(..)?.backward());
        assert_site(&conflict.saved, "tanh", None, saved);
        assert_site(&conflict.changed, "mul_", None, changed);
        assert_eq!((conflict.saved_version, &conflict.shape[..], conflict.name), (0, &[3, 4][..], None));
        Ok(())
    });
}

#[test]
fn an_operator_and_a_write_through_a_detached_alias() {
    let device = device();
    in_both_modes(|| {
        let (x, factor) = (leaf([3], &device), Tensor::ones([3], &device)?);
        let (y, saved) = at!(&x * &factor);
        let (_, changed) = at!(factor.detach().zero_());
        let conflict = conflict(y.sum(..)?.backward());
        assert_site(&conflict.saved, "mul", None, saved);
        assert_site(&conflict.changed, "zero_", None, changed);
        Ok(())
    });
}

#[test]
fn a_layer_called_directly_or_through_dyn() {
    let device = device();
    in_both_modes(|| {
        let (direct, boxed): (_, Box<dyn Layer>) =
            (Linear::new(4, 2, &device)?, Box::new(Conv2d::new(1, 1, 1, &device)?));
        let x = Tensor::rand([1, 3, 4], &device)?;
        for ((y, saved), op) in [(at!(direct.forward(&x)), "linear"), (at!(boxed.forward(&x)), "conv2d")] {
            x.add_(1.0)?;
            assert_site(&conflict(y.sum(..)?.backward()).saved, op, None, saved);
        }
        Ok(())
    });
}

#[test]
fn layers_in_a_container_are_told_apart() {
    let device = device();
    in_both_modes(|| {
        let model = Model { block: Sequential::new().push(Linear::new(4, 2, &device)?).push(Relu).push(ReluInPlace) };
        let (y, line) = at!(model.block.forward(&Tensor::rand([3, 4], &device)?));
        let conflict = conflict(y.sum(..)?.backward());
        assert_site(&conflict.saved, "relu", Some("1"), line);
        // A walk over the model teaches the container its name, and a later walk over a part doesn't undo that.
        model.zero_grad();
        model.block.parameters();
        assert_site(&conflict.saved, "relu", Some("block.1"), line);
        assert_site(&conflict.changed, "relu_", Some("block.2"), line);
        Ok(())
    });
}

#[test]
fn code_of_the_user_inside_nested_containers_keeps_its_own_line() {
    let device = device();
    in_both_modes(|| {
        let (inner, changed) = (Sequential::new().push(Tanh).push_fn(|x| x.mul_(2.0)), line!());
        let model = Model { block: Sequential::new().push(Linear::new(4, 2, &device)?).push(inner) };
        model.parameters();
        let (y, saved) = at!(model.block.forward(&Tensor::rand([3, 4], &device)?));
        let conflict = conflict(y.sum(..)?.backward());
        assert_site(&conflict.saved, "tanh", Some("block.1.0"), saved);
        assert_site(&conflict.changed, "mul_", Some("block.1.1"), changed);
        Ok(())
    });
}

#[test]
fn an_optimizer_step_between_forward_and_backward() {
    let device = device();
    in_both_modes(|| {
        let model = Model { block: mlp([6, 200, 2], &device)? };
        let optimizers: [(Box<dyn Optimizer>, &str); 2] = [
            (Box::new(AdamW::new(model.parameters(), 0.1)?), "AdamW::step"),
            (Box::new(Sgd::new(model.parameters(), 0.1)?), "Sgd::step"),
        ];
        for (version, (mut optimizer, name)) in optimizers.into_iter().enumerate() {
            let (y, saved) = at!(model.block.forward(&Tensor::rand([4, 6], &device)?));
            y.sum(..)?.backward_with(BackwardOptions::new().retain_graph(true))?;
            let ((), changed) = at!(optimizer.step());
            let error = y.sum(..)?.backward().unwrap_err();
            let conflict = conflict(Err(error.clone()));
            assert_site(&conflict.saved, "linear", Some("block.2"), saved);
            assert_site(&conflict.changed, name, None, changed);
            let (saved, changed, next) = (conflict.saved.location(), conflict.changed.location(), version + 1);
            let message = format!(
                "backward needs a tensor that was changed in place after it was saved\n  \
                 tensor:  f32 [2, 200] \"block.2.weight\"\n  \
                 saved:   at version {version} by linear in block.2, {saved}\n  \
                 changed: to version {next} by {name}, {changed}\n  \
                 help:    run the forward pass again after the step, or run it under preserve_saved"
            );
            assert_eq!(error.to_string(), message);
        }
        Ok(())
    });
}

#[test]
fn a_failed_backward_changes_no_gradient() {
    let device = device();
    in_both_modes(|| {
        let (early, late) = (leaf([3], &device), leaf([3], &device));
        let spoiled = early.exp()?.add_(1.0)?;
        conflict((spoiled + late.sin())?.sum(..)?.backward());
        assert!(early.grad().is_none() && late.grad().is_none());
        Ok(())
    });
}

#[test]
fn preserve_saved_copies_only_what_is_overwritten() -> Result<()> {
    let device = device();
    let x = leaf([32, 32], &device);
    let (y, forward) = counted(&device, || preserve_saved(|| x.exp()));
    let (_, first) = counted(&device, || y.select(0, 0)?.zero_());
    let (_, second) = counted(&device, || y.select(0, 1)?.zero_());
    assert_eq!((forward.allocations, first.allocations, second.allocations), (1, 1, 0));
    y.sum(..)?.backward()?;
    assert_close(&x.grad().unwrap(), &y, 1e-6);
    Ok(())
}

//! Autograd beyond `backward`: gradients on demand, hooks, users' functions, checkpointing and anomalies.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rushlight::prelude::*;
use rushlight::{BackwardContext, ForwardContext, Function, checkpoint, detect_anomaly, enable_grad, gradcheck};

use crate::common::*;

#[test]
fn grad_changes_no_leaf_and_sees_only_what_passes_through_a_view() {
    let device = device();
    in_both_modes(|| {
        let base = Tensor::new([1.0, 2.0, 3.0], &device)?.requires_grad_(true)?;
        let (part, unused) = (base.slice(s![1..])?, leaf([2], &device));
        let y = (part.square()?.sum(..)? + part.select(0, 0)? + base.sum(..)?)?;
        let found = grad(&y, [&part, &base, &unused])?;
        assert_eq!(found.iter().map(floats).collect::<Vec<_>>(), [vec![5.0, 6.0], vec![1.0, 6.0, 7.0], vec![0.0, 0.0]]);
        assert!(base.grad().is_none());
        assert!(refusal(grad(&y, [&base.detach()])).contains("input 0 needs no gradient"));
        Ok(())
    });
}

#[test]
fn grad_checks_only_the_ops_on_its_way() -> Result<()> {
    let device = device();
    let (a, b) = (leaf([2], &device), leaf([2], &device));
    let y = (a.exp()?.add_(1.0)? + (&b * 2.0))?.sum(..)?;
    assert_eq!(floats(&grad(&y, &b)?[0]), [2.0, 2.0]);
    assert!(matches!(grad(&y, &a), Err(Error::SavedTensorModified(_))));
    Ok(())
}

#[test]
fn hooks_see_and_replace_gradients_until_removed() {
    let device = device();
    in_both_modes(|| {
        let x = Tensor::ones([3], &device)?.requires_grad_(true)?;
        let tail = x.slice(s![1..])?;
        let hook = tail.register_hook(|grad| Ok(Some(grad.mul_(10.0)?)))?;
        let hidden = (&tail + tail.detach())?;
        hidden.retain_grad()?;
        let loss = (hidden.sum(..)? + x.sum(..))?;
        loss.backward()?;
        assert_eq!(
            (floats(&x.grad().unwrap()), floats(&hidden.grad().unwrap())),
            (vec![1.0, 11.0, 11.0], vec![1.0, 1.0])
        );
        hook.remove();
        x.set_grad(&Tensor::full([3], 100.0, &device)?)?;
        loss.backward()?;
        assert_eq!(
            (floats(&x.grad().unwrap()), floats(&hidden.grad().unwrap())),
            (vec![101.0, 102.0, 102.0], vec![2.0, 2.0])
        );
        assert!(refusal(x.set_grad(&tail)).contains("f32 [3] and the gradient f32 [2]"));
        x.set_grad(None)?;
        assert!(x.grad().is_none());
        Ok(())
    });
}

#[test]
fn enable_grad_records_inside_no_grad() -> Result<()> {
    let x = leaf([2], &device());
    let (outside, inside) = no_grad(|| Ok((x.exp()?, enable_grad(|| x.exp())?)))?;
    assert_eq!((outside.requires_grad(), inside.requires_grad()), (false, true));
    Ok(())
}

/// `exp(a) * b`, and `exp(a)`, which it saves.
struct ScaledExp;

impl Function for ScaledExp {
    fn forward(&self, context: &mut ForwardContext, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let exp = inputs[0].exp()?;
        context.save(&exp);
        context.save(inputs[1]);
        Ok(vec![(&exp * inputs[1])?, exp])
    }

    fn backward(&self, context: &BackwardContext, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let [exp, b] = context.saved() else { unreachable!() };
        Ok(vec![
            Some(((&grads[0] * b + &grads[1])? * exp)?),
            context.needs_grad(1).then(|| &grads[0] * exp).transpose()?,
        ])
    }
}

#[test]
fn a_users_function_has_first_and_second_derivatives() -> Result<()> {
    let device = device();
    let (a, b) = ((Tensor::rand([2, 3], &device)?).requires_grad_(true)?, leaf([3], &device));
    let product = |x: &[Tensor]| Ok(ScaledExp.apply([&x[0], &x[1]])?.remove(0));
    gradcheck(product, [&a, &b])?;
    gradcheck(
        |x| Ok(grad_with(&product(x)?.sum(..)?, [&x[0]], BackwardOptions::new().create_graph(true))?.remove(0)),
        [&a, &b],
    )
}

#[test]
fn what_a_users_function_saves_is_version_checked() {
    let device = device();
    in_both_modes(|| {
        for spoil_result in [false, true] {
            let b = Tensor::ones([3], &device)?;
            let (results, line) = (ScaledExp.apply([&leaf([3], &device), &b])?, line!());
            if spoil_result { &results[1] } else { &b }.add_(1.0)?;
            let Err(Error::SavedTensorModified(conflict)) = results[0].sum(..)?.backward() else {
                panic!("not noticed")
            };
            assert_eq!((conflict.saved.op(), conflict.saved.location().line()), ("ScaledExp", line));
        }
        Ok(())
    });
}

#[test]
fn a_users_function_that_breaks_the_rules_is_told_so() -> Result<()> {
    struct Faulty(usize);
    impl Function for Faulty {
        fn forward(&self, _: &mut ForwardContext, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
            Ok(vec![if self.0 == 0 { inputs[0].add_(1.0)? } else { inputs[0].clone() }])
        }

        fn backward(&self, _: &BackwardContext, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
            Ok(match self.0 {
                1 => vec![],
                2 => vec![Some(grads[0].narrow(0, 0, 2)?)],
                _ => vec![Some(grads[0].neg()?)],
            })
        }
    }
    let x = leaf([3], &device());
    for (fault, message) in
        ["wrote to input 0", "gave 0 gradients for 1 inputs", "shape [2] for input 0"].into_iter().enumerate()
    {
        assert!(refusal(Faulty(fault).apply([&x]).and_then(|y| y[0].sum(..)?.backward())).contains(message));
    }
    let outcome = gradcheck(|x| Ok(Faulty(3).apply([&x[0]])?.remove(0)), &x);
    assert!(matches!(outcome, Err(Error::GradientMismatch { input: 0, element: 0, .. })), "{outcome:?}");
    Ok(())
}

fn block(device: &Device) -> Result<Sequential> {
    let layers = |block: Sequential, _| {
        Ok(block.push(Linear::new(64, 64, device)?).push(Gelu).push(Dropout::new(0.3)).push(ReluInPlace))
    };
    (0..4).try_fold(Sequential::new(), layers)
}

#[test]
fn a_checkpointed_model_has_the_same_gradients_with_less_memory() -> Result<()> {
    for compiled in [false, true] {
        let [plain, checkpointed] = [false, true].map(|checkpointed| {
            let device = device();
            let wrap = |model: Sequential, _| {
                Ok::<_, Error>(if checkpointed {
                    model.push(Checkpointed::new(block(&device)?))
                } else {
                    model.push(block(&device)?)
                })
            };
            let (model, x) = ((0..4).try_fold(Sequential::new(), wrap)?, Tensor::randn([512, 64], &device)?);
            let ((), stats) = counted(&device, || run(compiled, || model.forward(&x)?.sum(..)?.backward()));
            let names: Vec<String> = model.named_parameters().into_iter().map(|(name, _)| name).collect();
            Ok::<_, Error>((
                floats(&model.parameters()[0].grad().unwrap()),
                stats.peak_bytes,
                (names, device.generator().state()),
            ))
        });
        let (plain, checkpointed) = (plain?, checkpointed?);
        assert!(
            plain.0.iter().any(|&x| x != 0.0) && plain.0.iter().zip(checkpointed.0).all(|(a, b)| (a - b).abs() <= 1e-5)
        );
        assert!(checkpointed.1 < plain.1 * 2 / 3, "{} and {} bytes", checkpointed.1, plain.1);
        assert_eq!(plain.2, checkpointed.2);
    }
    Ok(())
}

#[test]
fn checkpoints_nest_run_once_for_each_backward_and_differentiate_twice() -> Result<()> {
    let x = leaf([4], &device());
    let runs = Arc::new(AtomicUsize::new(0));
    let nested = |x: &[Tensor]| {
        let runs = runs.clone();
        let outer = move |x: &[Tensor]| {
            runs.fetch_add(1, Relaxed);
            checkpoint(|x| x[0].sin()?.dropout(0.3)?.tanh(), [&x[0].dropout(0.3)?.cos()?])?.exp()
        };
        checkpoint(outer, [&x[0]])
    };
    nested(std::slice::from_ref(&x))?.sum(..)?.backward()?;
    assert_eq!(runs.load(Relaxed), 2);
    gradcheck(nested, &x)?;
    gradcheck(
        |x| Ok(grad_with(&nested(x)?.sum(..)?, [&x[0]], BackwardOptions::new().create_graph(true))?.remove(0)),
        [&x],
    )
}

#[test]
fn a_checkpoint_notices_a_changed_input_and_a_changed_function() -> Result<()> {
    let device = device();
    let x = (leaf([4], &device) * 1.0)?;
    let y = checkpoint(|x| (&x[0] + 1.0)?.sin(), &x)?;
    x.add_(1.0)?;
    let Err(Error::SavedTensorModified(conflict)) = y.sum(..)?.backward() else { panic!("not noticed") };
    assert_eq!((conflict.saved.op(), conflict.changed.op()), ("checkpoint", "add_"));

    let calls = AtomicUsize::new(0);
    let fickle = move |x: &[Tensor]| if calls.fetch_add(1, Relaxed) == 0 { x[0].sin() } else { x[0].sin()?.sin() };
    assert!(refusal(checkpoint(fickle, &x)?.sum(..)?.backward()).contains("did other ops"));
    Ok(())
}

#[test]
fn detect_anomaly_names_the_first_op_that_makes_a_nan() {
    let device = device();
    let found = |outcome: Result<()>| match outcome {
        Err(Error::Anomaly { site, backward, .. }) => (site.op().to_owned(), site.location().line(), backward),
        other => panic!("no anomaly: {other:?}"),
    };
    in_both_modes(|| {
        let x = Tensor::new([0.0, 4.0], &device)?.requires_grad_(true)?;
        let _earlier = (&x - 9.0)?.sqrt()?;
        let (forward, line) = (detect_anomaly(|| (&x - 1.0)?.log()?.exp().map(drop)), line!());
        assert_eq!(found(forward), ("log".into(), line, false));
        let (in_place, line) = (detect_anomaly(|| x.detach().copy()?.select(0, 0)?.div_(0.0).map(drop)), line!());
        assert_eq!(found(in_place), ("div_".into(), line, false));

        let (root, line) = (x.sqrt()?, line!());
        let loss = (root * x.detach())?.sum(..)?;
        assert_eq!(found(detect_anomaly(|| loss.backward())), ("sqrt".into(), line, true));
        detect_anomaly(|| x.masked_fill(&x.eq(0)?, f64::NEG_INFINITY)?.softmax(0)?.sum(..)?.backward())
    });
}

#[test]
fn a_recomputation_sees_state_as_the_first_run_did_and_leaves_it_alone() -> Result<()> {
    for (compiled, nested) in [(false, false), (true, true)] {
        let device = device();
        let (x, gain) = (Tensor::new([[8.0], [12.0]], &device)?.requires_grad_(true)?, Tensor::ones([], &device)?);
        let (norm, own) = (std::sync::Arc::new(BatchNorm::new(1, &device)?), gain.clone());
        let block = {
            let norm = norm.clone();
            move |x: &[Tensor]| {
                let before = own.copy()?;
                own.add_(1.0)?;
                norm.forward(&x[0])?.sum(..)? + (x[0].square()? * ((before * 10.0)? + own.copy())?)?.sum(..)
            }
        };
        let outer = move |x: &[Tensor]| if nested { rushlight::checkpoint(block.clone(), x)?.abs() } else { block(x) };
        run(compiled, || (rushlight::checkpoint(outer.clone(), &x)? + rushlight::checkpoint(outer, &x))?.backward())?;
        assert_close(&x.grad().unwrap(), &(x.detach() * (2.0 * (12.0 + 23.0)))?, 1e-5);
        assert_eq!((gain.item::<f32>()?, gain.version()), (3.0, 2));
        assert_close(norm.running_mean.as_ref().unwrap(), &Tensor::new([1.9], &device)?, 1e-6);
    }
    Ok(())
}

#[test]
fn a_gradient_with_a_history_is_freed_with_its_tensor() -> Result<()> {
    let device = device();
    let x = leaf([1000], &device);
    x.exp()?.sum(..)?.backward_with(BackwardOptions::new().create_graph(true))?;
    assert!(x.grad().unwrap().requires_grad());
    drop(x);
    assert_eq!(device.stats().live_bytes, 0);
    Ok(())
}

//! Groups, schedules, clipping and loss scaling. The conformance cases compare the algorithms with PyTorch's.

use rushlight::prelude::*;

use crate::common::*;

fn parameter(values: &[f32], gradient: &[f32], device: &Device) -> Result<Tensor> {
    let parameter = Tensor::new(values, device)?.requires_grad_(true)?;
    parameter.set_grad(&Tensor::new(gradient, device)?)?;
    Ok(parameter)
}

#[test]
fn groups_have_their_own_rate_and_decay() -> Result<()> {
    let device = device();
    let (a, b) = (parameter(&[1.0], &[1.0], &device)?, parameter(&[1.0], &[1.0], &device)?);
    let groups = [ParamGroup::new(&a, 0.25)?, ParamGroup::new(&b, 0.125)?.weight_decay(0.0)];
    assert_eq!(groups.each_ref().map(ParamGroup::own_weight_decay), [None, Some(0.0)]);
    let mut optimizer = Sgd::builder().weight_decay(1.0).build_groups(groups)?;
    optimizer.step()?;
    assert_eq!((floats(&a), floats(&b)), (vec![0.5], vec![0.875]));
    optimizer.groups_mut()[0].set_lr(0.0);
    optimizer.step()?;
    assert_eq!((floats(&a), floats(&b)), (vec![0.5], vec![0.75]));
    Ok(())
}

#[test]
fn bad_settings_and_parameters_are_refused() -> Result<()> {
    let x = leaf([2], &device());
    let one = || [x.clone()];
    let cases = [
        (refusal(Sgd::new(Relu.parameters(), 0.1)), "no parameters"),
        (refusal(Sgd::new(one(), f64::NAN)), "learning rate"),
        (refusal(Sgd::new([x.clone(), x.clone()], 0.1)), "listed twice"),
        (refusal(Sgd::new([x.exp()?], 0.1)), "only leaves"),
        (refusal(Sgd::builder().nesterov(true).build(one(), 0.1)), "nesterov needs momentum"),
        (refusal(Adam::builder().betas(0.9, 1.0).build(one(), 0.1)), "beta2"),
        (refusal(Shampoo::builder().block_size(0).build(one(), 0.1)), "block_size"),
        (refusal(Scheduler::new(Schedule::step(0, 0.5), &mut Sgd::new(one(), 0.1)?)), "at least one step"),
    ];
    for (message, part) in cases {
        assert!(message.contains(part) && message.contains(file!()), "{message}");
    }
    Ok(())
}

#[test]
fn schedules_give_their_rates() -> Result<()> {
    let x = leaf([1], &device());
    let schedules = [
        (Schedule::step(2, 0.5), [8.0, 8.0, 4.0, 4.0, 2.0, 2.0]),
        (Schedule::cosine(3, 4.0), [8.0, 7.0, 5.0, 4.0, 4.0, 4.0]),
        (Schedule::constant().warmup(4), [2.0, 4.0, 6.0, 8.0, 8.0, 8.0]),
        (Schedule::cosine(2, 0.0).warmup(2), [4.0, 8.0, 8.0, 4.0, 0.0, 0.0]),
        (Schedule::from_fn(|step| step as f64).warmup(2), [4.0, 8.0, 0.0, 8.0, 16.0, 24.0]),
    ];
    for (schedule, rates) in schedules {
        let mut optimizer = Sgd::new([x.clone()], 8.0)?;
        let mut scheduler = Scheduler::new(schedule.clone(), &mut optimizer)?;
        for rate in rates {
            assert!(
                (optimizer.lr() - rate).abs() < 1e-9,
                "{schedule:?} gives {} at step {}",
                optimizer.lr(),
                scheduler.steps()
            );
            scheduler.step(&mut optimizer);
        }
    }
    Ok(())
}

#[test]
fn a_plateau_cuts_the_rate_and_goes_on_after_a_checkpoint() -> Result<()> {
    let x = leaf([1], &device());
    let start = || {
        let mut optimizer = Sgd::new(&x, 8.0)?;
        Scheduler::new(Schedule::constant().reduce_on_plateau(0.5, 1), &mut optimizer).map(|own| (optimizer, own))
    };
    let reports = [(3.0, 8.0), (2.0, 8.0), (1.99999, 8.0), (2.5, 4.0), (f64::NAN, 4.0), (2.0, 2.0), (1.0, 2.0)];
    let (mut optimizer, mut scheduler) = start()?;
    for (metric, rate) in reports {
        let saved = Checkpoint::new().optimizer(&mut optimizer).scheduler(&mut scheduler).state_dict()?;
        (optimizer, scheduler) = start()?;
        Checkpoint::new().optimizer(&mut optimizer).scheduler(&mut scheduler).load_state_dict(&saved)?;
        scheduler.report(metric, &mut optimizer)?;
        assert_eq!(optimizer.lr(), rate, "after {metric}");
    }
    let mut plain = Scheduler::new(Schedule::constant(), &mut optimizer)?;
    assert!(refusal(plain.report(1.0, &mut optimizer)).contains("reduce_on_plateau"));
    Ok(())
}

#[test]
fn clipping_by_norm_and_by_value() -> Result<()> {
    let device = device();
    let parameters = [parameter(&[0.0], &[-30.0], &device)?, parameter(&[0.0], &[40.0], &device)?, leaf([2], &device)];
    let gradients = || Tensor::cat([parameters[0].grad().unwrap(), parameters[1].grad().unwrap()], 0);
    assert_eq!(clip_grad_norm_(&parameters, 100.0)?.item::<f32>()?, 50.0);
    assert_eq!(clip_grad_norm_(&parameters, 5.0)?.item::<f32>()?, 50.0);
    assert_close(&gradients()?, &Tensor::new([-3.0, 4.0], &device)?, 1e-6);
    clip_grad_value_(&parameters, 2.0)?;
    assert_eq!(floats(&gradients()?), [-2.0, 2.0]);
    Ok(())
}

#[test]
fn an_overflowed_step_leaves_no_trace_in_any_optimizer() -> Result<()> {
    type Make = fn(Vec<Tensor>) -> Result<Box<dyn Optimizer>>;
    let optimizers: [Make; 4] = [
        |parameters| Ok(Box::new(AdamW::new(parameters, 0.1)?)),
        |parameters| Ok(Box::new(Sgd::builder().momentum(0.9).dampening(0.5).build(parameters, 0.1)?)),
        |parameters| Ok(Box::new(RmsProp::builder().momentum(0.5).build(parameters, 0.01)?)),
        |parameters| {
            Ok(Box::new(Shampoo::builder().precondition_every(1).damping(0.01).block_size(2).build(parameters, 0.1)?))
        },
    ];
    let device = device();
    let x = Tensor::randn([6, 3], &device)?;
    for (make, compiled) in optimizers.into_iter().flat_map(|make| [(make, false), (make, true)]) {
        let plain = Linear::new(3, 3, &device)?;
        let scaled = plain.deep_copy()?;
        let (mut reference, mut optimizer) = (make(plain.parameters())?, make(scaled.parameters())?);
        let mut scaler = GradScaler::builder().init_scale(64.0).growth_factor(2.0).growth_interval(2).build(&device)?;
        for (spoil, scale) in [(f64::INFINITY, 32.0), (1.0, 32.0), (f64::NAN, 16.0), (1.0, 16.0), (1.0, 32.0)] {
            run(compiled, || {
                optimizer.zero_grad();
                scaler.scale(&(scaled.forward(&x)?.mse_loss(&x)? * spoil)?)?.backward()?;
                scaler.step(&mut *optimizer)?;
                scaler.update()
            })?;
            if spoil == 1.0 {
                reference.zero_grad();
                plain.forward(&x)?.mse_loss(&x)?.backward()?;
                reference.step()?;
            }
            assert_eq!(scaler.factor().item::<f32>()?, scale);
            assert_close(&scaled.weight, &plain.weight, 1e-4);
        }
    }
    Ok(())
}

#[test]
fn a_scaled_f16_step_reads_nothing_back_and_keeps_tiny_gradients() -> Result<()> {
    let device = device();
    let (layer, x) = (Linear::new(4, 1, &device)?, Tensor::ones([1, 4], &device)?);
    let (mut optimizer, mut scaler) = (Sgd::new(layer.parameters(), 1.0)?, GradScaler::new(&device)?);
    let loss = || autocast(DType::F16, || layer.forward(&x)?.sum(..)? * 1e-8);
    loss()?.backward()?;
    assert_eq!(floats(&layer.weight.grad().unwrap()), [0.0; 4]);
    optimizer.zero_grad();
    let ((), stats) = counted(&device, || {
        scaler.scale(&loss()?)?.backward()?;
        scaler.step(&mut optimizer)?;
        scaler.update()
    });
    assert_eq!(stats.submits, 0);
    assert_close(&(layer.weight.grad().unwrap() * 1e8)?, &x, 1e-3);
    assert!(refusal(scaler.update()).contains("no optimizer has been stepped"));
    Ok(())
}

#[test]
fn shampoo_steps_inside_compile_in_place_and_from_cached_plans() -> Result<()> {
    let device = device();
    let model = mlp([10, 12, 3], &device)?;
    let mut optimizer = Shampoo::builder().block_size(8).precondition_every(2).build(model.parameters(), 0.03)?;
    let (x, labels) = (Tensor::randn([16, 10], &device)?, Tensor::randint(0..3, [16], &device)?);
    let mut steps = |count| {
        (0..count).try_fold(0.0, |_, _| compile(|| train_step(&model, &mut optimizer, &x, &labels))?.item::<f32>())
    };
    let early = steps(4)?;
    let (late, stats) = counted(&device, || steps(30));
    assert!(late < early / 4.0, "{early} then {late}");
    assert_eq!((stats.plans_built, stats.pipelines_compiled), (0, 0));
    Ok(())
}

#[test]
fn a_scaler_refuses_a_second_step_before_an_update() -> Result<()> {
    let device = device();
    let x = Tensor::ones([1], &device)?.requires_grad_(true)?;
    let (mut optimizer, mut scaler) = (Sgd::new(&x, 0.25)?, GradScaler::new(&device)?);
    scaler.scale(&x.sum(..)?)?.backward()?;
    scaler.step(&mut optimizer)?;
    optimizer.zero_grad();
    scaler.scale(&x.sum(..)?)?.backward()?;
    assert!(refusal(scaler.step(&mut optimizer)).contains("call update() first"));
    scaler.update()?;
    scaler.step(&mut optimizer)?;
    assert_eq!(floats(&x), [0.5]);
    Ok(())
}

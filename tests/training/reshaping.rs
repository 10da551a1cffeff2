//! Models that are built around weights, averaged, shared, and resized while they train.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rushlight::prelude::*;

use crate::common::*;

fn names(model: &impl Module) -> Vec<String> {
    model.named_parameters().into_iter().map(|(name, _)| name).collect()
}

#[test]
fn a_layer_around_a_weight_shares_it_and_its_gradient() -> Result<()> {
    let device = device();
    let table = Embedding::new(5, 3, &device)?;
    let head = Linear::around(&table.weight, None)?;
    head.forward(&Tensor::ones([1, 3], &device)?)?.sum(..)?.backward()?;
    assert_eq!(floats(&table.weight.grad().unwrap()), [1.0; 15]);
    assert!(refusal(Linear::around(&table.weight, &Tensor::ones([4], &device)?)).contains("[4]"));

    let filters = leaf([4, 2, 3, 3], &device);
    let (conv, x) = (Conv2d::builder(2, 4, 3).stride(2).build_around(&filters, None)?, leaf([1, 2, 7, 7], &device));
    assert_close(&conv.forward(&x)?, &x.conv2d_with(&filters, None, ConvOptions::new().stride(2))?, 0.0);
    assert!(refusal(Conv2d::builder(3, 4, 3).build_around(&filters, None)).contains("[4, 2, 3, 3]"));
    Ok(())
}

#[test]
fn building_a_model_to_load_it_runs_no_kernel() -> Result<()> {
    let device = device();
    let saved = cnn(&device)?;
    let dict = StateDict::from_bytes(saved.state_dict()?.to_bytes()?)?;
    let (loaded, cost) = counted(&device, || build_and_load(&dict, || cnn(&device)));
    assert_eq!(cost.dispatches, 0);
    for (got, want) in loaded.parameters().iter().zip(saved.parameters()) {
        assert!(got.requires_grad() && floats(got) == floats(&want));
    }
    Ok(())
}

#[test]
fn maps_name_their_values_and_a_shared_module_counts_once() -> Result<()> {
    struct Heads {
        trunk: Arc<Linear>,
        by_task: HashMap<String, Arc<Linear>>,
        gains: BTreeMap<u32, Tensor>,
    }
    module!(Heads { trunk, by_task, gains });

    let device = device();
    let layer = || Linear::builder(2, 2).bias(false).build(&device).map(Arc::new);
    let trunk = layer()?;
    let by_task = HashMap::from([("b".into(), layer()?), ("tied".into(), trunk.clone()), ("a".into(), layer()?)]);
    let model = Heads { trunk, by_task, gains: BTreeMap::from([(7, leaf([2], &device))]) };
    let copy = model.deep_copy()?;
    for model in [&model, &copy] {
        assert_eq!(names(model), ["trunk.weight", "by_task.a.weight", "by_task.b.weight", "gains.7"]);
    }
    no_grad(|| copy.trunk.weight.zero_())?;
    assert_eq!(floats(&copy.by_task["tied"].weight), [0.0; 4]);
    assert_ne!(floats(&model.trunk.weight), [0.0; 4]);
    Ok(())
}

#[test]
fn a_constant_follows_its_model_and_is_not_saved() -> Result<()> {
    struct Front {
        window: Constant,
    }
    module!(Front { window });

    let (here, there) = (device(), device());
    let moved = Front { window: Constant(Tensor::hann_window(2, &here)?) }.to(&there)?;
    assert!(*moved.window.device() == there && floats(&moved.window) == [0.0, 1.0]);
    assert_eq!(moved.state_dict()?.names().count(), 0);
    Ok(())
}

#[test]
fn an_average_starts_from_the_first_update_and_resumes_from_its_state() -> Result<()> {
    let device = device();
    let model = Linear::new(1, 1, (&device, DType::BF16))?;
    let update = |average: &Ema<Linear>, weight: f64| {
        no_grad(|| model.weight.fill_(weight))?;
        compile(|| average.update(&model))?;
        average.module.weight.item::<f32>()
    };
    let (average, resumed) = (Ema::new(&model, 0.75)?, Ema::new(&model, 0.75)?);
    assert_eq!([update(&average, 512.0)?, update(&average, 1.0)?], [512.0, 384.25]);
    resumed.load_state_dict(&average.state_dict()?)?;
    assert_eq!(update(&resumed, 1.0)?, 288.4375);
    Ok(())
}

#[test]
fn a_checkpointed_block_with_two_inputs_gives_the_same_gradients() -> Result<()> {
    let device = device();
    let block = Checkpointed::new(TransformerDecoderLayer::builder(8, 2).dim_feedforward(8).build(&device)?);
    let (x, memory) = (leaf([3, 2, 8], &device), leaf([5, 2, 8], &device));
    let gradients = |forward: &dyn Fn() -> Result<Tensor>| {
        device.manual_seed(3);
        let leaves = [block.parameters(), vec![x.clone(), memory.clone()]].concat();
        leaves.iter().try_for_each(|leaf| leaf.set_grad(None))?;
        forward()?.sin()?.sum(..)?.backward()?;
        Tensor::cat(leaves.iter().map(|leaf| leaf.grad().unwrap().flatten(0, -1)), 0)
    };
    let want = gradients(&|| block.inner().forward(&x, &memory))?;
    let got = gradients(&|| block.run(|block, inputs| block.forward(&inputs[0], &inputs[1]), [&x, &memory]))?;
    assert_close(&got, &want, 1e-5);
    Ok(())
}

#[test]
fn a_merged_weight_norm_computes_the_same() -> Result<()> {
    let device = device();
    let (layer, x) = (WeightNorm::new(Linear::new(3, 4, &device)?)?, leaf([2, 3], &device));
    no_grad(|| layer.parameters()[1].mul_(3.0))?;
    assert_eq!(names(&layer), ["bias", "weight_g", "weight_v"]);
    assert_close(&layer.merged()?.forward(&x)?, &layer.forward(&x)?, 1e-6);
    let whole = WeightNorm::along(layer.merged()?, -1)?;
    assert_eq!(whole.parameters()[1].ndim(), 0);
    assert_close(&whole.forward(&x)?, &layer.forward(&x)?, 1e-5);
    Ok(())
}

#[test]
fn rows_that_stay_train_on_as_if_the_others_had_not_come_and_gone() -> Result<()> {
    type Build = fn(&Tensor) -> Result<Box<dyn Optimizer>>;
    let builds: [Build; 3] = [
        |x| Ok(Box::new(Adam::new(x, 0.1)?)),
        |x| Ok(Box::new(Sgd::builder().momentum(0.9).build(x, 0.1)?)),
        |x| Ok(Box::new(RmsProp::builder().momentum(0.5).centered(true).build(x, 0.1)?)),
    ];
    let device = device();
    let steps = |x: &Tensor, optimizer: &mut dyn Optimizer| {
        (0..2).try_for_each(|_| {
            optimizer.zero_grad();
            x.sin()?.sum(..)?.backward().and_then(|()| optimizer.step())
        })
    };
    for build in builds {
        let mut points = leaf([6, 3], &device);
        let fixed = points.detach().copy()?.requires_grad_(true)?;
        let (mut optimizer, mut reference) = (build(&points)?, build(&fixed)?);
        steps(&points, &mut *optimizer)?;
        assert!(optimizer.keep_rows(&mut points, &Tensor::new([0, 6], &device)?).is_err());
        let kept = Tensor::new([4, 1, 4], &device)?;
        optimizer.keep_rows(&mut points, &kept)?;
        optimizer.append_rows(&mut points, &Tensor::zeros([2, 3], &device)?)?;
        steps(&points, &mut *optimizer)?;
        (0..2).try_for_each(|_| steps(&fixed, &mut *reference))?;
        assert_close(&points.narrow(0, 0, 3)?, &fixed.index_select(0, &kept)?, 1e-6);
        assert!(points.shape() == [5, 3] && points.narrow(0, 3, 2)?.amax(..)?.item::<f32>()? < 0.0);
        assert!(refusal(optimizer.keep_rows(&mut fixed.clone(), &kept)).contains("parameter"));
    }
    Ok(())
}

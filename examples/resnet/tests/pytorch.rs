//! Compares with what `examples/hub/record.py` recorded from PyTorch. These download the model.

use std::path::Path;

use resnet::model::{DEFAULT_MODEL, ResNet};
use resnet::photo;
use rushlight::prelude::*;
use rushlight_hub::Files;

/// The model, the cat as it takes it, and the recorded values.
fn start() -> Result<(ResNet, Tensor, StateDict)> {
    let model = ResNet::load(&Files::find(DEFAULT_MODEL)?, &Device::new()?)?;
    let cat = photo::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cat.png"))?.unwrap();
    let pixels = photo::prepare(&cat, &model.config.pretrained_cfg, model.device())?;
    Ok((model, pixels, StateDict::from_bytes(include_bytes!("recorded.safetensors"))?))
}

#[test]
fn logits_are_pytorchs() -> Result<()> {
    let (model, pixels, recorded) = start()?;
    let logits = compile(|| no_grad(|| model.forward(&pixels.unsqueeze(0)?)))?;
    let error = (logits - recorded.get("logits", model.device()))?.abs()?.amax(..)?.item::<f32>()?;
    println!("logits: at most {error:e} from PyTorch's");
    assert!(error <= 1e-3, "the logits are off by {error}");
    Ok(())
}

#[test]
fn loss_and_gradient_norms_are_pytorchs_in_a_training_step_and_after_it() -> Result<()> {
    let (model, pixels, recorded) = start()?;
    let device = model.device();
    let batch = Tensor::stack(&[pixels.flip([1])?, pixels.flip([2])?, pixels.t()?, pixels], 0)?;
    let labels = recorded.get("labels", device)?;
    let mut optimizer = Sgd::builder().momentum(0.9).build(model.parameters(), 1e-3)?;
    model.train();
    for step in ["first", "second"] {
        let loss = compile(|| {
            optimizer.zero_grad();
            let loss = model.forward(&batch)?.cross_entropy(&labels)?;
            loss.backward()?;
            optimizer.step().map(|()| loss)
        })?;
        let mut results = vec![("loss".to_owned(), loss.item::<f32>()?.into())];
        for (name, parameter) in model.named_parameters() {
            let squares: f64 = parameter.grad().unwrap().to_vec::<f64>()?.iter().map(|grad| grad * grad).sum();
            results.push((name, squares.sqrt()));
        }
        let recorded = recorded.part(step);
        assert_eq!(results.len(), recorded.names().len());
        let mut worst = 0.0f64;
        for (name, got) in results {
            let want = recorded.get(&name, device)?.item::<f64>()?;
            worst = worst.max((got - want).abs() / want);
            assert!((got - want).abs() <= 1e-3 * want, "{step} step, {name}: {got}, not {want}");
        }
        println!("{step} step: at most {worst:e} from PyTorch's, relatively");
    }
    Ok(())
}

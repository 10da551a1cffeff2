//! Compares with what `examples/common/record.py` recorded from PyTorch. These download the model.

use std::path::Path;

use resnet::model::{DEFAULT_MODEL, ResNet};
use resnet::photo;
use rushlight::prelude::*;
use rushlight_hub::Files;

fn start() -> Result<(ResNet, StateDict)> {
    let model = ResNet::load(&Files::find(DEFAULT_MODEL)?, &Device::new()?)?;
    Ok((model, StateDict::from_bytes(include_bytes!("recorded.safetensors"))?))
}

#[test]
fn logits_are_pytorchs() -> Result<()> {
    let (model, recorded) = start()?;
    let cat = photo::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cat.png"))?.unwrap();
    let pixels = photo::prepare(&cat, &model.config.pretrained_cfg, model.device())?;
    let logits = compile(|| no_grad(|| model.forward(&pixels.unsqueeze(0)?)))?;
    let error = (logits - recorded.get("logits", model.device()))?.abs()?.amax(..)?.item::<f32>()?;
    println!("logits: at most {error:e} from PyTorch's");
    assert!(error <= 1e-3, "the logits are off by {error}");
    Ok(())
}

#[test]
fn a_training_steps_loss_and_gradient_norms_are_pytorchs() -> Result<()> {
    let (model, recorded) = start()?;
    let device = model.device();
    let (pixels, labels) = (recorded.get("pixels", device)?, recorded.get("labels", device)?);
    let mut optimizer = Sgd::new(model.parameters(), 1e-3)?;
    model.train();
    let mut step = || {
        let loss = compile(|| {
            optimizer.zero_grad();
            let loss = model.forward(&pixels)?.cross_entropy(&labels)?;
            loss.backward()?;
            optimizer.step().map(|()| loss)
        });
        loss?.item::<f64>()
    };
    let mut results = vec![("loss".to_owned(), step()?)];
    for (name, parameter) in model.named_parameters() {
        let squares: f64 = parameter.grad().unwrap().to_vec::<f64>()?.iter().map(|grad| grad * grad).sum();
        results.push((name, squares.sqrt()));
    }
    results.push(("loss_after".into(), step()?));

    let (recorded, mut worst) = (recorded.part("step"), (0.0, String::new()));
    assert_eq!(results.len(), recorded.names().len());
    for (name, got) in results {
        let error = (got / recorded.get(&name, device)?.item::<f64>()? - 1.0).abs();
        assert!(error <= 1e-3, "{name} is off by {error:e}");
        worst = if error > worst.0 { (error, name) } else { worst };
    }
    println!("the furthest from PyTorch's, relatively: {worst:?}");
    Ok(())
}

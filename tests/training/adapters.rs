//! Quantizing a model, and adapting it.

use rushlight::prelude::*;

use crate::common::*;

fn network(device: &Device) -> Result<Sequential> {
    let (first, second, third) =
        (Linear::new(64, 32, device)?, Linear::new(32, 10, device)?, Linear::new(10, 3, device)?);
    Ok(Sequential::new().push(first).push(Tanh).push(second).push(Tanh).push(third))
}

fn distance(a: &Sequential, b: &Sequential, x: &Tensor) -> Result<f32> {
    (a.forward(x)? - b.forward(x))?.abs()?.amax(..)?.item()
}

#[test]
fn a_quantized_model_is_close_and_saves_its_blocks() -> Result<()> {
    let device = device();
    let (model, x) = (network(&device)?, Tensor::randn([6, 64], &device)?);
    for (block, allowed) in [(BlockType::Q8_0, 0.003), (BlockType::Q4_0, 0.05)] {
        let (quantized, other) = (model.quantized(block)?, network(&device)?.quantized(block)?);
        assert!((1e-6..allowed).contains(&distance(&model, &quantized, &x)?), "{block}");
        other.load_state_dict(&StateDict::from_bytes(quantized.state_dict()?.to_bytes()?)?)?;
        assert_eq!(distance(&other, &quantized, &x)?, 0.0);
        assert_eq!(quantized.to_dtype(DType::F16)?.forward(&x.to_dtype(DType::F16)?)?.dtype(), DType::F16);
    }
    let dict = model.quantized(BlockType::Q4_0)?.state_dict()?;
    assert_eq!(
        (dict.shape("0.weight.q4_0_codes"), dict.shape("0.weight"), dict.shape("4.weight")),
        (Some(&[32, 32][..]), None, Some(&[3, 10][..]))
    );
    assert!(model.quantized(BlockType::Q8_0)?.load_state_dict(&dict).is_err());
    Ok(())
}

#[test]
fn adapters_alone_learn_and_can_be_saved_and_merged() -> Result<()> {
    let device = device();
    let (plain, x, target) =
        (network(&device)?, Tensor::randn([6, 64], &device)?, (Tensor::randn([6, 3], &device)? * 0.2)?);
    let options = LoraOptions::new(4).alpha(8.0).layers(["0", "2"]);
    for base in [plain.quantized(BlockType::Q4_0)?, plain] {
        let model = base.with_lora(options.clone())?;
        assert_eq!(distance(&model, &base, &x)?, 0.0);
        assert_eq!(model.parameters().iter().filter(|parameter| parameter.requires_grad()).count(), 4);
        let (loss, mut optimizer) = (|| model.forward(&x)?.mse_loss(&target), AdamW::new(model.parameters(), 0.02)?);
        let before = loss()?.item::<f32>()?;
        for _ in 0..40 {
            compile(|| {
                optimizer.zero_grad();
                loss()?.backward()?;
                optimizer.step()
            })?;
        }
        assert!(loss()?.item::<f32>()? < before / 10.0);

        let (saved, fresh) = (model.lora_state_dict()?, base.with_lora(options.clone())?);
        assert_eq!(
            Vec::from_iter(saved.names()),
            ["0.lora_A.weight", "0.lora_B.weight", "2.lora_A.weight", "2.lora_B.weight"]
        );
        fresh.load_lora_state_dict(&saved)?;
        assert_eq!(distance(&fresh, &model, &x)?, 0.0);
        assert!(base.with_lora(LoraOptions::new(4))?.load_lora_state_dict(&saved).is_err());
        let stronger = base.with_lora(options.clone().alpha(99.0))?.load_lora_state_dict(&saved);
        assert!(stronger.unwrap_err().to_string().contains("alpha"));
        let merged = model.merge_lora()?;
        assert!(
            distance(&merged, &model, &x)? < 1e-5
                && merged.state_dict()?.names().eq(network(&device)?.state_dict()?.names())
        );
    }
    Ok(())
}

#[test]
fn a_transformer_layer_uses_the_adapters_that_it_is_given() -> Result<()> {
    let device = device();
    let layer =
        TransformerEncoderLayer::new(32, 2, &device)?.quantized(BlockType::Q8_0)?.with_lora(LoraOptions::new(2))?;
    layer.forward(&Tensor::randn([3, 2, 32], &device)?)?.sin()?.sum(..)?.backward()?;
    let trained: Vec<Tensor> = layer.parameters().into_iter().filter(Tensor::requires_grad).collect();
    assert!(trained.len() == 6 && trained.iter().all(|parameter| parameter.grad().is_some()));
    Ok(())
}

#[test]
fn what_cannot_be_reworked_is_an_error() -> Result<()> {
    let device = device();
    let (model, adapted) = (network(&device)?, Linear::new(32, 2, &device)?.with_lora(LoraOptions::new(1))?);
    let message = |outcome: Result<()>| outcome.unwrap_err().to_string();
    assert!(
        message(model.with_lora(LoraOptions::new(4).layers(["0", "1"])).map(drop))
            .contains("no linear layer is called \"1\"")
    );
    assert!(message(model.with_lora(LoraOptions::new(0)).map(drop)).contains("rank 0"));
    assert!(message(model.lora_state_dict().map(drop)).contains("no adapters"));
    assert!(message(Linear::new(10, 3, &device)?.quantized(BlockType::Q4_0).map(drop)).contains("multiple of 32"));
    assert!(message(adapted.with_lora(LoraOptions::new(1)).map(drop)).contains("already"));
    assert!(message(WeightNorm::new(adapted).map(drop)).contains("adapter"));
    let normed = WeightNorm::new(Linear::new(32, 2, &device)?)?;
    let both = Sequential::new().push(Linear::new(32, 32, &device)?).push(normed).quantized(BlockType::Q8_0)?;
    assert_eq!(both.forward(&Tensor::ones([32], &device)?)?.shape(), [2]);
    Ok(())
}

//! State dicts of models.

use rushlight::prelude::*;

use super::{complaint, fixture, for_python};
use crate::common::*;

/// The model of `record.py`.
struct Model {
    embedding: Embedding,
    convs: Sequential,
    lstm: Lstm,
    gru: Gru,
    encoder: TransformerEncoderLayer,
    norm: RmsNorm,
    head: Linear,
}

module!(Model { embedding, convs, lstm, gru, encoder, norm, head });

impl Model {
    fn new(device: &Device) -> Result<Model> {
        let (embedding, mut head) = (Embedding::new(5, 4, device)?, Linear::builder(4, 5).bias(false).build(device)?);
        head.weight = embedding.weight.clone();
        let convs = Sequential::new().push(Conv2d::new(1, 2, [3, 1], device)?).push(BatchNorm::new(2, device)?);
        let convs = convs.push(PRelu::new(2, device)?).push(ConvTranspose2d::new(2, 3, [3, 1], device)?);
        Ok(Model {
            embedding,
            convs: convs.push(GroupNorm::new(1, 3, device)?),
            lstm: Lstm::builder(4, 2).bidirectional(true).batch_first(true).build(device)?,
            gru: Gru::builder(4, 4).num_layers(2).batch_first(true).build(device)?,
            encoder: TransformerEncoderLayer::builder(4, 2).dim_feedforward(6).batch_first(true).build(device)?,
            norm: RmsNorm::new(4, device)?,
            head,
        })
    }

    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let x = self.convs.forward(&self.embedding.forward(ids)?.unsqueeze(1)?)?.sum(1)?;
        let layers: [&dyn Layer; 5] = [&self.lstm, &self.gru, &self.encoder, &self.norm, &self.head];
        layers.iter().try_fold(x, |x, layer| layer.forward(&x))
    }
}

fn bytes(model: &impl Module) -> Vec<u8> {
    model.state_dict().unwrap().to_bytes().unwrap()
}

#[test]
fn every_layer_has_pytorchs_names_and_layouts_and_tied_weights_stay_tied() -> Result<()> {
    let (device, file) = (device(), StateDict::open(fixture("model.pt"))?);
    let model = Model::new(&device)?;
    model.load_state_dict(&file.part("model"))?;
    model.eval();
    assert_close(&no_grad(|| model.forward(&file.get("ids", &device)?))?, &file.get("logits", &device)?, 1e-4);
    assert!(model.state_dict()?.names().eq(file.part("model").names()));
    model.state_dict()?.save(for_python("model.safetensors"))?;

    for left_out in ["head.weight", "embedding.weight"] {
        let other = Model::new(&device)?;
        other.load_state_dict(&file.part("model").rename(|name| (name != left_out).then(|| name.into()))?)?;
        assert!(bytes(&other) == bytes(&model) && other.head.weight.shares_storage(&other.embedding.weight));
    }
    Ok(())
}

#[test]
fn a_strict_load_lists_every_difference_and_changes_nothing_and_a_lenient_one_returns_them() -> Result<()> {
    let device = device();
    let (model, source) = (mlp([2, 3, 4], &device)?, mlp([2, 3, 5], &device)?);
    let dict = source.state_dict()?.rename(|name| Some(name.replace("0.bias", "first.bias")))?;
    let before = bytes(&model);
    let Err(error @ Error::StateMismatch(_)) = model.load_state_dict(&dict) else { panic!() };
    let lines = [
        r#"  missing:    "0.bias""#,
        r#"  unexpected: "first.bias""#,
        r#"  misshapen:  "2.weight" is [5, 3], and should be [4, 3]"#,
        r#"  misshapen:  "2.bias" is [5], and should be [4]"#,
    ];
    assert!(error.to_string().lines().skip(1).eq(lines), "{error}");
    assert!(bytes(&model) == before && model.parameters().iter().all(|parameter| parameter.version() == 0));

    assert!(model.load_state_dict_lenient(&dict)?.to_string().lines().eq(lines));
    assert_eq!(Vec::from_iter(model.parameters().iter().map(Tensor::version)), [1, 0, 0, 0]);
    assert_eq!(floats(&model.parameters()[0]), floats(&source.parameters()[0]));
    assert!(refusal(dict.rename(|_| Some("same".into()))).contains("both be called \"same\""));
    Ok(())
}

#[test]
fn a_fault_in_the_last_tensor_changes_nothing() -> Result<()> {
    let device = device();
    let model = BatchNorm::new(1, &device)?;
    let mut dict = BatchNorm::new(1, &device)?.state_dict()?;
    dict.insert("weight", &Tensor::new([5.0], &device)?)?;
    dict.insert("num_batches_tracked", &Tensor::new(1e12, &device)?)?;
    let message = complaint(model.load_state_dict(&StateDict::from_bytes(dict.to_bytes()?)?));
    assert!(message.contains("\"num_batches_tracked\"") && message.contains("doesn't fit in i32"), "{message}");
    assert_eq!(model.weight.unwrap().to_vec::<f32>()?, [1.0]);
    Ok(())
}

#[test]
fn a_state_dict_is_a_snapshot_and_loads_in_place_in_both_modes() {
    let device = device();
    in_both_modes(|| {
        let model = Linear::new(2, 2, &device)?;
        let (best, start, view) = (model.state_dict()?, floats(&model.weight), model.weight.detach());
        no_grad(|| model.weight.add_(1.0))?;
        best.get("weight", &device)?.zero_()?;
        let loss = model.weight.square()?.sum(..)?;

        model.load_state_dict(&best)?;
        assert!(floats(&view) == start && model.weight.is_leaf() && model.weight.requires_grad());
        assert!(
            matches!(loss.backward(), Err(Error::SavedTensorModified(conflict)) if conflict.changed.op() == "load_state_dict")
        );

        let half = model.to_dtype(DType::BF16)?;
        let rounded = bytes(&half);
        half.load_state_dict(&StateDict::from_bytes(best.to_bytes()?)?)?;
        assert!(bytes(&half) == rounded);
        Ok(())
    });
}

//! A loaded model as a module: its parameters, training it, and saving it.

use rushlight::prelude::*;
use rushlight_onnx::Model;

use crate::build::*;
use crate::{assert_fails, case_names, inputs, largest_difference, model_path, scratch};

fn names(named: Vec<(String, Tensor)>) -> Vec<String> {
    named.into_iter().map(|(name, _)| name).collect()
}

#[test]
fn weights_are_parameters_and_other_constants_are_not() -> Result<()> {
    let device = Device::new()?;
    let classifier = Model::load(model_path("classifier"), &device)?;
    assert_eq!(
        names(classifier.named_parameters()),
        ["0.weight", "0.bias", "2.weight", "2.bias", "5.weight", "5.bias"]
    );
    assert_eq!(names(classifier.named_buffers()), ["2.running_mean", "2.running_var"]);

    let nodes = vec![
        node("MatMul", "x weight", "a"),
        node("Add", "a bias", "b"),
        node("Mul", "b factor", "c"),
        node("Add", "c mask", "d"),
        node("Mul", "scales factor", "twice"),
        node("Resize", "d roi twice", "y"),
    ];
    let tensors = vec![
        floats("weight", &[2, 1], &[1.0, 2.0]),
        floats("bias", &[1], &[0.5]),
        floats("factor", &[1], &[2.0]),
        floats("mask", &[2], &[0.0, f32::MIN]),
        floats("roi", &[0], &[]),
        floats("scales", &[2], &[0.5, 1.0]),
    ];
    let model = Model::from_bytes(&file(nodes, tensors), &device)?;
    assert_eq!(
        (names(model.named_parameters()), names(model.named_buffers())),
        (vec!["weight".into(), "bias".into()], vec!["mask".into()])
    );
    assert_eq!(model.forward(&Tensor::ones([1, 2], &device)?)?.to_vec::<f32>()?, [7.0, 7.0, f32::MIN, f32::MIN]);
    Ok(())
}

#[test]
fn the_ones_and_zeros_of_a_norm_without_weights_are_not_trained() -> Result<()> {
    let model = Model::load(model_path("plain_norms"), &Device::new()?)?;
    assert_eq!(model.parameters().iter().map(Tensor::numel).collect::<Vec<_>>(), [4, 4]);
    Ok(())
}

#[test]
fn gradients_agree_with_finite_differences_and_reach_every_parameter() -> Result<()> {
    let device = Device::new()?;
    for case in ["bert_traced", "llama_dynamo", "classifier"] {
        let model = Model::load(model_path(case), &device)?;
        let (inputs, parameters) = (inputs(case, &model), model.parameters());
        let output = model.run(inputs.clone())?.get("output")?.clone();
        assert!(!output.requires_grad());
        let weights = output.randn_like()?;
        let loss = || (model.forward_with(inputs.clone())?.get("output")? * &weights)?.sum(..);
        loss()?.backward()?;
        let slopes: Vec<Tensor> = parameters.iter().map(|parameter| parameter.grad().unwrap()).collect();
        let length = Tensor::cat(slopes.iter().map(|slope| slope.flatten(0, -1)), 0)?.norm(2.0, ..)?.item::<f64>()?;
        let moved = |distance: f64| {
            no_grad(|| {
                parameters
                    .iter()
                    .zip(&slopes)
                    .try_for_each(|(parameter, slope)| parameter.add_(slope * (distance / length)).map(drop))?;
                loss()?.item::<f64>()
            })
        };
        let measured = (moved(2e-3)? - moved(-4e-3)?) / 4e-3;
        assert!((measured / length - 1.0).abs() < 0.02, "{case}: {measured} against {length}");
    }
    Ok(())
}

#[test]
fn a_model_that_is_frozen_in_part_learns_and_is_saved_as_it_is() -> Result<()> {
    let (device, folder) = (Device::new()?, scratch("saving"));
    let model = Model::load(model_path("classifier"), &device)?;
    let (x, labels, original) =
        (Tensor::randn([6, 1, 6, 6], &device)?, Tensor::new([0, 1, 2, 0, 1, 2], &device)?, model.deep_copy()?);
    for (name, parameter) in model.named_parameters() {
        parameter.requires_grad_(!name.starts_with("0."))?;
    }
    let mut optimizer = AdamW::new(model.parameters(), 0.05)?;
    for _ in 0..30 {
        compile(|| {
            optimizer.zero_grad();
            model.forward(&x)?.cross_entropy(&labels)?.backward()?;
            optimizer.step()
        })?;
    }
    let trained = model.forward(&x)?;
    assert!(
        trained.cross_entropy(&labels)?.item::<f32>()? < 0.02
            && original.forward(&x)?.cross_entropy(&labels)?.item::<f32>()? > 0.5
    );
    assert_eq!(largest_difference(&model.parameters()[0], &original.parameters()[0]), 0.0);

    model.save(folder.join("whole.onnx"))?;
    model.save_with_external_data(folder.join("apart.onnx"))?;
    let [whole, apart, data] =
        ["whole.onnx", "apart.onnx", "apart.onnx.data"].map(|name| std::fs::read(folder.join(name)).unwrap());
    assert!(whole == model.to_bytes()? && data.len() >= 4 * 36 * 3);
    original.load_state_dict(&model.state_dict()?)?;
    let copies = [
        Model::load(folder.join("whole.onnx"), &device)?,
        Model::load(folder.join("apart.onnx"), &device)?,
        Model::loader().external_data("apart.onnx.data", &data).load_bytes(&apart, &device)?,
        original,
    ];
    for copy in copies {
        assert_eq!(largest_difference(&copy.forward(&x)?, &trained), 0.0);
    }
    assert_fails(Model::from_bytes(&apart, &device), &["\"apart.onnx.data\"", "external_data"]);
    assert_fails(model.save(&folder), &["not a regular file"]);
    let elsewhere = Device::new()?;
    assert_eq!(largest_difference(&model.to(&elsewhere)?.forward(&x.to(&elsewhere)?)?, &trained), 0.0);
    Ok(())
}

#[test]
fn a_save_keeps_all_that_the_file_held() -> Result<()> {
    let device = Device::new()?;
    let normal = |bytes: &[u8]| {
        let mut model = decode(bytes);
        model.tensors().into_iter().for_each(|tensor| tensor.spans.clear());
        model.graph.as_mut().unwrap().initializer.sort_by_key(|tensor| tensor.fields.name.clone());
        model
    };
    // Those written as text hold their numbers as lists, and are saved as bytes.
    for case in case_names().iter().filter(|case| !["Loop", "lookalikes"].contains(&case.as_str())) {
        let bytes = std::fs::read(model_path(case))?;
        assert!(normal(&Model::from_bytes(&bytes, &device)?.to_bytes()?) == normal(&bytes), "{case}");
    }
    Ok(())
}

#[test]
fn weights_of_any_type_and_in_subgraphs_are_saved_in_their_own_types() -> Result<()> {
    let device = Device::new()?;
    let branch = |value: f32| {
        let mut branch = graph(vec![node("Mul", "x w", "y")], vec![floats("w", &[2], &[value; 2])]);
        branch.input.clear();
        subgraph(branch)
    };
    let nodes = vec![
        node("If", "yes", "a").with("then_branch", branch(2.0)).with("else_branch", branch(3.0)),
        node("DequantizeLinear", "packed one", "all"),
        node("ReduceSum", "all", "total"),
        node("Cast", "wide", "narrow").with("to", int(1)),
        node("Sum", "a total narrow", "y"),
    ];
    let wide = tensor("wide", 11, &[2], [1f64, 2.0].map(f64::to_le_bytes).concat());
    let tensors = vec![
        tensor("yes", 9, &[], vec![1]),
        tensor("packed", 22, &[5001], vec![0x0f; 2501]),
        floats("one", &[], &[1.0]),
        wide,
    ];
    let model = Model::from_bytes(&file(nodes, tensors), &device)?;
    assert_eq!(model.parameters().len(), 3);
    no_grad(|| model.parameters().iter().try_for_each(|parameter| parameter.mul_(10.0).map(drop)))?;
    let copy = Model::from_bytes(&model.to_bytes()?, &device)?;
    assert_eq!(
        copy.forward(&Tensor::ones([2], &device)?)?.to_vec::<f32>()?,
        [20.0 - 2501.0 + 10.0, 20.0 - 2501.0 + 20.0]
    );
    Ok(())
}

//! What a run costs, what it takes, and how it fails.

use std::collections::BTreeSet;

use prost::Message;
use rushlight::prelude::*;
use rushlight_onnx::{Dim, Model};

use crate::build::*;
use crate::heap::Heap;
use crate::{assert_fails, inputs, largest_difference, model_path, recorded, scratch};

const TRANSFORMERS: [&str; 6] =
    ["bert_traced", "bert_dynamo", "llama_traced", "llama_dynamo", "gpt2_traced", "gpt2_dynamo"];

#[test]
fn what_an_exporter_spelled_out_runs_fused_and_reads_nothing_back() -> Result<()> {
    let device = Device::new()?;
    for case in TRANSFORMERS {
        let model = Model::load(model_path(case), &device)?;
        let (inputs, before) = (inputs(case, &model), device.stats());
        model.run(inputs.clone())?;
        assert_eq!(device.stats().since(&before).readbacks, 0, "{case}");

        let (_, profile) = device.profile(|| model.run(inputs))?;
        let origins = profile.kernels().iter().flat_map(|kernel| &kernel.origins);
        let ops: BTreeSet<&str> = origins.map(|origin| origin.site.op()).collect();
        let attends =
            profile.kernels().iter().filter(|kernel| kernel.name.starts_with("attention")).map(|kernel| kernel.calls);
        assert_eq!(attends.sum::<u64>(), 2, "{case} runs {ops:?}");
        let spelled = ["Softmax", "ReduceMean", "Erf", "Tanh", "Sigmoid", "Shape"];
        assert!(ops.contains("Gather") && spelled.iter().all(|op| !ops.contains(op)), "{case} runs {ops:?}");
    }
    Ok(())
}

#[test]
fn an_encoder_takes_nine_dispatches_a_layer_and_new_lengths_soon_need_no_plan() -> Result<()> {
    let device = Device::builder().autotune(false).build()?;
    let model = Model::load(model_path("bert_traced"), &device)?;
    let cost = |length: usize| {
        let (ids, before) = (Tensor::from_slice(&vec![1i64; length], [1, length], &device)?, device.stats());
        model.run([("ids", &ids), ("mask", &ids)]).map(|_| device.stats().since(&before))
    };
    assert!(cost(32)?.dispatches <= 2 * 9 + 4, "{:?}", cost(32)?);
    (9..25).try_for_each(|length| cost(length).map(drop))?;
    let plans = (25..32).map(|length| Ok(cost(length)?.plans_built)).sum::<Result<u64>>()?;
    assert_eq!(plans, 0);
    Ok(())
}

#[test]
fn half_precision_holds_the_weights_of_products_in_halves_and_stays_close() -> Result<()> {
    let device = Device::new()?;
    for (case, dtype, allowed) in
        [("bert_traced", DType::F16, 0.03), ("llama_dynamo", DType::BF16, 0.3), ("classifier", DType::F16, 0.01)]
    {
        let model = Model::loader().precision(dtype).load(model_path(case), &device)?;
        assert!(model.parameters().iter().all(|weight| weight.ndim() < 2 || weight.dtype() == dtype), "{case}");
        for model in [model, Model::load(model_path(case), &device)?.to_dtype(dtype)?] {
            let difference = largest_difference(
                model.run(inputs(case, &model))?.get("output")?,
                &recorded(case, "output_0", &device),
            );
            assert!(difference > 1e-5 && difference < allowed, "{case}: {difference}");
        }
    }
    Ok(())
}

#[test]
fn a_model_tells_its_interface_and_names_it_for_a_wrong_input() -> Result<()> {
    let device = Device::new()?;
    let model = Model::load(model_path("bert_traced"), &device)?;
    let named = ["batch", "length"].map(|name| Dim::Named(name.into()));
    assert_eq!(
        (&*model.inputs()[1].name, model.inputs()[1].dtype, model.inputs()[1].shape.as_deref()),
        ("mask", DType::I64, Some(&named[..]))
    );

    let ids = Tensor::new([[1, 2, 3]], &device)?;
    let with_mask = |mask: Result<Tensor>| model.run([("ids", &ids), ("mask", &mask?)]);
    assert_fails(with_mask(ids.ones_like())?.get("logits"), &["no output \"logits\"", "\"output\""]);
    assert_fails(model.run([("ids", &ids)]), &["\"mask\" is missing", "mask: i64 [batch, length]", file!()]);
    assert_fails(model.run([("idz", &ids)]), &["no input \"idz\"", "ids: i64"]);
    assert_fails(model.run([("ids", &ids), ("ids", &ids)]), &["given twice"]);
    assert_fails(with_mask(ids.to_dtype(DType::F32)), &["takes mask: i64 [batch, length]", "f32 [1, 3]"]);
    assert_fails(with_mask(ids.flatten(0, 1)), &["takes mask: i64 [batch, length]", "i32 [3]"]);
    assert_fails(with_mask(ids.to(&Device::new()?)), &["another device"]);

    let outputs = model.run([("ids", (&ids * 10)?), ("mask", ids.ones_like()?)])?;
    assert_fails(outputs.get("output")?.to_vec::<f32>(), &["outside 0..20", "word_embeddings/Gather", file!()]);
    Ok(())
}

#[test]
fn an_error_in_a_node_points_to_a_dimension_on_which_the_inputs_disagree() -> Result<()> {
    let device = Device::new()?;
    let model = Model::load(model_path("bert_dynamo"), &device)?;
    let (ids, mask) = (Tensor::ones([2, 3], (&device, DType::I64))?, Tensor::ones([2, 2], (&device, DType::I64))?);
    assert_fails(model.run([("ids", ids), ("mask", mask)]), &["length is 3 in \"ids\", and 2 in \"mask\""]);
    Ok(())
}

#[test]
fn writing_to_an_output_changes_no_input_weight_or_constant() -> Result<()> {
    let device = Device::new()?;
    let mut graph = graph(
        vec![node("Transpose", "x", "y")],
        vec![floats("w", &[2], &[1.0, 2.0]), tensor("n", 3, &[2], vec![3, 4])],
    );
    graph.output.extend([value("w", FLOAT), value("n", 3)]);
    let (model, x) = (Model::from_bytes(&model(graph).encode_to_vec(), &device)?, Tensor::new([5.0, 6.0], &device)?);
    for _ in 0..2 {
        let outputs = model.run([("x", &x)])?;
        let all = Tensor::cat(outputs.iter().map(|(_, tensor)| tensor), 0)?;
        assert_eq!(all.to_vec::<f32>()?, [5.0, 6.0, 1.0, 2.0, 3.0, 4.0]);
        outputs.iter().try_for_each(|(_, tensor)| tensor.zero_().map(drop))?;
    }
    Ok(())
}

#[test]
fn an_async_run_gives_what_a_blocking_one_does() -> Result<()> {
    let device = Device::new()?;
    for case in ["Loop", "NonZero"] {
        let model = Model::load(model_path(case), &device)?;
        let (_, first) = pollster::block_on(model.run_async(inputs(case, &model)))?.into_iter().next().unwrap();
        assert!(first.eq(recorded(case, "output_0", &device))?.all(..)?.item::<bool>()?);
    }
    Ok(())
}

#[test]
fn random_ops_have_their_distributions_and_follow_the_seed() -> Result<()> {
    let device = Device::new()?;
    let shape = || ints(&[2, 10_000]);
    let sample = node("Multinomial", "p", "y").with("sample_size", int(10_000));
    for (node, mean, spread) in [
        (
            node("RandomNormal", "", "y").with("shape", shape()).with("mean", float(2.0)).with("scale", float(3.0)),
            2.0,
            3.0,
        ),
        (node("RandomNormalLike", "x", "y"), 0.0, 1.0),
        (
            node("RandomUniform", "", "y").with("shape", shape()).with("low", float(-1.0)).with("high", float(5.0)),
            2.0,
            3f32.sqrt(),
        ),
        (node("RandomUniformLike", "x", "y"), 0.5, 12f32.sqrt().recip()),
        (node("Bernoulli", "x", "y"), 0.2, 0.4),
        (node("Dropout", "x half yes", "y"), 0.2, 0.2),
        (sample, 0.8, 0.4),
    ] {
        let constants =
            vec![floats("p", &[1, 2], &[0.0, 4f32.ln()]), floats("half", &[], &[0.5]), tensor("yes", 9, &[], vec![1])];
        let (op, mut graph) = (node.op_type.clone(), graph(vec![node], constants));
        graph.output = vec![value("y", if op == "Multinomial" { 6 } else { 1 })];
        let model = Model::from_bytes(&model(graph).encode_to_vec(), &device)?;
        let draw = || model.forward(&Tensor::full([2, 10_000], 0.2, &device)?)?.to_dtype(DType::F32);
        device.manual_seed(1);
        let (first, second) = (draw()?, draw()?);
        device.manual_seed(1);
        assert!(largest_difference(&draw()?, &first) == 0.0 && largest_difference(&first, &second) > 0.0, "{op}");
        let (found_mean, found_spread) = (first.mean(..)?.item::<f32>()?, first.std(..)?.item::<f32>()?);
        assert!(
            (found_mean - mean).abs() < 0.04 * spread && (found_spread / spread - 1.0).abs() < 0.04,
            "{op}: {found_mean}, {found_spread}"
        );
    }
    Ok(())
}

#[test]
fn four_bit_and_sixteen_bit_values_quantize_to_their_own_ranges() -> Result<()> {
    let device = Device::new()?;
    for (code, zero, expected) in [
        (22, vec![0x0f], [-7.0, 2.0, 8.0]),
        (21, vec![3], [-3.0, 2.0, 12.0]),
        (5, vec![0, 0], [-32768.0, 2.0, 32767.0]),
    ] {
        let nodes = vec![node("QuantizeLinear", "x one zero", "q"), node("DequantizeLinear", "q one zero", "y")];
        let model = Model::from_bytes(
            &file(nodes, vec![floats("one", &[], &[1.0]), tensor("zero", code, &[], zero)]),
            &device,
        )?;
        assert_eq!(model.forward(&Tensor::new([-1e6, 2.5, 1e6], &device)?)?.to_vec::<f32>()?, expected);
    }
    Ok(())
}

#[test]
fn doubles_load_only_when_a_precision_is_chosen() -> Result<()> {
    let (device, mut graph) = (
        Device::new()?,
        graph(
            vec![node("Mul", "x w", "y")],
            vec![tensor("w", 11, &[1, 2], [0.5f64, 3.0].map(f64::to_le_bytes).concat())],
        ),
    );
    (graph.input[0], graph.output[0]) = (value("x", 11), value("y", 11));
    let bytes = model(graph).encode_to_vec();
    assert_fails(Model::from_bytes(&bytes, &device), &["an input that is of the type double", "set a precision"]);
    let model = Model::loader().precision(DType::F32).load_bytes(&bytes, &device)?;
    assert_eq!(model.forward(&Tensor::new([2.0], &device)?)?.to_vec::<f32>()?, [1.0, 6.0]);
    Ok(())
}

#[test]
fn a_load_holds_little_more_than_its_largest_tensor() -> Result<()> {
    const BYTES: usize = 8 << 20;
    let (device, path) = (Device::new()?, scratch("memory").join("model.onnx"));
    let weights =
        (0..8).map(|index| tensor(&format!("w{index}"), FLOAT, &[BYTES as i64 / 4], vec![0; BYTES])).collect();
    std::fs::write(&path, file(vec![node("Sum", "x w0 w1 w2 w3 w4 w5 w6 w7", "y")], weights))?;
    let before = Heap::reset_peak();
    let model = Model::load(&path, &device)?;
    let held = (Heap::now().peak - before.live) as usize;
    assert!(model.parameters().len() == 8 && held < BYTES + (5 << 20), "it held {held} bytes");
    Ok(())
}

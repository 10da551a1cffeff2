//! Files that can't be loaded: each gets an error that names the cause, without a large allocation.

use std::io::ErrorKind;

use prost::Message;
use rushlight::prelude::*;
use rushlight_onnx::{Model, Outline};

use crate::build::*;
use crate::heap::Heap;
use crate::proto::*;
use crate::{assert_fails, model_path, scratch};

#[track_caller]
fn assert_refused(device: &Device, bytes: &[u8], parts: &[&str]) {
    let before = Heap::reset_peak();
    assert_fails(Model::from_bytes(bytes, device), parts);
    assert!(Heap::now().peak - before.live < 1 << 20);
}

#[test]
fn all_that_is_unsupported_is_listed_at_once_with_its_nodes() -> Result<()> {
    let named = |node: NodeProto, name: &str| NodeProto { name: name.into(), ..node };
    let inner = GraphProto { input: vec![], ..graph(vec![named(node("Frobnicate", "x", "y"), "deep")], vec![]) };
    let nodes = vec![
        named(node("Frobnicate", "x", "a"), "first"),
        NodeProto { domain: "com.example".into(), ..node("Relu", "a", "b") },
        node("Pad", "b", "c").with("mode", text("mirror")),
        node("Relu", "c", "d").with("slope", int(1)),
        node("Cast", "d", "e").with("to", int(8)),
        node("Conv", "x x", "f").with("strides", text("2")).with("group", float(2.0)),
        node("If", "e", "y").with("then_branch", subgraph(inner)),
    ];
    let mut graph = graph(nodes, vec![tensor("tiny", 17, &[1], vec![0])]);
    graph.input.push(value("words", 8));
    let error = Model::from_bytes(&model(graph).encode_to_vec(), &Device::new()?).unwrap_err();
    assert!(matches!(error, Error::File { kind: ErrorKind::Unsupported, .. }));
    let parts = [
        "the op Frobnicate, in \"first\", \"deep\"",
        "the op com.example.Relu, in \"b\"",
        "Pad with mode = mirror, in \"c\"",
        "Relu with the attribute slope",
        "Cast to the type string",
        "Conv with strides as a text",
        "Conv with group as a float",
        "the type float8e4m3fn, in \"tiny\"",
        "an input that is of the type string, in \"words\"",
    ];
    assert_fails(Err::<(), _>(error), &parts);
    Ok(())
}

#[test]
fn a_file_that_contradicts_itself_is_an_error() -> Result<()> {
    let device = Device::new()?;
    let (x, plain) = (Tensor::ones([1, 1, 3], &device)?, graph(vec![node("Relu", "x", "y")], vec![]));
    assert_refused(&device, &model(GraphProto { output: vec![], ..plain.clone() }).encode_to_vec(), &["no outputs"]);
    let whole = model(GraphProto { output: vec![value("y", 7)], ..plain }).encode_to_vec();
    assert_fails(Model::from_bytes(&whole, &device)?.forward(&x), &["y: i64", "computes f32"]);
    let convolution = node("Conv", "x w", "y").with("kernel_shape", ints(&[3]));
    let wider = file(vec![convolution], vec![floats("w", &[1, 1, 2], &[1.0; 2])]);
    assert_fails(Model::from_bytes(&wider, &device)?.forward(&x), &["kernel_shape is [3]", "[2]"]);
    Ok(())
}

#[test]
fn a_file_cut_anywhere_is_an_error() -> Result<()> {
    let (device, bytes) = (Device::new()?, std::fs::read(model_path("classifier"))?);
    (1..bytes.len()).for_each(|length| assert_refused(&device, &bytes[..length], &["truncated"]));
    assert_refused(&device, &[], &["empty"]);
    Ok(())
}

#[test]
fn other_files_are_named_for_what_they_are() -> Result<()> {
    let device = Device::new()?;
    assert_refused(&device, b"version https://git-lfs.github.com/spec/v1\n", &["Git LFS"]);
    assert_refused(&device, b"\n<!DOCTYPE html><html>", &["HTML"]);
    assert_refused(&device, &Linear::new(2, 2, &device)?.state_dict()?.to_bytes()?, &["safetensors"]);
    assert_refused(&device, b"PK\x03\x04 and so on", &["zip"]);
    assert_refused(&device, b"just some words", &["not an ONNX model"]);
    assert_fails(Model::load(scratch("folder"), &device), &["a folder"]);
    assert_fails(Outline::read("nowhere.onnx"), &["nowhere.onnx", "can't be read"]);
    for case in ["classifier", "Loop", "Abs", "bert_dynamo"] {
        assert_fails(StateDict::open(model_path(case)), &["ONNX", "rushlight-onnx"]);
    }
    Ok(())
}

#[test]
fn a_size_that_lies_is_refused() -> Result<()> {
    let device = Device::new()?;
    let with = |dims: &[i64], bytes: usize| {
        file(vec![node("Add", "x w", "y")], vec![tensor("w", FLOAT, dims, vec![0; bytes])])
    };
    assert_refused(&device, &with(&[1 << 30], 8), &["\"w\"", "needs 4294967296 bytes", "has 8"]);
    assert_refused(&device, &with(&[1 << 40, 1 << 40], 8), &["\"w\"", "has 8"]);
    assert_refused(&device, &with(&[1], 8), &["needs 4 bytes"]);
    assert_refused(&device, &with(&[-2], 8), &["negative"]);
    assert_refused(&device, &with(&[0, 1 << 40, 1 << 40], 0), &["2³¹"]);
    assert_refused(&device, &with(&[1; 9], 4), &["8 dimensions"]);
    assert_refused(&device, b"\x08\x0a\x3a\xff\xff\xff\xff\x7f", &["a length in it lies"]);
    Ok(())
}

#[test]
fn a_broken_graph_is_refused_and_an_unsorted_one_runs() -> Result<()> {
    let device = Device::new()?;
    let refused = |nodes, parts: &[&str]| assert_refused(&device, &file(nodes, vec![]), parts);
    refused(vec![node("Neg", "b", "y"), node("Add", "x b", "a"), node("Neg", "a", "b")], &["cycle", "\"b\""]);
    refused(vec![node("Neg", "x", "y"), node("Abs", "x", "y")], &["two nodes make", "\"y\""]);
    refused(vec![node("Neg", "z", "y")], &["reads \"z\", which nothing makes"]);
    refused(vec![node("Neg", "x", "z")], &["nothing makes the output \"y\""]);
    let captures =
        GraphProto { input: vec![], output: vec![value("z", FLOAT)], ..graph(vec![node("Neg", "y", "z")], vec![]) };
    refused(vec![node("If", "x", "y").with("then_branch", subgraph(captures))], &["cycle"]);

    let model = Model::from_bytes(&file(vec![node("Neg", "a", "y"), node("Abs", "x", "a")], vec![]), &device)?;
    assert_eq!(model.forward(&Tensor::new([-2.0, 3.0], &device)?)?.to_vec::<f32>()?, [-2.0, -3.0]);
    Ok(())
}

#[test]
fn nesting_has_a_limit() -> Result<()> {
    let device = Device::new()?;
    let nested = |depth: usize| {
        let branch = |node| subgraph(GraphProto { input: vec![], ..graph(vec![node], vec![]) });
        let inner = (0..depth)
            .fold(node("Neg", "x", "y"), |inner, _| node("If", "yes", "y").with("then_branch", branch(inner)));
        file(vec![inner], vec![tensor("yes", 9, &[], vec![1])])
    };
    assert_eq!(
        Model::from_bytes(&nested(30), &device)?.forward(&Tensor::new([1.0], &device)?)?.to_vec::<f32>()?,
        [-1.0]
    );
    for depth in [31, 60] {
        assert_refused(&device, &nested(depth), &["nest more than 30 deep"]);
    }

    let call = |name: String, input, output| NodeProto { domain: "own".into(), ..node(&name, input, output) };
    let function = |name: String, node| FunctionProto {
        name,
        node,
        domain: Some("own".into()),
        input: vec!["x".into()],
        output: vec!["y".into()],
        ..Default::default()
    };
    let calling =
        |functions| ModelProto { functions, ..model(graph(vec![call("f0".into(), "x", "y")], vec![])) }.encode_to_vec();
    assert_refused(
        &device,
        &calling(vec![function("f0".into(), vec![call("f0".into(), "x", "y")])]),
        &["calls itself"],
    );
    let twice =
        |level: usize| vec![call(format!("f{}", level + 1), "x", "a"), call(format!("f{}", level + 1), "a", "y")];
    let doubling = (0..28)
        .map(|level| function(format!("f{level}"), twice(level)))
        .chain([function("f28".into(), vec![node("Neg", "x", "y")])]);
    assert_fails(Model::from_bytes(&calling(doubling.collect()), &device), &["functions expand to more than"]);
    Ok(())
}

#[test]
fn external_data_must_lie_in_the_models_folder_and_in_its_file() -> Result<()> {
    let (device, folder) = (Device::new()?, scratch("external"));
    std::fs::create_dir_all(folder.join("model/inner"))?;
    for place in ["secret", "model/inner/weights"] {
        std::fs::write(folder.join(place), bytes_of(&[1.0, 2.0, 3.0]))?;
    }
    let path = folder.join("model/model.onnx");
    let load = |location: &str, offset: &str| {
        let entry = |key: &str, value: &str| EntryProto { key: Some(key.into()), value: Some(value.into()) };
        let mut weight = floats("w", &[2], &[]);
        (weight.fields.data_location, weight.fields.external_data) =
            (1, vec![entry("location", location), entry("offset", offset)]);
        std::fs::write(&path, file(vec![node("Add", "x w", "y")], vec![weight]))?;
        Model::load(&path, &device)?.parameters()[0].to_vec::<f32>()
    };
    assert_eq!(load("./inner/weights", "4")?, [2.0, 3.0]);
    for outside in ["../secret", "inner/../../secret", folder.join("secret").to_str().unwrap()] {
        assert_fails(load(outside, "0"), &["outside its folder"]);
    }
    assert_fails(load("inner/weights", "8"), &["has only 12"]);
    assert_fails(load("inner/weights", &u64::MAX.to_string()), &["has only 12"]);
    assert_fails(load("inner/weights", "-1"), &["offset that is not a number"]);
    assert_fails(load("missing", "0"), &["\"missing\"", "can't be read"]);
    assert_fails(load("inner", "0"), &["a folder"]);
    #[cfg(unix)]
    {
        use std::os::unix::fs::symlink;
        symlink("../secret", folder.join("model/link"))?;
        assert_fails(load("link", "0"), &["outside its folder"]);
        // A download cache has links to both files.
        std::fs::rename(&path, folder.join("blob"))?;
        symlink("../blob", &path)?;
        assert_eq!(load("link", "0")?, [1.0, 2.0]);
    }
    Ok(())
}

//! What `scripts/test-web` runs in the browser besides the page. Each gives a line for each check, empty if it passed.

use std::io::{Cursor, Read};
use std::time::Duration;

use rushlight::prelude::*;
use rushlight_conformance::{Kernels, failure, parse_file};
use rushlight_onnx::{Model, load_tensor_bytes};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
pub async fn conformance(name: String, text: String, for_gpus: bool) -> Result<Vec<String>, JsError> {
    let (device, mut lines) = (Device::new_async().await?, Vec::new());
    for case in parse_file(&name, &text) {
        let kernels = if for_gpus { Kernels::Gpu } else { Kernels::Chosen };
        lines.push(failure(&case, &device, kernels).await.unwrap_or_default());
    }
    Ok(lines)
}

#[wasm_bindgen]
pub async fn platform() -> Result<Vec<String>, JsError> {
    let device = Device::new_async().await?;
    let x = Tensor::new([1.0, 0.0], &device)?;
    let mut dict = StateDict::new();
    dict.insert("x", &x)?;
    let blocking = [
        ("Device::new", Device::new().map(drop)),
        ("to_vec", x.to_vec::<f32>().map(drop)),
        ("synchronize", device.synchronize()),
        ("wait", x.to_vec_async::<f32>().wait().map(drop)),
        ("nonzero", x.nonzero().map(drop)),
        ("time", device.time(|| Ok(())).map(drop)),
        ("profile", device.profile(|| Ok(())).map(drop)),
        ("tune", device.tune()),
        ("to_bytes", dict.to_bytes().map(drop)),
    ];
    let mut checks =
        Vec::from(blocking.map(|(name, outcome)| (name, outcome.is_err_and(|e| e.to_string().contains("browser")))));
    checks.push(("save", matches!(dict.save("x.safetensors"), Err(Error::File { .. }))));

    let copy = StateDict::from_bytes(dict.to_bytes_async().await?)?.get("x", &device)?;
    checks.push(("bytes", copy.to_vec_async::<f32>().await? == [1.0, 0.0]));
    let batches = DataLoader::new(vec![1.0f32, 2.0, 3.0], 2, &device)?.epoch().collect::<Result<Vec<_>>>()?;
    checks.push(("loader", Tensor::cat(&batches, 0)?.to_vec_async::<f32>().await? == [1.0, 2.0, 3.0]));
    let bad = x.index_select(0, &Tensor::new([2], &device)?)?.to_vec_async::<f32>().await;
    checks.push(("index", matches!(bad, Err(Error::IndexOutOfRange { .. }))));

    let pacer = device.pace()?;
    let total = x.sum(..)?.item_async::<f32>();
    pacer.pump(Duration::from_secs(1))?;
    drop(pacer);
    checks.push(("pump", total.await? == 1.0));
    Ok(checks.into_iter().map(|(name, holds)| if holds { String::new() } else { name.into() }).collect())
}

/// Runs some of the recorded models in `archive`, from bytes, and again after a save.
#[wasm_bindgen]
pub async fn onnx(archive: Vec<u8>) -> Result<Vec<String>, JsError> {
    let (device, mut archive, mut lines) =
        (Device::new_async().await?, zip::ZipArchive::new(Cursor::new(archive))?, Vec::new());
    for (case, reads_back) in
        [("classifier", false), ("bert_dynamo", false), ("Loop", true), ("NonMaxSuppression", true)]
    {
        let mut read = |name: String| {
            let mut bytes = Vec::new();
            archive.by_name(&format!("{case}/{name}")).map_err(Error::other)?.read_to_end(&mut bytes)?;
            Ok::<_, Error>(bytes)
        };
        let model = Model::from_bytes(&read("model.onnx".into())?, &device)?;
        let mut tensor =
            |name: String| Ok::<_, Error>(load_tensor_bytes(&read(format!("test_data_set_0/{name}.pb"))?, &device)?.1);
        let mut inputs = Vec::new();
        for (index, info) in model.inputs().iter().enumerate() {
            inputs.push((info.name.clone(), tensor(format!("input_{index}"))?));
        }
        let (expected, name) = (tensor("output_0".into())?, &model.outputs()[0].name);
        let blocking = model.run(inputs.clone());
        let mut holds = blocking.as_ref().is_err_and(|error| error.to_string().contains("browser")) == reads_back;
        let saved = Model::from_bytes(&model.to_bytes_async().await?, &device)?;
        for outputs in blocking.into_iter().chain([saved.run_async(inputs).await?]) {
            holds &= (outputs.get(name)? - &expected)?.abs()?.lt(1e-3)?.all(..)?.item_async::<bool>().await?;
        }
        lines.push(if holds { String::new() } else { case.into() });
    }
    Ok(lines)
}

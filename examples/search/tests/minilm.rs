//! The search, and fine-tuning its model. These download MiniLM, so `scripts/test-models` runs them.

use std::path::Path;
use std::process::Command;

use rushlight::prelude::*;
use search::{DEFAULT_MODEL, Embedder, Passage, passages};

const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

#[test]
fn passages_are_paragraphs_or_else_lines() {
    let passage = |line, text: &str| Passage { line, text: text.into() };
    assert_eq!(passages("\u{feff}one\r\ntwo\r\n \r\nthree\r\n"), [passage(1, "one two"), passage(4, "three")]);
    assert_eq!(passages("\none\rtwo\n\n"), [passage(2, "one"), passage(3, "two")]);
    assert_eq!(passages(&"Five words in a row. ".repeat(30)).len(), 3);
}

#[test]
fn a_query_finds_a_passage_that_has_none_of_its_words() {
    let path = Path::new(SCRATCH).join("notes.txt");
    let text = "\u{feff}Simmer the lentils for an hour.\r\n\r\nThe puppy chewed\r\nmy slippers.\r\n\r\nShares fell sharply on Monday.";
    std::fs::write(&path, Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    for (query, line) in
        [("young dog", "line 3: The puppy chewed my slippers."), ("stock market", "line 6:"), ("cooking", "line 1:")]
    {
        let output =
            Command::new(env!("CARGO_BIN_EXE_search")).arg(&path).args([query, "--top", "1"]).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains(line), "{output:?}");
    }
}

/// `crates/onnx/tests/models/compare.py` then runs the saved file in ONNX Runtime.
#[test]
fn fine_tuning_brings_two_sentences_together_and_is_saved() -> Result<()> {
    let embedder = Embedder::load(DEFAULT_MODEL, &Device::new()?)?;
    for (name, parameter) in embedder.model.named_parameters() {
        parameter.requires_grad_(!name.starts_with("embeddings."))?;
    }
    let texts = ["a rushlight", "a cheap candle made from a reed", "the annual budget"];
    let scores = || embedder.embed(&texts).and_then(|vectors| vectors.narrow(0, 1, 2)?.matmul(&vectors.select(0, 0)?));
    let (before, mut optimizer) = (scores()?.to_vec::<f32>()?, AdamW::new(embedder.model.parameters(), 5e-5)?);
    for _ in 0..5 {
        compile(|| {
            optimizer.zero_grad();
            scores().and_then(|scores| scores.select(0, 1)? - scores.select(0, 0))?.backward()?;
            optimizer.step()
        })?;
    }
    let after = scores()?.to_vec::<f32>()?;
    assert!(before[0] < 0.5 && after[0] > 0.8 && after[1] < before[1], "{before:?} became {after:?}");

    let (inputs, mut dict) = (embedder.inputs(&texts)?, StateDict::new());
    let outputs = embedder.model.run(inputs.clone())?;
    inputs
        .iter()
        .map(|(name, tensor)| (*name, tensor))
        .chain(outputs.iter())
        .try_for_each(|(name, tensor)| dict.insert(name, tensor))?;
    dict.save(Path::new(SCRATCH).join("tuned.safetensors"))?;
    embedder.model.save(Path::new(SCRATCH).join("tuned.onnx"))?;
    embedder.model.save_with_external_data(Path::new(SCRATCH).join("tuned_apart.onnx"))
}

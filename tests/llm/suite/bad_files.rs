//! Files that can't be loaded: each gets an error that names the cause and the place, without a large allocation.

use rushlight::prelude::*;
use rushlight_llm::{Model, Options, Session};

use crate::heap::Heap;
use crate::{DEVICE, assert_fails, changed, fixture, load, scratch};

fn load_bytes(test: &str, bytes: &[u8]) -> Result<Model> {
    let (path, device) = (scratch(test).join("model.gguf"), &*DEVICE);
    std::fs::write(&path, bytes)?;
    let before = Heap::reset_peak();
    let model = Model::loader().dtype(DType::F32).load(path, device);
    assert!(Heap::now().peak - before.live < 32 << 20);
    model
}

/// Where the first `text` in `bytes` ends.
fn after(bytes: &[u8], text: &str) -> usize {
    bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap() + text.len()
}

#[test]
fn a_file_cut_anywhere_is_an_error() -> Result<()> {
    let bytes = std::fs::read(fixture("qwen3.gguf"))?;
    (4..bytes.len())
        .step_by(197)
        .for_each(|len| assert_fails(load_bytes("cut", &bytes[..len]), &["truncated", "byte"]));
    assert_fails(load_bytes("cut", b""), &["model.gguf", "empty"]);
    assert_fails(load_bytes("cut", b"version https://git-lfs"), &["Git LFS"]);
    assert_fails(load("llama/model.safetensors"), &["not a GGUF file", "folder"]);
    assert_fails(load("nowhere.gguf"), &["nowhere.gguf", "can't be read"]);
    Ok(())
}

#[test]
fn what_is_unknown_or_lies_is_named() -> Result<()> {
    let bytes = std::fs::read(fixture("qwen2.gguf"))?;
    let (huge, table) = ((1u64 << 40).to_le_bytes(), after(&bytes, "token_embd.weight"));
    let cases: [(usize, &[u8], &[&str]); 8] = [
        (after(&bytes, "general.architecture") + 12, b"mamba", &["architecture", "mamba"]),
        (8, &huge, &["count lies", "1099511627776 tensors"]),
        (after(&bytes, "tokenizer.ggml.tokens") + 8, &huge, &["count lies", "tokenizer.ggml.tokens"]),
        (table + 20, &[10], &["Q2_K", "token_embd.weight"]),
        (table + 12, &huge, &["size lies", "token_embd.weight"]),
        (after(&bytes, "block_count") + 4, &[255; 4], &["no tensor", "blk.2."]),
        (after(&bytes, "block_count") + 4, &[1], &["blk.1.", "no part of the model"]),
        (after(&bytes, "feed_forward_length") + 4, &[96], &["ffn_up", "[64, 32]", "[96, 32]"]),
    ];
    for (at, new, parts) in cases {
        let mut bytes = bytes.clone();
        bytes[at..at + new.len()].copy_from_slice(new);
        assert_fails(load_bytes("lies", &bytes), parts);
    }
    let with =
        |key: &str, value: serde_json::Value| load(changed("llama", "config", "config.json", |json| json[key] = value));
    assert_fails(with("model_type", "gemma".into()), &["config.json", "gemma"]);
    assert_fails(with("num_attention_heads", 0.into()), &["num_attention_heads"]);
    assert_fails(with("vocab_size", (1u64 << 40).into()), &["embed_tokens", "[320, 32]"]);
    assert_fails(with("rope_scaling", serde_json::json!({"type": "longrope"})), &["longrope"]);
    Ok(())
}

#[test]
fn damaged_weights_give_an_error_and_no_text() -> Result<()> {
    let mut bytes = std::fs::read(fixture("llama.gguf"))?;
    let len = bytes.len();
    bytes[len - 64..].fill(0xff);
    let model = load_bytes("damaged", &bytes)?;
    assert_fails(Session::new(&model).complete("a", &Options::greedy())?.collect::<Result<String>>(), &["not finite"]);
    Ok(())
}

/// `FUZZ_ROUNDS` makes it longer.
#[test]
fn a_header_with_random_changes_loads_or_is_refused() -> Result<()> {
    let (rounds, mut state) = (std::env::var("FUZZ_ROUNDS").map_or(150, |text| text.parse().unwrap()), 1u64);
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % limit
    };
    let (files, mut counts) =
        ([std::fs::read(fixture("llama3.gguf"))?, std::fs::read(fixture("pieces.gguf"))?], [0; 2]);
    for round in 0..rounds {
        let mut bytes = files[round % 2].clone();
        let end = after(&bytes, "output_norm.weight");
        // The sizes come first, the tokenizer next, and the tensors last.
        let at = [below(500), below(end), end - below(1500)][below(3)];
        bytes[at] = [0, 1, 127, 255, below(256) as u8][below(5)];
        let text = load_bytes("fuzz", &bytes).and_then(|model| model.decode(&model.encode("the é <s> 12")?));
        counts[usize::from(text.is_ok())] += 1;
    }
    assert!(counts.iter().all(|&count| count > rounds / 20), "{counts:?}");
    Ok(())
}

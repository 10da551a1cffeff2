//! A GGUF file of a Llama of any size, whose weights are all zero. It is for counting what a model costs.

use std::io::Write;
use std::path::Path;

use rushlight::BlockType;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub layers: u64,
    pub width: u64,
    pub hidden: u64,
    pub heads: u64,
    pub key_heads: u64,
    pub vocabulary: u64,
}

pub const SMOLLM2_135M: Sizes =
    Sizes { layers: 30, width: 576, hidden: 1536, heads: 9, key_heads: 3, vocabulary: 49_152 };

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// Its table is in `Q8_0` and its other matrices in `Q4_0`, as `llama-quantize` makes them.
pub fn write(path: &Path, sizes: Sizes) -> std::io::Result<()> {
    let Sizes { layers, width, hidden, heads, key_heads, vocabulary } = sizes;
    let counts = [
        ("block_count", layers),
        ("context_length", 8192),
        ("embedding_length", width),
        ("feed_forward_length", hidden),
        ("attention.head_count", heads),
        ("attention.head_count_kv", key_heads),
    ];
    let entry = |key: &str, kind: u32, value: &[u8]| [&text(key), &kind.to_le_bytes()[..], value].concat();
    let mut entries = Vec::from(counts.map(|(key, count)| entry(&format!("llama.{key}"), 10, &count.to_le_bytes())));
    entries.push(entry("general.architecture", 8, &text("llama")));
    entries.push(entry("tokenizer.ggml.model", 8, &text("gpt2")));
    entries.push(entry(
        "tokenizer.ggml.tokens",
        9,
        &[&8u32.to_le_bytes()[..], &1u64.to_le_bytes(), &text("a")].concat(),
    ));

    let mut tensors = vec![("token_embd".to_owned(), vec![width, vocabulary]), ("output_norm".into(), vec![width])];
    let keys = width / heads * key_heads;
    for layer in 0..layers {
        let matrices = [
            ("attn_q", width),
            ("attn_k", keys),
            ("attn_v", keys),
            ("attn_output", width),
            ("ffn_gate", hidden),
            ("ffn_up", hidden),
        ];
        tensors.extend(matrices.map(|(name, rows)| (format!("blk.{layer}.{name}"), vec![width, rows])));
        tensors.extend(["attn_norm", "ffn_norm"].map(|name| (format!("blk.{layer}.{name}"), vec![width])));
        tensors.push((format!("blk.{layer}.ffn_down"), vec![hidden, width]));
    }
    let mut header =
        [&b"GGUF\x03\0\0\0"[..], &(tensors.len() as u64).to_le_bytes(), &(entries.len() as u64).to_le_bytes()].concat();
    header.extend(entries.concat());
    let mut offset = 0u64;
    for (name, shape) in tensors {
        let (code, bytes_of_32) = match shape.len() {
            1 => (0u32, 128),
            _ if name == "token_embd" => (8, BlockType::Q8_0.bytes()),
            _ => (2, BlockType::Q4_0.bytes()),
        };
        header.extend(text(&format!("{name}.weight")).into_iter().chain((shape.len() as u32).to_le_bytes()));
        header.extend(
            shape.iter().flat_map(|size| size.to_le_bytes()).chain(code.to_le_bytes()).chain(offset.to_le_bytes()),
        );
        offset += (shape.iter().product::<u64>() / 32 * bytes_of_32 as u64).next_multiple_of(32);
    }
    let mut file = std::fs::File::create(path)?;
    file.write_all(&header)?;
    file.set_len((header.len() as u64).next_multiple_of(32) + offset)
}

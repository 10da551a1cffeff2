//! The tokenizer of a GGUF file, rebuilt as the `tokenizer.json` that it was made from.

use std::collections::HashMap;

use serde_json::{Value as Json, json};

use super::gguf::{Gguf, Value};
use crate::text::{Text, TextParts};

const NORMAL: i64 = 1;
const UNKNOWN: i64 = 2;
const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;
/// Older files name only the end of a text, and not the end of a turn.
const TURN_ENDS: [&str; 2] = ["<|im_end|>", "<|eot_id|>"];
/// SentencePiece's longest piece is far shorter. Finding a piece's merges takes time in the square of its length.
const LONGEST_PIECE: usize = 256;

struct Token<'a> {
    text: &'a str,
    kind: i64,
    score: f64,
}

pub(super) fn text(file: &Gguf) -> Result<Text, String> {
    let (kinds, scores) = (file.list("tokenizer.ggml.token_type"), file.list("tokenizer.ggml.scores"));
    let token = |(id, text): (usize, _)| {
        let (kind, score) = (kinds.get(id).and_then(Value::int), scores.get(id).and_then(Value::float));
        Token { text: Value::text(text).unwrap_or_default(), kind: kind.unwrap_or(NORMAL), score: score.unwrap_or(0.0) }
    };
    let tokens: Vec<Token<'_>> = file.list("tokenizer.ggml.tokens").iter().enumerate().map(token).collect();
    if tokens.is_empty() {
        return Err("it has no tokenizer".into());
    }
    let int = |key: &str| file.values.get(&format!("tokenizer.ggml.{key}")).and_then(Value::int);
    let id = |key: &str| int(key).and_then(|id| u32::try_from(id).ok()).filter(|&id| (id as usize) < tokens.len());
    let (mut tokenizer, usually_starts) = match file.text("tokenizer.ggml.model").unwrap_or_default() {
        "gpt2" => by_bytes(file)?,
        "llama" => (by_pieces(&tokens, int("add_space_prefix") != Some(0)), true),
        other => return Err(format!("its tokenizer is of the kind {other:?}, and only gpt2 and llama are supported")),
    };

    tokenizer["model"]["vocab"] = tokens.iter().enumerate().rev().map(|(id, token)| (token.text, id)).collect();
    let added = tokens.iter().enumerate().filter(|(_, token)| [UNKNOWN, CONTROL, USER_DEFINED].contains(&token.kind));
    let describe = |(id, token): (usize, &Token<'_>)| {
        let special = token.kind != USER_DEFINED;
        json!({"id": id, "content": token.text, "special": special, "normalized": false, "single_word": false, "lstrip": false, "rstrip": false})
    };
    tokenizer["added_tokens"] = added.map(describe).collect();
    let turn_ends = (0..)
        .zip(&tokens)
        .filter(|(_, token)| token.kind == CONTROL && TURN_ENDS.contains(&token.text))
        .map(|(id, _)| id);
    let spelled = |key| id(key).map(|id| tokens[id as usize].text.to_owned());
    Text::new(TextParts {
        tokenizer,
        template: file.text("tokenizer.chat_template").map(String::from),
        start_token: spelled("bos_token_id"),
        end_token: spelled("eos_token_id"),
        first: id("bos_token_id").filter(|_| int("add_bos_token").map_or(usually_starts, |adds| adds != 0)),
        ends: ["eos_token_id", "eot_token_id", "eom_token_id"].into_iter().filter_map(id).chain(turn_ends).collect(),
    })
}

/// GPT-2's kind, and whether its texts usually start with a token. The file only names the rule that splits words.
fn by_bytes(file: &Gguf) -> Result<(Json, bool), String> {
    let bytes = |splits: bool| json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": splits});
    let words = |number: &str| {
        let pattern = format!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        );
        json!([{"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false}, bytes(false)])
    };
    let rule = file.text("tokenizer.ggml.pre").unwrap_or("gpt-2");
    let is_llama = ["llama-bpe", "llama3", "llama-v3"].contains(&rule);
    let (steps, normalizer) = match rule {
        "gpt-2" | "default" => (json!([bytes(true)]), Json::Null),
        "smollm" => (json!([{"type": "Digits", "individual_digits": true}, bytes(true)]), Json::Null),
        "qwen2" | "deepseek-r1-qwen" => (words(r"\p{N}"), json!({"type": "NFC"})),
        _ if is_llama => (words(r"\p{N}{1,3}"), Json::Null),
        _ => {
            return Err(format!(
                "its tokenizer splits words by the rule {rule:?}, and only gpt-2, smollm, llama-bpe and qwen2 are supported"
            ));
        }
    };
    let merges: Vec<_> =
        file.list("tokenizer.ggml.merges").iter().filter_map(|merge| merge.text()?.split_once(' ')).collect();
    let tokenizer = json!({
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": bytes(true),
        "model": {"type": "BPE", "merges": merges, "ignore_merges": is_llama},
    });
    Ok((tokenizer, is_llama))
}

/// SentencePiece's kind. It has no list of merges: it joins whichever two neighbours make the piece with the best score.
fn by_pieces(tokens: &[Token<'_>], adds_space: bool) -> Json {
    let is_piece = |token: &&Token<'_>| token.kind == NORMAL && token.text.len() <= LONGEST_PIECE;
    let scores: HashMap<&str, f64> = tokens.iter().filter(is_piece).map(|token| (token.text, token.score)).collect();
    let mut merges = Vec::new();
    for token in tokens.iter().filter(is_piece) {
        let halves = token.text.char_indices().skip(1).map(|(at, _)| token.text.split_at(at));
        merges.extend(
            halves
                .filter(|(left, right)| scores.contains_key(left) && scores.contains_key(right))
                .map(|pair| (token.score, pair)),
        );
    }
    merges.sort_by(|a, b| b.0.total_cmp(&a.0));

    let replace = |from, to| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let normalizers =
        adds_space.then(|| json!({"type": "Prepend", "prepend": "▁"})).into_iter().chain([replace(" ", "▁")]);
    let strip = json!({"type": "Strip", "content": " ", "start": usize::from(adds_space), "stop": 0});
    json!({
        "normalizer": {"type": "Sequence", "normalizers": Vec::from_iter(normalizers)},
        "decoder": {"type": "Sequence", "decoders": [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip]},
        "model": {
            "type": "BPE",
            "merges": Vec::from_iter(merges.into_iter().map(|(_, pair)| pair)),
            "unk_token": tokens.iter().find(|token| token.kind == UNKNOWN).map(|token| token.text),
            "byte_fallback": true,
            "fuse_unk": true,
        },
    })
}

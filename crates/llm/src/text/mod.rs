//! Text as tokens. What a person has written never becomes a control token.
//!
//! A tokenizer finds its control tokens before it normalises a text. So such a token within a person's text gets a character
//! put into it that hides it, and that the normaliser then takes out again.

mod stream;
mod template;

use std::ops::Range;

use rushlight::{Error, Result};
use serde_json::{Value, json};
use tokenizers::Tokenizer;

pub(crate) use self::stream::Stream;
pub use self::template::Message;
use self::template::Template;

/// Unicode keeps these for a program's own use, and no text has them.
const HIDER: char = '\u{fdd0}';
const SPAN_MARK: char = '\u{fdd1}';

/// What a model's files say of its text.
pub(crate) struct TextParts {
    pub tokenizer: Value,
    pub template: Option<String>,
    /// As a template spells them.
    pub start_token: Option<String>,
    pub end_token: Option<String>,
    /// A token that starts every text, unless the tokenizer adds that itself.
    pub first: Option<u32>,
    pub ends: Vec<u32>,
}

pub(crate) struct Text {
    tokenizer: Tokenizer,
    template: Template,
    /// The tokens that stand for markup. The flag is set for those that the model may not write in a reply either.
    controls: Vec<(String, bool)>,
    /// What a text starts with.
    first: Vec<u32>,
    /// The tokens that end a text or a turn, the usual one first.
    pub ends: Vec<u32>,
}

impl Text {
    pub fn new(parts: TextParts) -> Result<Text, String> {
        let (mut json, mut controls) = (parts.tokenizer, Vec::new());
        let settings = json.as_object_mut().ok_or("it is not a tokenizer")?;
        for token in settings.get_mut("added_tokens").and_then(Value::as_array_mut).into_iter().flatten() {
            let (Some(content), is_special) = (token["content"].as_str().map(String::from), token["special"] == true)
            else {
                continue;
            };
            if !content.is_empty() && (is_special || content.starts_with('<') && content.ends_with('>')) {
                token["normalized"] = false.into();
                controls.push((content, is_special));
            }
        }
        let unhide = json!({"type": "Replace", "pattern": {"String": HIDER.to_string()}, "content": ""});
        let normalizers = [unhide].into_iter().chain(settings.remove("normalizer").filter(|own| !own.is_null()));
        settings.insert("normalizer".into(), json!({"type": "Sequence", "normalizers": Vec::from_iter(normalizers)}));
        settings.extend(["truncation", "padding"].map(|key| (key.into(), Value::Null)));
        let damaged = |error| format!("its tokenizer is damaged: {error}");
        let tokenizer: Tokenizer = json.to_string().parse().map_err(damaged)?;

        let marked = tokenizer.encode("a", true).map_err(damaged)?;
        let added =
            marked.get_ids().iter().zip(marked.get_special_tokens_mask()).take_while(|(_, is_added)| **is_added == 1);
        let first = parts.first.into_iter().chain(added.map(|(id, _)| *id)).collect();
        let named_end = parts.end_token.as_ref().and_then(|token| tokenizer.token_to_id(token));
        let (ends, template) = (
            named_end.into_iter().chain(parts.ends).collect(),
            Template::new(parts.template, parts.start_token, parts.end_token),
        );
        Ok(Text { tokenizer, template, controls, first, ends })
    }

    /// `text` with its control tokens hidden. A reply of the model's may keep markup such as `<think>`.
    fn hide(&self, text: &str, is_reply: bool) -> String {
        let mut text = text.replace([HIDER, SPAN_MARK], "");
        for (control, _) in self.controls.iter().filter(|(_, is_special)| *is_special || !is_reply) {
            let (head, tail) = control.split_at(control.ceil_char_boundary(1));
            if text.contains(control) {
                // A token of one character has no inside, and is left out.
                text = text
                    .replace(control, &if tail.is_empty() { String::new() } else { format!("{head}{HIDER}{tail}") });
            }
        }
        text
    }

    /// The tokens of a text whose control tokens are meant, and the bytes that each covers.
    fn tokens(&self, text: &str) -> Result<Vec<(u32, Range<usize>)>> {
        let (encoding, mut tokens) = (self.tokenizer.encode(text, false).map_err(Error::other)?, Vec::new());
        for ((&id, spelled), &(start, end)) in
            encoding.get_ids().iter().zip(encoding.get_tokens()).zip(encoding.get_offsets())
        {
            let was_hidden = text.get(start..end).is_some_and(|source| source.contains(HIDER));
            if !was_hidden || self.controls.iter().all(|(control, _)| control != spelled) {
                tokens.push((id, start..end));
                continue;
            }
            // The vocabulary's own merges have put a control token together again.
            let letters = spelled.chars().filter_map(|letter| self.tokenizer.token_to_id(&letter.to_string()));
            tokens.extend(letters.map(|id| (id, start..end)));
        }
        Ok(tokens)
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self
            .first
            .iter()
            .copied()
            .chain(self.tokens(&self.hide(text, false))?.into_iter().map(|(id, _)| id))
            .collect())
    }

    /// The tokens of a prompt, its completion and the end of the text, each with whether it is to be learnt.
    pub fn encode_completion(&self, prompt: &str, completion: &str) -> Result<Vec<(u32, bool)>> {
        // They are hidden together, since a control token could span the two.
        let (text, start) = (self.hide(&format!("{prompt}{completion}"), false), self.hide(prompt, false).len());
        let tokens = self.tokens(&text)?.into_iter().map(|(id, bytes)| (id, bytes.end > start));
        Ok(self
            .first
            .iter()
            .map(|&id| (id, false))
            .chain(tokens)
            .chain(self.ends.first().map(|&id| (id, true)))
            .collect())
    }

    /// The tokens of a conversation, each with whether it is of a reply, or is the token that ends one. If it `asks`, the start
    /// of a new reply follows.
    pub fn encode_chat(&self, messages: &[Message], asks: bool) -> Result<Vec<(u32, bool)>> {
        let prepare = |message: &Message| {
            let is_reply = message.role == "assistant";
            let mut content = self.hide(&message.content, is_reply);
            // The marks stand inside any spaces, which a template may trim.
            if is_reply && !asks {
                content.insert(content.trim_end().len(), SPAN_MARK);
                content.insert(content.len() - content.trim_start().len(), SPAN_MARK);
            }
            Message { role: self.hide(&message.role, false), content }
        };
        let rendered = self.template.render(&Vec::from_iter(messages.iter().map(prepare)), asks)?;
        let (mut text, mut replies) = (String::new(), Vec::new());
        for (index, part) in rendered.split(SPAN_MARK).enumerate() {
            replies.extend((index % 2 == 1).then(|| text.len()..text.len() + part.len()));
            text.push_str(part);
        }
        let (mut tokens, mut next, mut is_open) = (Vec::new(), 0, false);
        for (id, bytes) in self.tokens(&text)? {
            if replies.get(next).is_some_and(|reply| bytes.end > reply.start) {
                (next, is_open) = (next + 1, true);
            }
            // A reply goes on through any spaces after it, up to the token that ends it.
            let is_after = next > 0 && bytes.start >= replies[next - 1].end;
            let is_end = self.ends.contains(&id);
            is_open &= !is_after || is_end || text.get(bytes).is_none_or(|own| own.trim().is_empty());
            tokens.push((id, is_open));
            is_open &= !is_end;
        }
        Ok(tokens)
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.tokenizer.decode(ids, true).map_err(Error::other)
    }
}

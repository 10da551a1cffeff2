//! What a model is fine-tuned on: lines of JSON, their tokens, and the loss over them.

use std::path::Path;

use rushlight::{LossOptions, Reduction, Result, Tensor, compile};
use serde_json::Value;

use crate::files::{fault, read_text};
use crate::model::Model;
use crate::text::Message;

/// A text to learn from.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Record {
    /// A conversation, in the model's template. The assistant's messages are learnt.
    Messages(Vec<Message>),
    /// Two texts, one straight after the other with no template. The second is learnt.
    Completion {
        /// What is given.
        prompt: String,
        /// What should follow.
        completion: String,
    },
}

/// A record as tokens. See [`Model::example`].
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Example {
    tokens: Vec<u32>,
    learnt: Vec<usize>,
}

impl Example {
    /// All of its tokens.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// The places of those that the loss counts.
    pub fn learnt(&self) -> &[usize] {
        &self.learnt
    }
}

/// Reads JSON Lines of `messages`, or of `prompt` and `completion`. It gives each record with its line, from 1.
pub fn read_records(path: impl AsRef<Path>) -> Result<Vec<(usize, Record)>> {
    let (path, mut records) = (path.as_ref(), Vec::new());
    let text = read_text(path)?.replace("\r\n", "\n").replace('\r', "\n");
    for (number, line) in (1..).zip(text.lines()) {
        // Files that were joined end to end have byte-order marks in the middle too.
        let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '\u{1a}');
        if !line.is_empty() {
            records
                .push((number, record(line).map_err(|reason| fault(path, format_args!("line {number}: {reason}")))?));
        }
    }
    if records.is_empty() { Err(fault(path, "it has no records")) } else { Ok(records) }
}

fn record(line: &str) -> Result<Record, String> {
    let json: Value = serde_json::from_str(line).map_err(|error| {
        let reason = error.to_string().replace("line 1 ", "");
        format!("it is not JSON ({reason}). Each line must be one whole object")
    })?;
    let list = |value: &Value| {
        value.as_array().map(|items| items.iter().enumerate().map(message).collect::<Result<Vec<_>, _>>())
    };
    match (list(&json["messages"]), &json["prompt"], &json["completion"]) {
        (Some(messages), ..) => Ok(Record::Messages(messages?)),
        (None, Value::String(prompt), Value::String(completion)) => {
            Ok(Record::Completion { prompt: prompt.clone(), completion: completion.clone() })
        }
        (None, prompt, completion) => match (list(prompt), list(completion)) {
            (Some(prompt), Some(completion)) => Ok(Record::Messages([prompt?, completion?].concat())),
            _ => {
                let found = json.as_object().map_or("is not an object".into(), |fields| {
                    let fields = Vec::from_iter(fields.iter().map(|(key, value)| format!("{} {key:?}", kind(value))));
                    format!("has {}", if fields.is_empty() { "nothing".into() } else { fields.join(" and ") })
                });
                Err(format!("it needs a list \"messages\", or the texts \"prompt\" and \"completion\", and it {found}"))
            }
        },
    }
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "a null",
        Value::Bool(_) => "a flag",
        Value::Number(_) => "a number",
        Value::String(_) => "a text",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}

fn message((index, json): (usize, &Value)) -> Result<Message, String> {
    let parts = || json["content"].as_array()?.iter().map(|part| part["text"].as_str()).collect::<Option<String>>();
    let content = json["content"].as_str().map(String::from).or_else(parts);
    match (json["role"].as_str(), content) {
        (Some(role @ ("system" | "user" | "assistant" | "tool")), Some(content)) => Ok(Message::new(role, content)),
        (Some(role), Some(_)) => {
            Err(format!("message {} has the role {role:?}, and not system, user, assistant or tool", index + 1))
        }
        _ => Err(format!("message {} needs the texts \"role\" and \"content\"", index + 1)),
    }
}

impl Model {
    /// A record as tokens. It is an error if there is nothing in it to learn, or the context can't hold it.
    pub fn example(&self, record: &Record) -> Result<Example> {
        let marked = match record {
            Record::Messages(messages) => self.text.encode_chat(messages, false)?,
            Record::Completion { prompt, completion } => self.text.encode_completion(prompt, completion)?,
        };
        let tokens: Vec<u32> = marked.iter().map(|(id, _)| *id).collect();
        // Nothing comes before the first token to predict it from.
        let learnt: Vec<usize> = (1..marked.len()).filter(|&place| marked[place].1).collect();
        self.check_tokens(&tokens)?;
        if tokens.len() > self.context() {
            return Err(wrong!("it has {} tokens, and the model's context holds {}", tokens.len(), self.context()));
        }
        if learnt.is_empty() {
            Err(wrong!("it has nothing to learn: no message of the assistant's, and no completion"))
        } else {
            Ok(Example { tokens, learnt })
        }
    }

    /// The mean cross-entropy of the tokens that are learnt, over a batch of examples. It records the gradients of any adapters.
    pub fn loss(&self, examples: &[&Example]) -> Result<Tensor> {
        // The last token is only a target.
        let rows: Vec<&[u32]> =
            examples.iter().map(|example| &example.tokens[..example.learnt[example.learnt.len() - 1]]).collect();
        let length =
            rows.iter().map(|row| row.len()).max().ok_or_else(|| wrong!("a loss needs at least one example"))?;
        let (mut places, mut targets) = (Vec::new(), Vec::new());
        for (row, example) in examples.iter().enumerate() {
            places.extend(example.learnt.iter().map(|place| row * length + place - 1));
            targets.extend(example.learnt.iter().map(|&place| example.tokens[place] as usize));
        }
        let (count, device) = (places.len(), self.device());
        // The logits of many tokens outgrow a buffer, so they are made a part at a time.
        let part = (device.max_tensor_bytes().min(1 << 28) as usize / 4 / self.vocabulary()).max(1);
        compile(|| {
            let hidden = self.network.hidden(&self.tensor_of(&rows)?, None)?.flatten(0, 1)?;
            let mut total = Tensor::zeros([], device)?;
            for (places, targets) in places.chunks(part).zip(targets.chunks(part)) {
                let logits = self.network.logits(&hidden.index_select(0, &Tensor::new(places, device)?)?)?;
                total = (total
                    + logits.cross_entropy_with(
                        &Tensor::new(targets, device)?,
                        LossOptions::new().reduction(Reduction::Sum),
                    ))?;
            }
            total / count as f64
        })
    }

    /// How surprised it is by a text, as `llama-perplexity` measures that: over the second half of each window of `window` tokens.
    pub fn perplexity(&self, text: &str, window: usize, mut progress: impl FnMut(usize, usize)) -> Result<f64> {
        let (tokens, first) = (self.encode(text)?, self.encode("")?);
        if !(4..=self.context().min(tokens.len())).contains(&window) {
            return Err(wrong!(
                "a window of {window} must be at least 4, and within the text's {} tokens and the context's {}",
                tokens.len(),
                self.context()
            ));
        }
        self.check_tokens(&tokens)?;
        let (mut total, count) = (0.0, tokens.len() / window);
        for (done, own) in (1..).zip(tokens.chunks_exact(window)) {
            let example = Example {
                tokens: [&first, &own[first.len().min(window)..]].concat(),
                learnt: (window / 2 + 1..window).collect(),
            };
            total += rushlight::no_grad(|| self.loss(&[&example]))?.item::<f64>()?;
            progress(done, count);
        }
        Ok((total / count as f64).exp())
    }
}

//! A model's sizes.

use super::Rotary;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Family {
    Llama,
    /// Llama, with biases on the queries, keys and values.
    Qwen2,
    /// Llama, with a norm on each head of the queries and the keys.
    Qwen3,
}

impl Family {
    pub fn named(name: &str) -> Result<Family, String> {
        match name {
            "llama" => Ok(Family::Llama),
            "qwen2" => Ok(Family::Qwen2),
            "qwen3" => Ok(Family::Qwen3),
            _ => Err(format!("its architecture is {name:?}, and only llama, qwen2 and qwen3 are supported")),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub family: Family,
    pub layers: usize,
    pub width: usize,
    /// The width inside a layer's feed-forward part.
    pub hidden: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head_width: usize,
    pub vocabulary: usize,
    /// The most tokens that it takes.
    pub context: usize,
    pub epsilon: f64,
    /// Whether the table of tokens also gives the logits.
    pub is_tied: bool,
    pub rotary: Rotary,
}

impl Config {
    /// The rest is checked against the shapes of the tensors.
    pub fn check(&self) -> Result<(), String> {
        let Config { heads, key_heads, head_width, vocabulary, .. } = *self;
        if !heads.is_multiple_of(key_heads)
            || !head_width.is_multiple_of(2)
            || heads.saturating_mul(head_width) > 1 << 24
        {
            return Err(format!("it can't have {heads} heads of width {head_width}, over {key_heads} heads of keys"));
        }
        if vocabulary == 0 {
            return Err("it has no tokens".into());
        }
        if !(0.0..1.0).contains(&self.epsilon) {
            return Err(format!("its norms can't have an epsilon of {}", self.epsilon));
        }
        if !self.rotary.is_sound() {
            let Rotary { base, scaling } = &self.rotary;
            return Err(format!("its rotary positions can't have a base of {base} with the scaling {scaling:?}"));
        }
        Ok(())
    }
}

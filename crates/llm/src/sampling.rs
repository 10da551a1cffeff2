//! Choosing the next token, on the device.

use rushlight::{DType, Device, Generator, Order, Result, Tensor};

/// How to generate. The filters apply in the order of their methods here, as in `transformers`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    repetition_penalty: f64,
    temperature: f64,
    top_k: usize,
    top_p: f64,
    min_p: f64,
    seed: Option<u64>,
    pub(crate) max_tokens: usize,
    pub(crate) stops: Vec<String>,
    pub(crate) ignores_end: bool,
}

impl Default for Options {
    fn default() -> Self {
        let (repetition_penalty, temperature, top_k, top_p, min_p) = (1.0, 0.7, 40, 0.95, 0.0);
        Options {
            repetition_penalty,
            temperature,
            top_k,
            top_p,
            min_p,
            seed: None,
            max_tokens: usize::MAX,
            stops: Vec::new(),
            ignores_end: false,
        }
    }
}

impl Options {
    /// A temperature of 0.7, among the likeliest 40 tokens and 95%, until the model ends its text or the context is full.
    pub fn new() -> Self {
        Self::default()
    }

    /// Always the likeliest token.
    pub fn greedy() -> Self {
        Self::new().temperature(0.0)
    }

    /// Above 1, a token that is in the text already becomes less likely.
    pub fn repetition_penalty(self, repetition_penalty: f64) -> Self {
        Options { repetition_penalty, ..self }
    }

    /// Below 1, likely tokens are favoured more. At 0 the likeliest is taken.
    pub fn temperature(self, temperature: f64) -> Self {
        Options { temperature, ..self }
    }

    /// Only that many of the likeliest tokens, or with 0 all.
    pub fn top_k(self, top_k: usize) -> Self {
        Options { top_k, ..self }
    }

    /// Only the fewest likeliest tokens that together have that probability.
    pub fn top_p(self, top_p: f64) -> Self {
        Options { top_p, ..self }
    }

    /// Only tokens with at least that share of the likeliest one's probability.
    pub fn min_p(self, min_p: f64) -> Self {
        Options { min_p, ..self }
    }

    /// The same seed gives the same text on one adapter. Without one, the device's generator is used.
    pub fn seed(self, seed: u64) -> Self {
        Options { seed: Some(seed), ..self }
    }

    /// The most tokens to generate.
    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Options { max_tokens, ..self }
    }

    /// Also stops before `text`, which is not given out. There may be several.
    pub fn stop_at(mut self, text: impl Into<String>) -> Self {
        self.stops.extend(Some(text.into()).filter(|text| !text.is_empty()));
        self
    }

    /// Goes on past the token that ends a text, as a benchmark does.
    pub fn ignore_end(self, ignores_end: bool) -> Self {
        Options { ignores_end, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let limits = [
            ("the repetition penalty", self.repetition_penalty, f64::MIN_POSITIVE..=f64::MAX, "above 0"),
            ("the temperature", self.temperature, 0.0..=f64::MAX, "0 or more"),
            ("top-p", self.top_p, 0.0..=1.0, "from 0 to 1"),
            ("min-p", self.min_p, 0.0..=1.0, "from 0 to 1"),
        ];
        match limits.into_iter().find(|(_, value, range, _)| !range.contains(value)) {
            Some((name, value, _, wanted)) => Err(wrong!("{name} must be {wanted}, not {value}")),
            None => Ok(()),
        }
    }
}

pub(crate) struct Sampler {
    options: Options,
    generator: Generator,
    /// With a penalty, 1 for each token that is in the text.
    seen: Option<Tensor>,
}

impl Sampler {
    pub fn new(options: &Options, prompt: &[u32], vocabulary: usize, device: &Device) -> Result<Sampler> {
        let seen = (options.repetition_penalty != 1.0).then(|| {
            let mut seen = vec![0; vocabulary];
            prompt.iter().for_each(|&id| seen[id as usize] = 1);
            Tensor::new(seen, device)
        });
        let generator = options.seed.map_or_else(|| device.generator().clone(), Generator::new);
        Ok(Sampler { options: options.clone(), generator, seen: seen.transpose()? })
    }

    /// A token for a vector of logits. It is -1 if the largest of them is not finite.
    pub fn choose(&mut self, logits: &Tensor) -> Result<Tensor> {
        let (penalty, mut scores) = (self.options.repetition_penalty, logits.clone());
        if let Some(seen) = &self.seen {
            scores = seen.eq(0)?.choose(logits, logits.lt(0.0)?.choose(logits * penalty, logits / penalty))?;
        }
        let (peak, likeliest) = scores.max(0)?;
        let token = if self.options.temperature == 0.0 { likeliest } else { self.draw(&(scores - &peak)?)? };
        if let Some(seen) = &mut self.seen {
            *seen =
                seen.maximum(Tensor::arange(0..logits.numel(), logits.device())?.eq(&token)?.to_dtype(DType::I32))?;
        }
        peak.isfinite()?.choose(token, -1)
    }

    /// The largest of `scores` is 0.
    fn draw(&self, scores: &Tensor) -> Result<Tensor> {
        let Options { temperature, top_k, top_p, min_p, .. } = self.options;
        let ranked = match top_k {
            1.. if top_k < scores.numel() => Some(scores.topk(top_k, 0)?),
            _ if top_p < 1.0 => Some(scores.sort_with(0, Order::Descending)?),
            _ => None,
        };
        // These are the probabilities, over that of the likeliest token.
        let mut weights = (ranked.as_ref().map_or(scores, |(scores, _)| scores) / temperature.max(1e-30))?.exp()?;
        let mut is_kept = weights.ge(min_p)?;
        if top_p < 1.0 {
            let before = (weights.cumsum(0)? - &weights)?;
            is_kept = is_kept.logical_and(&before.lt((weights.sum(0)? * top_p)?.clamp_min(1e-3))?)?;
        }
        weights = is_kept.choose(weights, 0.0)?;
        // Each token waits a random time, at the rate of its weight, and the first to arrive wins.
        let waits =
            Tensor::rand(weights.shape(), (scores.device(), &self.generator))?.clamp_min(1e-30)?.log()?.neg()?;
        let place = (weights / waits)?.argmax(0)?;
        ranked.map_or(Ok(place.clone()), |(_, ids)| ids.index([&place]))
    }
}

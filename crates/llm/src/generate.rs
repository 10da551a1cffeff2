//! Continuing a text, token by token.

use std::collections::VecDeque;
use std::task::Poll;

use rushlight::{AdapterKind, Readback, Result, Tensor, compile, no_grad};

use crate::model::Model;
use crate::network::Cache;
use crate::sampling::{Options, Sampler};
use crate::text::Stream;

/// A prompt is taken this many tokens at a time, which bounds the memory of its activations.
const CHUNK: usize = 256;

/// A model with a cache of the tokens that it has seen. A prompt that starts as the last text did costs only its new part.
pub struct Session<'m> {
    model: &'m Model,
    cache: Cache,
    /// The last prompt, and what has been generated after it. The cache agrees with these as far as both go.
    tokens: Vec<u32>,
    /// Those of the model's adapters when the last generation started. Training outdates the cache.
    versions: Vec<u64>,
}

/// Why a generation has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Stop {
    /// The model ended its text.
    End,
    /// It met a text that was given to [`Options::stop_at`].
    Text,
    /// It made [`Options::max_tokens`].
    Length,
    /// The model's context is full.
    Context,
    /// It has given an error.
    Failure,
}

/// The pieces of a text as it is generated, each of whole characters. Drop it to stop.
#[must_use = "it generates only as it is iterated"]
pub struct Generation<'s, 'm> {
    session: &'s mut Session<'m>,
    sampler: Sampler,
    stream: Stream,
    ignores_end: bool,
    prompt: usize,
    reused: usize,
    /// How many more tokens may be queued, and why no more than those.
    left: usize,
    limit: Stop,
    /// The tokens that are on their way from the device, and the last of those, which the next step takes from there.
    queued: VecDeque<Readback<i32>>,
    newest: Option<Tensor>,
    stop: Option<Stop>,
}

impl<'m> Session<'m> {
    /// One that has seen nothing.
    pub fn new(model: &'m Model) -> Session<'m> {
        Session { model, cache: Cache::default(), tokens: Vec::new(), versions: Vec::new() }
    }

    /// Continues a text, with no template.
    pub fn complete<'s>(&'s mut self, prompt: &str, options: &Options) -> Result<Generation<'s, 'm>> {
        let mut tokens = self.model.encode(prompt)?;
        // A model that has no token for the start of a text has seen the end of another there.
        if tokens.is_empty() {
            tokens.extend(self.model.text.ends.first());
        }
        self.generate(&tokens, options)
    }

    /// Continues some tokens. Their work is queued by the first call for a piece.
    pub fn generate<'s>(&'s mut self, prompt: &[u32], options: &Options) -> Result<Generation<'s, 'm>> {
        let (model, context) = (self.model, self.model.context());
        options.check()?;
        model.check_tokens(prompt)?;
        if prompt.is_empty() {
            return Err(wrong!("the prompt has no tokens"));
        }
        if prompt.len() >= context {
            return Err(wrong!(
                "the prompt has {} tokens, and the model's context holds {context} with the reply",
                prompt.len()
            ));
        }
        let versions = model.adapter_versions();
        if versions != self.versions {
            (self.cache.len, self.versions) = (0, versions);
        }
        // The last token is run again in any case, for its logits.
        let shared = self.tokens.iter().zip(&prompt[..prompt.len() - 1]).take_while(|(old, new)| old == new).count();
        (self.cache.len, self.tokens) = (shared.min(self.cache.len), prompt.to_vec());
        let room = context - prompt.len();
        Ok(Generation {
            sampler: Sampler::new(options, prompt, model.vocabulary(), model.device())?,
            stream: Stream::new(prompt, &options.stops, &model.text),
            ignores_end: options.ignores_end,
            prompt: prompt.len(),
            reused: self.cache.len,
            left: options.max_tokens.min(room),
            limit: if options.max_tokens <= room { Stop::Length } else { Stop::Context },
            queued: VecDeque::new(),
            newest: None,
            stop: None,
            session: self,
        })
    }

    /// The memory that its cache holds. That doubles as the text grows, from room for 256 tokens.
    pub fn cache_bytes(&self) -> usize {
        self.cache.bytes()
    }

    pub(crate) fn model(&self) -> &'m Model {
        self.model
    }

    /// Adds `ids`, which are `[1, length]`, to the cache. With a sampler, it gives the token after them.
    fn step(&mut self, ids: &Tensor, sampler: Option<&mut Sampler>) -> Result<Option<Tensor>> {
        let network = &self.model.network;
        no_grad(|| {
            compile(|| {
                let hidden = network.hidden(&ids.clamp_min(0)?, Some(&mut self.cache))?;
                sampler
                    .map(|sampler| sampler.choose(&network.logits(&hidden.select(1, -1)?)?.select(0, 0)?))
                    .transpose()
            })
        })
    }
}

impl Generation<'_, '_> {
    /// The tokens that it has generated.
    pub fn tokens(&self) -> &[u32] {
        &self.session.tokens[self.prompt..]
    }

    /// The tokens of its prompt.
    pub fn prompt_tokens(&self) -> usize {
        self.prompt
    }

    /// How many of those were in the cache already.
    pub fn cached_tokens(&self) -> usize {
        self.reused
    }

    /// Why it has ended, once it has.
    pub fn stop(&self) -> Option<Stop> {
        self.stop
    }

    /// `next` for a frame loop: it never waits for the device.
    pub fn poll(&mut self) -> Poll<Option<Result<String>>> {
        self.piece(false)
    }

    /// Waits for one more token, and gives the text that it completes, which may be empty.
    pub fn next_token(&mut self) -> Option<Result<String>> {
        self.stop.is_none().then(|| self.advance(true).map(Option::unwrap_or_default))
    }

    fn piece(&mut self, waits: bool) -> Poll<Option<Result<String>>> {
        while self.stop.is_none() {
            match self.advance(waits).transpose() {
                None => return Poll::Pending,
                Some(Ok(text)) if text.is_empty() => {}
                piece => return Poll::Ready(piece),
            }
        }
        Poll::Ready(None)
    }

    /// The text of the next token, or `None` if that has not arrived.
    fn advance(&mut self, waits: bool) -> Result<Option<String>> {
        let outcome = self.receive(waits);
        if outcome.is_err() {
            // What failed may have been written to the cache.
            (self.stop, self.session.cache) = (Some(Stop::Failure), Cache::default());
        }
        outcome
    }

    fn receive(&mut self, waits: bool) -> Result<Option<String>> {
        let model = self.session.model;
        // A GPU computes one token while the host records the next. A software adapter would only lose the last one's time.
        let ahead = if model.device().info().kind == AdapterKind::Software { 1 } else { 2 };
        while self.queued.len() < ahead && self.left > 0 {
            self.queue()?;
        }
        if !waits && self.queued.front_mut().is_some_and(|token| !token.is_ready()) {
            return Ok(None);
        }
        let Some(token) = self.queued.pop_front().map(Readback::wait).transpose()? else {
            return Ok(Some(self.end(self.limit)));
        };
        let token = u32::try_from(token).map_err(|_| {
            let suspects = if self.session.versions.is_empty() { "weights" } else { "adapters or its weights" };
            wrong!("the model's logits are not finite: its {suspects} are damaged, or it needs the dtype f32")
        })?;
        self.session.tokens.push(token);
        if model.text.ends.contains(&token) && !self.ignores_end {
            return Ok(Some(self.end(Stop::End)));
        }
        let text = self.stream.push(token, &model.text)?;
        Ok(Some(match (self.stream.is_stopped, self.left + self.queued.len()) {
            (true, _) => text + &self.end(Stop::Text),
            (false, 0) => text + &self.end(self.limit),
            (false, _) => text,
        }))
    }

    fn end(&mut self, stop: Stop) -> String {
        self.stop = Some(stop);
        self.stream.rest()
    }

    fn queue(&mut self) -> Result<()> {
        let (session, sampler) = (&mut *self.session, &mut self.sampler);
        let network = &session.model.network;
        session.cache.reserve((session.cache.len + 1).max(self.prompt), network)?;
        let mut token = None;
        if let Some(newest) = self.newest.take() {
            token = session.step(&newest.reshape([1, 1])?, Some(sampler))?;
        }
        while session.cache.len < self.prompt {
            let chunk = &session.tokens[session.cache.len..self.prompt.min(session.cache.len + CHUNK)];
            let (ids, is_last) = (session.model.tensor_of(&[chunk])?, session.cache.len + chunk.len() == self.prompt);
            token = session.step(&ids, is_last.then_some(&mut *sampler))?;
        }
        self.queued.extend(token.as_ref().map(Tensor::item_async));
        (self.newest, self.left) = (token, self.left - 1);
        Ok(())
    }
}

impl Iterator for Generation<'_, '_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        if let Poll::Ready(piece) = self.piece(true) { piece } else { None }
    }
}

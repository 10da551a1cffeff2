//! A conversation, which keeps its cache from turn to turn.

use std::task::Poll;

use rushlight::Result;

use crate::generate::{Generation, Session};
use crate::model::Model;
use crate::sampling::Options;
use crate::text::Message;

/// A conversation with a model.
pub struct Chat<'m> {
    /// All that has been said. It may be changed at any time, and what stays the same at its start is not computed again.
    pub messages: Vec<Message>,
    session: Session<'m>,
}

/// The pieces of a reply as it is generated. Drop it to stop: the conversation keeps what has been given out.
#[must_use = "it generates only as it is iterated"]
pub struct Reply<'c, 'm> {
    generation: Generation<'c, 'm>,
    messages: &'c mut Vec<Message>,
}

impl<'m> Chat<'m> {
    /// One in which nothing has been said.
    pub fn new(model: &'m Model) -> Chat<'m> {
        Chat { messages: Vec::new(), session: Session::new(model) }
    }

    /// Adds a user's message, and starts the model's reply. If that is an error, the conversation is as it was.
    pub fn say<'c>(&'c mut self, text: &str, options: &Options) -> Result<Reply<'c, 'm>> {
        let message = Message::new("user", text);
        let prompt =
            self.session.model().encode_chat(&[&self.messages[..], std::slice::from_ref(&message)].concat())?;
        let generation = self.session.generate(&prompt, options)?;
        self.messages.extend([message, Message::new("assistant", "")]);
        Ok(Reply { generation, messages: &mut self.messages })
    }
}

impl<'c, 'm> Reply<'c, 'm> {
    /// Its counts of tokens, and why it has ended.
    pub fn generation(&self) -> &Generation<'c, 'm> {
        &self.generation
    }

    /// `next` for a frame loop: it never waits for the device.
    pub fn poll(&mut self) -> Poll<Option<Result<String>>> {
        let piece = self.generation.poll();
        piece.map(|piece| self.keep(piece))
    }

    fn keep(&mut self, piece: Option<Result<String>>) -> Option<Result<String>> {
        if let (Some(Ok(text)), Some(reply)) = (&piece, self.messages.last_mut()) {
            reply.content.push_str(text);
        }
        piece
    }
}

impl Iterator for Reply<'_, '_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        let piece = self.generation.next();
        self.keep(piece)
    }
}

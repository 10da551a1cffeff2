//! Tokens as text, a piece at a time: in whole characters, and up to any text that stops it.

use rushlight::Result;

use super::Text;

/// The tokens that are decoded again before new ones. Whether a token starts with a space can depend on those.
const CONTEXT: usize = 4;
/// If this many tokens in a row end within a character, they are given out as they are.
const MOST_WAITING: usize = 16;

pub(crate) struct Stream {
    /// Tokens whose text has been given out, and then those that wait for the rest of a character.
    ids: Vec<u32>,
    given: usize,
    stops: Vec<String>,
    /// Text that may be the start of one of those.
    held: String,
    pub is_stopped: bool,
}

impl Stream {
    pub fn new(before: &[u32], stops: &[String], text: &Text) -> Stream {
        let mut ids = before[before.len().saturating_sub(CONTEXT)..].to_vec();
        while text.decode(&ids).is_ok_and(|context| context.starts_with(char::REPLACEMENT_CHARACTER)) {
            ids.remove(0);
        }
        Stream { given: ids.len(), ids, stops: stops.to_vec(), held: String::new(), is_stopped: false }
    }

    /// The text that a token completes, which may be none.
    pub fn push(&mut self, id: u32, text: &Text) -> Result<String> {
        self.ids.push(id);
        let (old, all) = (text.decode(&self.ids[..self.given])?, text.decode(&self.ids)?);
        if all.ends_with(char::REPLACEMENT_CHARACTER) && self.ids.len() - self.given < MOST_WAITING {
            return Ok(String::new());
        }
        self.held.push_str(
            &all.strip_prefix(&old).map_or_else(|| text.decode(&self.ids[self.given..]), |new| Ok(new.into()))?,
        );
        self.ids.drain(..self.given);
        self.given = self.ids.len();

        if let Some(end) = self.stops.iter().filter_map(|stop| self.held.find(stop)).min() {
            self.held.truncate(end);
            self.is_stopped = true;
            return Ok(self.rest());
        }
        let may_stop = |&start: &usize| self.stops.iter().any(|stop| stop.starts_with(&self.held[start..]));
        let safe = self.held.char_indices().map(|(start, _)| start).find(may_stop).unwrap_or(self.held.len());
        Ok(self.held.drain(..safe).collect())
    }

    /// What was held back, at the end. A character that was never finished is dropped.
    pub fn rest(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

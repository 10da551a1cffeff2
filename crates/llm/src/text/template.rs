//! A model's chat template, which spells a conversation out as one text.

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value, context};
use rushlight::Result;

/// The steps that a template may take, and as many again for each message. It comes from a file, and might never end.
const FUEL: u64 = 20_000;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// Usually `system`, `user` or `assistant`.
    pub role: String,
    /// What is said.
    pub content: String,
}

impl Message {
    /// A message from `role`.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Message {
        Message { role: role.into(), content: content.into() }
    }
}

pub(super) struct Template {
    source: Option<String>,
    start_token: String,
    end_token: String,
}

impl Template {
    pub fn new(source: Option<String>, start_token: Option<String>, end_token: Option<String>) -> Template {
        // transformers has a tag of its own that marks replies, and changes no text.
        let source = source.map(|mut source| {
            for opening in ["{% ", "{%- "] {
                source = source.replace(&format!("{opening}generation "), &format!("{opening}if true "));
                source = source.replace(&format!("{opening}endgeneration "), &format!("{opening}endif "));
            }
            source
        });
        let source = source.filter(|source| !source.is_empty());
        Template { source, start_token: start_token.unwrap_or_default(), end_token: end_token.unwrap_or_default() }
    }

    pub fn render(&self, messages: &[Message], asks: bool) -> Result<String> {
        let source = self
            .source
            .as_ref()
            .ok_or_else(|| wrong!("the model has no chat template, so it can only complete a text"))?;
        let failed = |error: minijinja::Error| wrong!("the model's chat template failed: {error}");
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(failed)?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.set_fuel(Some(FUEL * (1 + messages.len() as u64)));
        let raise = |reason: String| Err::<Value, _>(minijinja::Error::new(ErrorKind::InvalidOperation, reason));
        environment.add_function("raise_exception", raise);
        let messages: Vec<Value> =
            messages.iter().map(|message| context! { role => &*message.role, content => &*message.content }).collect();
        let values = context! { messages, add_generation_prompt => asks, bos_token => &*self.start_token, eos_token => &*self.end_token };
        environment.render_str(source, values).map_err(failed)
    }
}

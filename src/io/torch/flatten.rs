//! Flattens a pickle's containers into names joined by dots.
//!
//! Tensors become entries, and numbers and strings metadata. Anything else is stepped over, and leaves a note of what it was
//! in the metadata. So does a container without tensors that would unfold too far, such as a long log.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::HOW_TO_CONVERT;
use super::pickle::{Object, Pickle, Value};
use super::tensors::{Rebuild, Storages};
use crate::error::Result;
use crate::io::archive::check_expansion;
use crate::io::dict::{Entry, StateDict};
use crate::io::source::Source;
use crate::io::{MAX_HEADER_BYTES, UNNAMED};

const MAX_DEPTH: usize = 32;
/// These bound the walk, in which a container counts each time that it is reached.
const MAX_NOTES: usize = 250_000;
const MAX_ITEMS: usize = 1 << 21;

pub(super) fn flatten(source: &Source, pickle: &Pickle<'_>, storages: &Storages<'_>) -> Result<StateDict> {
    let dict = StateDict { path: source.path.clone(), ..StateDict::new() };
    let footprints = FxHashMap::default();
    let mut walk = Walk {
        source,
        pickle,
        storages,
        footprints,
        dict,
        items: 0,
        name_bytes: 0,
        note_bytes: 0,
        first_skipped: None,
    };
    walk.visit(pickle.root, "", &mut Vec::new())?;
    if let Some(reason) = walk.first_skipped.filter(|_| walk.dict.entries.is_empty()) {
        return Err(source.fault(reason));
    }
    let stored = |entry: &Entry| if let Entry::Stored(stored) = entry { stored.bytes() } else { None };
    check_expansion(source, walk.dict.entries.values().filter_map(stored))?;
    Ok(walk.dict)
}

struct Walk<'p, 'a> {
    source: &'p Source,
    pickle: &'p Pickle<'a>,
    storages: &'p Storages<'p>,
    /// For each object that has been measured.
    footprints: FxHashMap<usize, Footprint>,
    dict: StateDict,
    items: usize,
    name_bytes: usize,
    note_bytes: usize,
    /// Why a file in which no tensor is found is refused.
    first_skipped: Option<String>,
}

/// What a value unfolds to.
#[derive(Clone, Copy)]
struct Footprint {
    items: usize,
    has_tensor: bool,
}

const LEAF: Footprint = Footprint { items: 1, has_tensor: false };

enum Contents<'p, 'a> {
    Tensor(Rebuild<'p, 'a>),
    /// A number, a string, or a list of them.
    Text,
    List(&'p [Value<'a>]),
    /// Keys and values, by turns.
    Dict(Cow<'p, [Value<'a>]>),
    Other,
}

impl<'p, 'a> Walk<'p, 'a> {
    fn contents(&self, value: Value<'a>) -> Contents<'p, 'a> {
        let pickle = self.pickle;
        if let Some(tensor) = Rebuild::of(pickle, value) {
            return Contents::Tensor(tensor);
        }
        match pickle.object(value) {
            _ if self.words(value).is_some_and(|words| words.iter().all(Value::is_plain)) => Contents::Text,
            Some(Object::List(items)) => Contents::List(items),
            Some(Object::Dict(items)) => Contents::Dict(items.into()),
            // Any kind of dict is filled in the same way.
            Some(Object::Call(call)) if !call.items.is_empty() => Contents::Dict(call.items[..].into()),
            Some(Object::Call(call)) => {
                match (pickle.global(call.function), pickle.list(call.arguments)) {
                    (Some(("collections", "OrderedDict")), Some(arguments)) => {
                        // Python 2 gives the items as a list of pairs.
                        let pairs = arguments.first().and_then(|&pairs| pickle.list(pairs)).unwrap_or_default();
                        let pairs = pairs.iter().filter_map(|&pair| pickle.list(pair).filter(|pair| pair.len() == 2));
                        Contents::Dict(pairs.flatten().copied().collect())
                    }
                    _ => Contents::Other,
                }
            }
            None if value.is_plain() => Contents::Text,
            Some(Object::Persistent(_) | Object::Set) | None => Contents::Other,
        }
    }

    /// The items of a list, or of a `torch.Size`.
    fn words(&self, value: Value<'a>) -> Option<&'p [Value<'a>]> {
        match self.pickle.call(value) {
            Some((function, &[sizes])) if self.pickle.global(function) == Some(("torch", "Size")) => {
                self.pickle.list(sizes)
            }
            _ => self.pickle.list(value),
        }
    }

    fn footprint(&mut self, value: Value<'a>, depth: usize) -> Footprint {
        let (Value::Object(place), true) = (value, depth <= MAX_DEPTH) else { return LEAF };
        if let Some(&known) = self.footprints.get(&place) {
            return known;
        }
        // This is what a circle finds when it comes back here.
        self.footprints.insert(place, LEAF);
        let mut footprint = LEAF;
        let (children, step): (Cow<'_, [Value<'a>]>, _) = match self.contents(value) {
            Contents::List(items) => (items.into(), 1),
            Contents::Dict(items) => (items, 2),
            other => {
                footprint.has_tensor = matches!(other, Contents::Tensor(_));
                (Cow::default(), 1)
            }
        };
        for &child in children.iter().skip(step - 1).step_by(step) {
            let Footprint { items, has_tensor } = self.footprint(child, depth + 1);
            footprint = Footprint {
                items: footprint.items.saturating_add(items),
                has_tensor: footprint.has_tensor || has_tensor,
            };
        }
        self.footprints.insert(place, footprint);
        footprint
    }

    /// `path` holds the containers that `value` lies in.
    fn visit(&mut self, value: Value<'a>, name: &str, path: &mut Vec<usize>) -> Result<()> {
        self.spend(1, name.len())?;
        let Footprint { items, has_tensor } = self.footprint(value, path.len());
        let place = if let Value::Object(place) = value { place } else { usize::MAX };
        if path.len() > MAX_DEPTH || path.contains(&place) {
            let reason = || format!("its containers are nested more than {MAX_DEPTH} deep, or in a circle");
            self.skip(name, "a container that is nested too deep", reason);
            return Ok(());
        }
        if !has_tensor && items > MAX_NOTES.saturating_sub(self.dict.metadata.len()) {
            let reason = || format!("its pickle unfolds too far: the limit is {MAX_NOTES} numbers and strings");
            self.skip(name, &format!("{items} items"), reason);
            return Ok(());
        }
        let child = |key: &str| if name.is_empty() { key.to_owned() } else { format!("{name}.{key}") };
        path.push(place);
        match self.contents(value) {
            Contents::Tensor(tensor) => self.tensor(if name.is_empty() { UNNAMED } else { name }, &tensor)?,
            Contents::Text => {
                let text = self.spell(value, (MAX_HEADER_BYTES as usize).saturating_sub(self.note_bytes));
                self.note(name, text.unwrap_or_else(|| "<too long>".into()));
            }
            Contents::List(items) => {
                for (index, &item) in items.iter().enumerate() {
                    self.visit(item, &child(&index.to_string()), path)?;
                }
            }
            Contents::Dict(items) => {
                for (index, pair) in items.chunks_exact(2).enumerate() {
                    let key = self.spell(pair[0], 1 << 16).unwrap_or_else(|| format!("<{index}>"));
                    self.visit(pair[1], &child(&key), path)?;
                }
            }
            Contents::Other => {
                let what = self.describe(value);
                let only = "only tensors, numbers, strings, lists and dicts are read";
                self.skip(name, &what, || format!("its pickle holds {what}, and {only}. {HOW_TO_CONVERT}"));
            }
        }
        path.pop();
        Ok(())
    }

    fn tensor(&mut self, name: &str, tensor: &Rebuild<'_, '_>) -> Result<()> {
        let wrong = |reason: &str| self.source.fault(format_args!("the tensor {name:?} {reason}"));
        let stored = tensor.stored(self.storages).map_err(|reason| wrong(&reason))?;
        if self.dict.entries.contains_key(name) {
            return Err(wrong("appears twice, once nested names are joined by dots"));
        }
        self.spend(0, 16 * stored.shape.len())?;
        self.dict.entries.insert(name.into(), Entry::Stored(Arc::new(stored)));
        Ok(())
    }

    fn skip(&mut self, name: &str, what: &str, reason: impl FnOnce() -> String) {
        self.first_skipped.get_or_insert_with(reason);
        self.note(name, format!("<{what}>"));
    }

    fn note(&mut self, name: &str, text: String) {
        self.note_bytes += text.len();
        if self.dict.metadata.len() < MAX_NOTES {
            self.dict.metadata.insert(name.into(), text);
        }
    }

    /// A number, a string or a list of them as text, unless that takes more than `room` bytes.
    fn spell(&self, value: Value<'a>, room: usize) -> Option<String> {
        let Some(words) = self.words(value) else { return value.spell(room) };
        let mut text = String::from("[");
        for (index, word) in words.iter().enumerate() {
            text += if index == 0 { "" } else { ", " };
            text += &word.spell(room.checked_sub(text.len())?)?;
        }
        Some(text + "]")
    }

    fn describe(&self, value: Value<'a>) -> String {
        let class = match self.pickle.object(value) {
            Some(Object::Call(call)) => call.function,
            Some(Object::Set) => return "a set".into(),
            Some(_) => return "a bare storage".into(),
            None => value,
        };
        match (self.pickle.global(class), class) {
            (Some((module, name)), _) => format!("{module:.100}.{name:.100}").escape_debug().to_string(),
            (None, Value::Object(_)) => "an object".into(),
            (None, _) => "bytes, or an integer of more than 128 bits".into(),
        }
    }

    fn spend(&mut self, items: usize, name_bytes: usize) -> Result<()> {
        (self.items, self.name_bytes) = (self.items + items, self.name_bytes + name_bytes);
        if self.items <= MAX_ITEMS && self.name_bytes as u64 <= MAX_HEADER_BYTES {
            return Ok(());
        }
        Err(self.source.fault(format_args!(
            "its pickle unfolds too far: the limits are {MAX_ITEMS} items, and {MAX_HEADER_BYTES} bytes of names"
        )))
    }
}

//! What `torch.save` writes: a zip archive of a pickle, and of the storages that its tensors are views of.

use std::io::Read;
use std::sync::Arc;

use super::archive::{Members, check_expansion};
use super::dict::{Entry, StateDict};
use super::pickle::{self, MAX_INSTRUCTIONS, Object, Problem, Value};
use super::source::{Region, Source};
use super::stored::{Kind, Stored};
use super::{MAX_HEADER_BYTES, UNNAMED};
use crate::dtype::DType;
use crate::error::{Error, Result};

pub(super) const HOW_TO_CONVERT: &str = "If you trust the file, convert it in Python: load it with \
    torch.load(path, weights_only=False), take its state dict, and write that with safetensors.torch.save_file or torch.save";

/// These bound the walk, in which a container counts each time that it is reached.
const MAX_DEPTH: usize = 32;
const MAX_ITEMS: usize = 250_000;
/// PyTorch's own limit.
const MAX_RANK: usize = 64;

const STORAGES: [(&str, Kind); 8] = [
    ("BoolStorage", Kind::Ours(DType::Bool)),
    ("ByteStorage", Kind::Ours(DType::U8)),
    ("IntStorage", Kind::Ours(DType::I32)),
    ("HalfStorage", Kind::Ours(DType::F16)),
    ("BFloat16Storage", Kind::Ours(DType::BF16)),
    ("FloatStorage", Kind::Ours(DType::F32)),
    ("LongStorage", Kind::I64),
    ("DoubleStorage", Kind::F64),
];
/// The other names in `torch` that a tensor can mention.
const OTHERS: &str = "Size CharStorage ShortStorage ComplexFloatStorage ComplexDoubleStorage uint16 uint32 uint64 \
    float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu";
const BUILDERS: &str =
    "_rebuild_tensor _rebuild_tensor_v2 _rebuild_tensor_v3 _rebuild_parameter _rebuild_parameter_with_state";

/// The folder of an archive that `member` shows to be PyTorch's.
pub(super) fn root(member: &str) -> Option<&str> {
    member.strip_suffix("data.pkl").filter(|root| root.is_empty() || root.ends_with('/'))
}

pub(super) fn read(source: &Source, members: &Members, root: &str) -> Result<StateDict> {
    let member = |name: &str| members.get(&format!("{root}{name}"));
    if member("constants.pkl").is_some() {
        return Err(source
            .fault("it is a TorchScript program: load it with torch.jit.load in Python, and save its state_dict()"));
    }
    let contents = |name| member(name).map_or(Ok(Vec::new()), |region| contents(name, region));
    let (bytes, big_endian) = (contents("data.pkl")?, contents("byteorder")? == b"big");

    let in_torch = STORAGES.iter().map(|(name, _)| *name).chain(OTHERS.split(' ')).map(|name| ("torch", name));
    let builders = BUILDERS.split(' ').map(|name| ("torch._utils", name));
    let globals: Vec<_> = in_torch.chain(builders).chain([("torch.storage", "UntypedStorage")]).collect();
    let pickle = pickle::parse(&bytes, &globals).map_err(|problem| explain(source, problem))?;

    let dict = StateDict { path: source.path.clone(), ..StateDict::new() };
    let storage = |key: &str| member(&format!("data/{key}")).cloned();
    let (objects, globals) = (&pickle.objects[..], &globals[..]);
    let mut walk = Walk { source, objects, globals, storage: &storage, big_endian, dict, items: 0, text_bytes: 0 };
    walk.visit(pickle.root, "", 0)?;
    let sizes = walk
        .dict
        .entries
        .values()
        .filter_map(|entry| if let Entry::Stored(stored) = entry { stored.bytes() } else { None });
    check_expansion(source, sizes)?;
    Ok(walk.dict)
}

fn contents(name: &str, region: &Region) -> Result<Vec<u8>> {
    if region.len > MAX_HEADER_BYTES {
        return Err(region
            .source
            .fault(format_args!("its {name} takes {} bytes, and the limit is {MAX_HEADER_BYTES}", region.len)));
    }
    let mut bytes = Vec::new();
    let read = region.verify().and_then(|()| region.reader(0)?.read_to_end(&mut bytes));
    read.map_err(|error| region.source.failure(format_args!("its {name} can't be read"), &error))?;
    Ok(bytes)
}

fn explain(source: &Source, problem: Problem) -> Error {
    source.fault(match problem {
        Problem::Damaged(how) => format!("its pickle is damaged: {how}"),
        Problem::TooLarge => format!("its pickle is too large: the limit is {MAX_INSTRUCTIONS} instructions"),
        Problem::Foreign(what) => {
            format!("its pickle holds {what}, and only tensors, numbers, strings, lists and dicts are read. {HOW_TO_CONVERT}")
        }
    })
}

/// Flattens a pickle's containers into names joined by dots.
struct Walk<'a> {
    source: &'a Source,
    objects: &'a [Object<'a>],
    globals: &'a [(&'a str, &'a str)],
    storage: &'a dyn Fn(&str) -> Option<Arc<Region>>,
    big_endian: bool,
    dict: StateDict,
    items: usize,
    text_bytes: u64,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, value: Value<'a>, name: &str, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(self
                .source
                .fault(format_args!("its containers are nested more than {MAX_DEPTH} deep, or in a circle")));
        }
        self.items += 1;
        self.spend(name.len())?;
        let child = |key: &str| if name.is_empty() { key.to_owned() } else { format!("{name}.{key}") };
        let Value::Object(place) = value else { return self.note(name, &[value], false) };
        match &self.objects[place] {
            Object::List(items) if items.iter().all(|item| !matches!(item, Value::Object(_))) => {
                self.note(name, items, true)
            }
            Object::List(items) => (0..)
                .zip(items)
                .try_for_each(|(index, &item): (usize, _)| self.visit(item, &child(&index.to_string()), depth + 1)),
            Object::Dict(items) => items.chunks_exact(2).try_for_each(|pair| {
                let key = self.spell(pair[0]).ok_or_else(|| self.foreign("a key that is not a string or a number"))?;
                self.visit(pair[1], &child(&key), depth + 1)
            }),
            &Object::Call(function, arguments) => match (self.globals[function].1, self.list(Value::Object(arguments)))
            {
                ("Size" | "_rebuild_parameter" | "_rebuild_parameter_with_state", Some(&[inner, ..])) => {
                    self.visit(inner, name, depth + 1)
                }
                (function, Some(arguments)) if function.starts_with("_rebuild_tensor") => {
                    self.tensor(if name.is_empty() { UNNAMED } else { name }, function.ends_with("v3"), arguments)
                }
                (function, _) => Err(self.foreign(&format!("a call of {function}"))),
            },
            Object::Persistent(_) => Err(self.foreign("a bare storage")),
        }
    }

    /// Makes metadata of a number or a string, or of a list of them.
    fn note(&mut self, name: &str, values: &[Value<'a>], is_list: bool) -> Result<()> {
        let mut text = String::new();
        for (index, &value) in values.iter().enumerate() {
            let word = self.spell(value).ok_or_else(|| self.foreign("a class, or an integer of more than 128 bits"))?;
            self.spend(word.len() + 2)?;
            text.extend([if index == 0 { "" } else { ", " }, &word]);
        }
        self.dict.metadata.insert(name.into(), if is_list { format!("[{text}]") } else { text });
        Ok(())
    }

    fn tensor(&mut self, name: &str, names_its_dtype: bool, arguments: &[Value<'a>]) -> Result<()> {
        let wrong = |reason: &str| self.source.fault(format_args!("the tensor {name:?} {reason}"));
        let (class, key, offset, shape, strides) =
            self.view(names_its_dtype, arguments).ok_or_else(|| wrong("is damaged: its description makes no sense"))?;
        // These mark a view that is still to be negated or conjugated.
        if let Some(&Value::Object(flags)) = arguments.get(6 + usize::from(names_its_dtype))
            && !matches!(&self.objects[flags], Object::Dict(flags) if flags.is_empty())
        {
            return Err(self.foreign("a negated or conjugated view"));
        }
        let region = (self.storage)(key).ok_or_else(|| wrong("has no storage in the archive"))?;
        let kind = STORAGES
            .into_iter()
            .find(|(known, _)| *known == class)
            .map_or_else(|| Kind::Lacking(class.into()), |(_, kind)| kind);
        // An empty view may start anywhere.
        let offset = if shape.contains(&0) { 0 } else { offset.saturating_mul(kind.size() as u64) };
        let stored = Stored { region, kind, big_endian: self.big_endian, shape, offset, strides: Some(strides) };
        if !stored.is_in_bounds() {
            return Err(wrong(&format!(
                "of shape {:?} goes past the {} bytes of its storage",
                stored.shape, stored.region.len
            )));
        }
        if self.dict.entries.contains_key(name) {
            return Err(wrong("appears twice, once nested names are joined by dots"));
        }
        self.spend(16 * stored.shape.len())?;
        self.dict.entries.insert(name.into(), Entry::Stored(Arc::new(stored)));
        Ok(())
    }

    /// A tensor's dtype, storage key, offset, shape and strides.
    #[expect(clippy::type_complexity)]
    fn view(
        &self,
        names_its_dtype: bool,
        arguments: &[Value<'a>],
    ) -> Option<(&'a str, &'a str, u64, Vec<usize>, Vec<u64>)> {
        let &[Value::Object(storage), offset, shape, strides, ..] = arguments else { return None };
        let Object::Persistent(id) = self.objects[storage] else { return None };
        let &[Value::Text("storage"), class, Value::Text(key), ..] = self.list(Value::Object(id))? else { return None };
        let Value::Global(class) = (if names_its_dtype { *arguments.get(6)? } else { class }) else { return None };
        let (shape, strides) = (self.list(shape)?, self.list(strides)?);
        if shape.len() != strides.len() || shape.len() > MAX_RANK {
            return None;
        }
        let shape = shape.iter().map(|size| size.integer()?.try_into().ok()).collect::<Option<_>>()?;
        let strides = strides.iter().map(|stride| stride.integer()?.try_into().ok()).collect::<Option<_>>()?;
        Some((self.globals.get(class)?.1, key, offset.integer()?.try_into().ok()?, shape, strides))
    }

    fn list(&self, value: Value<'a>) -> Option<&'a [Value<'a>]> {
        let Value::Object(place) = value else { return None };
        if let Object::List(items) = &self.objects[place] { Some(items) } else { None }
    }

    fn spell(&self, value: Value<'a>) -> Option<String> {
        match value {
            Value::None => Some("None".into()),
            Value::Bool(value) => Some(value.to_string()),
            Value::Int(..) => value.integer().map(|value| value.to_string()),
            Value::Float(value) => Some(format!("{value:?}")),
            Value::Text(text) => Some(text.into()),
            Value::Global(_) | Value::Object(_) => None,
        }
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.text_bytes += bytes as u64;
        if self.items <= MAX_ITEMS && self.text_bytes <= MAX_HEADER_BYTES {
            return Ok(());
        }
        Err(self.source.fault(format_args!(
            "its pickle unfolds too far: the limits are {MAX_ITEMS} items, and {MAX_HEADER_BYTES} bytes of names and values"
        )))
    }

    fn foreign(&self, what: &str) -> Error {
        explain(self.source, Problem::Foreign(what.into()))
    }
}

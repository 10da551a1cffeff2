//! Recognises the calls with which a pickle rebuilds a tensor, and finds the tensor's elements.

use std::sync::Arc;

use super::pickle::{Object, Pickle, Value};
use crate::dtype::DType;
use crate::io::kind::{Foreign, Kind};
use crate::io::source::Region;
use crate::io::stored::Stored;

/// PyTorch's own limit.
const MAX_RANK: usize = 64;

/// The newer dtypes have no class of storage, and a tensor names them itself.
const STORAGES: [(&str, Kind); 18] = [
    ("BoolStorage", Kind::Ours(DType::Bool)),
    ("ByteStorage", Kind::Ours(DType::U8)),
    ("IntStorage", Kind::Ours(DType::I32)),
    ("HalfStorage", Kind::Ours(DType::F16)),
    ("BFloat16Storage", Kind::Ours(DType::BF16)),
    ("FloatStorage", Kind::Ours(DType::F32)),
    ("CharStorage", Kind::Ours(DType::I8)),
    ("LongStorage", Kind::Ours(DType::I64)),
    ("DoubleStorage", Kind::Foreign(Foreign::F64)),
    ("ShortStorage", Kind::Foreign(Foreign::I16)),
    ("uint16", Kind::Foreign(Foreign::U16)),
    ("uint32", Kind::Foreign(Foreign::U32)),
    ("uint64", Kind::Foreign(Foreign::U64)),
    ("float8_e4m3fn", Kind::Foreign(Foreign::E4M3)),
    ("float8_e4m3fnuz", Kind::Foreign(Foreign::E4M3Uz)),
    ("float8_e5m2", Kind::Foreign(Foreign::E5M2)),
    ("float8_e5m2fnuz", Kind::Foreign(Foreign::E5M2Uz)),
    ("float8_e8m0fnu", Kind::Foreign(Foreign::E8M0)),
];

/// A file's storages, by their keys.
pub(super) struct Storages<'a> {
    pub region: &'a dyn Fn(&str) -> Option<Arc<Region>>,
    pub big_endian: bool,
}

/// How a pickle names a storage.
pub(super) struct StorageId<'a> {
    pub class: &'a str,
    pub key: &'a str,
    /// Before PyTorch 0.4, a storage could be a part of another, from this element on.
    start: u64,
}

/// The arguments of a call that rebuilds a tensor.
pub(super) struct Rebuild<'p, 'a> {
    pickle: &'p Pickle<'a>,
    arguments: &'p [Value<'a>],
    names_its_dtype: bool,
}

fn kind(class: &str) -> Kind {
    STORAGES
        .into_iter()
        .find(|(known, _)| *known == class)
        .map_or_else(|| Kind::Lacking(class.into()), |(_, kind)| kind)
}

pub(super) fn element_bytes(class: &str) -> Option<u64> {
    match class {
        "UntypedStorage" | "QInt8Storage" | "QUInt8Storage" => Some(1),
        "QInt32Storage" => Some(4),
        "ComplexFloatStorage" => Some(8),
        "ComplexDoubleStorage" => Some(16),
        _ => Some(kind(class).size() as u64).filter(|&bytes| bytes > 0),
    }
}

impl<'a> StorageId<'a> {
    pub fn of(pickle: &Pickle<'a>, id: Value<'a>) -> Option<StorageId<'a>> {
        let &[Value::Text("storage"), class, Value::Text(key), ref rest @ ..] = pickle.list(id)? else { return None };
        let start = match rest.get(2).and_then(|&part| pickle.list(part)) {
            Some([_, start, _]) => start.integer()?.try_into().ok()?,
            _ => 0,
        };
        Some(StorageId { class: pickle.global(class)?.1, key, start })
    }
}

impl<'p, 'a> Rebuild<'p, 'a> {
    /// `None` for anything but a dense tensor, or a parameter or a subclass that wraps one.
    pub fn of(pickle: &'p Pickle<'a>, value: Value<'a>) -> Option<Self> {
        let (mut function, mut arguments) = pickle.call(value)?;
        // A parameter may wrap a subclass, and no file nests them deeper.
        for _ in 0..4 {
            (function, arguments) = match (pickle.global(function)?, arguments) {
                (("torch._utils", name @ ("_rebuild_tensor" | "_rebuild_tensor_v2" | "_rebuild_tensor_v3")), _) => {
                    let names_its_dtype = name.ends_with("v3");
                    // These flags mark a view that is still to be negated or conjugated.
                    let flags = arguments.get(6 + usize::from(names_its_dtype)).and_then(|&flags| pickle.object(flags));
                    let is_plain = flags.is_none_or(|flags| matches!(flags, Object::Dict(set) if set.is_empty()));
                    return is_plain.then_some(Rebuild { pickle, arguments, names_its_dtype });
                }
                (("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state"), &[inner, ..])
                | (("torch.nn.parameter", "Parameter"), &[inner, ..]) => pickle.call(inner)?,
                (("torch._tensor", "_rebuild_from_type" | "_rebuild_from_type_v2"), &[inner, _, arguments, ..]) => {
                    (inner, pickle.list(arguments)?)
                }
                _ => return None,
            };
        }
        None
    }

    /// The error is what is wrong with the tensor.
    pub fn stored(&self, storages: &Storages<'_>) -> Result<Stored, String> {
        let senseless = || "is damaged: its description makes no sense".to_owned();
        let &[storage, offset, shape, strides, ..] = self.arguments else { return Err(senseless()) };
        let (id, class) = self.storage(storage).ok_or_else(senseless)?;
        let (shape, strides): (Vec<usize>, Vec<u64>) =
            self.sizes(shape).zip(self.sizes(strides)).ok_or_else(senseless)?;
        let offset = offset.integer().and_then(|offset| u64::try_from(offset).ok());
        let offset = offset.filter(|_| shape.len() == strides.len()).ok_or_else(senseless)?;

        let (region, kind) = ((storages.region)(id.key).ok_or("has no storage in the file")?, kind(class));
        // An empty view may start anywhere.
        let offset =
            if shape.contains(&0) { 0 } else { offset.saturating_add(id.start).saturating_mul(kind.size() as u64) };
        let stored = Stored { region, kind, big_endian: storages.big_endian, shape, offset, strides: Some(strides) };
        if !stored.is_in_bounds() {
            return Err(format!(
                "of shape {:?} goes past the {} bytes of its storage",
                stored.shape, stored.region.len
            ));
        }
        Ok(stored)
    }

    /// With the name of the elements' type.
    fn storage(&self, storage: Value<'a>) -> Option<(StorageId<'a>, &'a str)> {
        let Object::Persistent(id) = *self.pickle.object(storage)? else { return None };
        let id = StorageId::of(self.pickle, id)?;
        let class = if self.names_its_dtype { self.pickle.global(*self.arguments.get(6)?)?.1 } else { id.class };
        Some((id, class))
    }

    fn sizes<T: TryFrom<i128>>(&self, list: Value<'a>) -> Option<Vec<T>> {
        let list = self.pickle.list(list).filter(|list| list.len() <= MAX_RANK)?;
        list.iter().map(|size| size.integer()?.try_into().ok()).collect()
    }
}

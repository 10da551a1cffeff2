//! The format of PyTorch before 1.6.
//!
//! Five pickles follow one another: a magic number, a version, facts about the machine, the saved object, and the keys of
//! its storages. Then comes each storage, as a count of elements and the elements, both little-endian.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::pickle::{self, Object, Pickle, Problem, Value};
use super::tensors::{StorageId, Storages, element_bytes};
use super::{MAX_PICKLE_BYTES, explain, flatten};
use crate::error::Result;
use crate::io::dict::StateDict;
use crate::io::source::{Packing, Region, Source};

const MAGIC: i128 = 0x1950_a86a_20f9_469c_fc6c;

pub(in crate::io) fn is_at(mut start: &[u8]) -> bool {
    pickle::parse(&mut start).is_ok_and(|first| first.root.integer() == Some(MAGIC))
}

pub(in crate::io) fn read(source: &Arc<Source>) -> Result<StateDict> {
    // Nothing tells how long the pickles are, and the storages after them may take gigabytes.
    let mut wanted = 1 << 20;
    loop {
        let bytes = source.read(0, wanted)?;
        let mut rest = &bytes[..];
        match pickles(&mut rest) {
            Ok((saved, keys)) => {
                let regions = regions(source, &saved, &keys, (bytes.len() - rest.len()) as u64)?;
                let region = |key: &str| regions.get(key).cloned();
                return flatten::flatten(source, &saved, &Storages { region: &region, big_endian: false });
            }
            Err(Problem::Truncated) if wanted < source.len.min(MAX_PICKLE_BYTES) => wanted *= 4,
            Err(Problem::Truncated) if wanted < source.len => {
                return Err(
                    source.fault(format_args!("its pickle takes more than the limit of {MAX_PICKLE_BYTES} bytes"))
                );
            }
            Err(problem) => return Err(explain(source, problem)),
        }
    }
}

/// The saved object and the keys.
fn pickles<'a>(rest: &mut &'a [u8]) -> Result<(Pickle<'a>, Pickle<'a>), Problem> {
    for _ in 0..3 {
        pickle::parse(rest)?;
    }
    Ok((pickle::parse(rest)?, pickle::parse(rest)?))
}

/// Where each storage lies. The first starts at `position`.
fn regions<'a>(
    source: &Arc<Source>,
    saved: &Pickle<'a>,
    keys: &Pickle<'a>,
    mut position: u64,
) -> Result<FxHashMap<&'a str, Arc<Region>>> {
    // A storage inside an object that is stepped over takes up its place all the same.
    let mut classes = FxHashMap::default();
    for object in &saved.objects {
        if let Object::Persistent(id) = *object {
            classes.extend(StorageId::of(saved, id).map(|id| (id.key, id.class)));
        }
    }
    let damaged = || source.fault("it is damaged: its list of storages doesn't fit its tensors");
    let mut regions = FxHashMap::default();
    for key in keys.list(keys.root).ok_or_else(damaged)? {
        let Value::Text(key) = *key else { return Err(damaged()) };
        let class = classes.get(key).ok_or_else(damaged)?;
        let unknown = || source.fault(format_args!("it holds a storage of the unknown class {class:?}"));
        let truncated =
            || source.fault(format_args!("it is truncated or damaged: its storage {key:?} goes past its end"));
        let count = u64::from_le_bytes(source.read(position, 8)?.try_into().map_err(|_| truncated())?);
        let bytes = count.saturating_mul(element_bytes(class).ok_or_else(unknown)?);
        regions.insert(key, Region::new(source, position + 8, bytes, Packing::default()).ok_or_else(truncated)?);
        position += 8 + bytes;
    }
    Ok(regions)
}

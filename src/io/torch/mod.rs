//! What `torch.save` writes: a pickle, and the storages that its tensors are views of.
//!
//! Since PyTorch 1.6 they are members of a zip archive. Before that they followed one another (`legacy.rs`).

mod flatten;
pub(super) mod legacy;
mod pickle;
mod tensors;

use std::io::Read;

use self::pickle::{MAX_INSTRUCTIONS, Problem};
use super::MAX_HEADER_BYTES;
use super::archive::Members;
use super::dict::StateDict;
use super::source::{Region, Source};
use crate::error::{Error, Result};

pub(super) const HOW_TO_CONVERT: &str = "If you trust the file, convert it in Python: load it with \
    torch.load(path, weights_only=False), take its state dict, and write that with safetensors.torch.save_file or torch.save";

/// Logs and NumPy arrays lie in the pickle itself.
const MAX_PICKLE_BYTES: u64 = 256 << 20;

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
    let pickle = pickle::parse(&mut &bytes[..]).map_err(|problem| explain(source, problem))?;
    let region = |key: &str| member(&format!("data/{key}")).cloned();
    flatten::flatten(source, &pickle, &tensors::Storages { region: &region, big_endian })
}

fn contents(name: &str, region: &Region) -> Result<Vec<u8>> {
    // A small file may not expand to a large pickle.
    let limit = region.source.len.clamp(MAX_HEADER_BYTES, MAX_PICKLE_BYTES);
    if region.len > limit {
        return Err(region
            .source
            .fault(format_args!("its {name} takes {} bytes, and the limit is {limit}", region.len)));
    }
    let mut bytes = Vec::new();
    let read = region.verify().and_then(|()| region.reader(0)?.read_to_end(&mut bytes));
    read.map_err(|error| region.source.failure(format_args!("its {name} can't be read"), &error))?;
    Ok(bytes)
}

fn explain(source: &Source, problem: Problem) -> Error {
    source.fault(match problem {
        Problem::Truncated => "its pickle is damaged: it ends too soon".into(),
        Problem::Damaged(how) => format!("its pickle is damaged: {how}"),
        Problem::TooLarge => format!("its pickle is too large: the limit is {MAX_INSTRUCTIONS} instructions"),
        Problem::Unknown(code) => {
            format!("its pickle holds the instruction {code:#04x}, which is not read. {HOW_TO_CONVERT}")
        }
    })
}

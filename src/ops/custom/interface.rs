//! Reads from a user's WGSL what it must be given.

use naga::valid::{Capabilities, ValidationFlags, Validator};
use naga::{AddressSpace, Handle, Module, ScalarKind, ShaderStage, StorageAccess, Type, TypeInner};

use crate::disk::stable_hash;
use crate::dtype::{DType, Scalar};
use crate::error::{Result, ensure, invalid};
use crate::graph::Wgsl;

const MAX_WORDS: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Interface {
    /// From binding 1 on.
    pub buffers: Vec<Declared>,
    /// The uniform's numbers in order, each with its word.
    pub scalars: Vec<(usize, ScalarKind)>,
}

#[derive(Debug)]
pub(super) struct Declared {
    pub name: String,
    pub least_bytes: usize,
    /// The dtype that its type stands for, unless that is words or structs.
    pub dtype: Option<DType>,
}

pub(super) fn parse(name: &'static str, text: &str) -> Result<(Wgsl, Interface)> {
    // Browsers need this line, and naga refuses it.
    let text = text.trim_start_matches('\u{feff}').replace("enable subgroups;", "");
    let mistake = |message: String| invalid!("the WGSL has a mistake\n{}", message.trim_end());
    let module =
        naga::front::wgsl::parse_str(&text).map_err(|error| mistake(error.emit_to_string_with_path(&text, name)))?;
    let mut validator = Validator::new(ValidationFlags::all(), Capabilities::all());
    validator.validate(&module).map_err(|error| mistake(error.emit_to_string_with_path(&text, name)))?;
    let entry = module.entry_points.iter().find(|entry| entry.name == "main" && entry.stage == ShaderStage::Compute);
    let entry = entry.ok_or_else(|| invalid!("the WGSL needs a @compute entry point named main"))?;

    let mut resources: Vec<_> = module.global_variables.iter().filter_map(|(_, v)| Some((v.binding?, v))).collect();
    resources.sort_by_key(|(place, _)| (place.group, place.binding));
    let (mut interface, mut writable, mut words) = (Interface::default(), Vec::new(), 0);
    for (place, variable) in resources {
        let name = variable.name.clone().unwrap_or_default();
        let (next, bytes) = (writable.len() + 1, module.types[variable.ty].inner.size(module.to_ctx()) as usize);
        match (place.group, place.binding as usize, variable.space) {
            (0, 0, AddressSpace::Uniform) if words == 0 => {
                words = bytes.div_ceil(4);
                let is_plain = words <= MAX_WORDS && numbers(&module, variable.ty, 0, &mut interface.scalars).is_some();
                ensure!(
                    is_plain,
                    "the uniform {name} must be f32, i32 or u32, or up to {MAX_WORDS} in vectors and structs"
                );
            }
            (0, binding, AddressSpace::Storage { access }) if binding == next => {
                writable.push(access.contains(StorageAccess::STORE));
                interface.buffers.push(Declared { name, least_bytes: bytes, dtype: dtype(&module, variable.ty) });
            }
            (group, binding, _) => {
                return Err(invalid!(
                    "{name} is at @group({group}) @binding({binding}), and group 0 must have an optional uniform at \
                     binding 0, then storage buffers from binding 1 on without gaps"
                ));
            }
        }
    }
    ensure!(writable.contains(&true), "the WGSL declares no read_write buffer, so it has no result");
    let invocations = entry.workgroup_size.iter().map(|&size| u64::from(size)).product();
    let digest = stable_hash(&[name.as_bytes(), text.as_bytes()]);
    Ok((Wgsl { name, text, digest, writable, words, invocations }, interface))
}

fn numbers(module: &Module, ty: Handle<Type>, word: usize, found: &mut Vec<(usize, ScalarKind)>) -> Option<()> {
    let (count, scalar) = match &module.types[ty].inner {
        TypeInner::Scalar(scalar) => (1, scalar),
        TypeInner::Vector { size, scalar } => (*size as usize, scalar),
        TypeInner::Struct { members, .. } => {
            return members
                .iter()
                .try_for_each(|member| numbers(module, member.ty, word + member.offset as usize / 4, found));
        }
        _ => return None,
    };
    (scalar.width == 4).then(|| found.extend((word..word + count).map(|word| (word, scalar.kind))))
}

fn dtype(module: &Module, ty: Handle<Type>) -> Option<DType> {
    match module.types[ty].inner {
        TypeInner::Array { base, .. } => dtype(module, base),
        ref inner => match inner.scalar()? {
            naga::Scalar::F32 => Some(DType::F32),
            naga::Scalar::F16 => Some(DType::F16),
            naga::Scalar::I32 => Some(DType::I32),
            _ => None,
        },
    }
}

/// The bits of `value` as the type that is declared for it.
pub(super) fn word(value: Scalar, kind: ScalarKind) -> Result<u32> {
    let number = value.to_f64();
    let (name, bits) = match kind {
        ScalarKind::Float => return Ok((number as f32).to_bits()),
        ScalarKind::Sint => ("i32", value.bits(DType::I32).map(|bits| bits as u32)),
        _ => ("u32", (0.0..=u32::MAX.into()).contains(&number).then_some(number as u32)),
    };
    bits.filter(|_| number.fract() == 0.0).ok_or_else(|| invalid!("the scalar {value} doesn't fit in {name}"))
}

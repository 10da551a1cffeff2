//! Translates a WGSL compute shader into CUDA C++, through naga's IR.
//!
//! Each expression becomes a constant of its own, and vector arithmetic is written out by component, so the C++ needs
//! no operator overloads and is quick to compile. A WGSL pointer becomes the text of an lvalue. Module variables belong
//! to the kernel, which hands each function those that it uses: once all is inlined, private ones are registers.
//!
//! This folder depends on nothing else in the crate, so that tests can build it alone.

mod expression;
mod function;
mod kernel;
mod math;
mod statement;
mod subgroup;
mod types;

use wgpu::naga::back::pipeline_constants::process_overrides;
use wgpu::naga::compact::{KeepUnused, compact};
use wgpu::naga::proc::Layouter;
use wgpu::naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use wgpu::naga::{self, Module, ShaderStage};

/// The invocations in a subgroup.
pub(crate) const WARP: u32 = 32;

/// A kernel in CUDA C++.
///
/// Its parameters are the uniform at binding 0 by value, if it uses one, and then for each of `bindings` an address
/// and a `u32` size in bytes.
pub(crate) struct Translation {
    pub code: String,
    /// The name of its `__global__` function.
    pub symbol: String,
    pub block: [u32; 3],
    /// The size of the uniform at binding 0, or 0.
    pub argument_bytes: usize,
    pub bindings: Vec<u32>,
}

/// Why a shader has no translation.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the shader is not valid WGSL: {0}")]
    Invalid(String),
    #[error("the CUDA back end can't translate {0}")]
    Unsupported(String),
}

type Result<T> = std::result::Result<T, Refusal>;

/// What the parts of the translator share.
struct Unit<'a> {
    module: &'a Module,
    info: &'a ModuleInfo,
    layouts: Layouter,
    trusted: bool,
    /// Whether the shader's `f16` stands for `bf16`.
    bfloat: bool,
}

/// Translates the compute entry point `main`, and names the kernel after `name`.
///
/// A `trusted` shader promises to index within bounds, to divide no integer by zero, to write workgroup memory before
/// it reads it, and to call subgroup operations with all of a subgroup. Any other is guarded as WGSL requires.
///
/// WGSL has neither `bf16` nor TF32, so a trusted shader has two conventions. If it has a constant named `F16_IS_BF16`,
/// every `f16` in it is a `bf16`. And its cooperative matrices round `f32` factors to TF32.
pub(crate) fn translate(name: &str, source: &str, trusted: bool) -> Result<Translation> {
    let mut module =
        naga::front::wgsl::parse_str(source).map_err(|error| Refusal::Invalid(error.emit_to_string(source)))?;
    module.entry_points.retain(|entry| entry.name == "main" && entry.stage == ShaderStage::Compute);
    if module.entry_points.is_empty() {
        return unsupported("a shader without a compute entry point named main");
    }
    let is_marker = |constant: &naga::Constant| constant.name.as_deref() == Some("F16_IS_BF16");
    let bfloat = trusted && module.constants.iter().any(|(_, constant)| is_marker(constant));
    let validate = |module: &Module| {
        let mut validator = Validator::new(ValidationFlags::all(), Capabilities::all());
        validator.validate(module).map_err(|error| Refusal::Invalid(error.emit_to_string(source)))
    };
    // Compaction counts on a valid module.
    validate(&module)?;
    compact(&mut module, KeepUnused::No);
    let info = validate(&module)?;
    let (module, info) =
        process_overrides(&module, &info, Some((ShaderStage::Compute, "main")), &Default::default())
            .map_err(|error| Refusal::Unsupported(format!("an override without a usable default: {error}")))?;
    let mut layouts = Layouter::default();
    layouts.update(module.to_ctx()).map_err(|error| Refusal::Invalid(error.to_string()))?;
    let unit = Unit { module: &module, info: &info, layouts, trusted, bfloat };

    let mut code = unit.declarations()?;
    for (handle, function) in module.functions.iter() {
        code += &unit.function(&unit.function_name(handle), function, &info[handle])?;
    }
    code += &unit.function("entry", &module.entry_points[0].function, info.get_entry_point(0))?;
    let mut kernel = unit.kernel(identifier("rushlight", Some(name)))?;
    kernel.code = prelude(&code, trusted) + if bfloat { include_str!("bfloat.cuh") } else { "" } + &code + &kernel.code;
    Ok(kernel)
}

/// The parts of the prelude that `code` needs.
fn prelude(code: &str, trusted: bool) -> String {
    let mut text = format!("#define TRUSTED {}\n{}", u8::from(trusted), include_str!("prelude.cuh"));
    for (sign, part) in [
        ("builtin::", include_str!("builtins.cuh")),
        ("subgroup::", include_str!("subgroups.cuh")),
        ("tensor::", include_str!("matrices.cuh")),
    ] {
        if code.contains(sign) {
            text += part;
        }
    }
    text
}

/// A C++ name that `prefix` makes unique, and that recalls the WGSL one.
fn identifier(prefix: &str, name: Option<&str>) -> String {
    let words = name.unwrap_or_default().split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.fold(prefix.to_owned(), |text, word| text + "_" + word)
}

fn unsupported<T>(construct: impl Into<String>) -> Result<T> {
    Err(Refusal::Unsupported(construct.into()))
}

/// Refuses a piece of IR by the name of its variant.
fn unknown<T>(kind: &str, piece: &impl std::fmt::Debug) -> Result<T> {
    let name: String = format!("{piece:?}").chars().take_while(char::is_ascii_alphanumeric).collect();
    unsupported(format!("the {kind} {name}"))
}

/// The texts that `each` gives for `0..count`.
fn texts(count: u32, each: impl FnMut(u32) -> Result<String>) -> Result<Vec<String>> {
    (0..count).map(each).collect()
}

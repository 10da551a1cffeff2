//! Brings a file's tensors to the device, one at a time.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use rushlight::{DType, Device, Error, Result, Tensor};

use crate::element::Element;
use crate::file::proto::TensorProto;
use crate::file::{Externals, Source, Stored};
use crate::graph::roles::{self, Role};
use crate::graph::tidy::tidy;
use crate::host::{Host, numel};
use crate::model::{Definition, Model, Weight};
use crate::outline::Parsed;

/// Loads a model with options. See [`Model::loader`].
#[derive(Clone, Default)]
#[must_use]
pub struct Loader<'a> {
    precision: Option<DType>,
    external: HashMap<String, &'a [u8]>,
}

impl<'a> Loader<'a> {
    /// With `F16` or `BF16`, products, convolutions and attention run in that dtype, as under `autocast`, and their
    /// weights are held in it. Inputs and outputs keep the file's dtypes. `device.fast_half()` tells which is faster.
    ///
    /// A model that takes or gives doubles loads only if this is set, and they are then `F32`.
    pub fn precision(self, dtype: DType) -> Self {
        Loader { precision: Some(dtype), ..self }
    }

    /// The contents of a file of weights, by the name that the model has for it. A model from bytes has no folder to look in.
    pub fn external_data(mut self, name: &str, bytes: &'a [u8]) -> Self {
        self.external.insert(name.into(), bytes);
        self
    }

    /// Loads the file at `path`.
    pub fn load(&self, path: impl AsRef<Path>, device: &Device) -> Result<Model> {
        self.build(Source::open(path.as_ref())?, device)
    }

    /// Loads a file's contents.
    pub fn load_bytes(&self, bytes: &[u8], device: &Device) -> Result<Model> {
        self.build(Source::of_bytes(bytes), device)
    }

    fn build(&self, mut source: Source<'_>, device: &Device) -> Result<Model> {
        ensure!(self.precision.is_none_or(DType::is_float), "a precision must be f32, f16 or bf16");
        let mut externals = Externals::new(source.path.as_deref(), &self.external);
        let Parsed { mut proto, mut stored, lowered, outline } =
            Parsed::new(&mut source, &mut externals, self.precision.is_some())?;
        if !outline.unsupported.is_empty() {
            let mut list = String::from_iter(outline.unsupported.iter().map(|lacking| format!("\n  {lacking}")));
            if outline.unsupported.iter().any(|lacking| lacking.what.contains("com.microsoft")) {
                list += "\n  ONNX Runtime's tools write com.microsoft's ops: try the model as it was exported, or quantized as QDQ";
            }
            return Err(Error::file(
                source.path.as_deref(),
                ErrorKind::Unsupported,
                format!("it needs what is not supported:{list}"),
            ));
        }

        let assigned = roles::assign(&lowered, &stored);
        let (mut program, mut weights, mut names) = (lowered.program, Vec::new(), HashSet::new());
        let roles: HashMap<usize, _> =
            program.stored.iter().zip(assigned).map(|(&(slot, id), role)| (id, (slot, role))).collect();
        for tensor in proto.tensors() {
            let stored = &mut stored[tensor.id];
            let (Ok(element), bytes) = (stored.element, stored.read(&mut source, &mut externals)?) else { continue };
            let Some((slot, assigned)) = roles.get(&tensor.id).filter(|(_, assigned)| assigned.role != Role::Host)
            else {
                if let Some((slot, _)) = roles.get(&tensor.id) {
                    let numbers = element.decode(&bytes).take(numel(&stored.shape));
                    program.constants[*slot] = Host::new(element, &stored.shape, numbers).into();
                }
                tensor.fields.raw_data = Some(bytes);
                continue;
            };
            let is_fixed = || is_mask(element, &bytes) || assigned.may_be_filler && is_filler(element, &bytes);
            let role = if assigned.role == Role::Parameter && is_fixed() { Role::Buffer } else { assigned.role };
            let mut value = upload(stored, element, bytes, device).map_err(|error| match error {
                Error::InvalidArgument { reason, .. } => {
                    source.fault(format_args!("the tensor {:?} can't be loaded: {reason}", stored.name))
                }
                error => error,
            })?;
            if let Some(half) =
                self.precision.filter(|dtype| dtype.size() == 2 && role == Role::Parameter && assigned.may_be_half)
            {
                value = value.to_dtype(half)?;
            }
            // Two subgraphs may each have a tensor of one name.
            let is_new = role == Role::Constant || names.insert(stored.name.clone());
            let name = if is_new { stored.name.clone() } else { format!("{}#{}", stored.name, tensor.id) };
            let tensor_id = tensor.id;
            weights.push(Weight {
                name,
                role,
                slot: *slot,
                tensor_id,
                tensor: value.requires_grad_(role == Role::Parameter)?,
            });
        }
        tidy(&mut program);
        let precision = Tensor::zeros([0], (device, self.precision.unwrap_or(DType::F32)))?;
        Ok(Model { definition: Arc::new(Definition { program, outline, proto }), weights, precision })
    }
}

fn upload(stored: &Stored, element: Element, bytes: Vec<u8>, device: &Device) -> Result<Tensor> {
    let bytes = element.recode(bytes, numel(&stored.shape), Element::of_dtype(element.dtype()));
    Tensor::from_bytes(&bytes, &stored.shape, (device, element.dtype()))
}

/// Whether it is all ones or all zeros. An exporter gives those to a norm that has no weight or no bias.
fn is_filler(element: Element, bytes: &[u8]) -> bool {
    [0.0, 1.0].iter().any(|&value| element.decode(bytes).all(|number| number.float() == value))
}

/// Whether it holds minus infinity or the least float. An exporter folds an attention mask into such an initializer.
fn is_mask(element: Element, bytes: &[u8]) -> bool {
    match element {
        Element::F32 => bytes.as_chunks().0.iter().any(|&word| f32::from_le_bytes(word) <= f32::MIN),
        Element::F16 => {
            bytes.as_chunks().0.iter().any(|&word| rushlight::f16::from_le_bytes(word) <= rushlight::f16::MIN)
        }
        Element::BF16 => {
            bytes.as_chunks().0.iter().any(|&word| rushlight::bf16::from_le_bytes(word) <= rushlight::bf16::MIN)
        }
        _ => element.decode(bytes).any(|number| number.float() <= f32::MIN.into()),
    }
}

/// Loads a file that holds one tensor, such as `input_0.pb` of ONNX's test layout. It gives the tensor's name too.
pub fn load_tensor(path: impl AsRef<Path>, device: &Device) -> Result<(String, Tensor)> {
    lone_tensor(Source::open(path.as_ref())?, device)
}

/// [`load_tensor`], for a file's contents.
pub fn load_tensor_bytes(bytes: &[u8], device: &Device) -> Result<(String, Tensor)> {
    lone_tensor(Source::of_bytes(bytes), device)
}

fn lone_tensor(mut source: Source<'_>, device: &Device) -> Result<(String, Tensor)> {
    let given = HashMap::new();
    let mut externals = Externals::new(source.path.as_deref(), &given);
    let mut proto: TensorProto = source.decode("an ONNX tensor")?;
    let mut stored = Stored::new(&mut proto, &source, &mut externals)?;
    let lacking = |code| {
        source.fault(format_args!("it is not a tensor of a supported type: its type is {}", Element::name(code)))
    };
    let element = stored.element.map_err(lacking)?;
    let bytes = stored.read(&mut source, &mut externals)?;
    Ok((stored.name.clone(), upload(&stored, element, bytes, device)?))
}

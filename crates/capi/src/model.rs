//! Models: layers that run one after another.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::sync::Arc;

use parking_lot::RwLock;
use rushlight::prelude::*;

use crate::boundary::{call, make, text};
use crate::device::{self, RlDevice};
use crate::handles::{self, Handle, get};
use crate::ops::{RlUnary, unary};
use crate::status::{self, Failure, RlStatus};
use crate::tensor::RlTensor;

/// Layers that run one after another. Its tensors have the names of PyTorch's `nn.Sequential`, such as `0.weight`.
pub struct RlModel;

impl Handle for RlModel {
    type Object = Arc<Model>;
    const KIND: &str = "model";
}

pub(crate) struct Model {
    pub layers: RwLock<Sequential>,
    device: Device,
}

fn add<L: Layer>(function: &str, model: *const RlModel, layer: impl FnOnce(&Device) -> status::Result<L>) -> RlStatus {
    call(function, || {
        let model = get(model)?;
        let (layer, mut layers) = (layer(&model.device)?, model.layers.write());
        *layers = std::mem::take(&mut *layers).push(layer);
        Ok(())
    })
}

/// A model without layers, in training mode.
#[unsafe(no_mangle)]
pub extern "C" fn rl_model_new(device: *const RlDevice, out: Option<&mut MaybeUninit<*mut RlModel>>) -> RlStatus {
    make("rl_model_new", out, || Ok(Arc::new(Model { layers: RwLock::default(), device: device::get(device)? })))
}

/// Frees the handle, which may be null.
#[unsafe(no_mangle)]
pub extern "C" fn rl_model_free(model: *mut RlModel) -> RlStatus {
    handles::free("rl_model_free", model)
}

/// Adds a fully connected layer with a bias.
#[unsafe(no_mangle)]
pub extern "C" fn rl_model_add_linear(model: *const RlModel, inputs: usize, outputs: usize) -> RlStatus {
    add("rl_model_add_linear", model, |device| Ok(Linear::new(inputs, outputs, device)?))
}

/// Adds a convolution with a square kernel and a bias, for `[batch, channels, height, width]`.
#[unsafe(no_mangle)]
pub extern "C" fn rl_model_add_conv2d(
    model: *const RlModel,
    inputs: usize,
    outputs: usize,
    kernel_size: usize,
    stride: usize,
    padding: usize,
) -> RlStatus {
    let builder = Conv2d::builder(inputs, outputs, kernel_size).stride(stride).padding(padding);
    add("rl_model_add_conv2d", model, |device| Ok(builder.build(device)?))
}

/// Adds batch normalisation for `[batch, channels, ..]`.
#[unsafe(no_mangle)]
pub extern "C" fn rl_model_add_batch_norm(model: *const RlModel, channels: usize) -> RlStatus {
    add("rl_model_add_batch_norm", model, |device| Ok(BatchNorm::new(channels, device)?))
}

/// Adds normalisation over the last dimension.
#[unsafe(no_mangle)]
pub extern "C" fn rl_model_add_layer_norm(model: *const RlModel, width: usize) -> RlStatus {
    add("rl_model_add_layer_norm", model, |device| Ok(LayerNorm::new([width], device)?))
}

/// Adds a table of `ids` rows, for an input of `RL_I32`.
#[unsafe(no_mangle)]
pub extern "C" fn rl_model_add_embedding(model: *const RlModel, ids: usize, width: usize) -> RlStatus {
    add("rl_model_add_embedding", model, |device| Ok(Embedding::new(ids, width, device)?))
}

/// Adds max pooling over squares that don't overlap.
#[unsafe(no_mangle)]
pub extern "C" fn rl_model_add_max_pool2d(model: *const RlModel, size: usize) -> RlStatus {
    let layer = (size > 0).then(|| MaxPool2d::new(size));
    add("rl_model_add_max_pool2d", model, |_| {
        layer.ok_or_else(|| Failure::invalid("the size must be at least 1, not 0"))
    })
}

/// Adds dropout, which zeroes each element with probability `p` in training mode.
#[unsafe(no_mangle)]
pub extern "C" fn rl_model_add_dropout(model: *const RlModel, p: f64) -> RlStatus {
    let layer = (0.0..=1.0).contains(&p).then(|| Dropout::new(p));
    add("rl_model_add_dropout", model, |_| layer.ok_or_else(|| Failure::invalid(format!("{p} is not a probability"))))
}

/// Adds a layer that joins all dimensions but the first.
#[unsafe(no_mangle)]
pub extern "C" fn rl_model_add_flatten(model: *const RlModel) -> RlStatus {
    add("rl_model_add_flatten", model, |_| Ok(Flatten))
}

/// Adds a function of each element.
#[unsafe(no_mangle)]
pub extern "C" fn rl_model_add_activation(model: *const RlModel, function: RlUnary) -> RlStatus {
    add("rl_model_add_activation", model, |_| Ok(Sequential::new().push_fn(unary(function)?)))
}

/// Puts the layers that it has now in training mode, or in evaluation mode.
#[unsafe(no_mangle)]
pub extern "C" fn rl_model_set_training(model: *const RlModel, training: bool) -> RlStatus {
    let set = if training { Sequential::train } else { Sequential::eval };
    call("rl_model_set_training", || get(model).map(|model| set(&model.layers.read())))
}

/// Runs the layers on `input`.
#[unsafe(no_mangle)]
pub extern "C" fn rl_model_forward(
    model: *const RlModel,
    input: *const RlTensor,
    out: Option<&mut MaybeUninit<*mut RlTensor>>,
) -> RlStatus {
    make("rl_model_forward", out, || Ok(get(model)?.layers.read().forward(&get(input)?)?))
}

/// The parameter or buffer of that name. It is the model's own, and not a copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rl_model_tensor(
    model: *const RlModel,
    name: *const c_char,
    out: Option<&mut MaybeUninit<*mut RlTensor>>,
) -> RlStatus {
    make("rl_model_tensor", out, || {
        // SAFETY: the caller's promise.
        let (model, name) = (get(model)?, unsafe { text("the name", name) }?);
        let layers = model.layers.read();
        let (names, tensors): (Vec<_>, Vec<_>) =
            layers.named_parameters().into_iter().chain(layers.named_buffers()).unzip();
        let place = names.iter().position(|own| own == name);
        place
            .map(|place| tensors[place].clone())
            .ok_or_else(|| Failure::invalid(format!("{name:?} is not among {names:?}")))
    })
}

/// Saves its tensors as a safetensors file. An old file is replaced whole or not at all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rl_model_save(model: *const RlModel, path: *const c_char) -> RlStatus {
    // SAFETY: the caller's promise.
    let path = unsafe { text("the path", path) };
    call("rl_model_save", || Ok(get(model)?.layers.read().state_dict()?.save(path?)?))
}

/// Loads its tensors from a safetensors or PyTorch file. If a name or a shape differs, nothing is changed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rl_model_load(model: *const RlModel, path: *const c_char) -> RlStatus {
    // SAFETY: the caller's promise.
    let path = unsafe { text("the path", path) };
    call("rl_model_load", || Ok(get(model)?.layers.read().load_state_dict(&StateDict::open(path?)?)?))
}

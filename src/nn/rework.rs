//! Copies of a model in which its linear layers are quantized, given adapters, or merged with those.

use std::any::Any;

use rustc_hash::FxHashSet;

use super::{Buffer, Copier, Linear, Lora, LoraOptions, Module, Visitor};
use crate::blocks::BlockType;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::io::StateDict;
use crate::ops::Quantized;
use crate::tensor::Tensor;

#[derive(Clone, Debug)]
pub(super) enum Rework {
    Quantize(BlockType),
    /// The layers are known by their addresses, since a copier knows no paths.
    Adapt(LoraOptions, FxHashSet<usize>),
    Merge,
}

fn address(layer: &Linear) -> usize {
    std::ptr::from_ref(layer).addr()
}

/// Calls `function` with each linear layer and its path.
fn for_each_linear(model: &(impl Module + ?Sized), mut function: impl FnMut(&str, &Linear)) {
    let mut meet =
        |path: &str, module: &dyn Any| module.downcast_ref().into_iter().for_each(|layer| function(path, layer));
    Visitor::meeting(&mut meet).enter(model);
}

pub(super) fn quantized<M: Module>(model: &M, block: BlockType) -> Result<M> {
    let mut any_fits = false;
    for_each_linear(model, |_, layer| any_fits |= layer.fits(block));
    ensure!(any_fits, "it has no plain linear layer whose inputs are a multiple of {}", block.weights());
    model.rebuild(&mut Copier::reworking(Rework::Quantize(block)))
}

pub(super) fn adapted<M: Module>(model: &M, options: LoraOptions) -> Result<M> {
    let mut layers = Vec::new();
    for_each_linear(model, |path, layer| layers.push((path.to_owned(), address(layer))));
    let chosen = options.choose(&Vec::from_iter(layers.iter().map(|(path, _)| path.as_str())))?;
    let chosen =
        layers.iter().filter(|(path, _)| chosen.contains(&path.as_str())).map(|(_, address)| *address).collect();
    let copy = model.rebuild(&mut Copier::reworking(Rework::Adapt(options, chosen)))?;
    copy.freeze()?;
    copy.apply(|adapter: &Lora| adapter.unfreeze())?;
    Ok(copy)
}

/// The tensors of its adapters, with their names.
pub(super) fn adapters_of(model: &(impl Module + ?Sized)) -> Result<Vec<(String, Tensor)>> {
    let mut tensors = Visitor::every_name(model);
    tensors.retain(|(name, _)| name.ends_with("lora_A.weight") || name.ends_with("lora_B.weight"));
    ensure!(!tensors.is_empty(), "it has no adapters: with_lora adds them");
    Ok(tensors)
}

/// The metadata that holds each adapter's scale.
pub(super) const SCALES_KEY: &str = "rushlight.lora_scales";

pub(super) fn scales_of(model: &(impl Module + ?Sized)) -> String {
    let mut scales = Vec::new();
    let mut meet =
        |_: &str, module: &dyn Any| scales.extend(module.downcast_ref().map(|it: &Lora| it.scale.to_string()));
    Visitor::meeting(&mut meet).enter(model);
    scales.join(" ")
}

/// A file from elsewhere gives no scales.
pub(super) fn check_scales(model: &(impl Module + ?Sized), dict: &StateDict) -> Result<()> {
    let (own, saved) = (scales_of(model), dict.metadata().get(SCALES_KEY));
    for (saved, own) in saved.iter().flat_map(|scales| scales.split(' ')).zip(own.split(' ')) {
        ensure!(saved == own, "an adapter's alpha over its rank is {own}, and it was saved with {saved}");
    }
    Ok(())
}

impl Linear {
    fn fits(&self, block: BlockType) -> bool {
        self.weight.numel() > 0 && self.weight.size(1).is_ok_and(|inputs| inputs.is_multiple_of(block.weights()))
    }

    /// Changes `copy`, which is a copy of this layer.
    pub(super) fn rework(&self, mut copy: Linear, rework: &Rework) -> Result<Linear> {
        match rework {
            Rework::Quantize(block) if self.fits(*block) => {
                copy.quantized = Some(Quantized::new(&copy.weight, *block)?);
                copy.weight = copy.weight.detach().narrow(1, 0, 0)?.copy()?;
            }
            Rework::Adapt(options, chosen) if chosen.contains(&address(self)) => {
                ensure!(self.adapter.is_none(), "a layer has an adapter already: merge_lora makes room for another");
                let [outputs, inputs] =
                    self.quantized.as_ref().map_or_else(|| self.weight.dims(), |weight| Ok(weight.shape()))?;
                copy.adapter = Some(Lora::new(inputs, outputs, options, self.weight.device())?);
            }
            Rework::Merge => {
                let Some(adapter) = copy.adapter.take() else { return Ok(copy) };
                let base = copy
                    .quantized
                    .take()
                    .map_or_else(|| copy.weight.to_dtype(DType::F32), |weight| weight.dequantize())?;
                copy.weight = (base + adapter.change())?.to_dtype(copy.weight.dtype())?.detach();
            }
            Rework::Quantize(_) | Rework::Adapt(..) => {}
        }
        Ok(copy)
    }
}

/// Its bytes are buffers, named for its block type, so that they are never loaded as another's.
impl Module for Quantized {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (part, name) in self.parts.iter().zip(["codes", "scales"]) {
            visitor.field(format!("{}_{name}", self.block_type()).to_lowercase(), &Buffer(part.clone()));
        }
    }

    fn rebuild(&self, copier: &mut Copier) -> Result<Quantized> {
        self.with_parts(|part| copier.tensor_as(part, part.dtype()))
    }

    fn describe(&self) -> String {
        format!("Quantized({}, {:?})", self.block_type(), self.shape())
    }
}

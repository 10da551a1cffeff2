//! Low-rank adapters (Hu and others, 2021), with the names that Python's `peft` gives their weights.

use std::collections::BTreeSet;

use super::{Copier, Layer, Module, Visitor, as_layer, constant_parameter, default_bound, uniform_parameter};
use crate::autograd::without_autocast;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::tensor::{Tensor, TensorOptions, op};

/// What is added to a linear layer's output: `scale * x @ a.T @ b.T`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Lora {
    /// `[rank, inputs]`, called `lora_A.weight`.
    pub a: Tensor,
    /// `[outputs, rank]`, called `lora_B.weight`. It starts as zeros, so a new adapter changes nothing.
    pub b: Tensor,
    /// Alpha over the rank.
    pub scale: f64,
}

/// Options for [`Lora::new`] and [`Module::with_lora`].
#[derive(Clone, Debug)]
#[must_use]
pub struct LoraOptions {
    rank: usize,
    alpha: f64,
    layers: Option<Vec<String>>,
}

impl LoraOptions {
    /// Adapters of that rank, with a scale of 1, on every linear layer.
    pub fn new(rank: usize) -> Self {
        LoraOptions { rank, alpha: rank as f64, layers: None }
    }

    /// The scale is this over the rank.
    pub fn alpha(self, alpha: f64) -> Self {
        LoraOptions { alpha, ..self }
    }

    /// Only the layers whose paths end in one of `names`, such as `q_proj` or `3.attention.out`.
    pub fn layers(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        LoraOptions { layers: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Those of `paths` that it chooses. Each of its names must fit one.
    #[track_caller]
    pub fn choose<'a>(&self, paths: &[&'a str]) -> Result<Vec<&'a str>> {
        let fits = |path: &str, name: &String| {
            path.strip_suffix(name).is_some_and(|head| head.is_empty() || head.ends_with('.'))
        };
        for name in self.layers.iter().flatten() {
            let endings = || BTreeSet::from_iter(paths.iter().filter_map(|path| path.rsplit('.').next()));
            ensure!(
                paths.iter().any(|path| fits(path, name)),
                "no linear layer is called {name:?}: their paths end in {:?}",
                Vec::from_iter(endings())
            );
        }
        let is_chosen =
            |path: &&str| self.layers.as_ref().is_none_or(|names| names.iter().any(|name| fits(path, name)));
        let chosen: Vec<&str> = paths.iter().copied().filter(is_chosen).collect();
        ensure!(!chosen.is_empty(), "there is no linear layer to adapt");
        Ok(chosen)
    }
}

impl Lora {
    /// An adapter for a layer of `inputs` and `outputs`.
    #[track_caller]
    pub fn new<'a>(
        inputs: usize,
        outputs: usize,
        lora: &LoraOptions,
        options: impl Into<TensorOptions<'a>>,
    ) -> Result<Lora> {
        op("Lora", || {
            let (options, &LoraOptions { rank, alpha, .. }) = (options.into(), lora);
            ensure!(rank > 0 && alpha.is_finite(), "an adapter can't have rank {rank} and alpha {alpha}");
            let a = uniform_parameter(&[rank, inputs], default_bound(inputs), options)?;
            Ok(Lora { a, b: constant_parameter(&[outputs, rank], 0.0, options)?, scale: alpha / rank as f64 })
        })
    }

    /// What it adds to the layer's weight, as `f32`.
    #[track_caller]
    pub fn change(&self) -> Result<Tensor> {
        op("Lora::change", || {
            without_autocast(|| self.b.to_dtype(DType::F32)?.matmul(&self.a.to_dtype(DType::F32)?))? * self.scale
        })
    }
}

impl Module for Lora {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.field("lora_A.weight", &self.a);
        visitor.field("lora_B.weight", &self.b);
    }

    fn rebuild(&self, copier: &mut Copier) -> Result<Lora> {
        Ok(Lora { a: copier.field(&self.a)?, b: copier.field(&self.b)?, scale: self.scale })
    }
}

impl Layer for Lora {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        as_layer("Lora", || {
            (input.to_dtype(self.a.dtype())?.linear(&self.a, None)? * self.scale)?.linear(&self.b, None)
        })
    }
}

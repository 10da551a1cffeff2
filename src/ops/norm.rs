//! Normalization layers: each standardizes its input over some dimensions, and then scales and shifts it.

use crate::autograd::{RuleInput, is_grad_enabled, no_grad, unrecorded};
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::layout::{Shape, broadcast_shapes, numel};
use crate::tensor::{Tensor, all_or_nothing, op};

const EPS: f64 = 1e-5;

/// Options for [`Tensor::batch_norm_with`] and [`Tensor::instance_norm_with`].
#[derive(Clone, Debug)]
#[must_use]
pub struct NormOptions {
    running: Option<[Tensor; 2]>,
    training: bool,
    momentum: f64,
    eps: f64,
}

impl Default for NormOptions {
    fn default() -> Self {
        NormOptions { running: None, training: false, momentum: 0.1, eps: EPS }
    }
}

impl NormOptions {
    /// No running statistics, not training, a momentum of 0.1 and an `eps` of 1e-5.
    pub fn new() -> Self {
        Self::default()
    }

    /// Each channel's running mean and variance. Without them, the input's own statistics are always used.
    pub fn running(self, mean: &Tensor, var: &Tensor) -> Self {
        NormOptions { running: Some([mean.clone(), var.clone()]), ..self }
    }

    /// Uses the input's own statistics, and moves the running ones towards them in place.
    pub fn training(self, training: bool) -> Self {
        NormOptions { training, ..self }
    }

    /// The share of the input's statistics in the new running ones.
    pub fn momentum(self, momentum: f64) -> Self {
        NormOptions { momentum, ..self }
    }

    /// What is added to the variance before its square root is taken.
    pub fn eps(self, eps: f64) -> Self {
        NormOptions { eps, ..self }
    }
}

impl Tensor {
    /// Gives the last dimensions, which must be `normalized_shape`, a mean of 0 and a variance of 1. The weight and
    /// the bias have that shape too.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let x = Tensor::new([[1.0, 3.0], [10.0, 2.0]], &device)?;
    /// assert_eq!(x.layer_norm([2], None, None)?.round()?.to_vec::<f32>()?, [-1.0, 1.0, 1.0, -1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn layer_norm<'a>(
        &self,
        normalized_shape: impl AsRef<[usize]>,
        weight: impl Into<Option<&'a Tensor>>,
        bias: impl Into<Option<&'a Tensor>>,
    ) -> Result<Tensor> {
        self.layer_norm_with(normalized_shape, weight, bias, EPS)
    }

    /// [`layer_norm`](Tensor::layer_norm), with `eps` added to the variance, and not 1e-5.
    #[track_caller]
    pub fn layer_norm_with<'a>(
        &self,
        normalized_shape: impl AsRef<[usize]>,
        weight: impl Into<Option<&'a Tensor>>,
        bias: impl Into<Option<&'a Tensor>>,
        eps: f64,
    ) -> Result<Tensor> {
        op("layer_norm", || {
            let (norm, x) = (Norm::of_rows(self.shape(), normalized_shape.as_ref(), eps)?, self.widened()?);
            let affine = x.check_affine(normalized_shape.as_ref(), [weight.into(), bias.into()])?;
            norm.apply(&x, &norm.measure(&x)?, affine)
        })
    }

    /// Divides the last dimensions, which must be `normalized_shape`, by their root mean square.
    #[track_caller]
    pub fn rms_norm<'a>(
        &self,
        normalized_shape: impl AsRef<[usize]>,
        weight: impl Into<Option<&'a Tensor>>,
    ) -> Result<Tensor> {
        self.rms_norm_with(normalized_shape, weight, f32::EPSILON.into())
    }

    /// [`rms_norm`](Tensor::rms_norm), with `eps` added to the mean square, and not `f32::EPSILON`.
    #[track_caller]
    pub fn rms_norm_with<'a>(
        &self,
        normalized_shape: impl AsRef<[usize]>,
        weight: impl Into<Option<&'a Tensor>>,
        eps: f64,
    ) -> Result<Tensor> {
        op("rms_norm", || {
            let norm = Norm { centred: false, ..Norm::of_rows(self.shape(), normalized_shape.as_ref(), eps)? };
            let x = self.widened()?;
            let affine = x.check_affine(normalized_shape.as_ref(), [weight.into(), None])?;
            norm.apply(&x, &norm.measure(&x)?, affine)
        })
    }

    /// Standardizes each sample of `[batch, channels, ..]` within each of `groups` groups of channels. The weight and
    /// the bias have an element for each channel.
    #[track_caller]
    pub fn group_norm<'a>(
        &self,
        groups: usize,
        weight: impl Into<Option<&'a Tensor>>,
        bias: impl Into<Option<&'a Tensor>>,
    ) -> Result<Tensor> {
        self.group_norm_with(groups, weight, bias, EPS)
    }

    /// [`group_norm`](Tensor::group_norm), with `eps` added to the variance, and not 1e-5.
    #[track_caller]
    pub fn group_norm_with<'a>(
        &self,
        groups: usize,
        weight: impl Into<Option<&'a Tensor>>,
        bias: impl Into<Option<&'a Tensor>>,
        eps: f64,
    ) -> Result<Tensor> {
        op("group_norm", || {
            let [batch, channels, places] = self.as_channels()?;
            ensure!(
                groups > 0 && channels.is_multiple_of(groups),
                "the channels of shape {:?} can't be split into {groups} groups",
                self.shape()
            );
            let (members, x) = (channels / groups, self.widened()?);
            let norm = Norm::new(&[batch, groups, members, places], &[batch, groups, 1, 1], &[groups, members, 1], eps);
            let affine = x.check_affine(&[channels], [weight.into(), bias.into()])?;
            norm.apply(&x, &norm.measure(&x)?, affine)
        })
    }

    /// Standardizes each channel of `[batch, channels, ..]` over the whole batch.
    ///
    /// ```
    /// # use rushlight::{prelude::*, NormOptions};
    /// # let device = Device::new()?;
    /// let (mean, var) = (Tensor::zeros([1], &device)?, Tensor::ones([1], &device)?);
    /// let x = Tensor::new([[1.0], [3.0]], &device)?;
    /// x.batch_norm_with(None, None, NormOptions::new().running(&mean, &var).training(true).momentum(0.5))?;
    /// assert_eq!((mean.item::<f32>()?, var.item::<f32>()?), (1.0, 1.5));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn batch_norm<'a>(
        &self,
        weight: impl Into<Option<&'a Tensor>>,
        bias: impl Into<Option<&'a Tensor>>,
    ) -> Result<Tensor> {
        self.batch_norm_with(weight, bias, NormOptions::new())
    }

    /// [`batch_norm`](Tensor::batch_norm), with options.
    #[track_caller]
    pub fn batch_norm_with<'a>(
        &self,
        weight: impl Into<Option<&'a Tensor>>,
        bias: impl Into<Option<&'a Tensor>>,
        options: NormOptions,
    ) -> Result<Tensor> {
        op("batch_norm", || self.channel_norm(false, [weight.into(), bias.into()], &options))
    }

    /// Standardizes each channel of each sample of `[batch, channels, ..]` by itself.
    #[track_caller]
    pub fn instance_norm<'a>(
        &self,
        weight: impl Into<Option<&'a Tensor>>,
        bias: impl Into<Option<&'a Tensor>>,
    ) -> Result<Tensor> {
        self.instance_norm_with(weight, bias, NormOptions::new())
    }

    /// [`instance_norm`](Tensor::instance_norm), with options.
    #[track_caller]
    pub fn instance_norm_with<'a>(
        &self,
        weight: impl Into<Option<&'a Tensor>>,
        bias: impl Into<Option<&'a Tensor>>,
        options: NormOptions,
    ) -> Result<Tensor> {
        op("instance_norm", || self.channel_norm(true, [weight.into(), bias.into()], &options))
    }

    fn channel_norm(&self, per_sample: bool, affine: Affine<'_>, options: &NormOptions) -> Result<Tensor> {
        let shape @ [batch, channels, _] = self.as_channels()?;
        let affine = self.check_affine(&[channels], affine)?;
        let norm = Norm::new(&shape, &[if per_sample { batch } else { 1 }, channels, 1], &[channels, 1], options.eps);
        for running in options.running.iter().flatten() {
            self.check_parameter("running statistic", running, &[channels])?;
            ensure!(!running.is_tracked(), "a running statistic can't have a gradient");
        }
        if let (Some([mean, var]), false) = (&options.running, options.training) {
            let private = |running: &Tensor| running.cast(DType::F32)?.into_shape(&norm.affine);
            let moments = [private(mean)?, private(var)?];
            return Norm { measured: false, ..norm }.apply(self, &moments, affine);
        }
        let count = norm.count();
        ensure!(count != 1.0, "a channel needs several values to be measured, and shape {:?} has one", self.shape());
        let moments = norm.measure(self)?;
        let result = norm.apply(self, &moments, affine)?;
        if let (Some(running), true) = (&options.running, self.numel() > 0) {
            let update = |_: &_| {
                let unbiased = (&moments[1] * (count / (count - 1.0)))?;
                for (running, measured) in running.iter().zip([&moments[0], &unbiased]) {
                    running.lerp_(&measured.mean([0, 2])?, options.momentum)?;
                }
                Ok(())
            };
            no_grad(|| all_or_nothing(self.device(), [self.clone()], update))?;
        }
        Ok(result)
    }

    /// The shape as `[batch, channels, places]`.
    fn as_channels(&self) -> Result<[usize; 3]> {
        match self.shape() {
            [batch, channels, rest @ ..] => Ok([*batch, *channels, numel(rest)]),
            shape => Err(invalid!("the input must be [batch, channels, ..], not shape {shape:?}")),
        }
    }

    fn check_affine<'a>(&self, shape: &[usize], affine: Affine<'a>) -> Result<Affine<'a>> {
        self.check_float()?;
        for (what, parameter) in ["weight", "bias"].into_iter().zip(affine) {
            parameter.map_or(Ok(()), |parameter| self.check_parameter(what, parameter, shape))?;
        }
        Ok(affine)
    }

    /// Any float will do, so that `f32` parameters can serve a half-precision input.
    fn check_parameter(&self, what: &str, parameter: &Tensor, shape: &[usize]) -> Result<()> {
        ensure!(
            parameter.shape() == shape,
            "an input of shape {:?} needs a {what} of shape {shape:?}, not {:?}",
            self.shape(),
            parameter.shape()
        );
        parameter.check_float()?;
        self.check_same_device(parameter)
    }
}

/// The weight and the bias.
type Affine<'a> = [Option<&'a Tensor>; 2];

/// The shapes under which the input, its statistics and its parameters broadcast against each other.
#[derive(Clone)]
struct Norm {
    input: Shape,
    statistics: Shape,
    affine: Shape,
    eps: f64,
    /// Whether the mean is taken out.
    centred: bool,
    /// Whether the statistics are the input's own, and so pass a gradient to it.
    measured: bool,
}

impl Norm {
    fn new(input: &[usize], statistics: &[usize], affine: &[usize], eps: f64) -> Norm {
        let [input, statistics, affine] = [input, statistics, affine].map(Shape::from_slice);
        Norm { input, statistics, affine, eps, centred: true, measured: true }
    }

    fn of_rows(shape: &[usize], row: &[usize], eps: f64) -> Result<Norm> {
        let leading = shape.strip_suffix(row).filter(|_| !row.is_empty());
        let leading = leading.ok_or_else(|| invalid!("shape {shape:?} doesn't end in the normalized shape {row:?}"))?;
        Ok(Norm::new(shape, &[leading, &vec![1; row.len()]].concat(), row, eps))
    }

    /// The elements behind each statistic.
    fn count(&self) -> f64 {
        self.input.iter().zip(&self.statistics).filter(|(_, kept)| **kept == 1).map(|(&size, _)| size as f64).product()
    }

    fn mean(&self, x: Result<Tensor>) -> Result<Tensor> {
        x?.sum_to_size(&self.statistics)? / self.count()
    }

    fn arranged(&self, x: &Tensor) -> Result<Tensor> {
        x.to_dtype(DType::F32)?.reshape(&self.input[..])
    }

    fn parameter(&self, parameter: &Tensor) -> Result<Tensor> {
        parameter.to_dtype(DType::F32)?.reshape(&self.affine[..])
    }

    fn deviations(&self, x: &Tensor, mean: &Tensor) -> Result<Tensor> {
        if self.centred { self.arranged(x)? - mean } else { self.arranged(x) }
    }

    /// The mean and the biased variance.
    fn moments(&self, x: &Tensor) -> Result<[Tensor; 2]> {
        let x = self.arranged(x)?;
        if !self.centred {
            return Ok([Tensor::zeros([0], &x)?, self.mean(x.square())?]);
        }
        x.mean_and_variance(|x| self.mean(Ok(x.clone())))
    }

    fn measure(&self, x: &Tensor) -> Result<[Tensor; 2]> {
        no_grad(|| self.moments(x))
    }

    fn apply(&self, x: &Tensor, [mean, var]: &[Tensor; 2], [weight, bias]: Affine<'_>) -> Result<Tensor> {
        let scale = unrecorded(|| (var + self.eps)?.rsqrt())?;
        let result = unrecorded(|| {
            let mut y = (self.deviations(x, mean)? * &scale)?;
            if let Some(weight) = weight {
                y = (y * self.parameter(weight))?;
            }
            if let Some(bias) = bias {
                y = (y + self.parameter(bias))?;
            }
            y.to_dtype(x.dtype())?.into_shape(x.shape())
        })?;
        let inputs: Vec<&Tensor> = [Some(x), weight, bias].into_iter().flatten().collect();
        let saves: Vec<&Tensor> = [x, mean, &scale].into_iter().chain(weight).collect();
        let (norm, parameter) = (self.clone(), weight.or(bias).map(|parameter| parameter.layout().shape.clone()));
        Tensor::joint_gradient(&[&result], &inputs, &saves, move |call| {
            Ok(norm.gradients(call, parameter.as_deref().unwrap_or_default())?.into_iter().collect())
        });
        Ok(result)
    }

    /// The gradients of the input, and of those parameters that there are, whose shape is `parameter`.
    fn gradients(&self, call: &RuleInput<'_>, parameter: &[usize]) -> Result<Vec<Option<Tensor>>> {
        let ([Some(grad)], [x, mean, scale, weight @ ..]) = (call.grads, call.saved) else { return Ok(Vec::new()) };
        let (mut mean, mut scale) = (mean.clone(), scale.clone());
        // The saved statistics have no history, which a second derivative needs.
        if self.measured && is_grad_enabled() {
            let [own_mean, var] = self.moments(x)?;
            (mean, scale) = (own_mean, (var + self.eps)?.rsqrt()?);
        }
        let (grad, standard) = (self.arranged(grad)?, (self.deviations(x, &mean)? * &scale)?);
        let weighted = |t: &Tensor| weight.first().map_or(Ok(t.clone()), |weight| t * self.parameter(weight));
        // Where no parameter varies within a statistic's elements, one sum serves the gradients of both.
        let shared = broadcast_shapes(&self.statistics, &self.affine)? == self.statistics;
        let partial = if shared { &self.statistics } else { &self.input };
        let (shift, stretch) = (grad.sum_to_size(partial)?, (&grad * &standard)?.sum_to_size(partial)?);
        let of_input = || {
            let mut slope = weighted(&grad)?;
            if self.measured {
                slope = (&slope - &standard * self.mean(if shared { weighted(&stretch) } else { &slope * &standard }))?;
            }
            if self.measured && self.centred {
                slope = (slope - self.mean(weighted(&shift)))?;
            }
            (slope * &scale)?.reshape(x.shape())
        };
        // The parameters come first, so that the input's gradient is the last to read `x`, and can take its buffer.
        let mut gradients = Vec::new();
        for (sum, wanted) in weight.iter().map(|_| &stretch).chain([&shift]).zip(&call.wanted[1..]) {
            gradients.push(wanted.then(|| sum.sum_to_size(&self.affine)?.reshape(parameter)).transpose()?);
        }
        gradients.insert(0, call.wanted[0].then(of_input).transpose()?);
        Ok(gradients)
    }
}

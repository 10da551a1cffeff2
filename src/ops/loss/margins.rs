//! Losses that ask for a margin between scores or distances.

use super::{LossOptions, Reduction};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::tensor::{Tensor, op};

impl Tensor {
    /// The mean of `max(0, margin - target * (self - other))`, for targets of 1 where this should be the larger, or -1.
    #[track_caller]
    pub fn margin_ranking_loss(&self, other: &Tensor, target: &Tensor) -> Result<Tensor> {
        self.margin_ranking_loss_with(other, target, Reduction::Mean)
    }

    /// [`margin_ranking_loss`](Tensor::margin_ranking_loss), with options.
    #[track_caller]
    pub fn margin_ranking_loss_with(
        &self,
        other: &Tensor,
        target: &Tensor,
        options: impl Into<LossOptions>,
    ) -> Result<Tensor> {
        op("margin_ranking_loss", || {
            let (x, options) = (self.widened()?, options.into().only(&["margin"])?);
            x.check_target(target)?;
            x.check_target(other)?;
            options.reduction.apply((options.margin.unwrap_or(0.0) - (target * (x - other))?)?.clamp_min(0.0)?)
        })
    }

    /// The mean of these distances where the target is 1, and of what they lack of the margin where it is -1.
    #[track_caller]
    pub fn hinge_embedding_loss(&self, target: &Tensor) -> Result<Tensor> {
        self.hinge_embedding_loss_with(target, Reduction::Mean)
    }

    /// [`hinge_embedding_loss`](Tensor::hinge_embedding_loss), with options.
    #[track_caller]
    pub fn hinge_embedding_loss_with(&self, target: &Tensor, options: impl Into<LossOptions>) -> Result<Tensor> {
        op("hinge_embedding_loss", || {
            let (x, options) = (self.widened()?, options.into().only(&["margin"])?);
            x.check_target(target)?;
            let lack = (options.margin.unwrap_or(1.0) - &x)?.clamp_min(0.0)?;
            options.reduction.apply((target.ne(1)?.choose(lack, 0.0)? + target.ne(-1)?.choose(&x, 0.0))?)
        })
    }

    /// For the rows of two tensors, the mean of `1 - cosine` where the target is 1, and of the cosine beyond the margin where it
    /// is -1.
    #[track_caller]
    pub fn cosine_embedding_loss(&self, other: &Tensor, target: &Tensor) -> Result<Tensor> {
        self.cosine_embedding_loss_with(other, target, Reduction::Mean)
    }

    /// [`cosine_embedding_loss`](Tensor::cosine_embedding_loss), with options.
    #[track_caller]
    pub fn cosine_embedding_loss_with(
        &self,
        other: &Tensor,
        target: &Tensor,
        options: impl Into<LossOptions>,
    ) -> Result<Tensor> {
        op("cosine_embedding_loss", || {
            let (x, options) = (self.widened()?, options.into().only(&["margin"])?);
            x.check_target(other)?;
            let length = |x: &Tensor| (x.to_dtype(DType::F32)?.square()?.sum(-1)? + 1e-12)?.sqrt();
            let cosines = ((x.to_dtype(DType::F32)? * other)?.sum(-1)? / (length(&x)? * length(other)))?;
            cosines.check_target(target)?;
            let excess = (&cosines - options.margin.unwrap_or(0.0))?.clamp_min(0.0)?;
            let losses = target.eq(1)?.choose(1.0 - cosines, target.eq(-1)?.choose(excess, 0.0))?;
            options.reduction.apply(losses)?.to_dtype(x.dtype())
        })
    }

    /// The mean of `log(1 + exp(-target * self))`, for targets of 1 or -1.
    #[track_caller]
    pub fn soft_margin_loss(&self, target: &Tensor) -> Result<Tensor> {
        self.soft_margin_loss_with(target, Reduction::Mean)
    }

    /// [`soft_margin_loss`](Tensor::soft_margin_loss), with options.
    #[track_caller]
    pub fn soft_margin_loss_with(&self, target: &Tensor, options: impl Into<LossOptions>) -> Result<Tensor> {
        op("soft_margin_loss", || {
            let (x, options) = (self.widened()?, options.into().only(&[])?);
            x.check_target(target)?;
            options.reduction.apply((x * target)?.neg()?.softplus()?)
        })
    }

    /// For scores `[batch, classes]`, the mean of what each other class comes within the margin of the target class.
    #[track_caller]
    pub fn multi_margin_loss(&self, target: &Tensor) -> Result<Tensor> {
        self.multi_margin_loss_with(target, Reduction::Mean)
    }

    /// [`multi_margin_loss`](Tensor::multi_margin_loss), with options.
    #[track_caller]
    pub fn multi_margin_loss_with(&self, target: &Tensor, options: impl Into<LossOptions>) -> Result<Tensor> {
        op("multi_margin_loss", || {
            let (x, options) = (self.widened()?.at_least_vector()?, options.into().only(&["margin", "p", "weight"])?);
            let (p, last, classes) = (options.p.unwrap_or(1.0), x.ndim() - 1, x.size(-1)?);
            ensure!(p == 1.0 || p == 2.0, "p must be 1 or 2, not {p}");
            x.check_float()?;
            ensure!(
                last <= 1 && target.ndim() <= 1 && target.numel() * classes == x.numel(),
                "scores must be [batch, classes] with a target for each row, not {:?} with {:?}",
                self.shape(),
                target.shape()
            );
            let target = x.checked_index(last, target)?.reshape([&x.shape()[..last], &[1]].concat())?;
            let gaps = ((&x - x.pick(last, &target))? + options.margin.unwrap_or(1.0))?.relu()?.pow(p)?;
            let mut losses = Tensor::iota(x.device(), classes)?.eq(&target)?.choose(0.0, gaps)?.mean(-1)?;
            if let Some(weight) = &options.weight {
                ensure!(
                    weight.shape() == [classes],
                    "a weight of shape {:?} doesn't fit {classes} classes",
                    weight.shape()
                );
                losses = (&losses * weight.index_select(0, &target.flatten(0, -1)?)?.shaped_as(&losses))?;
            }
            options.reduction.apply(losses)
        })
    }

    /// [`multi_margin_loss`](Tensor::multi_margin_loss) for several right classes. Each row of `target`, which has the scores'
    /// shape, lists them up to the first -1.
    #[track_caller]
    pub fn multilabel_margin_loss(&self, target: &Tensor) -> Result<Tensor> {
        self.multilabel_margin_loss_with(target, Reduction::Mean)
    }

    /// [`multilabel_margin_loss`](Tensor::multilabel_margin_loss), with options.
    #[track_caller]
    pub fn multilabel_margin_loss_with(&self, target: &Tensor, options: impl Into<LossOptions>) -> Result<Tensor> {
        op("multilabel_margin_loss", || {
            let (x, options) = (self.widened()?.at_least_vector()?, options.into().only(&[])?);
            let (target, last) = (target.at_least_vector()?, x.ndim() - 1);
            x.check_float()?;
            target.check_indices()?;
            ensure!(
                last <= 1 && target.shape() == x.shape(),
                "scores {:?} and targets {:?} must both be [batch, classes]",
                x.shape(),
                target.shape()
            );
            let is_listed = target.eq(-1)?.cumsum(-1)?.eq(0)?;
            let classes = x.checked_index(last, &is_listed.choose(target, 0)?)?;
            let is_wrong = is_listed.to_dtype(DType::I32)?.deposit(last, &classes, x.size(-1)?)?.eq(0)?;
            let gaps = ((x.unsqueeze(-2)? - x.pick(last, &classes)?.unsqueeze(-1))? + 1.0)?.relu()?;
            let counts = is_listed.unsqueeze(-1)?.logical_and(&is_wrong.unsqueeze(-2)?)?;
            options.reduction.apply(counts.choose(gaps, 0.0)?.sum(-2)?.mean(-1)?)
        })
    }

    /// [`binary_cross_entropy_with_logits`](Tensor::binary_cross_entropy_with_logits), with one loss for each row of classes.
    #[track_caller]
    pub fn multilabel_soft_margin_loss(&self, target: &Tensor) -> Result<Tensor> {
        self.multilabel_soft_margin_loss_with(target, Reduction::Mean)
    }

    /// [`multilabel_soft_margin_loss`](Tensor::multilabel_soft_margin_loss), with options.
    #[track_caller]
    pub fn multilabel_soft_margin_loss_with(&self, target: &Tensor, options: impl Into<LossOptions>) -> Result<Tensor> {
        op("multilabel_soft_margin_loss", || {
            let options = options.into().only(&["weight"])?;
            let each =
                self.binary_cross_entropy_with_logits_with(target, options.clone().reduction(Reduction::None))?;
            options.reduction.apply(each.mean(-1)?)
        })
    }

    /// For these anchors, the mean of what the distance to each `negative` lacks of that to its `positive` plus the margin. The
    /// distances are along the last dimension.
    #[track_caller]
    pub fn triplet_margin_loss(&self, positive: &Tensor, negative: &Tensor) -> Result<Tensor> {
        self.triplet_margin_loss_with(positive, negative, Reduction::Mean)
    }

    /// [`triplet_margin_loss`](Tensor::triplet_margin_loss), with options.
    #[track_caller]
    pub fn triplet_margin_loss_with(
        &self,
        positive: &Tensor,
        negative: &Tensor,
        options: impl Into<LossOptions>,
    ) -> Result<Tensor> {
        op("triplet_margin_loss", || {
            let (x, options) = (self.widened()?, options.into().only(&["margin", "p", "eps", "swap"])?);
            let (margin, shapes) = (options.margin.unwrap_or(1.0), [x.shape(), positive.shape(), negative.shape()]);
            ensure!(margin > 0.0, "the margin must be positive, not {margin}");
            ensure!(shapes.iter().all(|shape| shape.len() == x.ndim()), "shapes {shapes:?} differ in their dimensions");
            let distance =
                |a: &Tensor, b: &Tensor| ((a - b)? + options.eps.unwrap_or(1e-6))?.norm(options.p.unwrap_or(2.0), -1);
            let mut far = distance(&x, negative)?;
            if options.swap == Some(true) {
                far = far.minimum(distance(positive, negative))?;
            }
            options.reduction.apply(((distance(&x, positive)? - far)? + margin)?.clamp_min(0.0)?)
        })
    }
}

use rushlight::SparseCoo;
use rushlight::prelude::*;

use super::{Class, Op, Results};
use crate::args::Args;

/// The size of a dimension that may not be there.
fn size(x: &Tensor, dim: isize) -> usize {
    x.size(dim).unwrap_or(1)
}

pub fn reductions() -> Vec<Op> {
    methods! { |a|
        Ring 14: sum [x = a.x()] (a.dims(&x));
        Ring 10: sum [x = a.array(1)] (keepdim(a.dim(&x)));
        Ring 1: sum_to_size [x = a.array(1)] ([a.size(size(&x, -1))]);
        Ring 2: cumsum cumsum_ [x = a.array(1)] (a.dim(&x));
        Ring 1: trace [x = a.ranked(2)] ();
        Smooth 2: mean var logsumexp [x = a.float()] (keepdim(a.dims(&x)));
        Smooth 2: softmax log_softmax [x = a.float()] (a.dim(&x));
        Smooth 1: softmin logcumsumexp [x = a.float()] (a.dim(&x));
        Sharp 1: cummax cummin median [x = a.array(1)] (a.dim(&x));
        Sharp 1: kthvalue [x = a.array(1)] (a.size(1), a.dim(&x));
        Singular 1: quantile [x = a.float()] (a.probability(), a.dim(&x));
        Sharp 1: histc [x = a.float()] (a.size(4), -2.0, a.number() + 2.5);
        Singular 1: hinge_embedding_loss soft_margin_loss multilabel_soft_margin_loss [x = a.ranked(2)] (&a.like(&x)?);
        Singular 1: margin_ranking_loss triplet_margin_loss [x = a.spread(2)] (&a.like(&x)?, &a.like(&x)?);
        Singular 1: cosine_embedding_loss [x = a.spread(2)] (&a.like(&x)?, &a.shaped(&[size(&x, 0)], x.dtype())?);
        Singular 1: multi_margin_loss [x = a.ranked(2)] (&a.index(&[size(&x, 0)], size(&x, 1))?);
        Singular 1: multilabel_margin_loss [x = a.ranked(2)] (&a.index(x.shape(), size(&x, 1))?);
        Singular 1: ctc_loss [x = a.spread(3), batch = size(&x, 1)]
            (&a.index(&[batch, 2], size(&x, 2))?, &a.index(&[batch], size(&x, 0) + 1)?, &a.index(&[batch], 3)?);
        Smooth 1: glu [x = a.float()] (a.dim(&x));
        Sharp 3: amax amin [x = a.x()] (keepdim(a.dims(&x)));
        Sharp 1: any all count_nonzero [x = a.x()] (a.dims(&x));
        Sharp 1: argmax argmin max min [x = a.array(1)] (a.dims(&x));
        Singular 1: prod cumprod cumprod_ std [x = a.spread(2)] (a.dim(&x));
        Singular 1: norm normalize [x = a.spread(2)] (a.number().abs(), a.dim(&x));
        Singular 1: cosine_similarity [x = a.float()] (&a.like(&x)?, a.dim(&x));
        Singular 1: cdist [x = a.spread(2)] (&a.shaped(&[2, size(&x, -1)], x.dtype())?, 2.0);
        Smooth 1: mse_loss [x = a.float()] (&a.like(&x)?);
        Singular 1: l1_loss huber_loss smooth_l1_loss binary_cross_entropy_with_logits [x = a.float()] (&a.like(&x)?);
        Singular 1: binary_cross_entropy kl_div [x = a.spread(2)] (&a.distinct(x.shape())?);
        Smooth 2: cross_entropy nll_loss [x = a.ranked(2)] (&a.index(&[size(&x, 0)], size(&x, 1))?);
    }
}

fn conv(a: &mut Args<'_>) -> ConvOptions {
    ConvOptions::new().stride(a.count(2)).padding(a.count(2).wrapping_sub(1)).dilation(a.count(1)).groups(a.size(1))
}

fn pool(a: &mut Args<'_>) -> PoolOptions {
    PoolOptions::new(a.size(2)).stride(a.count(2)).padding(a.count(2).wrapping_sub(1)).ceil_mode(a.flag())
}

/// One in the first of some images, and one in the last.
fn boxes(images: &Tensor) -> Result<Tensor> {
    Tensor::new(
        [[0.0, 0.0, 0.0, 2.0, 1.0], [size(images, 0).saturating_sub(1) as f32, 1.0, 0.0, 3.0, 4.0]],
        images.device(),
    )
}

fn banded(a: &mut Args<'_>) -> AttentionOptions {
    AttentionOptions::new().causal(a.flag()).align_to_last_key(a.flag()).window(a.count(3))
}

fn resize(a: &mut Args<'_>) -> Resize {
    let (len, by_factor) = (1 + a.below(8), a.below(4) == 0);
    let resize = if by_factor { Resize::by(a.number().abs()) } else { Resize::to([a.size(len), 4]) };
    a.pick(&[Resize::nearest, Resize::nearest_exact, Resize::bilinear, Resize::bicubic, Resize::area])(resize)
}

pub fn layers() -> Vec<Op> {
    let mut ops = methods! { |a|
        Ring 9: matmul [x = a.float(), columns = a.extent()] (&a.shaped(&[size(&x, -1), columns], x.dtype())?);
        Ring 3: linear [x = a.float(), rows = a.extent()]
            (&a.shaped(&[rows, size(&x, -1)], x.dtype())?, &a.shaped(&[rows], x.dtype())?);
        Ring 1: dot outer [x = a.ranked(1)] (&a.like(&x)?);
        Ring 1: conv2d_with [x = a.ranked(4)] (&a.shaped(&[2, size(&x, 1), 2, 1], x.dtype())?, None, conv(a));
        Ring 1: conv1d_with [x = a.ranked(3)]
            (&a.shaped(&[2, size(&x, 1), 2], x.dtype())?, &a.shaped(&[2], x.dtype())?, conv(a));
        Ring 1: conv_transpose2d_with [x = a.ranked(4)] (&a.shaped(&[size(&x, 1), 2, 2, 2], x.dtype())?, None, conv(a));
        Ring 1: conv_transpose1d_with [x = a.ranked(3)] (&a.shaped(&[size(&x, 1), 2, 3], x.dtype())?, None, conv(a));
        Ring 1: conv2d_with [x = a.ranked(4), groups = size(&x, 1)]
            (&a.shaped(&[groups, 1, 3, 3], x.dtype())?, None, ConvOptions::new().padding(1).groups(groups));
        Ring 1: conv3d_with [x = a.ranked(4)] (&a.shaped(&[2, size(&x, 0), 2, 1, 2], x.dtype())?, None, conv(a));
        Ring 1: conv_transpose3d_with [x = a.ranked(4)] (&a.shaped(&[size(&x, 0), 2, 2, 1, 2], x.dtype())?, None, conv(a));
        Ring 1: kron [x = a.ranked(2)] (&a.exactly(&[2, 1])?);
        Ring 1: cross [x = a.exactly(&[2, 3])] (&Tensor::new([1.0, 2.0, -1.0], a.device)?, a.told(&x, 1));
        Ring 1: tensordot [x = a.ranked(2), dim = a.axis(&x).0] (&a.like(&x)?, [a.told(&x, dim)], [dim]);
        Sharp 1: max_pool3d max_pool3d_with_indices [x = a.ranked(4)] (pool(a));
        Sharp 1: max_pool2d max_pool2d_with_indices [x = a.ranked(3)] (pool(a));
        Sharp 1: max_pool1d max_pool1d_with_indices [x = a.ranked(2)] (pool(a));
        Sharp 1: adaptive_max_pool1d adaptive_max_pool1d_with_indices adaptive_max_pool2d adaptive_max_pool2d_with_indices
            [x = a.ranked(3)] (a.size(2));
        Sharp 1: adaptive_max_pool3d adaptive_max_pool3d_with_indices [x = a.ranked(4)] (a.size(2));
        Move 1: max_unpool1d max_unpool2d [x = a.ranked(3)] (&a.index(x.shape(), 2)?, a.size(2));
        Move 1: max_unpool3d [x = a.ranked(4)] (&a.index(x.shape(), 8)?, a.size(2));
        Singular 1: lp_pool1d lp_pool2d [x = a.spread(3)] (a.number().abs(), a.size(2));
        Singular 1: lp_pool3d [x = a.spread(4)] (a.number().abs(), a.size(2));
        Smooth 1: avg_pool3d [x = a.ranked(4)] (pool(a));
        Smooth 1: adaptive_avg_pool3d [x = a.ranked(4)] (a.size(2));
        Smooth 1: affine_grid [x = a.exactly(&[2, 2, 3])] ([2, 1, a.size(3), 2]);
        Smooth 1: rotary_embedding [x = a.exactly(&[3, 4])] (a.offset() as i64);
        Move 1: random_crop [x = a.ranked(4)] (CropOptions::new(a.size(2)).padding(a.size(1)));
        Move 1: random_flip_with [x = a.ranked(4)] (FlipOptions::new().vertical(a.probability()));
        Singular 1: random_affine [x = a.ranked(4)] (AffineOptions::new().degrees(20.0).translate([a.probability(), 0.1]));
        Singular 1: color_jitter [x = a.distinct(&[2, 3, 2, 2])] (JitterOptions::new().contrast(a.number().abs()).hue(0.1));
        Smooth 1: avg_pool2d [x = a.ranked(3)] (pool(a));
        Smooth 1: avg_pool1d [x = a.ranked(2)] (pool(a));
        Smooth 1: adaptive_avg_pool2d adaptive_avg_pool1d [x = a.ranked(3)] (a.size(2));
        Smooth 2: interpolate [x = a.ranked(4)] (resize(a));
        Move 1: im2col_with [x = a.ranked(4)] (a.size(2), conv(a));
        Ring 1: col2im_with [x = a.ranked(3)] ([size(&x, 2) + size(&x, 1) - 1], a.size(size(&x, 1)), ConvOptions::new());
        Singular 1: roi_align [x = a.ranked(4)]
            (&boxes(&x)?, RoiOptions::new(a.size(2)).sampling_ratio(a.count(2)).aligned(a.flag()));
        Singular 1: deform_conv2d [x = a.ranked(4)] (
            &a.shaped(&[size(&x, 0), 2, size(&x, 2), size(&x, 3)], x.dtype())?,
            &a.shaped(&[2, size(&x, 1), 1, 1], x.dtype())?,
            None
        );
        Singular 1: grid_sample_with [x = a.ranked(4)] (&a.shaped(&[size(&x, 0), 2, 2, 2], x.dtype())?, GridOptions::new());
        Singular 1: layer_norm_with [x = a.spread(2), shape = [size(&x, -1)]]
            ([a.size(shape[0])], &a.shaped(&shape, DType::F32)?, None, 0.1);
        Singular 1: rms_norm_with [x = a.float(), shape = [size(&x, -1)]]
            ([a.size(shape[0])], &a.shaped(&shape, x.dtype())?, 0.1);
        Singular 1: group_norm_with [x = a.spread(3)] (a.size(1), &a.shaped(&[size(&x, 1)], DType::F32)?, None, 0.1);
        Singular 1: batch_norm_with instance_norm_with [x = a.spread(3)]
            (&a.shaped(&[size(&x, 1)], DType::F32)?, None, NormOptions::new().eps(0.1));
        Singular 1: scaled_dot_product_attention_with [x = a.spread(3)]
            (&a.like(&x)?, &a.like(&x)?, AttentionOptions::new().causal(a.flag()));
        Singular 1: scaled_dot_product_attention_with [x = a.spread(3), keys = [size(&x, 0), 5, size(&x, 2)]]
            (&a.shaped(&keys, x.dtype())?, &a.shaped(&keys, x.dtype())?, banded(a));
    };
    ops.extend(calls! { |a|
        Ring 1: einsum = {
            let x = a.ranked(2)?;
            Tensor::einsum(a.pick(&["ij,ij->i", "ij,kj", "ij,ik->jk"]), [&x, &a.like(&x)?])
        };
        Ring 1: SparseCoo = {
            let sparse = SparseCoo::new(&a.index(&[2, 4], 3)?, &a.shaped(&[4], DType::F32)?, [a.size(3), 3])?;
            if a.flag() { sparse.to_dense() } else { sparse.matmul(&Tensor::ones([3, 2], a.device)?) }
        };
    });
    ops
}

pub fn linalg() -> Vec<Op> {
    methods! { |a|
        Singular 1: cholesky det slogdet inv qr svd svdvals eigh eigvalsh pinv [x = a.matrices()] ();
        Reading 1: matrix_exp [x = a.matrices().and_then(|x| x * 0.25)] ();
        Singular 1: solve lstsq [x = a.matrices()] (&a.shaped(x.shape(), DType::F32)?);
        Singular 1: solve_triangular [x = a.matrices()] (&a.shaped(x.shape(), DType::F32)?, Triangle::Lower);
    }
}

pub fn signals() -> Vec<Op> {
    let mut ops = methods! { |a|
        Smooth 1: rfft_with [x = a.float()] (FftOptions::new().dims([a.dim(&x)]));
        Smooth 1: rfft2 [x = a.ranked(3)] ();
        Smooth 1: fft_with ifft_with irfft_with fft2_with ifft2_with irfft2_with [x = a.complex(), len = a.pick(&[2, 6, 17])]
            (FftOptions::new().size(a.size(len)));
        Smooth 1: stft [x = a.ranked(2)] (StftOptions::new(a.size(2)).hop_length(a.count(2)));
        Smooth 1: istft [x = a.complex()] (StftOptions::new(a.size(2 * size(&x, 0).max(2) - 1)).hop_length(a.count(2)));
    };
    ops.extend(calls! { |a|
        Smooth 1: hann_window = Tensor::hann_window(a.size(5), a.device);
        Smooth 1: hamming_window = Tensor::hamming_window(a.size(5), a.device);
        Smooth 1: blackman_window = Tensor::blackman_window(a.size(5), a.device);
        Smooth 1: bartlett_window = Tensor::bartlett_window(a.size(5), a.device);
        Smooth 1: kaiser_window = Tensor::kaiser_window(a.size(5), a.device);
        Smooth 1: mel_filter_bank = Tensor::mel_filter_bank(a.size(9), a.size(3), 4000.0 * a.number().abs(), a.device);
    });
    ops
}

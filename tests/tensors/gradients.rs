//! Every differentiable op against finite differences: on four layouts, and differentiated twice.

use std::path::Path;

use rushlight::prelude::*;
use rushlight::{GradcheckOptions, SparseCoo, gradcheck_with};

use crate::common::*;

struct Row {
    name: &'static str,
    /// The first dimension of each input is the one that is broadcast.
    shapes: &'static [&'static [usize]],
    function: fn(&[Tensor]) -> Result<Tensor>,
}

/// A row is `op(input shape, ..) = body`, or `op = args` for a method of one `[2, 3]` input. Inputs lie within ±0.95.
macro_rules! table {
    (methods { $($method:ident($($argument:expr),*))* } $($name:ident($($input:ident $shape:expr),*) = $body:expr;)*) => {
        &[
            $(Row { name: stringify!($method), shapes: &[&[2, 3]], function: |x| x[0].$method($($argument),*) },)*
            $(Row {
                name: stringify!($name),
                shapes: &[$(&$shape),*],
                function: |inputs| {
                    let [$($input),*] = inputs else { unreachable!() };
                    $body
                },
            },)*
        ]
    };
}

const TABLE: &[Row] = table! {
    methods {
        neg() abs() sign() floor() ceil() round() trunc() square() exp() exp2() expm1() log1p() erf() erfinv() ndtr()
        sin() cos() tan() asin() acos() atan() sinh() cosh() tanh() atanh() nan_to_num() sigmoid() silu() gelu() gelu_tanh()
        relu() relu6() leaky_relu(0.2) elu(0.7) softplus() logsigmoid() mish() hardtanh(-0.5, 0.4) hardsigmoid() hardswish()
        clamp(-0.5, 0.4) clamp_min(0.1) clamp_max(0.1) rsub(2.0) dropout(0.4) softmax(1) log_softmax(0) normalize(2.0, 1)
        sum(0) mean(keepdim(1)) var(1) std(1) logsumexp(1) amax(1) amin(..) prod(1) cumsum(1) cumprod(1) norm(3.0, 1)
        sum_to_size([1, 3]) flip([0, 1]) roll([1], [1]) repeat([2, 2]) repeat_interleave(2, 1) tril(0) triu(1) diag(1)
        diag_embed(-1) trace() reshape([3, 2]) flatten(0, 1) unflatten(1, [1, 3]) permute([1, 0]) transpose(0, 1) t()
        movedim(0, 1) unsqueeze(1) squeeze(..) expand([2, 2, 3]) narrow(1, 1, 2) select(1, -1) diagonal(1, 0, 1)
        unfold(1, 2, 1) slice(s![1.., ..;2]) copy() contiguous() to_dtype(DType::F32)
        asinh() erfc() celu(0.5) selu() rrelu(0.1, 0.3) threshold(0.1, 2.0) hardshrink(0.5) softshrink(0.5) tanhshrink() softsign()
        softmin(1) logcumsumexp(1) quantile(0.3, 1) rfft() rfft2()
    }
    sqrt(x [2, 3]) = positive(x)?.sqrt();
    rsqrt(x [2, 3]) = positive(x)?.rsqrt();
    reciprocal(x [2, 3]) = positive(x)?.reciprocal();
    log(x [2, 3]) = positive(x)?.log();
    log2(x [2, 3]) = positive(x)?.log2();
    log10(x [2, 3]) = positive(x)?.log10();
    acosh(x [2, 3]) = (x + 2.5)?.acosh();
    lgamma(x [2, 3]) = positive(x)?.lgamma();
    digamma(x [2, 3]) = positive(x)?.digamma();
    logit(x [2, 3]) = (positive(x)? / 3.5)?.logit();
    hypot(a [2, 3], b [3]) = a.hypot(positive(b));
    xlogy(a [2, 3], b [3]) = a.xlogy(positive(b));
    copysign(a [2, 3]) = a.copysign(-1.0);
    logaddexp(a [2, 3], b [3]) = a.logaddexp(b);
    clamp(x [2, 3], low [3], high [2, 1]) = x.clamp(low - 0.5, high + 0.5);
    add(a [2, 3], b [3]) = a + b;
    sub(a [2, 3], b [2, 1]) = a - b;
    mul(a [2, 3], b [3]) = a * b;
    div(a [2, 3], b [3]) = a / positive(b);
    pow(a [2, 3], b [3]) = positive(a)?.pow(b)? + a.pow(3);
    remainder(a [2, 3], b [3]) = (a * 5.0)?.remainder(positive(b));
    fmod(a [2, 3], b [3]) = (a * 5.0)?.fmod(positive(b));
    floor_divide(a [2, 3]) = a.floor_divide(10.0);
    maximum(a [2, 3], b [3]) = a.maximum(b);
    minimum(a [2, 3], b [3]) = a.minimum(b);
    atan2(a [2, 3], b [3]) = a.atan2(&positive(b)?);
    lerp(a [2, 3], b [3], w [2, 1]) = a.lerp(b, w);
    choose(a [2, 3], b [3]) = mask(a)?.choose(a, b);
    masked_fill(x [2, 3]) = x.masked_fill(&mask(x)?, 2.0);
    masked_select(x [2, 3]) = x.masked_select(&mask(x)?);
    prelu(x [2, 3], w [3]) = x.prelu(w);
    glu(x [2, 4]) = x.glu(1);
    max(x [2, 3]) = Ok(x.max(1)?.0);
    max(x [2, 2, 3]) = Ok(x.max([0, 2])?.0);
    min(x [2, 3]) = Ok(x.min(keepdim(1))?.0);
    sort(x [2, 4]) = Ok(x.sort_with(1, Order::Descending)?.0);
    topk(x [2, 4]) = Ok(x.topk(2, 1)?.0);
    median(x [2, 4]) = Ok(x.median(1)?.0);
    kthvalue(x [2, 4]) = Ok(x.kthvalue(3, 1)?.0);
    cummax(x [2, 4]) = Ok(x.cummax(1)?.0);
    cummin(x [2, 4]) = Ok(x.cummin(1)?.0);
    cdist(a [2, 3], b [3, 3]) = a.cdist(b, 2.0);
    cosine_similarity(a [2, 3], b [2, 3]) = a.cosine_similarity(b, 1);

    view(x [2, 4]) = x.view([2, 2, 2]);
    expand_as(x [2, 1], y [2, 3]) = x.expand_as(y);
    split(x [2, 3]) = Ok(x.split(2, 1)?.remove(1));
    split_with_sizes(x [2, 3]) = Ok(x.split_with_sizes([1, 2], 1)?.remove(1));
    chunk(x [2, 3]) = Ok(x.chunk(2, 1)?.remove(0));
    unbind(x [2, 3]) = Ok(x.unbind(1)?.remove(2));
    cat(a [2, 3], b [2, 1]) = Tensor::cat([a, b, a], 1);
    stack(a [2, 3], b [2, 3]) = Tensor::stack([a, b], 1);
    meshgrid(a [2], b [3]) = Tensor::stack(&Tensor::meshgrid([a, b])?, 0);
    to(x [2, 3]) = x.to(x.device());
    pad(x [2, 2, 3]) = x.pad([2, 1], PadMode::Reflect)? + x.pad([1, 2], PadMode::Constant(1.0));
    pixel_shuffle(x [2, 4, 1, 2]) = x.pixel_shuffle(2);
    pixel_unshuffle(x [2, 1, 2, 4]) = x.pixel_unshuffle(2);
    dropout2d(x [2, 3, 1, 2]) = x.dropout2d(0.4);

    copy_(x [2, 3], y [2]) = written(x, |x| x.slice(s![.., 1..])?.copy_(y));
    fill_(x [2, 3]) = written(x, |x| x.select(1, 0)?.fill_(2.0));
    zero_(x [2, 3]) = written(x, |x| x.diagonal(0, 0, 1)?.zero_());
    mul_(x [2, 3], y [2]) = written(x, |x| x.t()?.mul_(y)?.sin_()?.tanh_());
    uniform_(x [2, 3]) = written(x, |x| x.select(1, 0)?.uniform_(0.0, 1.0));
    normal_(x [2, 3]) = written(x, |x| x.select(1, 0)?.normal_(0.0, 1.0));
    bernoulli_(x [2, 3]) = written(x, |x| x.select(1, 0)?.bernoulli_(0.5));
    index_put_(x [2, 3], y [2]) = written(x, |x| x.index_put_([&ints(x, [1, 0])?, &ints(x, [2, 2])?], y));
    index_put_add(x [2, 3], y [3]) = x.index_put_add([&ints(x, [1, 1])?], y);
    index_put_add_(x [2, 3], y [3]) = written(x, |x| x.index_put_add_([&ints(x, [1, 0, 1])?, &ints(x, [2, 2, 2])?], y));
    index_put(x [2, 3], y [3]) = x.index_put([&ints(x, [1, 0, 1])?, &ints(x, [2, -1, 2])?], y);
    index(x [2, 3]) = x.index([None, Some(&ints(x, [2, 0, 2])?)]);
    gather(x [2, 3]) = x.gather(1, &ints(x, [[2, 2], [0, 1]])?);
    index_select(x [2, 3]) = x.index_select(1, &ints(x, [2, 0, 2])?);
    embedding(x [3, 2]) = ints(x, [[2, 0], [2, 1]])?.embedding(x);
    scatter(x [2, 3], y [2, 2]) = x.scatter(1, &ints(x, [[2, 2], [0, 1]])?, y);
    scatter_add(x [2, 3], y [2, 2]) = x.scatter_add(1, &ints(x, [[2, 2], [0, 1]])?, y);
    index_add(x [2, 3], y [2, 2]) = x.index_add(1, &ints(x, [1, 1])?, y);
    scatter_reduce(x [2, 3], y [2, 2]) = x.scatter_reduce(1, &ints(x, [[2, 2], [0, 1]])?, y, Combine::Prod);
    scatter_reduce(x [2, 3], y [2, 2]) = x.scatter_reduce(1, &ints(x, [[2, 2], [0, 1]])?, y, Combine::Mean);
    scatter_reduce_(x [2, 3], y [2, 2]) = written(x, |x| x.scatter_reduce_(1, &ints(x, [[2, 2], [0, 1]])?, y, Combine::Max));
    embedding_bag(x [3, 2]) = ints(x, [2, 0, 2])?.embedding_bag_with(x, BagOptions::new().offsets(&ints(x, [0, 1])?));
    bincount(x [3]) = ints(x, [2, 0, 2])?.bincount_with(3, x);
    index_copy(x [2, 3], y [2, 2]) = x.index_copy(1, &ints(x, [2, 0])?, y);
    index_fill(x [2, 3]) = x.index_fill(1, &ints(x, [1])?, 3.0);

    matmul(a [2, 2, 3], b [3, 2]) = a.matmul(b);
    linear(x [2, 3], w [2, 3], b [2]) = x.linear(w, b);
    dot(a [3], b [3]) = a.dot(b);
    outer(a [2], b [3]) = a.outer(b);
    einsum(a [2, 3], b [2, 3, 2]) = Tensor::einsum("bi,bij->jb", [a, b]);
    cross(a [2, 3], b [3]) = a.cross(b, -1);
    kron(a [2, 2], b [3]) = a.kron(b);
    tensordot(a [2, 3], b [2, 3, 2]) = a.tensordot(b, [0, 1], [2, 1]);
    conv1d(x [2, 2, 5], w [2, 2, 2], b [2]) = x.conv1d_with(w, b, ConvOptions::new().stride(2));
    conv2d(x [2, 2, 3, 4], w [2, 1, 2, 2], b [2]) = x.conv2d_with(w, b, ConvOptions::new().padding(1).groups(2));
    conv_transpose1d(x [2, 2, 3], w [2, 1, 2]) = x.conv_transpose1d_with(w, None, ConvOptions::new().dilation(2));
    conv_transpose2d(x [2, 2, 2, 2], w [2, 2, 2, 2], b [2]) = x.conv_transpose2d_with(w, b, ConvOptions::new().stride(2));
    conv3d(x [2, 1, 3, 2, 3], w [2, 1, 2, 2, 2], b [2]) = x.conv3d_with(w, b, ConvOptions::new().same_padding());
    conv_transpose3d(x [2, 2, 2, 1, 2], w [2, 1, 2, 2, 2]) = x.conv_transpose3d_with(w, None, ConvOptions::new().stride(2));
    max_pool3d(x [2, 3, 2, 2]) = x.max_pool3d(PoolOptions::new(2).stride(1));
    max_unpool1d(x [2, 2]) = x.max_unpool1d(&ints(x, [[1, 2], [0, 3]])?, 2);
    max_unpool2d(x [2, 1, 1]) = x.max_unpool2d(&ints(x, [[[1]], [[3]]])?, 2);
    max_unpool3d(x [2, 1, 1, 1]) = x.max_unpool3d(&ints(x, [6, 1])?.view([2, 1, 1, 1])?, 2);
    adaptive_max_pool1d(x [2, 5]) = x.adaptive_max_pool1d(3);
    adaptive_max_pool2d(x [2, 3, 2]) = x.adaptive_max_pool2d(2);
    adaptive_max_pool3d(x [2, 3, 1, 2]) = x.adaptive_max_pool3d([2, 1, 1]);
    avg_pool3d(x [2, 3, 2, 2]) = x.avg_pool3d(PoolOptions::new(2).padding(1));
    adaptive_avg_pool3d(x [2, 3, 2, 3]) = x.adaptive_avg_pool3d(2);
    lp_pool1d(x [2, 4]) = positive(x)?.lp_pool1d(3.0, 2);
    lp_pool2d(x [2, 2, 2]) = positive(x)?.lp_pool2d(2.0, 2);
    lp_pool3d(x [2, 2, 2, 2]) = positive(x)?.lp_pool3d(1.5, 2);
    affine_grid(x [2, 2, 3]) = x.affine_grid([2, 1, 2, 3]);
    rotary_embedding(x [2, 3, 4]) = x.rotary_embedding(5);
    random_crop(x [2, 3, 3]) = x.random_crop(CropOptions::new(2).padding(1));
    random_flip(x [2, 1, 2, 3]) = x.random_flip();
    random_affine(x [2, 3, 3]) = x.random_affine(AffineOptions::new().degrees(30.0));
    color_jitter(x [2, 3, 1, 2]) = ((x * 0.2)? + 0.5)?.color_jitter(JitterOptions::new().contrast(0.2).saturation(0.2).hue(0.1));
    fft(x [2, 3, 2]) = x.fft();
    ifft(x [2, 4, 2]) = x.ifft();
    irfft(x [2, 3, 2]) = x.irfft();
    fft2(x [2, 3, 2]) = x.fft2();
    ifft2(x [2, 3, 2]) = x.ifft2();
    irfft2(x [2, 3, 2]) = x.irfft2();
    stft(x [2, 6], w [4]) = x.stft(StftOptions::new(4).hop_length(3).window(w));
    istft(x [3, 3, 2]) = x.istft(StftOptions::new(4).hop_length(2));
    max_pool1d(x [2, 1, 5]) = x.max_pool1d(2);
    max_pool2d(x [2, 1, 3, 3]) = x.max_pool2d(PoolOptions::new(2).stride(1));
    avg_pool1d(x [2, 1, 5]) = x.avg_pool1d(2);
    avg_pool2d(x [2, 1, 3, 3]) = x.avg_pool2d(PoolOptions::new(2).padding(1));
    adaptive_avg_pool1d(x [2, 1, 5]) = x.adaptive_avg_pool1d(3);
    adaptive_avg_pool2d(x [2, 1, 3, 3]) = x.adaptive_avg_pool2d(2);
    interpolate(x [2, 1, 2, 3]) = x.interpolate(Resize::to([3, 4]).bicubic());
    im2col(x [2, 2, 3, 3]) = x.im2col_with(2, ConvOptions::new().padding(1).stride(2));
    col2im(x [2, 4, 4]) = x.col2im([3, 3], 2);
    roi_align(x [2, 1, 3, 3]) = x.roi_align(&Tensor::new([[1.0, 0.2, 0.4, 2.1, 1.7]], x)?, RoiOptions::new(2).sampling_ratio(2));
    deform_conv2d(x [2, 1, 2, 3], offsets [2, 4, 2, 2], w [2, 1, 1, 2]) = x.deform_conv2d(&((offsets * 0.3)? + 0.5)?, w, None);
    grid_sample(x [2, 1, 2, 3], grid [2, 1, 2, 2]) = x.grid_sample(grid);
    scaled_dot_product_attention(q [2, 2, 3], k [2, 3, 3], v [2, 3, 2]) = q.scaled_dot_product_attention_with(k, v, AttentionOptions::new().causal(true));
    layer_norm(x [2, 4], w [4], b [4]) = x.layer_norm_with([4], w, b, 0.1);
    rms_norm(x [2, 4], w [4]) = x.rms_norm_with([4], w, 0.1);
    group_norm(x [2, 2, 3], w [2], b [2]) = x.group_norm_with(2, w, b, 0.1);
    batch_norm(x [2, 2, 3], w [2], b [2]) = x.batch_norm_with(w, b, NormOptions::new().training(true).eps(0.1));
    instance_norm(x [2, 2, 3], w [2], b [2]) = x.instance_norm_with(w, b, NormOptions::new().training(true).eps(0.1));

    cross_entropy(x [2, 3], p [2, 3]) = x.cross_entropy(&ints(x, [2, 0])?)? + x.cross_entropy(&p.softmax(1)?);
    nll_loss(x [2, 3]) = x.nll_loss(&ints(x, [2, 0])?);
    mse_loss(a [2, 3], b [3]) = a.mse_loss(b);
    l1_loss(a [2, 3], b [2, 3]) = a.l1_loss(b);
    huber_loss(a [2, 3], b [2, 3]) = a.huber_loss(b);
    smooth_l1_loss(a [2, 3], b [2, 3]) = a.smooth_l1_loss(b);
    binary_cross_entropy(a [2, 3], b [2, 1]) = a.sigmoid()?.binary_cross_entropy(&b.sigmoid()?);
    binary_cross_entropy_with_logits(a [2, 3], b [2, 3]) = a.binary_cross_entropy_with_logits(&b.sigmoid()?);
    kl_div(a [2, 3], b [2, 3]) = a.kl_div(&b.softmax(1)?);
    margin_ranking_loss(a [3], b [3]) = a.margin_ranking_loss(b, &signs(a)?);
    hinge_embedding_loss(x [3]) = x.hinge_embedding_loss(&signs(x)?);
    soft_margin_loss(x [3]) = x.soft_margin_loss(&signs(x)?);
    cosine_embedding_loss(a [3, 3], b [3, 3]) = a.cosine_embedding_loss(b, &signs(a)?);
    multi_margin_loss(x [2, 3]) = x.multi_margin_loss(&ints(x, [2, 0])?);
    multilabel_margin_loss(x [2, 3]) = x.multilabel_margin_loss(&ints(x, [[2, -1, 0], [0, 1, -1]])?);
    multilabel_soft_margin_loss(x [2, 3]) = x.multilabel_soft_margin_loss(&mask(x)?.to_dtype(DType::F32)?);
    triplet_margin_loss(a [2, 3], b [2, 3], c [2, 3]) = a.triplet_margin_loss(b, c);
    ctc_loss(x [4, 2, 3]) = x.log_softmax(2)?.ctc_loss(&ints(x, [[1, 1], [2, 0]])?, &ints(x, [4, 3])?, &ints(x, [2, 1])?);

    svd(x [2, 3, 3]) = spread(x)?.svd_with(Basis::Reduced).and_then(|(u, s, vh)| u.matmul(&vh)? + s.unsqueeze(1));
    svdvals(x [2, 3, 3]) = spread(x)?.svdvals();
    eigh(x [2, 3, 3]) = symmetric(x)?.eigh().and_then(|(values, vectors)| vectors.square()? + values.unsqueeze(1));
    eigvalsh(x [2, 3, 3]) = symmetric(x)?.eigvalsh();
    qr(x [2, 3, 3]) = spread(x)?.qr().and_then(|(q, r)| q + r);
    cholesky(x [2, 3, 3]) = symmetric(x)?.cholesky();
    inv(x [2, 3, 3]) = spread(x)?.inv();
    pinv(x [2, 3, 3]) = spread(x)?.narrow(2, 0, 2)?.pinv();
    lstsq(a [2, 3, 3], b [2, 3, 2]) = spread(a)?.narrow(2, 0, 2)?.lstsq(b);
    matrix_exp(x [2, 2, 2]) = x.matrix_exp();
    det(x [2, 2, 2]) = x.det();
    slogdet(x [2, 3, 3]) = Ok(spread(x)?.slogdet()?.1);
    solve(a [2, 3, 3], b [2, 3, 2]) = spread(a)?.solve(b);
    solve_triangular(a [2, 3, 3], b [2, 3, 2]) = spread(a)?.solve_triangular(b, Triangle::Upper);
    to_dense(values [3]) = sparse(values)?.to_dense();
    coalesce(values [3]) = Ok(sparse(values)?.coalesce()?.values().clone());
    matmul(values [3], dense [3, 2]) = sparse(values)?.matmul(dense);
};

/// The public ops whose results are not floats, don't depend on an input's values, or are drawn at random, and the run
/// of a user's kernel, which brings its own gradient.
const WITHOUT_GRADIENT: &str = "isnan isinf isfinite isclose logical_not logical_and logical_or logical_xor argmax argmin argsort any all \
    count_nonzero nonzero nonzero_static one_hot bincount indices bernoulli multinomial new dequantize from_slice from_bytes full zeros ones eye arange arange_step \
    linspace rand randn randint randperm zeros_like ones_like full_like rand_like randn_like randint_like run \
    bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_left_shift bitwise_right_shift bitcast searchsorted bucketize histc unique \
    unique_consecutive hann_window hamming_window blackman_window bartlett_window kaiser_window mel_filter_bank";

fn positive(x: &Tensor) -> Result<Tensor> {
    x + 1.7
}

fn ints(like: &Tensor, data: impl rushlight::Data) -> Result<Tensor> {
    Tensor::new(data, like.device())
}

fn mask(like: &Tensor) -> Result<Tensor> {
    Tensor::new([[true, false, true], [false, false, true]], like.device())
}

fn signs(like: &Tensor) -> Result<Tensor> {
    Tensor::new([1.0, -1.0, 1.0], like.device())
}

fn written(x: &Tensor, write: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let target = x.copy()?;
    write(&target).map(|_| target)
}

/// Matrices whose singular values are far from zero and from each other.
fn spread(x: &Tensor) -> Result<Tensor> {
    (x * 0.3)? + Tensor::new([1.0, 2.0, 3.0], x.device())?.diag(0)
}

fn symmetric(x: &Tensor) -> Result<Tensor> {
    spread(&((x + x.t())? * 0.5)?)
}

fn sparse(values: &Tensor) -> Result<SparseCoo> {
    SparseCoo::new(&ints(values, [[1, 0, 1], [2, 0, 2]])?, values, [2, 3])
}

#[derive(Clone, Copy, Debug)]
enum Form {
    Contiguous,
    Transposed,
    Sliced,
    Broadcast,
    SecondDerivative,
}

impl Form {
    /// The shape of a leaf of which `view` makes `shape`.
    fn leaf_shape(self, shape: &[usize]) -> Vec<usize> {
        match self {
            Form::Contiguous | Form::SecondDerivative => shape.to_vec(),
            Form::Transposed => shape.iter().rev().copied().collect(),
            Form::Sliced => [&shape[..shape.len() - 1], &[2 * shape[shape.len() - 1]]].concat(),
            Form::Broadcast => [&[1], &shape[1..]].concat(),
        }
    }

    fn view(self, leaf: &Tensor, shape: &[usize]) -> Result<Tensor> {
        match self {
            Form::Contiguous | Form::SecondDerivative => Ok(leaf.clone()),
            Form::Transposed => leaf.permute(Vec::from_iter((0..shape.len()).rev())),
            Form::Sliced => leaf.slice(s![Ellipsis, 1..;2]),
            Form::Broadcast => leaf.expand(shape),
        }
    }

    fn check(self, row: &Row, device: &Device) -> Result<()> {
        device.manual_seed(0);
        let leaf =
            |shape: &&[usize]| ((Tensor::rand(self.leaf_shape(shape), device)? - 0.5)? * 1.9)?.requires_grad_(true);
        let leaves: Vec<Tensor> = row.shapes.iter().map(leaf).collect::<Result<_>>()?;
        let function = |leaves: &[Tensor]| {
            let inputs: Vec<Tensor> =
                leaves.iter().zip(row.shapes).map(|(leaf, shape)| self.view(leaf, shape)).collect::<Result<_>>()?;
            let result = (row.function)(&inputs)?;
            assert!(result.requires_grad(), "{} has no gradient", row.name);
            let Form::SecondDerivative = self else { return Ok(result) };
            let slopes = grad_with(&result.sin()?.sum(..)?, leaves, BackwardOptions::new().create_graph(true))?;
            Tensor::cat(slopes.iter().map(|slope| slope.flatten(0, -1)), 0)
        };
        gradcheck_with(function, &leaves, GradcheckOptions::new().max_elements(11))
    }
}

#[test]
fn every_op_agrees_with_finite_differences() {
    let check = |rows: &[Row]| {
        let device = device();
        let forms = [Form::Contiguous, Form::Transposed, Form::Sliced, Form::Broadcast, Form::SecondDerivative];
        let failure = |row: &Row, form: Form| {
            form.check(row, &device).err().map(|error| format!("{}, {form:?}: {error}", row.name))
        };
        rows.iter().flat_map(|row| forms.map(|form| failure(row, form))).flatten().collect::<Vec<_>>()
    };
    // Most of the time goes on compiling kernels, which a thread does one at a time.
    let failures: Vec<String> = std::thread::scope(|scope| {
        let threads: Vec<_> =
            TABLE.chunks(TABLE.len().div_ceil(4)).map(|rows| scope.spawn(move || check(rows))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn every_public_op_is_in_the_table_or_is_known_to_have_no_gradient() {
    fn sources(folder: &Path) -> String {
        let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| if path.is_dir() { sources(&path) } else { std::fs::read_to_string(path).unwrap() }).collect()
    }
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let source = sources(&root.join("src/ops")) + &sources(&root.join("src/tensor"));
    // A public op is a function that tracks its caller and gives tensors. Variants with options share their op's rule.
    let signatures =
        source.split("#[track_caller]\n    pub fn ").skip(1).map(|rest| rest.split(" {\n").next().unwrap());
    let ops = signatures.filter(|signature| signature.rsplit("->").next().unwrap().contains("Tensor"));
    let names: Vec<&str> = ops.map(|signature| signature.split(['(', '<']).next().unwrap()).collect();
    let known = |name: &str| {
        TABLE.iter().any(|row| row.name == name) || WITHOUT_GRADIENT.split_whitespace().any(|other| other == name)
    };
    let plain = |name: &str| {
        let stem = name.strip_suffix("_with").or(name.strip_suffix("_with_indices"));
        stem.map_or(name.replace("_with_", "_"), String::from)
    };
    let missing: Vec<_> = names.iter().filter(|name| !known(name) && !known(&plain(name))).collect();
    assert!(names.len() > 200 && missing.is_empty(), "of {} ops, these are missing: {missing:?}", names.len());
}

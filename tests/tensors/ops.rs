//! What conformance cases can't say about ops: autocast, refusals, faults found on the device, memory, and the places
//! where PyTorch has no answer or another one.

use rushlight::distributions::{Categorical, Normal};
use rushlight::prelude::*;

use crate::common::*;

type Unary<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

fn attend(x: &Tensor, options: AttentionOptions) -> Result<Tensor> {
    x.scaled_dot_product_attention_with(x, x, options)
}

/// Checks that each op takes a `[2, 2, 2, 2]` tensor of `from` to `to` under autocast, and sends a gradient back.
fn assert_autocast(from: DType, to: DType, ops: &[Unary<'_>]) -> Result<()> {
    let device = device();
    for (index, op) in ops.iter().enumerate() {
        let x = Tensor::zeros([2, 2, 2, 2], (&device, from))?.uniform_(0.2, 0.8)?.requires_grad_(true)?;
        let y = compile(|| {
            let y = autocast(DType::BF16, || op(&x))?;
            y.sum(..)?.backward()?;
            Ok(y)
        })?;
        assert_eq!((y.dtype(), x.grad().unwrap().dtype()), (to, from), "op {index}");
    }
    Ok(())
}

#[test]
fn autocast_lowers_products() -> Result<()> {
    let conv = ConvOptions::new;
    assert_autocast(
        DType::F32,
        DType::BF16,
        &[
            &|x| x.matmul(&x.to_dtype(DType::F16)?),
            &|x| x.linear(&x.slice(s![0, 0])?, &x.slice(s![0, 0, 0])?),
            &|x| x.conv2d_with(x, &x.slice(s![0, 0, 0])?, conv()),
            &|x| x.select(0, 0)?.conv_transpose1d_with(&x.select(0, 1)?, None, conv()),
            &|x| Tensor::einsum("abcd,abed->ce", [x, x]),
            &|x| attend(x, AttentionOptions::new().mask(x)),
            &|x| x.prelu(&x.slice(s![0, 0, 0])?),
        ],
    )
}

#[test]
fn autocast_widens_what_needs_range() -> Result<()> {
    let classes = |x: &Tensor| Tensor::zeros([2, 2, 2], (x.device(), DType::I32));
    assert_autocast(
        DType::BF16,
        DType::F32,
        &[
            &|x| x.softmax(-1),
            &|x| x.logsumexp(0),
            &|x| x.sum(0),
            &|x| x.prod(0),
            &|x| x.cumsum(0),
            &|x| x.norm(2.0, 0),
            &|x| x.exp(),
            &|x| x.log(),
            &|x| x.pow(2),
            &|x| x.softplus(),
            &|x| x.layer_norm([2], None, None),
            &|x| x.rms_norm_with([2], None, 1e-5),
            &|x| x.group_norm(1, None, None),
            &|x| x.cosine_similarity(x, 1),
            &|x| x.cross_entropy(&classes(x)?),
            &|x| x.nll_loss(&classes(x)?),
            &|x| x.mse_loss(x),
            &|x| x.kl_div(x),
            &|x| x.binary_cross_entropy_with_logits(x),
            &|x| x.interpolate(Resize::by(2.0)),
            &|x| x.grid_sample(&x.to_dtype(DType::F32)?),
        ],
    )
}

#[test]
fn autocast_leaves_other_ops_alone() -> Result<()> {
    let scale = |x: &Tensor| Tensor::ones([2], x.device());
    assert_autocast(
        DType::BF16,
        DType::BF16,
        &[&|x| x.gelu(), &|x| x.mish(), &|x| x.mean(0), &|x| x.dropout(0.5), &|x| x.copy()?.exp_(), &|x| {
            x.batch_norm(&scale(x)?, None)
        }],
    )?;
    let counts = Tensor::ones([2, 2], (&device(), DType::I32))?;
    assert_eq!(autocast(DType::F16, || counts.matmul(&counts)?.sum(..))?.dtype(), DType::I64);
    Ok(())
}

#[track_caller]
fn assert_refusals<const N: usize>(cases: [(Result<Tensor>, &str); N]) {
    for (outcome, expected) in cases {
        assert!(outcome.is_err(), "nothing was refused for {expected:?}");
        let message = refusal(outcome);
        assert!(message.contains(expected) && message.contains(file!()), "{expected:?} is not in: {message}");
    }
}

#[test]
fn layers_refuse_what_does_not_fit() -> Result<()> {
    let device = device();
    let ones = |shape: &[usize]| Tensor::ones(shape, &device).unwrap();
    let (x, three, filters) = (ones(&[2, 4, 3, 5]), ones(&[3]), ones(&[4, 4, 1, 1]));
    let (conv, attention) = (ConvOptions::new, AttentionOptions::new);
    assert_refusals([
        (x.layer_norm([3], None, None), "doesn't end in the normalized shape [3]"),
        (x.rms_norm_with([5], &three, 1e-5), "weight of shape [5], not [3]"),
        (x.group_norm(3, None, None), "into 3 groups"),
        (x.group_norm(0, None, None), "into 0 groups"),
        (three.batch_norm(None, None), "[batch, channels, ..]"),
        (ones(&[1, 3]).batch_norm(None, None), "several values"),
        (x.batch_norm_with(None, None, NormOptions::new().running(&three, &three)), "running statistic of shape [4]"),
        (x.to_dtype(DType::I32)?.layer_norm([5], None, None), "floating-point"),
        (x.scaled_dot_product_attention_with(&x.t()?, &x, attention()), "keys [2, 4, 5, 3]"),
        (attend(&three, attention()), "queries [3]"),
        (attend(&x, attention().mask(&ones(&[5]))), "mask of shape [5]"),
        (attend(&x, attention().mask(&three.to_dtype(DType::I32)?)), "not i32"),
        (attend(&x, attention().dropout(1.5)), "not 1.5"),
        (
            x.scaled_dot_product_attention_with(&ones(&[3, 3, 5]), &ones(&[3, 3, 5]), attention().grouped(true)),
            "4 query heads",
        ),
        (x.conv2d_with(&filters, None, conv().output_padding(1)), "only a transposed"),
        (x.conv_transpose2d_with(&filters, None, conv().stride(2).output_padding(2)), "output padding 2"),
        (x.conv_transpose2d_with(&filters, None, conv().padding(2)), "leaves no result"),
        (x.conv_transpose2d_with(&filters, None, conv().stride(1 << 28)), "elements that a tensor can have"),
        (x.conv1d_with(&filters, None, conv()), "must have 3 dimensions"),
        (x.max_pool1d(2), "[batch, channels, length]"),
        (x.grid_sample(&x), "grid of shape [2, 4, 3, 5]"),
        (x.prelu(&three), "weight of shape [3]"),
        (x.glu(-1), "can't be halved"),
        (x.hardtanh(1.0, -1.0), "lower bound 1"),
        (x.dropout(f64::NAN), "not NaN"),
        (three.dropout2d(0.5), "[batch, channels, ..]"),
        (three.embedding(&ones(&[3, 2])), "must be i32"),
        (three.embedding_with(&ones(&[3, 2]), EmbeddingOptions::new().padding_idx(3)), "padding index 3"),
        (x.l1_loss(&three), "the target [3]"),
        (ones(&[3, 1]).mse_loss(&three), "shape [3, 1] and the target [3]"),
        (x.huber_loss_with(&x, LossOptions::from(Reduction::Sum).delta(0.0)), "delta"),
        (x.nll_loss(&x), "must be integers"),
        (x.binary_cross_entropy_with(&x, LossOptions::new().pos_weight(&x)), "pos_weight"),
        (x.binary_cross_entropy_with_logits_with(&x, LossOptions::new().weight(&three)), "weight of shape [3]"),
    ]);
    Ok(())
}

#[test]
fn shape_ops_refuse_what_does_not_fit() -> Result<()> {
    let device = device();
    let (x, index) = (Tensor::ones([3, 4], &device)?, Tensor::new([0, 1], &device)?);
    let (image, row) = (x.unsqueeze(0)?, x.select(0, 0)?);
    assert_refusals([
        (x.pad([1], PadMode::Replicate), "a pair for each"),
        (x.pad([4, 0], PadMode::Reflect), "Reflect can't pad"),
        (x.pad([5, 0], PadMode::Circular), "Circular can't pad"),
        (x.pad([-3, -2], PadMode::default()), "remove more"),
        (x.pad([isize::MIN, 0], PadMode::default()), "remove more"),
        (x.pad([isize::MAX, isize::MAX], PadMode::Replicate), "elements that a tensor can have"),
        (x.unfold(1, 5, 1), "window of 5"),
        (x.unfold(1, 2, 0), "step"),
        (x.repeat([2]), "too few"),
        (x.repeat([usize::MAX, 1]), "elements that a tensor can have"),
        (x.repeat_interleave(&index, 0), "3 of them, not i32 [2]"),
        (x.narrow(0, 0, 2)?.repeat_interleave(&(&index - 1)?, 0), "-1"),
        (x.roll([1, 2], [0]), "don't match"),
        (image.pixel_shuffle(2), "1 channels"),
        (image.pixel_shuffle(0), "factor"),
        (image.pixel_unshuffle(2), "3 by 4"),
        (row.tril(0), "not shape [4]"),
        (row.diag_embed(isize::MIN), "elements that a tensor can have"),
        (x.dot(&row), "two vectors"),
        (x.topk(5, 1).map(|best| best.0), "doesn't have 5"),
        (x.argsort(2), "dimension 2"),
        (x.index([&index, &index, &index]), "too many indices"),
        (x.index([None]), "no index tensor"),
        (x.index([&row]), "must be i32"),
        (x.index([&row.gt(0)?]), "mask of shape [4]"),
        (x.index([&index, &index.repeat([2])?]), "don't broadcast"),
        (x.index_put([&index], &x), "values of shape [3, 4]"),
        (x.index_put([&index], &index), "dtypes differ"),
        (x.index_copy(0, &index, &x), "must have shape [2, 4]"),
        (x.scatter(0, &index, 1.0), "index of shape [2]"),
        (x.masked_select(&x), "must be bool"),
        (index.remainder(0), "divided by 0"),
        (x.multinomial(5), "from 4 categories"),
        (x.uniform_(1.0, 0.0), "1..0"),
        (x.normal_(0.0, -1.0), "can't be -1"),
        (Tensor::randperm(300, (&device, DType::U8)), "below 300"),
        (Tensor::linspace(0.0, 300.0, 2, (&device, DType::U8)), "doesn't fit in u8"),
        (Normal::new(&x, &index).and_then(|normal| normal.entropy()), "floating-point"),
        (Categorical::from_logits(&x.sum(..)?).and_then(|choice| choice.entropy()), "no categories"),
    ]);
    assert_eq!(x.version(), 0);
    Ok(())
}

#[test]
fn einsum_says_what_is_wrong_with_an_equation() -> Result<()> {
    let x = Tensor::ones([2, 3], &device())?;
    let (one, two) = (|equation| Tensor::einsum(equation, [&x]), |equation| Tensor::einsum(equation, [&x, &x]));
    assert_refusals([
        (one("ij,jk"), "has 2 operands, and 1 were given"),
        (one("ijk"), "\"ijk\" doesn't fit an operand of shape [2, 3]"),
        (one("i"), "\"i\" doesn't fit"),
        (one("i2"), "it has '2'"),
        (one("ié"), "it has 'é'"),
        (one("..i"), "it has '.'"),
        (one("...i..."), "it has '.'"),
        (one("ij->i->j"), "it has '-'"),
        (one("ij->k"), "'k', which no operand has"),
        (one("ij->ii"), "'i' twice"),
        (one("ii"), "'i' has size 2 and size 3"),
        (two("ij,jk"), "'j' has size 3 and size 2"),
        (two("...i,j..."), "\"...\" has size 2 and size 3"),
        (Tensor::einsum("", Vec::<Tensor>::new()), "0 were given"),
        (Tensor::einsum("ij,ij", [&x, &x.to_dtype(DType::F16)?]), "dtypes differ"),
    ]);
    Ok(())
}

#[test]
fn an_index_out_of_range_is_reported_by_the_next_read() {
    let device = device();
    in_both_modes(|| {
        let x = Tensor::ones([3, 3], &device)?;
        let ops: [(&str, Unary<'_>); 8] = [
            ("index", &|index| x.index([index])),
            ("index_put", &|index| x.index_put([index], 0.0)),
            ("index_put_add_", &|index| x.copy()?.index_put_add_([None, Some(index)], 1.0)),
            ("index_fill", &|index| x.index_fill(0, index, 0.0)),
            ("index_copy", &|index| x.index_copy(0, index, &x.narrow(0, 0, 2)?)),
            ("scatter", &|index| x.scatter(1, &index.unsqueeze(0)?, 0.0)),
            ("embedding", &|index| index.embedding(&x)),
            ("one_hot", &|index| index.one_hot(3)),
        ];
        for ((name, op), outside) in ops.iter().flat_map(|op| [(op, 3), (op, -4), (op, i32::MIN)]) {
            let result = op(&Tensor::new([0, outside], &device)?)?.to_dtype(DType::F32)?;
            for _ in 0..2 {
                let outcome = result.to_vec::<f32>();
                let reported =
                    matches!(&outcome, Err(Error::IndexOutOfRange { site, bound: 3, .. }) if site.op() == *name);
                assert!(reported, "{name} at {outside} gave {outcome:?}");
            }
        }
        assert_eq!(floats(&x), [1.0; 9]);
        Ok(())
    });
}

#[test]
fn bad_probabilities_are_reported_by_the_next_read() {
    let device = device();
    in_both_modes(|| {
        let cases: [([f32; 2], Unary<'_>, &str); 6] = [
            ([0.5, 1.5], &|x| x.bernoulli(), "between 0 and 1"),
            ([0.5, -0.5], &|x| x.binary_cross_entropy(&x.ones_like()?), "not a probability"),
            ([1.0, -1.0], &|x| x.multinomial(1), "not negative"),
            ([1.0, f32::NAN], &|x| x.multinomial_with(3, SampleOptions::new().replacement(true)), "finite"),
            ([0.0, 0.0], &|x| x.multinomial_with(3, SampleOptions::new().replacement(true)), "at least 1 above 0"),
            ([1.0, 0.0], &|x| x.multinomial(2), "at least 2 above 0"),
        ];
        for (values, op, expected) in cases {
            let result = op(&Tensor::new(values, &device)?)?.to_dtype(DType::F32)?;
            let message = refusal(result.to_vec::<f32>());
            assert!(message.contains(expected), "{expected:?} is not in: {message}");
        }
        Ok(())
    });
}

#[test]
fn overlapping_windows_refuse_writes() -> Result<()> {
    let x = Tensor::arange(0.0..6.0, &device())?;
    let windows = x.unfold(0, 3, 2)?;
    for outcome in
        [windows.add_(1.0), windows.zero_(), windows.t()?.copy_(windows.t()), windows.detach().uniform_(0.0, 1.0)]
    {
        assert!(matches!(outcome, Err(Error::OverlappingWrite { .. })));
    }
    assert_eq!(x.version(), 0);
    windows.narrow(1, 0, 2)?.neg_()?;
    assert_eq!(floats(&x), [0.0, -1.0, -2.0, -3.0, 4.0, 5.0]);
    Ok(())
}

#[test]
fn only_the_last_of_repeated_writes_gets_a_gradient() -> Result<()> {
    let device = device();
    let (x, values) = (leaf([3], &device), leaf([4], &device));
    let written = x.index_put([&Tensor::new([2, 0, -1, 0], &device)?], &values)?;
    written.backward_with(BackwardOptions::new().gradient(&Tensor::new([1.0, 2.0, 3.0], &device)?))?;
    assert_eq!(floats(&x.grad().unwrap()), [0.0, 2.0, 0.0]);
    assert_eq!(floats(&values.grad().unwrap()), [0.0, 0.0, 3.0, 1.0]);
    Ok(())
}

#[test]
fn twins_that_pytorch_lacks_write_their_ops_result() -> Result<()> {
    let x = Tensor::randn([3, 4], &device())?;
    let slope = x.select(0, 0)?;
    let pairs: [(Unary<'_>, Unary<'_>); 7] = [
        (&|x| x.softplus(), &|x| x.softplus_()),
        (&|x| x.logsigmoid(), &|x| x.logsigmoid_()),
        (&|x| x.gelu_tanh(), &|x| x.gelu_tanh_()),
        (&|x| x.ndtr(), &|x| x.ndtr_()),
        (&|x| x.prelu(&slope), &|x| x.prelu_(&slope)),
        (&|x| x.maximum(0.1), &|x| x.maximum_(0.1)),
        (&|x| x.minimum(&slope), &|x| x.minimum_(&slope)),
    ];
    for (op, twin) in pairs {
        let target = x.copy()?;
        twin(&target)?;
        assert_close(&target, &op(&x)?, 1e-6);
        assert_eq!(target.version(), 1);
    }
    Ok(())
}

#[test]
fn results_that_equal_their_input_are_still_new_tensors() -> Result<()> {
    let x = leaf([1, 2, 2], &device());
    let ops: [Unary<'_>; 7] = [
        &|x| x.repeat([1, 1, 1]),
        &|x| x.repeat_interleave(1, 0),
        &|x| x.roll([0], [1]),
        &|x| x.pad([0, 0], PadMode::Reflect),
        &|x| x.pixel_shuffle(1),
        &|x| Tensor::einsum("...", [x]),
        &|x| x.nan_to_num(),
    ];
    for op in ops {
        let result = no_grad(|| op(&x))?;
        assert_eq!(floats(&result), floats(&x));
        assert!(result.mul_(&x)?.requires_grad() && !result.shares_storage(&x));
    }
    Ok(())
}

#[test]
fn a_mask_and_causality_combine() -> Result<()> {
    let device = device();
    let (x, mask) = (Tensor::randn([2, 5, 4], &device)?, Tensor::new([false, true, true, false, true], &device)?);
    let both = attend(&x, AttentionOptions::new().mask(&mask).causal(true))?;
    assert_close(&both, &attend(&x, AttentionOptions::new().mask(&mask.expand([5, 5])?.tril(0)?))?, 1e-6);
    assert_eq!(floats(&both.select(1, 0)?), [0.0; 8]);
    Ok(())
}

#[test]
fn attention_and_norms_keep_little_more_than_their_result() -> Result<()> {
    let device = device();
    let x = leaf([2, 256, 64], &device);
    let ops: [Unary<'_>; 4] = [
        &|x| attend(x, AttentionOptions::new().causal(true).dropout(0.1)),
        &|x| x.layer_norm([64], None, None),
        &|x| x.batch_norm(None, None),
        &|x| x.mish(),
    ];
    for op in ops {
        device.synchronize()?;
        let before = device.stats().live_bytes;
        let result = op(&x)?;
        device.synchronize()?;
        assert!(result.requires_grad() && device.stats().live_bytes - before <= x.numel() as u64 * 4 * 9 / 8);
    }
    Ok(())
}

#[test]
fn composites_take_few_kernels() -> Result<()> {
    let device = device();
    let (x, row) = (Tensor::randn([4, 8, 16, 2], &device)?, Tensor::randn([2], &device)?);
    let budgets: [(Unary<'_>, u64); 7] = [
        (&|x| x.mish(), 1),
        (&|x| x.dropout(0.5), 1),
        (&|x| x.tril(0), 1),
        (&|x| x.repeat([2, 1, 2, 3]), 1),
        (&|x| x.grid_sample(x), 1),
        (&|x| x.rms_norm_with([2], &row, 1e-5), 2),
        (&|x| x.layer_norm([2], &row, &row), 3),
    ];
    for (index, (op, budget)) in budgets.into_iter().enumerate() {
        let dispatches = counted(&device, || op(&x)).1.dispatches;
        assert!(dispatches <= budget, "op {index} took {dispatches} kernels");
    }
    Ok(())
}

#[test]
fn allclose_tolerates_only_small_differences() -> Result<()> {
    let x = Tensor::new([1.0, -200.0, f32::INFINITY], &device())?;
    assert!(x.allclose(&(&x * 1.000001)?)? && !x.allclose(&(&x * 1.001)?)?);
    assert!(
        x.allclose_with(&(&x * 1.001)?, CloseOptions::new().rtol(0.01).atol(0.0))?
            && x.allclose_with(&(&x + 0.5)?, CloseOptions::new().rtol(0.0).atol(0.6))?
    );
    assert!(!x.sqrt()?.allclose(&x.sqrt()?)?);
    Ok(())
}

#[test]
fn empty_tensors_pass_through_forward_and_backward() -> Result<()> {
    let device = device();
    let index = Tensor::zeros([0], (&device, DType::I32))?;
    let ops: [Unary<'_>; 17] = [
        &|x| x.layer_norm(&x.shape()[1..], None, None),
        &|x| x.group_norm(1, None, None),
        &|x| x.batch_norm(None, None),
        &|x| attend(x, AttentionOptions::new().causal(true).dropout(0.5)),
        &|x| x.scaled_dot_product_attention(&x.narrow(1, 0, 0)?, &x.narrow(1, 0, 0)?),
        &|x| x.pad([1, 1], PadMode::default()),
        &|x| x.sort_with(1, Order::Descending).map(|sorted| sorted.0),
        &|x| x.prod(1)?.unsqueeze(1) + x.cumprod(1)?,
        &|x| x.norm(2.0, 1)? + x.std(1),
        &|x| x.index([None, Some(&index)]),
        &|x| x.index_put([&index], 1.0)? + x.index_fill(2, &index, 1.0),
        &|x| x.masked_select(&x.gt(0)?),
        &|x| x.repeat([2, 1, 2])?.roll([1], [1]),
        &|x| x.tril(0)?.diag_embed(0),
        &|x| x.unfold(1, 0, 1),
        &|x| Tensor::einsum("abc,abd->cd", [x, x]),
        &|x| x.binary_cross_entropy_with(x, Reduction::Sum),
    ];
    for shape in [[0, 2, 3], [2, 0, 3], [2, 3, 0]] {
        for (number, op) in ops.iter().enumerate() {
            let x = leaf(shape, &device);
            let outcome = op(&x).and_then(|y| y.sum(..)?.backward());
            assert!(outcome.is_ok(), "op {number} on {shape:?}: {outcome:?}");
            assert!(x.grad().is_none_or(|grad| grad.shape() == shape));
        }
    }
    device.synchronize()
}

#[test]
fn max_over_several_dimensions_gives_the_first_and_its_gradient() -> Result<()> {
    let device = device();
    let x = Tensor::new([[[1.0, 7.0], [2.0, 0.0]], [[7.0, 3.0], [4.0, 5.0]]], &device)?.requires_grad_(true)?;
    let (values, indices) = x.max(keepdim([0, 2]))?;
    assert_eq!((values.shape(), indices.shape()), (&[1, 2, 1][..], &[1, 2, 1][..]));
    assert_eq!((floats(&values), indices.to_vec::<i32>()?), (vec![7.0, 5.0], vec![1, 3]));
    assert_eq!(floats(&grad(&values.sum(..)?, &x)?[0]), [0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0]);
    let (least, place) = x.min(..)?;
    assert_eq!((least.ndim(), least.item::<f32>()?, place.item::<i32>()?), (0, 0.0, 3));
    Ok(())
}

#[test]
fn cdist_measures_every_pair_and_has_no_nan_where_points_meet() -> Result<()> {
    let device = device();
    let a = Tensor::new([[0.0, 0.0], [3.0, 4.0]], &device)?.requires_grad_(true)?;
    let b = Tensor::new([[[3.0, 4.0], [0.0, 4.0], [-3.0, -4.0]]], &device)?;
    let distances = a.cdist(&b, 2.0)?;
    assert_close(&distances, &Tensor::new([[[5.0, 4.0, 5.0], [0.0, 3.0, 10.0]]], &device)?, 1e-6);
    assert_close(&grad(&distances.sum(..)?, &a)?[0], &Tensor::new([[0.0, -1.0], [1.6, 0.8]], &device)?, 1e-6);
    assert_eq!(floats(&a.cdist(&b, 1.0)?), [7.0, 4.0, 7.0, 0.0, 3.0, 14.0]);
    assert!(refusal(a.cdist(&b.narrow(2, 0, 1)?, 2.0)).contains("[1, 3, 1]"));
    Ok(())
}

#[test]
fn bincount_counts_and_reports_a_value_outside_its_bins() -> Result<()> {
    let device = device();
    let x = Tensor::new([[3, 0], [3, 1]], &device)?;
    assert_eq!(x.bincount(5)?.to_vec::<i32>()?, [1, 1, 0, 2, 0]);
    assert_eq!(x.narrow(0, 0, 0)?.bincount(2)?.to_vec::<i32>()?, [0, 0]);
    assert!(matches!(x.bincount(3)?.to_vec::<i32>(), Err(Error::IndexOutOfRange { bound: 3, .. })));
    assert!(refusal(x.to_dtype(DType::F32)?.bincount(5)).contains("f32"));
    Ok(())
}

#[test]
fn atanh_is_accurate_from_zero_to_its_poles() -> Result<()> {
    let inputs = [0.0, -0.0, 1e-20, -1e-4, 0.29, 0.31, -0.7, 0.999_999, 1.0, -1.0, 1.5, f32::INFINITY, f32::NAN];
    for (x, got) in inputs.into_iter().zip(floats(&Tensor::new(inputs, &device())?.atanh()?)) {
        let want = f64::from(x).atanh() as f32;
        let is_same = got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan();
        assert!(is_same || want.is_normal() && (got / want - 1.0).abs() < 1e-6, "atanh({x}) is {want}, not {got}");
    }
    Ok(())
}

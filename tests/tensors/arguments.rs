//! The forms that arguments take, and the defaults of ops. The API's listing shows neither, and users' programs rely on both.

use rushlight::prelude::*;

use crate::common::*;

#[test]
fn a_list_of_tensors_takes_every_form() -> Result<()> {
    let device = device();
    let (a, b) = (Tensor::new([1.0], &device)?, Tensor::new([2.0], &device)?);
    let (owned, borrowed) = (vec![a.clone(), b.clone()], [&a, &b]);
    let joined = [
        Tensor::cat(borrowed, 0),
        Tensor::cat(&borrowed[..], 0),
        Tensor::cat(&owned, 0),
        Tensor::cat(&owned[..], 0),
        Tensor::cat(owned.iter(), 0),
        Tensor::cat([a.abs(), b.abs()], 0),
        Tensor::cat((1..3).map(|factor| &a * factor), 0),
        Tensor::cat(owned, 0),
    ];
    for tensor in joined {
        assert_eq!(floats(&tensor?), [1.0, 2.0]);
    }
    assert_eq!(Tensor::stack(&a, 0)?.shape(), [1, 1]);
    Ok(())
}

#[test]
fn an_error_in_a_list_names_its_own_op() {
    let x = leaf([2], &device());
    assert!(refusal(Tensor::stack((0..2).map(|dim| x.softmax(dim)), 0)).starts_with("softmax: "));
    assert!(refusal(Sgd::new([x.view(3)], 0.1)).starts_with("view: "));
}

#[test]
fn sizes_and_dimensions_take_every_form() -> Result<()> {
    let x = Tensor::arange(0..6, &device())?;
    let sizes = vec![2usize, 3];
    let views = [
        x.view([2, -1]),
        x.view([2i64, 3]),
        x.view((2usize, -1isize)),
        x.view(&sizes),
        x.view(&sizes[..]),
        x.view(sizes),
    ];
    for view in views {
        assert_eq!(view?.shape(), [2, 3]);
    }
    assert_eq!((x.view(-1)?.shape(), x.narrow(0, 0, 1)?.view(())?.shape()), (&[6][..], &[][..]));

    let x = x.view([1, 2, 3])?;
    for sum in [x.sum(-1), x.sum(2usize), x.sum([2]), x.sum((2i64,)), x.sum(vec![-1isize]), x.sum(&[2][..])] {
        assert_eq!(sum?.to_vec::<i32>()?, [3, 12]);
    }
    assert_eq!((x.sum(..)?.shape(), x.sum(keepdim(..))?.shape()), (&[][..], &[1, 1, 1][..]));
    for resize in [Resize::to(4), Resize::to([4, 4]), Resize::to(&[4, 4][..])] {
        assert_eq!(x.to_dtype(DType::F32)?.unsqueeze(0)?.interpolate(resize)?.shape(), [1, 1, 4, 4]);
    }
    Ok(())
}

#[test]
fn a_position_is_any_integer() -> Result<()> {
    let x = Tensor::arange(0..6, &device())?;
    let parts =
        [x.select(0, 5usize), x.select(0, -1i64), x.narrow(0, -1isize, 1), x.slice(s![5usize..]), x.slice(s![-1])];
    for part in parts {
        assert_eq!(part?.to_vec::<i32>()?, [5]);
    }
    assert_eq!(Tensor::randint(4usize..5, [1], x.device())?.to_vec::<i32>()?, [4]);
    assert_eq!(x.randint_like(-3i64..-2)?.to_vec::<i32>()?, [-3; 6]);
    assert!(refusal(x.select(0, usize::MAX)).contains("out of range"));
    assert!(refusal(x.randint_like(0..usize::MAX)).contains("too wide"));
    Ok(())
}

#[test]
fn an_operand_takes_every_form() -> Result<()> {
    let one = Tensor::new([1.0], &device())?;
    let numbers =
        [one.add(1), one.add(1i64), one.add(1usize), one.add(1u8), one.add(1f32), one.add(1.0), one.add(true)];
    let tensors = [&one + &one, &one + one.clone(), &one + one.abs(), one.abs() + &one, 1.0 + &one, one.clone() + 1];
    for sum in numbers.into_iter().chain(tensors) {
        assert_eq!(floats(&sum?), [2.0]);
    }
    Ok(())
}

#[test]
fn a_plain_op_has_the_defaults_of_pytorch() -> Result<()> {
    let device = device();
    let x = (Tensor::randn([2, 2, 3, 3], &device)? * 0.01)?;
    let (row, mean, var) = (x.view([4, 9])?, Tensor::ones([2], &device)?, Tensor::full([2], 1e-5, &device)?);
    let grid = Tensor::randn([2, 2, 2, 2], &device)?;
    let standard = |dims: &[isize]| (&x - x.mean(keepdim(dims)))? / (x.var_with(keepdim(dims), 0)? + 1e-5)?.sqrt();
    let running = NormOptions::new().running(&mean, &var);
    let pairs = [
        (x.layer_norm([3], None, None), standard(&[3])),
        (x.group_norm(1, None, None), standard(&[1, 2, 3])),
        (x.instance_norm(None, None), standard(&[2, 3])),
        (x.batch_norm(None, None), standard(&[0, 2, 3])),
        (x.batch_norm_with(None, None, running), (&x - 1.0)? / 2e-5f64.sqrt()),
        (x.rms_norm([3], None), x.rms_norm_with([3], None, f32::EPSILON.into())),
        (x.conv2d(&x, None), x.conv2d_with(&x, None, ConvOptions::new().stride(1).padding(0).dilation(1))),
        (x.grid_sample(&grid), x.grid_sample_with(&grid, GridOptions::new().align_corners(false))),
        (row.argsort(1), row.argsort_with(1, Order::Ascending)),
        (row.topk(9, 1).map(|top| top.1), row.argsort_with(1, Order::Descending)),
        (row.topk_with(9, 1, Order::Ascending).map(|top| top.1), row.argsort(1)),
        ((&row * 200.0)?.huber_loss(&row), (&row * 200.0)?.smooth_l1_loss_with(&row, LossOptions::new().beta(1.0))),
    ];
    for (plain, spelled_out) in pairs {
        assert_close(&plain?, &spelled_out?, 1e-4);
    }
    Ok(())
}

#[test]
fn an_option_that_an_op_lacks_is_refused() {
    let x = leaf([2, 2], &device());
    assert!(refusal(x.mse_loss_with(&x, LossOptions::new().delta(2.0))).contains("no option delta"));
    assert!(refusal(x.huber_loss_with(&x, LossOptions::new().beta(2.0))).contains("no option beta"));
    assert!(refusal(x.cross_entropy_with(&x, LossOptions::new().pos_weight(&x))).contains("no option pos_weight"));
    let fan = init::InitOptions::new().fan(init::Fan::Out);
    assert!(refusal(init::xavier_normal_with_(&x, fan)).contains("option fan"));
}

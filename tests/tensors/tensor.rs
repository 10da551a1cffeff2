//! Making, reading and printing tensors.

use rushlight::prelude::*;
use rushlight::{bf16, f16};

use crate::common::*;

#[test]
fn host_data_of_every_form_round_trips() -> Result<()> {
    let device = device();
    let nested = Tensor::new(vec![[[1u8, 2]], [[3, 4]], [[5, 255]]], &device)?;
    assert_eq!(
        (nested.shape(), nested.dtype(), nested.to_vec::<u8>()?),
        (&[3, 1, 2][..], DType::U8, vec![1, 2, 3, 4, 5, 255])
    );
    assert_eq!(nested.slice(s![1.., 0, ..])?.flatten(0, -1)?.slice(s![1..])?.to_vec::<i32>()?, [4, 5, 255]);
    assert_eq!(Tensor::new(&[true, false, true][..], &device)?.to_vec::<bool>()?, [true, false, true]);
    assert_eq!(Tensor::new(2.5, &device)?.item::<f32>()?, 2.5);
    assert_eq!(Tensor::new([1i64 << 30, -7], &device)?.to_vec::<i64>()?, [1 << 30, -7]);
    assert_eq!(Tensor::new([1, 2], (&device, DType::F32))?.to_vec::<f64>()?, [1.0, 2.0]);
    assert_eq!(Tensor::new(Vec::<[f32; 3]>::new(), &device)?.shape(), [0, 3]);
    let large: Vec<i32> = (0..300_001).collect();
    assert_eq!(Tensor::from_slice(&large, [300_001], &device)?.to_vec::<i32>()?, large);
    Ok(())
}

#[test]
fn bad_data_and_bad_reads_are_refused_by_name() -> Result<()> {
    let device = device();
    let x = Tensor::zeros([2, 3], &device)?;
    let cases = [
        (refusal(Tensor::new(vec![vec![1, 2], vec![3]], &device)), "ragged"),
        (refusal(Tensor::new([1i64 << 40], (&device, DType::I32))), "1099511627776 doesn't fit in i32"),
        (refusal(Tensor::from_slice(&[1.0; 5], [2, 3], &device)), "holds 6 elements, and 5"),
        (refusal(Tensor::zeros([1; 9], &device)), "8 dimensions"),
        (refusal(Tensor::zeros([usize::MAX, 2], &device)), "elements that a tensor can have"),
        (refusal(Tensor::zeros([device.max_tensor_bytes() as usize / 4 + 1], &device)), "shape"),
        (refusal(Tensor::full([1], 256, (&device, DType::U8))), "256 doesn't fit in u8"),
        (refusal(Tensor::arange_step(0..5, -1, &device)), "don't lead from 0 to 5"),
        (refusal(x.to_vec::<i32>()), "f32 can't be read as i32"),
        (refusal(x.item::<f32>()), "shape [2, 3]"),
        (refusal(x.dims::<3>()), "3 dimensions"),
        (refusal(&x + Tensor::zeros([2, 3], &crate::common::device())), "two devices"),
    ];
    for (message, part) in cases {
        assert!(message.contains(part) && message.contains(file!()), "{message}");
    }
    Ok(())
}

#[test]
fn ranges_and_constants() -> Result<()> {
    let device = device();
    assert_eq!(Tensor::arange(2..5, &device)?.to_vec::<i32>()?, [2, 3, 4]);
    assert_eq!(Tensor::arange_step(1.0..0.0, -0.25, &device)?.to_vec::<f32>()?, [1.0, 0.75, 0.5, 0.25]);
    assert_eq!(Tensor::arange(3..3, &device)?.shape(), [0]);
    assert_eq!(Tensor::ones([5], (&device, DType::Bool))?.to_vec::<bool>()?, [true; 5]);
    assert_eq!(Tensor::full([2], -3, &device)?.to_vec::<i32>()?, [-3, -3]);
    Ok(())
}

#[test]
fn promotion_follows_pytorch() -> Result<()> {
    use DType::*;
    let device = device();
    let of = |dtype, shape: &[usize]| Tensor::ones(shape, (&device, dtype)).unwrap();
    let pairs = [(U8, I32, I32), (Bool, U8, U8), (I32, F16, F16), (F16, BF16, F32), (Bool, Bool, Bool)];
    for (a, b, want) in pairs {
        assert_eq!((of(a, &[2]) + of(b, &[2]))?.dtype(), want);
    }
    assert_eq!((of(F16, &[2]) * of(F32, &[]))?.dtype(), F16);
    assert_eq!((of(U8, &[2]) * of(F16, &[]))?.dtype(), F16);
    assert_eq!((of(U8, &[2]) * 0.5)?.dtype(), F32);
    assert_eq!((of(Bool, &[2]) + 1)?.dtype(), I32);
    assert_eq!(compile(|| (of(U8, &[2]) * 200)? + 100)?.to_vec::<u8>()?, [44, 44]);
    Ok(())
}

#[test]
fn neighbours_in_one_word_survive_a_strided_write() {
    let device = device();
    in_both_modes(|| {
        for dtype in [DType::U8, DType::F16, DType::BF16] {
            let x = Tensor::arange(0..99, (&device, dtype))?;
            x.slice(s![1..;2])?.add_(100)?;
            assert_eq!(floats(&x), (0..99).map(|i| (i + i % 2 * 100) as f32).collect::<Vec<_>>());
        }
        Ok(())
    });
}

#[test]
fn half_conversions_are_exact_for_every_value() -> Result<()> {
    let device = device();
    let halves: Vec<f16> = (0..=u16::MAX).map(f16::from_bits).filter(|half| !half.is_nan()).collect();
    let wide = Tensor::new(&halves, &device)?.to_vec::<f32>()?;
    assert_eq!(wide, halves.iter().map(|half| half.to_f32()).collect::<Vec<_>>());

    // Every half, and the floats at and around the midpoint to the next.
    let probes: Vec<f32> = wide
        .iter()
        .flat_map(|x| [0, 0xfff, 0x1000, 0x1001, 0x8000].map(|ulps| f32::from_bits(x.to_bits() + ulps)))
        .filter(|x| !x.is_nan())
        .collect();
    let probed = Tensor::new(&probes, &device)?;
    assert_eq!(
        probed.to_dtype(DType::F16)?.to_vec::<f16>()?,
        probes.iter().map(|&x| f16::from_f32(x)).collect::<Vec<_>>()
    );
    assert_eq!(
        probed.to_dtype(DType::BF16)?.to_vec::<bf16>()?,
        probes.iter().map(|&x| bf16::from_f32(x)).collect::<Vec<_>>()
    );
    let rounded = compile(|| Tensor::new(1.0001, &device)?.to_dtype(DType::F16)?.to_dtype(DType::F32))?;
    assert_eq!(rounded.item::<f32>()?, 1.0);
    Ok(())
}

#[test]
fn functions_are_accurate_over_their_range() -> Result<()> {
    type Function = (fn(&Tensor) -> Result<Tensor>, fn(f64) -> f64, f64);
    let functions: [Function; 9] = [
        (Tensor::exp, f64::exp, 80.0),
        (Tensor::expm1, f64::exp_m1, 80.0),
        (Tensor::tanh, f64::tanh, 80.0),
        (Tensor::sigmoid, |x| 1.0 / (1.0 + (-x).exp()), 80.0),
        (|x| x.abs()?.log(), |x| x.abs().ln(), 1e30),
        (|x| x.abs()?.log1p(), |x| x.abs().ln_1p(), 1e30),
        (|x| x.abs()?.pow(1.7), |x| x.abs().powf(f64::from(1.7f32)), 1e4),
        (|x| x.sin()? + 2.0, |x| x.sin() + 2.0, 1e4),
        (|x| x.cos()? + 2.0, |x| x.cos() + 2.0, 1e4),
    ];
    let device = device();
    for (index, (function, exact, limit)) in functions.into_iter().enumerate() {
        let inputs: Vec<f32> = (0..4000)
            .map(|i| (1e-6 * (limit / 1e-6f64).powf(f64::from(i) / 3999.0)) as f32)
            .flat_map(|x| [x, -x])
            .collect();
        for (&x, got) in inputs.iter().zip(function(&Tensor::new(&inputs, &device)?)?.to_vec::<f64>()?) {
            let want = exact(x.into());
            assert!((got - want).abs() <= 4e-6 * want.abs(), "function {index} of {x} is {got}, not {want}");
        }
    }
    Ok(())
}

#[test]
fn display_looks_like_pytorch() -> Result<()> {
    let device = device();
    let show = |tensor: Result<Tensor>| tensor.unwrap().to_string();
    assert_eq!(
        show(Tensor::new([[1.0, -2.5], [30.0, f64::NAN]], &device)),
        "tensor([[ 1.0000, -2.5000],\n        [30.0000,     nan]])"
    );
    assert_eq!(show(Tensor::ones([2], &device)?.requires_grad_(true)), "tensor([1., 1.], requires_grad=true)");
    assert_eq!(show(Tensor::new([1e-5, 2.0], &device)), "tensor([1.0000e-05, 2.0000e+00])");
    assert_eq!(show(Tensor::new(7u8, &device)), "tensor(7, dtype=u8)");
    assert_eq!(show(Tensor::zeros([0, 3], &device)), "tensor([], shape=[0, 3])");
    assert_eq!(show(Tensor::arange(0..2000, &device)), "tensor([   0,    1,    2,  ..., 1997, 1998, 1999])");
    assert_eq!(show(Tensor::new([[[true]], [[false]]], &device)), "tensor([[[ true]],\n\n        [[false]]])");
    assert_eq!(format!("{:.1} {0:?}", Tensor::new([0.26], &device)?), "tensor([0.3]) Tensor(f32 [1])");
    Ok(())
}

#[test]
fn a_view_made_under_no_grad_is_readable_and_a_result_is_writable() -> Result<()> {
    let device = device();
    let (weight, x) = (leaf([4], &device), Tensor::rand([2, 3, 4], &device)?);
    let view = no_grad(|| weight.slice(s![1..]))?;
    assert!(!view.requires_grad() && view.shares_storage(&weight));
    assert!(matches!(view.slice(s![1..])?.add_(1.0), Err(Error::NoGradView { .. })));

    let results = no_grad(|| {
        let matrix = Tensor::rand([4, 4], &device)?;
        Ok([
            x.matmul(&matrix)?,
            x.linear(&matrix, None)?,
            x.max(0)?.0,
            x.t()?.reshape([6, 4])?,
            x.sum_to_size([1, 4])?,
            x.softmax(0)?,
        ])
    })?;
    for result in results {
        assert!(result.mul_(&weight)?.requires_grad() && result.is_contiguous());
    }
    Ok(())
}

#[test]
fn leaves_that_are_views_get_their_own_gradients() -> Result<()> {
    let device = device();
    let weights = Tensor::arange(0.0..6.0, &device)?.view([2, 3])?;
    let views =
        [Tensor::zeros([3], &device)?.expand([2, 3])?, Tensor::zeros([7, 5], &device)?.slice(s![1..;2, 1..3])?.t()?];
    for view in views {
        let x = view.requires_grad_(true)?;
        ((&x * &weights)?.sum(..)? + x.select(0, 1)?.sum(..))?.backward()?;
        assert_eq!(floats(&x.grad().unwrap()), [0.0, 1.0, 2.0, 4.0, 5.0, 6.0]);
    }
    Ok(())
}

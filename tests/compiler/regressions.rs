//! Programs that once went wrong in the compiler or the executor.

use rushlight::prelude::*;
use rushlight::{Variant, with_variants};

use crate::common::*;

#[test]
fn a_long_chain_of_rearrangements_is_cut_into_kernels_that_compile() -> Result<()> {
    let device = Device::builder().default_limits(true).build()?;
    let start = Tensor::arange(0..30, &device)?.view([2, 3, 5])?;
    let shuffle = || (0..3501).try_fold(start.clone(), |x, _| x.flip([1]));
    assert_eq!(compile(shuffle)?.to_vec::<i32>()?, start.flip([1])?.to_vec::<i32>()?);
    Ok(())
}

#[test]
fn functions_that_loop_are_not_fused_into_a_long_sum() -> Result<()> {
    let ones = Tensor::ones([40, 2047], (&device(), DType::I32))?;
    let exponents = ones.full_like(i32::MAX)?;
    let sums = with_variants(&[Variant::ReduceSerial], || compile(|| ones.pow(&exponents)?.pow(&exponents)?.sum(1)))?;
    assert_eq!(sums.to_vec::<i32>()?, [2047; 40]);
    Ok(())
}

#[test]
fn functions_that_loop_are_not_all_fused_after_a_scan() -> Result<()> {
    let ones = Tensor::ones([256], (&device(), DType::I32))?;
    let exponents = ones.full_like(i32::MAX)?;
    let powers = compile(|| (0..9).try_fold(ones.cumsum(0)?.clamp_max(1)?, |x, _| x.pow(&exponents))?.add(6))?;
    assert_eq!(powers.to_vec::<i32>()?, [7; 256]);
    Ok(())
}

#[test]
fn the_first_bad_index_of_many_is_the_one_reported() -> Result<()> {
    let device = device();
    let (short, long) = (Tensor::ones([4], &device)?, Tensor::ones([5], &device)?);
    let (good, bad) = (Tensor::new([1], &device)?, Tensor::new([9], &device)?);
    let total = compile(|| {
        let (first, second) = (short.index_select(0, &bad)?, long.index_select(0, &bad)?);
        let (mut sum, mut total) = (second, first);
        for _ in 0..40 {
            sum = (&sum + short.index_select(0, &good))?;
            total = (&sum + &total)?;
        }
        Ok(total)
    })?;
    // The first read hears from its thread's list, and the second from the value's own.
    for _ in 0..2 {
        assert!(matches!(total.to_vec::<f32>(), Err(Error::IndexOutOfRange { bound: 4, .. })));
    }
    Ok(())
}

#[test]
fn one_bad_lookup_among_hundreds_keeps_their_sum_unreadable() -> Result<()> {
    let device = device();
    let table = Tensor::ones([4], &device)?;
    let lookup = |index: i32| table.index_select(0, &Tensor::new([index], &device)?);
    let (before, after) = compile(|| {
        let sum = |start: Result<Tensor>| (0..150).try_fold(start?, |total, _| total + lookup(1)?);
        let before = sum(lookup(0))?;
        let after = sum(&before + lookup(4)?)?;
        Ok((before, after))
    })?;
    assert!(matches!(device.synchronize(), Err(Error::IndexOutOfRange { .. })));
    assert_eq!(before.item::<f32>()?, 151.0);
    for spoilt in [&after, &(&after + &before)?] {
        assert!(matches!(spoilt.item::<f32>(), Err(Error::IndexOutOfRange { .. })));
    }
    Ok(())
}

#[test]
fn a_fused_truth_value_keeps_the_nan_of_zero_over_zero_and_of_zero_times_infinity() -> Result<()> {
    let device = device();
    let (zero, infinity) = (Tensor::new([0], &device)?, Tensor::new([f32::INFINITY], &device)?);
    for result in [compile(|| zero.gt(1)? / &zero)?, compile(|| zero.gt(1)? * &infinity)?] {
        assert!(result.item::<f32>()?.is_nan());
    }
    Ok(())
}

#[test]
fn a_tensor_less_itself_keeps_its_nan() {
    let device = device();
    in_both_modes(|| {
        let x = Tensor::new([f32::INFINITY, 1.0], &device)?;
        assert!(floats(&(&x - &x)?)[0].is_nan() && floats(&((&x - &x)? / x.floor()?.log()?)?)[1].is_nan());
        Ok(())
    });
}

#[test]
fn an_integer_division_by_a_zero_element_is_reported() {
    in_both_modes(|| {
        let device = device();
        let (a, b) = (Tensor::new([7, -7], &device)?, Tensor::new([2, 0], &device)?);
        for result in [Tensor::floor_divide, Tensor::remainder, Tensor::fmod].map(|divide| divide(&a, &b)) {
            assert!(refusal(result?.to_vec::<i32>()).contains("divided by 0"));
        }
        assert_eq!(a.floor_divide(b + 1)?.to_vec::<i32>()?, [2, -7]);
        Ok(())
    });
}

#[test]
fn squeezing_no_dimension_and_resizing_to_the_same_size_change_nothing() -> Result<()> {
    let x = Tensor::randn([1, 1, 4, 4], &device())?;
    assert_eq!(x.squeeze([0isize; 0])?.shape(), [1, 1, 4, 4]);
    assert_close(&x.interpolate(Resize::by(1.2))?, &x, 0.0);
    assert_close(&x.select(0, 0)?.interpolate(Resize::by(1.2))?, &x.select(0, 0)?, 0.0);
    Ok(())
}

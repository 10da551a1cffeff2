//! Integers of 64 bits, which kernels hold as two words, agree with Rust's.

use rushlight::prelude::*;

use crate::common::*;

/// Numbers of every length and both signs, with the ends of both words among them.
fn numbers(seed: u64, count: usize) -> Vec<i64> {
    let edges = [0, 1, -1, i64::MAX, i64::MIN, i32::MAX.into(), i32::MIN.into(), u32::MAX.into(), 1 << 32];
    let mut state = seed;
    let mut next = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        state ^ (state >> 29)
    };
    let mut number = || edges.get(next() as usize % 50).copied().unwrap_or_else(|| next() as i64 >> (next() % 64));
    (0..count).map(|_| number()).collect()
}

fn floor_quotient(a: i64, b: i64) -> i64 {
    a.wrapping_div(b) - i64::from(a.wrapping_rem(b) != 0 && (a < 0) != (b < 0))
}

#[test]
fn arithmetic_agrees_with_rust() {
    type Row = (fn(&Tensor, &Tensor) -> Result<Tensor>, fn(i64, i64) -> i64);
    let rows: [Row; _] = [
        (|a, b| a + b, i64::wrapping_add),
        (|a, b| a - b, i64::wrapping_sub),
        (|a, b| a * b, i64::wrapping_mul),
        (|a, b| a.floor_divide(b), floor_quotient),
        (|a, b| a.div_with(b, Rounding::Trunc), i64::wrapping_div),
        (|a, b| a.fmod(b), i64::wrapping_rem),
        (|a, b| a.remainder(b), |a, b| a.wrapping_sub(floor_quotient(a, b).wrapping_mul(b))),
        (|a, b| a.maximum(b), i64::max),
        (|a, b| a.le(b)?.to_dtype(DType::I64), |a, b| (a <= b).into()),
        (|a, b| a.bitwise_left_shift(b.bitwise_and(63)), |a, b| a << (b & 63)),
        (|a, b| a.bitwise_right_shift(b.bitwise_and(63)), |a, b| a >> (b & 63)),
        (|a, _| a.abs()?.bitwise_xor(0x1234_5678_9abc_i64), |a, _| a.wrapping_abs() ^ 0x1234_5678_9abc),
        (|a, _| a.to_dtype(DType::I32)?.to_dtype(DType::I64), |a, _| (a as i32).into()),
        (|a, _| a.to_dtype(DType::F32)?.bitcast(DType::I32), |a, _| ((a as f32).to_bits() as i32).into()),
    ];
    let device = device();
    let (a, b) = (numbers(1, 4001), Vec::from_iter(numbers(2, 4001).into_iter().map(|b| if b == 0 { 3 } else { b })));
    in_both_modes(|| {
        let (x, y) = (Tensor::new(&a[..], &device)?, Tensor::new(&b[..], &device)?);
        for (row, (ours, rusts)) in rows.iter().enumerate() {
            for (place, got) in ours(&x, &y)?.to_vec::<i64>()?.into_iter().enumerate() {
                assert_eq!(got, rusts(a[place], b[place]), "row {row} of {} and {}", a[place], b[place]);
            }
        }
        Ok(())
    });
}

#[test]
fn folds_and_sorts_agree_with_rust() -> Result<()> {
    let device = device();
    for (count, variants) in [(77, &[][..]), (20_000, &[]), (20_000, rushlight::Variant::FOR_GPUS)] {
        rushlight::with_variants(variants, || {
            let mut data = numbers(3, count);
            let x = Tensor::new(&data[..], &device)?;
            let running = data.iter().scan(0, |sum: &mut i64, &x| {
                *sum = sum.wrapping_add(x);
                Some(*sum)
            });
            let running: Vec<i64> = running.collect();
            assert_eq!((x.sum(..)?.item::<i64>()?, x.cumsum(0)?.to_vec()?), (running[count - 1], running));
            data.sort();
            assert_eq!((x.amin(..)?.item::<i64>()?, x.sort(0)?.0.to_vec()?), (data[0], data));
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn the_pixels_of_a_dataset_sum_without_wrapping() -> Result<()> {
    let pixels = Tensor::full([], 255, (&device(), DType::U8))?.expand([30_000, 784])?;
    assert_eq!(pixels.sum(..)?.item::<i64>()?, 255 * 30_000 * 784);
    Ok(())
}

#[test]
fn either_width_is_read_as_the_other_if_it_fits() -> Result<()> {
    let device = device();
    let wide = Tensor::new([-7, 1i64 << 40], &device)?;
    assert_eq!((wide.dtype(), wide.select(0, 0)?.item::<i32>()?), (DType::I64, -7));
    assert!(refusal(wide.to_vec::<i32>()).contains("1099511627776"));
    assert_eq!((wide.argmax(0)?.dtype(), wide.argmax(0)?.item::<i64>()?), (DType::I32, 1));
    Ok(())
}

#[test]
fn a_number_that_needs_64_bits_widens_an_i32() -> Result<()> {
    let x = Tensor::arange(0..3, &device())?;
    assert_eq!((&x * 2_654_435_761i64)?.to_vec::<i64>()?, [0, 2_654_435_761, 5_308_871_522]);
    assert_eq!((x.lt(1i64 << 32)?.to_vec()?, (&x * 5i64)?.dtype()), (vec![true; 3], DType::I32));
    Ok(())
}

#[test]
fn an_index_is_out_of_range_even_if_its_low_word_is_not() -> Result<()> {
    let device = device();
    let picked = Tensor::ones([4], &device)?.index_select(0, &Tensor::new([(1i64 << 32) + 1], &device)?)?;
    assert!(matches!(picked.to_vec::<f32>(), Err(Error::IndexOutOfRange { bound: 4, .. })));
    Ok(())
}

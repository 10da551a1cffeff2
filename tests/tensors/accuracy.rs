//! Results that rounding could spoil: fused ops, statistics around a large mean, and large angles.

use rushlight::prelude::*;
use rushlight::{Variant, with_variants};

use crate::common::*;

fn bits(tensor: &Tensor) -> Vec<u32> {
    floats(tensor).into_iter().map(|x| if x.is_nan() { u32::MAX } else { x.to_bits() }).collect()
}

/// Numbers of every size and both signs, around the edges of the half dtypes too.
fn spread(dtype: DType, device: &Device) -> Result<Tensor> {
    let edges =
        Tensor::new([0.0, 65504.0, 65519.0, 65520.0, 255.9, 3e-8, 6.1e-5, f32::INFINITY, f32::NAN, -0.0], device)?;
    let drawn = (Tensor::randn([4086], device)? * (Tensor::randn([4086], device)? * 4.0)?.exp())?;
    Tensor::cat([drawn, edges], 0)?.index_select(0, &Tensor::randperm(4096, device)?)?.to_dtype(dtype)
}

#[test]
fn a_fused_chain_gives_the_bits_of_its_separate_ops() -> Result<()> {
    type Chain = fn(&Tensor, &Tensor) -> Result<Tensor>;
    let chains: [Chain; 8] = [
        |a, b| (a + b)? - a,
        |a, b| ((a + b)? - a)? - b,
        |a, b| (a * b)?.isfinite(),
        |a, b| (a * b)?.nan_to_num(),
        |a, b| (a / b)? * b,
        |a, b| ((a * b)? * 1e30)? * 1e-30,
        |a, b| a.gt(b)?.choose(a, 0.1)?.eq(a.full_like(0.1)?),
        |a, b| (a.view([-1, 2])?.sum(1)? - b.view([-1, 2])?.amax(1))?.to_dtype(DType::F32),
    ];
    let device = device();
    for dtype in [DType::F16, DType::BF16, DType::F32] {
        let (a, b) = (spread(dtype, &device)?, spread(dtype, &device)?);
        for (number, chain) in chains.iter().enumerate() {
            assert!(bits(&compile(|| chain(&a, &b))?) == bits(&chain(&a, &b)?), "chain {number} in {dtype}");
        }
    }
    Ok(())
}

#[test]
fn a_fused_cast_and_a_fused_product_round_as_stored_ones_do() -> Result<()> {
    let device = device();
    let (x, square) = (spread(DType::F32, &device)?, Tensor::randint(-99..99, [32, 32], &device)?);
    for dtype in [DType::F16, DType::BF16] {
        let there_and_back = || x.to_dtype(dtype)?.to_dtype(DType::F32);
        assert!(bits(&compile(there_and_back)?) == bits(&there_and_back()?), "{dtype}");
        let square = square.to_dtype(dtype)?;
        let product = || square.matmul(&square)?.to_dtype(DType::F32);
        assert!(bits(&compile(product)?) == bits(&product()?), "{dtype}");
    }
    Ok(())
}

#[test]
fn a_compiled_compensated_sum_keeps_what_a_plain_one_loses() -> Result<()> {
    let device = device();
    for (dtype, term, want) in [(DType::F32, 1e-8, 1.000002), (DType::BF16, 5e-4, 1.1)] {
        let (sum, lost) = (Tensor::ones([1], (&device, dtype))?, Tensor::zeros([1], (&device, dtype))?);
        for _ in 0..200 {
            compile(|| {
                let added = (term - &lost)?;
                let next = (&sum + &added)?;
                lost.copy_((&next - &sum)? - &added)?;
                sum.copy_(&next)
            })?;
        }
        assert!(((floats(&sum)[0] - 1.0) / (want - 1.0) - 1.0).abs() < 0.1, "{dtype}: {sum}");
    }
    Ok(())
}

#[test]
fn a_large_mean_costs_no_norm_its_accuracy() -> Result<()> {
    type Norm = fn(&Tensor) -> Result<Tensor>;
    let norms: [Norm; 4] = [
        |x| x.layer_norm([x.numel()], None, None),
        |x| x.view([1, 1, -1])?.group_norm(1, None, None),
        |x| x.view([-1, 1])?.batch_norm(None, None),
        |x| x.view([1, 1, -1])?.instance_norm(None, None),
    ];
    let device = device();
    for (len, base, step) in [(771, 1234.567, 0.0), (100_352, 200.3, 0.0), (768, 1000.0, 1e-3), (5000, -3e4, 0.1)] {
        let row = Vec::from_iter((0..len).map(|i| (base + f64::from(i % 16) * step) as f32));
        let mean = row.iter().map(|&x| f64::from(x)).sum::<f64>() / f64::from(len);
        let variance = row.iter().map(|&x| (f64::from(x) - mean).powi(2)).sum::<f64>() / f64::from(len);
        let x = Tensor::new(&row, &device)?;
        let want = Tensor::new(
            Vec::from_iter(row.iter().map(|&x| (f64::from(x) - mean) / (variance + 1e-5).sqrt())),
            &device,
        )?;
        for variants in [&[][..], Variant::FOR_GPUS] {
            for norm in norms {
                // The mean itself is rounded to an `f32`.
                let tolerance = if step == 0.0 { 0.0 } else { 6e-3 };
                assert_close(&with_variants(variants, || norm(&x))?.flatten(0, -1)?, &want, tolerance);
            }
            let std = f64::from(with_variants(variants, || x.std_with(0, 0))?.item::<f32>()?);
            assert!((std - variance.sqrt()).abs() <= 1e-4 * variance.sqrt() + 1e-6, "{std} for {len} around {base}");
        }
    }
    Ok(())
}

#[test]
fn sines_are_right_for_angles_of_every_size() -> Result<()> {
    let device = device();
    // The last is the `f32` that is nearest to a multiple of a quarter turn.
    let hard = [8191.9995, 8192.0, f32::MAX, 16367173.0 * 2f32.powi(72)];
    let angles = (0x3000_0000..0x7f80_0000).step_by(65_521).map(f32::from_bits).chain(hard);
    let angles = Vec::from_iter(angles.flat_map(|angle| [angle, -angle]));
    let x = Tensor::new(&angles, &device)?;
    for (got, exact) in [(x.sin()?, f64::sin as fn(f64) -> f64), (x.cos()?, f64::cos), (x.tan()?, f64::tan)] {
        for (got, &angle) in floats(&got).into_iter().zip(&angles) {
            let want = exact(angle.into());
            assert!((f64::from(got) / want - 1.0).abs() < 1e-6, "{got}, not {want}, at {angle}");
        }
    }
    Ok(())
}

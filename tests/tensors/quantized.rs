//! Quantized weights: their values, and their products in every variant.

use rushlight::prelude::*;
use rushlight::{Variant, gradcheck, with_variants};

use crate::common::*;

fn recorded(name: &str, device: &Device) -> Result<Tensor> {
    StateDict::from_bytes(include_bytes!("fixtures/blocks.safetensors"))?.get(name, device)
}

/// A matrix of the recorded blocks, drawn at random, or of random levels.
fn random(block: BlockType, rows: usize, blocks: usize, device: &Device) -> Result<Quantized> {
    if matches!(block, BlockType::Affine4 | BlockType::Affine8) {
        let bits = if block == BlockType::Affine4 { 4 } else { 8 };
        let levels = Tensor::randint(0..256, [rows, blocks * 4 * bits], (device, DType::U8))?;
        return Quantized::from_levels(
            &levels,
            bits,
            &Tensor::rand([rows, blocks], device)?,
            &Tensor::full([], 7, device)?,
        );
    }
    let all = recorded(&format!("{block}.blocks"), device)?.reshape((-1, block.bytes()))?;
    let bytes = all.index_select(0, &Tensor::randint(0..all.size(0)?, [rows * blocks], device)?)?.to_vec::<u8>()?;
    Quantized::from_bytes(&bytes, [rows, blocks * block.weights()], block, device)
}

#[test]
fn each_block_type_decodes_to_the_recorded_weights() -> Result<()> {
    let device = device();
    for &block in &BlockType::ALL[..9] {
        let (bytes, expected) =
            (recorded(&format!("{block}.blocks"), &device)?, recorded(&format!("{block}.weights"), &device)?);
        let matrix = Quantized::from_bytes(&bytes.to_vec::<u8>()?, expected.dims()?, block, &device)?;
        assert_eq!(matrix.dequantize()?.to_vec::<f32>()?, expected.to_vec::<f32>()?, "{block}");
        let ids = Tensor::new([[2, 0], [2, 1]], &device)?;
        assert_eq!(matrix.embedding(&ids)?.to_vec::<f32>()?, ids.embedding(&expected)?.to_vec::<f32>()?, "{block}");
        assert_eq!(matrix.bytes(), bytes.numel());
    }
    Ok(())
}

#[test]
fn quantizing_rounds_as_the_recording_does() -> Result<()> {
    let device = device();
    for block in [BlockType::Q8_0, BlockType::Q4_0] {
        let rounded = Quantized::new(&recorded("plain", &device)?, block)?.dequantize()?;
        assert_eq!(
            rounded.to_vec::<f32>()?,
            recorded(&format!("{block}.rounded"), &device)?.to_vec::<f32>()?,
            "{block}"
        );
    }
    Ok(())
}

#[test]
fn levels_are_shifted_and_scaled_by_groups() -> Result<()> {
    let device = device();
    let bytes = Tensor::randint(0..256, [3, 64], (&device, DType::U8))?;
    let (scales, zeros) =
        (Tensor::randint(1..9, [3, 2], (&device, DType::F16))?, Tensor::randint(0..16, [3, 2], (&device, DType::U8))?);
    let nibbles = Tensor::stack([bytes.bitwise_and(15), bytes.bitwise_right_shift(4)], 2)?;
    for (bits, levels) in [(4, &nibbles), (8, &bytes)] {
        let levels = levels.to_dtype(DType::F32)?.reshape([3, 2, -1])?;
        let expected = ((levels - zeros.unsqueeze(2))? * scales.unsqueeze(2))?.to_vec::<f32>()?;
        assert_eq!(
            compile(|| Quantized::from_levels(&bytes, bits, &scales, &zeros)?.dequantize())?.to_vec::<f32>()?,
            expected
        );
    }
    Ok(())
}

#[track_caller]
fn assert_same_product(found: &Tensor, x: &Tensor, weights: &Tensor, allowed: f64, what: &str) -> Result<()> {
    let (x, found) = (x.to_dtype(DType::F32)?.to_vec::<f64>()?, found.to_vec::<f64>()?);
    let ([depth, columns], weights) = (weights.dims()?, weights.to_vec::<f64>()?);
    assert_eq!(found.len() * depth, x.len() * columns);
    for (place, found) in found.into_iter().enumerate() {
        let terms = (0..depth).map(|k| x[place / columns * depth + k] * weights[k * columns + place % columns]);
        let (sum, size) = terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + f64::abs(term)));
        assert!((found - sum).abs() <= allowed * size, "{what}: element {place} is {found}, and should be {sum}");
    }
    Ok(())
}

#[test]
fn products_are_right_in_every_variant_at_random_sizes() -> Result<()> {
    let device = device();
    let draw = |most: usize| Tensor::randint(1..most + 1, [], &device)?.item::<usize>();
    for (number, &block) in BlockType::ALL.iter().enumerate() {
        // Every type meets both kernels for vectors, and they take turns with the others.
        let tiled = Variant::MATMUL.iter().filter(|variant| **variant != Variant::MatmulVector).cycle().nth(number);
        for variant in [None, Some(&Variant::MatmulVector), tiled] {
            let (rows, vectors) = (draw(90)?, draw(if variant == tiled { 40 } else { 4 })?);
            let matrix = random(block, rows, draw(1200 / block.weights())?, &device)?;
            let x = Tensor::randn([vectors + 1, matrix.shape()[1]], &device)?
                .narrow(0, 1, vectors)?
                .requires_grad_(true)?;
            let (weights, forced) = (matrix.dequantize()?, Vec::from_iter(variant.copied()));
            let what = format!("{block} {:?} by {vectors} as {variant:?}", matrix.shape());
            let y = with_variants(&forced, || matrix.linear(&x))?;
            assert_same_product(&y, &x, &weights.t()?, 1e-5, &what)?;
            if variant == tiled {
                let slope = y.randn_like()?;
                let found = with_variants(&forced, || grad_with(&y, &x, BackwardOptions::new().gradient(&slope)))?;
                assert_same_product(&found[0], &slope, &weights, 1e-5, &what)?;
            }
        }
    }
    Ok(())
}

#[test]
fn inputs_may_be_halves_strided_or_empty() -> Result<()> {
    let device = device();
    let matrix = Quantized::new(&Tensor::randn([37, 64], &device)?, BlockType::Q4_0)?;
    let (weights, x) = (matrix.dequantize()?.t()?, Tensor::randn([2, 5, 64], &device)?);
    for x in [
        x.select(0, 1)?.select(0, 0)?.to_dtype(DType::F16)?,
        x.to_dtype(DType::BF16)?,
        Tensor::randn([64, 3], &device)?.t()?,
    ] {
        let y = matrix.linear(&x)?;
        assert_eq!((y.dtype(), y.ndim()), (x.dtype(), x.ndim()));
        assert_same_product(&y, &x, &weights, 4e-3, &format!("{:?}", x.shape()))?;
    }
    let mixed = autocast(DType::F16, || with_variants(&[Variant::MatmulCooperative], || matrix.linear(&x)))?;
    assert_eq!(mixed.dtype(), DType::F32);
    assert_same_product(&mixed, &x, &weights, 1e-3, "under autocast")?;
    assert_eq!(matrix.linear(&x.narrow(1, 0, 0)?)?.shape(), [2, 0, 37]);
    gradcheck(|x| matrix.linear(&x[0])?.tanh(), &(x.select(0, 0)? * 0.1)?.requires_grad_(true)?)
}

#[test]
fn a_product_is_one_dispatch_that_reads_the_matrix_as_it_is() -> Result<()> {
    let device = device();
    let (matrix, bias) = (random(BlockType::Q4_0, 256, 16, &device)?, Tensor::ones([256], &device)?);
    for vectors in [1, 9] {
        let x = Tensor::randn([vectors, 512], &device)?;
        let (_, cost) = counted(&device, || compile(|| (matrix.linear(&x)? + &bias)?.relu()));
        assert_eq!((cost.dispatches, cost.bytes_read as usize), (1, matrix.bytes() + 4 * (x.numel() + 256)));
    }
    Ok(())
}

#[test]
fn wrong_arguments_are_named() -> Result<()> {
    let device = device();
    let matrix = random(BlockType::Q8_0, 4, 1, &device)?;
    let fails = |outcome: Result<()>, part: &str| assert!(outcome.unwrap_err().to_string().contains(part), "{part}");
    fails(Quantized::from_bytes(&[0; 17], [1, 32], BlockType::Q4_0, &device).map(drop), "takes 18 bytes");
    fails(Quantized::from_bytes(&[], [usize::MAX, 32], BlockType::Q4_0, &device).map(drop), "elements");
    fails(Quantized::new(&Tensor::ones([2, 48], &device)?, BlockType::Q4_0).map(drop), "whole blocks");
    fails(Quantized::new(&Tensor::ones([2, 256], &device)?, BlockType::Q4_K).map(drop), "only comes from a file");
    fails(matrix.linear(&Tensor::ones([31], &device)?).map(drop), "[4, 32]");
    fails(matrix.linear(&Tensor::ones([32], &Device::new()?)?).map(drop), "device");
    fails(matrix.embedding(&Tensor::new([4], &device)?)?.to_vec::<f32>().map(drop), "outside 0..4");
    Ok(())
}

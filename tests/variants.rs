//! Every variant of a kernel agrees with the plain one, at sizes that reach each tile shape, load width and split.

mod common;

use common::*;
use rushlight::prelude::*;
use rushlight::{Variant, grad, with_variants};

/// Runs `work` compiled under each of `variants`, and compares its results with those under the first.
fn agree(variants: &[Variant], work: impl Fn() -> Result<Vec<Tensor>>) {
    let results = |variant| with_variants(&[variant], || compile(&work)).unwrap();
    let want = results(variants[0]);
    for &variant in &variants[1..] {
        results(variant).iter().zip(&want).for_each(|(got, want)| assert_close(got, want, 2e-4));
    }
}

#[test]
fn matrix_products_in_every_layout() -> Result<()> {
    let device = Device::builder().default_limits(true).build()?;
    let matrix = |rows, columns, transposed| {
        if transposed { Tensor::randn([columns, rows], &device)?.t() } else { Tensor::randn([rows, columns], &device) }
    };
    let cases = [
        (68, 36, 132, false, false),
        (68, 36, 132, true, true),
        (12, 2052, 140, false, true),
        (130, 21, 11, true, false),
        (1156, 20, 1284, false, false),
    ];
    for (m, k, n, left, right) in cases {
        let (a, b, bias) = (matrix(m, k, left)?, matrix(k, n, right)?, Tensor::randn([n], &device)?);
        agree(Variant::MATMUL, || Ok(vec![((a.matmul(&b)? + &bias)? * (k as f64).sqrt().recip())?.tanh()?]));
    }
    let (a, b) = (Tensor::randint(-9..9, [3, 1, 20, 8], &device)?, Tensor::randint(-9..9, [2, 8, 24], &device)?);
    agree(Variant::MATMUL, || Ok(vec![a.matmul(&b)?, a.to_dtype(DType::F16)?.matmul(&b.to_dtype(DType::F16)?)?]));
    Ok(())
}

#[test]
fn convolutions_and_both_gradients() -> Result<()> {
    let device = device();
    let cases = [
        ([5, 8, 12, 12], [40, 8, 3, 3], ConvOptions::new().padding(1)),
        ([3, 12, 15, 11], [18, 4, 3, 2], ConvOptions::new().stride([2, 3]).padding([2, 0]).dilation([3, 2]).groups(3)),
        ([2, 4, 13, 13], [6, 4, 2, 3], ConvOptions::new().stride([4, 2]).dilation([2, 2])),
    ];
    for (input, weight, options) in cases {
        let (x, w) = (leaf(input, &device), leaf(weight, &device));
        agree(Variant::CONV, || {
            let y = x.conv2d(&w, None, options.clone())?;
            let gradients = grad(&[&y.sin()?.mean(0)?.sum(..)?], &[&x, &w], Backward::new())?;
            Ok([vec![y], gradients].concat())
        });
    }
    Ok(())
}

#[test]
fn reductions_along_rows_and_columns() -> Result<()> {
    let device = device();
    for shape in [[3, 9, 1], [5, 200, 1], [2, 70_000, 1], [1, 70_001, 3], [3, 300, 70]] {
        let x = Tensor::randint(0..50, shape, (&device, DType::F32))?;
        agree(Variant::REDUCE, || Ok(vec![x.sum(1)?, x.amin(1)?, x.argmax(1)?, x.gt(48)?.any(1)?]));
    }
    Ok(())
}

#[test]
fn elementwise_kernels_with_tails_and_mixed_loads() -> Result<()> {
    let device = device();
    for columns in [7, 8] {
        let (x, bytes) =
            (Tensor::randn([5, columns], &device)?, Tensor::randint(0..256, [columns, 5], (&device, DType::U8))?);
        agree(Variant::ELEMENTWISE, || {
            let y = (&x * bytes.t()? + x.slice(s![.., 1..2])?)?;
            y.slice(s![1..3])?.add_(x.select(0, 0))?;
            Ok(vec![y.gt(0)?, (bytes.t()? + 1)?, y.to_dtype(DType::BF16)?.gt(1)?, y])
        });
    }
    Ok(())
}

//! Every variant of a kernel agrees with the plain one, at sizes that reach each tile shape, load width and split.

use rushlight::Variant::*;
use rushlight::prelude::*;
use rushlight::{Variant, with_variants};

use crate::common::*;

/// Runs `work` compiled under each of `variants`, and compares its results with those under the first.
fn agree(variants: &[Variant], work: impl Fn() -> Result<Vec<Tensor>>) {
    let results = |variant| with_variants(&[variant], || compile(&work)).unwrap();
    let want = results(variants[0]);
    for &variant in &variants[1..] {
        results(variant).iter().zip(&want).for_each(|(got, want)| assert_close(got, want, 2e-4));
    }
}

/// Small whole numbers, whose products and sums are exact in any order.
fn whole_numbers(shape: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
    Tensor::randint(-3..4, shape, device)?.to_dtype(dtype)
}

/// Checks `[m, k]` by `[k, n]` plus a bias against sums made here. `layout` is as in BLAS: "nt" has `b` transposed.
fn check_product(variant: Variant, [m, k, n]: [usize; 3], layout: &str, dtype: DType, device: &Device) -> Result<()> {
    let matrix = |rows, columns, transposed| match transposed {
        true => whole_numbers(&[columns, rows], dtype, device)?.t(),
        false => whole_numbers(&[rows, columns], dtype, device),
    };
    let (a, b) = (matrix(m, k, layout.starts_with('t'))?, matrix(k, n, layout.ends_with('t'))?);
    let bias = whole_numbers(&[n], dtype, device)?;
    let (left, right, mut sums) = (floats(&a), floats(&b), floats(&bias).repeat(m));
    for (index, x) in left.into_iter().enumerate() {
        let (row, sums) = (&right[index % k * n..][..n], &mut sums[index / k * n..][..n]);
        sums.iter_mut().zip(row).for_each(|(sum, y)| *sum += x * y);
    }
    let got = floats(&with_variants(&[variant], || compile(|| a.matmul(&b)? + &bias))?);
    let wrong = got.iter().zip(&sums).position(|(got, want)| got != want);
    assert_eq!(wrong, None, "{variant} is wrong for {dtype} [{m}, {k}] by [{k}, {n}], {layout}");
    Ok(())
}

/// The first case is built for its sizes, and the others take them at run time.
fn check_products(variant: Variant, dtype: DType, device: &Device, cases: &[([usize; 3], &str)]) -> Result<()> {
    cases.iter().try_for_each(|&(sizes, layout)| check_product(variant, sizes, layout, dtype, device))
}

fn modest_device() -> Result<Device> {
    Device::builder().default_limits(true).build()
}

#[test]
fn small_workgroup_tiles_in_every_layout() -> Result<()> {
    let cases = [([68, 100, 132], "nn"), ([68, 36, 132], "tt"), ([33, 21, 11], "nt"), ([12, 1100, 20], "nt")];
    check_products(MatmulWorkgroupTiled, DType::F32, &modest_device()?, &cases)?;
    check_products(MatmulWorkgroupTiled, DType::F32, &device(), &[([37, 70, 35], "tn"), ([40, 72, 36], "nt")])
}

#[test]
fn large_workgroup_tiles_in_every_layout() -> Result<()> {
    let cases = [([1156, 20, 1284], "nt"), ([644, 21, 580], "tn"), ([3, 18, 12_300], "nn")];
    check_products(MatmulWorkgroupTiled, DType::F32, &modest_device()?, &cases)?;
    let cases = [([1156, 36, 1284], "nn"), ([20, 20, 12_292], "tt"), ([12_301, 19, 10], "nt")];
    check_products(MatmulWorkgroupTiled, DType::F32, &device(), &cases)
}

#[test]
fn register_tiles_in_every_layout() -> Result<()> {
    for (sizes, layout) in [
        ([260, 516, 516], "nt"),
        ([10, 129, 140], "tn"),
        ([8, 4101, 8], "tn"),
        ([132, 128, 6], "nt"),
        ([1, 70, 300], "nn"),
    ] {
        check_product(MatmulRegisterTiled, sizes, layout, DType::F32, &device())?;
    }
    let cases = [([68, 37, 132], "tn"), ([19, 21, 11], "nt"), ([68, 36, 3], "tt"), ([4, 4100, 8], "nn")];
    check_products(MatmulRegisterTiled, DType::F32, &modest_device()?, &cases)
}

#[test]
fn vectors_on_either_side_of_either_layout() -> Result<()> {
    let cases = [
        ([1, 300, 100], "nn"),
        ([3, 300, 100], "nt"),
        ([7, 70, 101], "tn"),
        ([2, 9, 1030], "nt"),
        ([100, 260, 1], "nn"),
        ([100, 45, 6], "tn"),
        ([1, 8200, 3], "nt"),
    ];
    check_products(MatmulVector, DType::F32, &modest_device()?, &cases)
}

/// On an adapter without cooperative matrices, this tests what stands in for them.
#[test]
fn cooperative_matrices_in_every_layout() -> Result<()> {
    let cases = [([68, 72, 132], "nn"), ([36, 40, 44], "tt"), ([33, 21, 11], "nt"), ([13, 1101, 9], "tn")];
    check_products(MatmulCooperative, DType::F16, &device(), &cases)?;
    check_product(MatmulCooperative, [1156, 20, 1284], "nt", DType::F16, &device())
}

/// naga's SPIR-V for the two together is invalid.
#[test]
fn no_kernel_on_vulkan_has_both_cooperative_matrices_and_atomics() -> Result<()> {
    let device = device();
    let has_matrices = device.variants(&[MatmulCooperative]).len() == 1;
    // Rows of 11 bytes share words, which are then stored atomically.
    for (columns, is_cooperative) in [(12, has_matrices), (11, has_matrices && device.info().backend != "vulkan")] {
        let (a, b) = (whole_numbers(&[9, 5], DType::F16, &device)?, whole_numbers(&[5, columns], DType::F16, &device)?);
        let bytes = || compile(|| a.matmul(&b)?.to_dtype(DType::I8));
        let (_, profile) = device.profile(|| with_variants(&[MatmulCooperative], bytes))?;
        assert_eq!(profile.kernels()[0].name == "contract_cooperative", is_cooperative, "{columns} columns");
    }
    Ok(())
}

#[test]
fn half_precision_products_keep_their_range() -> Result<()> {
    let device = device();
    let product = |x: f64, y: f64, dtype| {
        let filled = |value| Tensor::full([16, 32], value, (&device, dtype));
        let (a, b) = (filled(x)?, filled(y)?);
        b.slice(s![.., 17..])?.neg_()?;
        Ok::<_, Error>(floats(&with_variants(&[MatmulCooperative], || a.matmul(&b.t()?))?))
    };
    // On the way, these sums pass the largest `f16`.
    assert_eq!(product(128.0, 64.0, DType::F16)?, [16384.0; 256]);
    assert_eq!(product(2f64.powi(40), 2f64.powi(-30), DType::BF16)?, [2048.0; 256]);
    Ok(())
}

#[test]
fn padding_never_meets_an_infinity() -> Result<()> {
    let device = device();
    let (a, b) = (Tensor::full([9, 5], f64::INFINITY, &device)?, Tensor::full([5, 9], f64::INFINITY, &device)?);
    for &variant in Variant::MATMUL {
        assert_eq!(floats(&with_variants(&[variant], || a.matmul(&b))?), [f32::INFINITY; 81], "{variant}");
    }
    Ok(())
}

/// The autotuner rejects a candidate whose result differs from that of the rule's choice.
#[test]
fn every_candidate_agrees_with_the_rule() -> Result<()> {
    let cases = [
        (MatmulWorkgroupTiled, [96, 200, 128]),
        (MatmulWorkgroupTiled, [16, 20, 12_288]),
        (MatmulRegisterTiled, [96, 200, 128]),
        (MatmulVector, [2, 1024, 1024]),
    ];
    for (variant, [m, k, n]) in cases {
        let device = Device::builder().autotune(true).cache_dir(None).build()?;
        let (a, b) = (Tensor::randn([m, k], &device)?, Tensor::randn([n, k], &device)?);
        let product = || Ok::<_, Error>(floats(&with_variants(&[variant], || compile(|| a.matmul(&b.t()?)))?));
        let want = product()?;
        product()?;
        device.tune()?;
        let stats = device.tuning_stats();
        assert!(stats.tuned > 0 && stats.rejected == 0, "{variant} on [{m}, {k}] by [{k}, {n}]: {stats:?}");
        assert!(product()? == want);
    }
    Ok(())
}

#[test]
fn batches_of_integer_products_broadcast() -> Result<()> {
    let device = device();
    let (a, b) = (Tensor::randint(-9..9, [3, 1, 20, 8], &device)?, Tensor::randint(-9..9, [2, 8, 24], &device)?);
    agree(Variant::MATMUL, || Ok(vec![a.matmul(&b)?]));
    Ok(())
}

fn convolution_and_gradients(x: &Tensor, w: &Tensor, options: &ConvOptions) -> Result<Vec<Tensor>> {
    let y = x.conv2d_with(w, None, options.clone())?;
    let gradients = grad(&y.sin()?.mean(0)?.sum(..)?, [x, w])?;
    Ok([vec![y], gradients].concat())
}

#[test]
fn convolutions_and_both_gradients() -> Result<()> {
    let device = device();
    let cases = [
        ([9, 8, 12, 12], [40, 8, 3, 3], ConvOptions::new().padding(1)),
        ([3, 12, 15, 11], [18, 4, 3, 2], ConvOptions::new().stride([2, 3]).padding([2, 0]).dilation([3, 2]).groups(3)),
        ([2, 4, 13, 13], [6, 4, 2, 3], ConvOptions::new().stride([4, 2]).dilation([2, 2])),
    ];
    for (input, weight, options) in cases {
        let (x, w) = (leaf(input, &device), leaf(weight, &device));
        agree(&[ConvPlain, ConvWorkgroupTiled, ConvRegisterTiled], || convolution_and_gradients(&x, &w, &options));
    }
    Ok(())
}

/// Channels that come last, and the pixels under a window of 1x1, are loaded as quads.
#[test]
fn convolutions_that_load_their_images_as_quads() -> Result<()> {
    let device = device();
    let cases = [
        ([2, 8, 5, 7], [12, 8, 3, 2], ConvOptions::new().padding(1), true),
        (
            [3, 8, 7, 6],
            [8, 4, 2, 3],
            ConvOptions::new().stride([2, 3]).padding([2, 0]).dilation([1, 2]).groups(2),
            true,
        ),
        ([3, 12, 2, 6], [7, 12, 1, 1], ConvOptions::new(), false),
    ];
    for (input, weight, options, channels_last) in cases {
        let numbers = |shape: &[usize]| match (channels_last, shape) {
            (true, &[n, c, y, x]) => whole_numbers(&[n, y, x, c], DType::F32, &device)?.permute([0, 3, 1, 2]),
            _ => whole_numbers(shape, DType::F32, &device),
        };
        let (x, w) = (numbers(&input)?.requires_grad_(true)?, numbers(&weight)?.requires_grad_(true)?);
        let upstream = numbers(x.conv2d_with(&w, None, options.clone())?.shape())?;
        let results = |variants: &[Variant]| {
            with_variants(variants, || {
                let y = x.conv2d_with(&w, None, options.clone())?;
                let gradients = grad_with(&y, [&x, &w], BackwardOptions::new().gradient(&upstream))?;
                Ok([vec![y], gradients].concat().iter().map(floats).collect::<Vec<_>>())
            })
        };
        let want = results(&[ConvPlain])?;
        for variants in [&[ConvRegisterTiled][..], &[ConvWorkgroupTiled], &[ConvWorkgroupTiled, MatmulVector]] {
            assert!(results(variants)? == want, "{variants:?} on {input:?} by {weight:?}");
        }
        let dense = x.contiguous()?.conv2d_with(&w.contiguous()?, None, options)?;
        assert!(floats(&dense) == want[0], "{input:?} by {weight:?}");
    }
    Ok(())
}

/// A GPU takes these two for `f16`, and for few channels.
#[test]
fn convolutions_on_cooperative_matrices_and_as_vectors() -> Result<()> {
    let device = device();
    let operand = |shape| whole_numbers(shape, DType::F16, &device)?.requires_grad_(true);
    let (x, w) = (operand(&[2, 5, 9, 8])?, operand(&[7, 5, 3, 3])?);
    let results = |variants: &[Variant]| {
        with_variants(variants, || {
            let y = x.conv2d_with(&w, None, ConvOptions::new().stride([2, 1]).padding(1))?;
            let gradients = grad(&(&y * y.detach().sign()?)?.sum(..)?, [&x, &w])?;
            Ok([vec![y], gradients].concat().iter().map(floats).collect::<Vec<_>>())
        })
    };
    let want = results(&[ConvPlain])?;
    for variant in [MatmulCooperative, MatmulVector] {
        assert_eq!(results(&[ConvWorkgroupTiled, variant])?, want, "{variant}");
    }
    Ok(())
}

#[test]
fn depthwise_convolutions_and_both_gradients() -> Result<()> {
    let device = modest_device()?;
    let cases = [
        ([20, 2, 32, 32], [2, 1, 3, 3], ConvOptions::new().padding(1).groups(2)),
        ([2, 3, 11, 15], [6, 1, 2, 5], ConvOptions::new().stride(2).padding([2, 3]).dilation([3, 2]).groups(3)),
        ([2, 4, 9, 17], [12, 1, 3, 2], ConvOptions::new().stride([1, 3]).groups(4)),
        ([3, 1, 1, 40], [2, 1, 1, 11], ConvOptions::new().stride(4).padding([0, 5])),
    ];
    for (input, weight, options) in cases {
        let (x, w) = (leaf(input, &device), leaf(weight, &device));
        agree(&[ConvPlain, ConvDepthwise], || convolution_and_gradients(&x, &w, &options));
    }
    Ok(())
}

#[test]
fn max_pooling_finds_each_maximum_and_returns_its_gradient() -> Result<()> {
    let device = device();
    // The side of the image, and the window's size, stride, padding and dilation.
    let cases: [[usize; 5]; 6] =
        [[6, 2, 2, 0, 1], [8, 4, 4, 0, 1], [6, 3, 2, 1, 1], [7, 2, 2, 0, 1], [10, 4, 2, 2, 1], [9, 2, 3, 1, 2]];
    for [side, kernel, stride, padding, dilation] in cases {
        let x = leaf([2, 2, side, side], &device);
        let y = x.max_pool2d(PoolOptions::new(kernel).stride(stride).padding(padding).dilation(dilation))?;
        let weights = whole_numbers(y.shape(), DType::F32, &device)?;
        let gradient = grad(&(&y * &weights)?.sum(..)?, &x)?.remove(0);

        let (values, count) = (floats(&x), y.shape()[3]);
        let (mut maxima, mut want) = (Vec::new(), vec![0.0; values.len()]);
        for (index, weight) in floats(&weights).into_iter().enumerate() {
            let places = |window: usize| {
                let padded = (0..kernel).map(move |tap| window * stride + tap * dilation);
                padded.filter_map(|place| place.checked_sub(padding)).filter(|&place| place < side)
            };
            let rows = places(index / count % count).map(|row| (index / count / count * side + row) * side);
            let window = rows.flat_map(|row| places(index % count).map(move |column| row + column));
            let best = window.max_by(|&i, &j| values[i].total_cmp(&values[j])).unwrap();
            maxima.push(values[best]);
            want[best] += weight;
        }
        assert_eq!((floats(&y), floats(&gradient)), (maxima, want), "{kernel} by {stride} over {side}");
    }
    Ok(())
}

#[test]
fn a_hundred_batch_sizes_share_a_few_contractions() -> Result<()> {
    for variants in [&[][..], &[MatmulWorkgroupTiled, ConvWorkgroupTiled]] {
        let device = device();
        let (filters, weight) = (leaf([8, 4, 3, 3], &device), leaf([10, 128], &device));
        let mut pipelines = Vec::new();
        for batch in (1..=100).rev() {
            let (x, seed) = (leaf([batch, 4, 4, 4], &device), Tensor::randn([batch, 10], &device)?);
            let step = || {
                let features = x.conv2d_with(&filters, None, ConvOptions::new().padding(1))?.flatten(1, -1)?;
                let total = (features.linear(&weight, None)? * &seed)?.sum(..)?;
                grad(&total, [&x, &filters, &weight])
            };
            pipelines.push(counted(&device, || with_variants(variants, || compile(step))).1.pipelines_compiled);
        }
        assert!(pipelines.iter().sum::<u64>() <= 3 * pipelines[0], "{variants:?} compiled {pipelines:?}");
    }
    Ok(())
}

#[test]
fn small_products_take_one_dispatch_and_long_sums_two() -> Result<()> {
    let device = device();
    for variant in [MatmulWorkgroupTiled, MatmulRegisterTiled] {
        for ([m, k, n], dispatches) in [([128, 784, 256], 1), ([16, 12_000, 12], 2)] {
            let (a, b) = (Tensor::randn([m, k], &device)?, Tensor::randn([k, n], &device)?);
            let (_, stats) = counted(&device, || with_variants(&[variant], || a.matmul(&b)));
            assert_eq!(stats.dispatches, dispatches, "{variant} on [{m}, {k}] by [{k}, {n}]");
        }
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
fn sums_of_columns_load_quads_and_fill_a_gpu() -> Result<()> {
    let device = device();
    for shape in [[1, 1500, 768], [3, 41, 36], [1, 400, 3001]] {
        let x = whole_numbers(&shape, DType::F16, &device)?;
        let mut want = vec![0.0; shape[0] * shape[2]];
        for (index, element) in floats(&x).into_iter().enumerate() {
            want[index / (shape[1] * shape[2]) * shape[2] + index % shape[2]] += element;
        }
        for &variant in Variant::REDUCE {
            let (got, profile) = device.profile(|| with_variants(&[variant], || x.sum(1)))?;
            let first = profile.kernels().iter().max_by_key(|kernel| kernel.bytes_read).unwrap();
            assert!(floats(&got) == want, "{variant} on {shape:?}");
            assert_eq!(first.wgsl().unwrap().contains("read4"), shape[2] % 4 == 0, "{variant} on {shape:?}");
            assert!(variant == ReduceSerial || x.numel() < 1 << 20 || first.workgroups >= 256, "{profile}");
        }
    }
    Ok(())
}

#[test]
fn cross_entropy_reads_its_logits_once_and_agrees_with_log_softmax() -> Result<()> {
    let device = device();
    for shape in [&[40, 5003][..], &[2, 70_000], &[7, 33, 36], &[6, 1]] {
        let logits = ((Tensor::randn(shape, &device)? * 9.0)? + 3e4)?;
        let targets = Tensor::randint(0..1, [&shape[..1], &shape[2..]].concat(), &device)?;
        for (row, special) in [f64::NEG_INFINITY, f64::INFINITY, f64::NAN].into_iter().enumerate().take(shape[0] - 1) {
            logits.slice(s![row as isize, shape[1] as isize / 2..])?.fill_(special)?;
        }
        let want = logits.log_softmax(1)?.nll_loss_with(&targets, Reduction::None)?;
        for &variant in Variant::REDUCE {
            let loss = || with_variants(&[variant], || logits.cross_entropy_with(&targets, Reduction::None));
            let (got, stats) = counted(&device, loss);
            assert_close(&got, &want, 1e-5);
            let bytes = 4 * logits.numel() as u64;
            assert!(
                shape[1] < 5000 || stats.bytes_read + stats.bytes_written < bytes + bytes / 4,
                "{variant}: {stats:?}"
            );
        }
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

//! Matrix products through cuBLAS, against our own kernels.

use rushlight::prelude::*;
use rushlight::{DeviceBuilder, Variant, with_variants};

use crate::missing::child;
use crate::{counted, steps, turn};

const GEMM: &str = "cublasGemmStridedBatchedEx";
const BIASED: &str = "cublasLtMatmul";

fn builder(ordinal: usize) -> DeviceBuilder {
    Device::builder().cuda(ordinal).cache_dir(None)
}

/// Small whole numbers, whose products and sums are exact in any order and any dtype.
fn integers(shape: &[usize], device: &Device) -> Result<Tensor> {
    let values: Vec<f32> =
        (0..shape.iter().product()).map(|i: usize| ((i + shape[0]) * 2_654_435_761 % 1009 % 3) as f32 - 1.0).collect();
    Tensor::new(values, device)?.view(shape.iter().map(|&size| size as isize).collect::<Vec<_>>())
}

#[test]
fn every_layout_and_fusion_gives_what_our_kernels_give() -> Result<()> {
    let _turn = turn();
    let (library, own) = (builder(0).cublas(true).build()?, builder(0).cublas(false).build()?);
    type Case = fn(&dyn Fn(&[usize]) -> Tensor) -> Result<Tensor>;
    let cases: [(&str, [i64; 2], Case); 19] = [
        ("plain", [1, 0], |x| x(&[5, 7]).matmul(&x(&[7, 3]))),
        ("a transposed", [1, 0], |x| x(&[7, 5]).t()?.matmul(&x(&[7, 3]))),
        ("both transposed", [1, 0], |x| x(&[7, 5]).t()?.matmul(&x(&[3, 7]).t()?)),
        ("slices", [1, 0], |x| x(&[9, 11]).slice(s![2..7, 1..8])?.matmul(&x(&[6, 9]).slice(s![3.., 2..])?.t()?)),
        ("vectors", [1, 0], |x| x(&[7, 2]).slice(s![.., 1..])?.t()?.matmul(&x(&[7, 3]).slice(s![.., 2..])?)),
        ("batched", [1, 0], |x| x(&[2, 3, 5, 7]).matmul(&x(&[2, 3, 4, 7]).transpose(2, 3)?)),
        ("broadcast", [1, 0], |x| x(&[1, 5, 7]).matmul(&x(&[3, 7, 4]))),
        ("a bias and an activation", [0, 1], |x| (x(&[5, 7]).matmul(&x(&[7, 3]))? + x(&[3]))?.relu()),
        ("prologues", [1, 0], |x| x(&[7, 5]).relu()?.t()?.matmul(&(x(&[7, 3]) * 2.0)?)),
        ("in place", [1, 0], |x| {
            let weights = x(&[8, 3]);
            weights.slice(s![2..7])?.sub_(&x(&[5, 7]).matmul(&x(&[7, 3]))?)?;
            Ok(weights)
        }),
        ("partial sums", [1, 0], |x| x(&[9001, 2]).t()?.matmul(&x(&[9001, 3]))),
        ("batched partial sums", [1, 0], |x| x(&[2, 8, 9001]).matmul(&x(&[2, 8, 9001]).transpose(1, 2)?)),
        ("no unit stride", [0, 0], |x| x(&[5, 7, 2]).slice(s![.., .., 0])?.matmul(&x(&[7, 3]))),
        ("only a bias", [0, 1], |x| x(&[9, 7]).slice(s![1..6])?.linear(&x(&[3, 7]), &x(&[3]))),
        ("a bias of another dtype", [0, 1], |x| {
            let (a, bias) = (x(&[7, 5]), Tensor::new([2.0, -1.0, 3.0], x(&[1]).device())?);
            a.t()?.matmul(&x(&[7, 3]))? + bias.to_dtype(a.dtype())?
        }),
        ("a number for each row", [1, 0], |x| x(&[5, 7]).matmul(&x(&[7, 5]))? + x(&[5, 1])),
        ("the product beside its sum", [1, 0], |x| {
            let product = x(&[5, 7]).matmul(&x(&[7, 3]))?;
            (&product + x(&[3]))? * &product
        }),
        ("a sum that may take its addend's buffer", [1, 0], |x| {
            let addend = x(&[5, 3]).neg()?;
            addend.to_vec::<f32>()?;
            x(&[5, 4]).matmul(&x(&[4, 3]))? - addend
        }),
        ("a forced variant", [0, 0], |x| with_variants(&[Variant::MatmulPlain], || x(&[5, 7]).matmul(&x(&[7, 3])))),
    ];
    let halves = [DType::F16, DType::BF16].into_iter().flat_map(|dtype| [2, 7, 14].map(|index| (cases[index], dtype)));
    for ((name, wanted_calls, case), dtype) in cases.into_iter().map(|case| (case, DType::F32)).chain(halves) {
        let run = |device: &Device| {
            let operand = |shape: &[usize]| integers(shape, device).unwrap().to_dtype(dtype).unwrap();
            compile(|| case(&operand))?.to_vec::<f32>()
        };
        let [(got, calls), (want, none)] = [&library, &own].map(|device| counted([GEMM, BIASED], || run(device)));
        assert_eq!([calls, none], [wanted_calls, [0, 0]], "{name}");
        assert!(got == want && got.iter().any(|&x| x != 0.0), "{name} in {dtype}: {got:?} and {want:?}");
    }
    Ok(())
}

#[test]
fn an_old_card_keeps_bf16_from_cublas() -> Result<()> {
    let (_turn, device) = (turn(), builder(1).cublas(true).build()?);
    let calls = [DType::F16, DType::BF16].map(|dtype| {
        let x = Tensor::new([[1.0, 2.0], [3.0, 4.0]], &device).unwrap().to_dtype(dtype).unwrap();
        let (square, [calls]) = counted([GEMM], || x.matmul(&x)?.to_vec::<f32>());
        assert_eq!(square, [7.0, 10.0, 15.0, 22.0]);
        calls
    });
    assert_eq!(calls, [1, 0]);
    Ok(())
}

#[test]
fn tf32_is_off_unless_it_is_allowed() -> Result<()> {
    let (_turn, fine) = (turn(), 1.0 + 2f32.powi(-15));
    for (cublas, tf32) in [(true, false), (true, true), (false, false), (false, true)] {
        let device = builder(0).cublas(cublas).allow_tf32(tf32).build()?;
        let (a, b) = (Tensor::full([40, 40], f64::from(fine), &device)?, Tensor::eye(40, &device)?);
        assert_eq!(a.matmul(&b)?.to_vec::<f32>()?, [if tf32 { 1.0 } else { fine }; 1600], "cuBLAS: {cublas}");
    }
    Ok(())
}

/// The stand-in's cuBLAS takes other kernels for a misaligned operand, and then the graph must be built anew.
#[test]
fn a_graph_follows_a_product_that_moves() -> Result<()> {
    let (_turn, device) = (turn(), builder(0).cublas(true).build()?);
    let (rows, weights) = (integers(&[12, 4], &device)?, integers(&[4, 4], &device)?);
    let rows = [rows.clone(), rows.to_dtype(DType::F16)?];
    for (rows, weights, rebuilds) in
        [(&rows[0], weights.clone(), false), (&rows[1], weights.to_dtype(DType::F16)?, true)]
    {
        let step = |row: isize| (0..3).try_fold(rows.slice(s![row..row + 2])?, |x, _| x.matmul(&weights));
        let steps = || (1..6).map(|row| compile(|| step(row))).collect::<Result<Vec<_>>>();
        let (results, [launches, built]) = counted(["cuGraphLaunch", "cuGraphInstantiateWithFlags"], steps);
        assert!(launches == 4 && (built > 1) == rebuilds, "{launches} launches of {built} graphs");
        for (row, result) in (1..).zip(results) {
            assert_eq!(result.to_vec::<f32>()?, with_variants(&[Variant::MatmulPlain], || step(row))?.to_vec::<f32>()?);
        }
    }
    Ok(())
}

#[test]
fn training_through_cublas_gives_our_losses() -> Result<()> {
    let _turn = turn();
    let losses = |always| -> Result<Vec<f32>> {
        let device = builder(0).cublas(always).autotune(false).build()?;
        let (model, x) = (steps::models::mlp(32, &device)?, Tensor::rand([4, 784], &device)?);
        let (mut optimizer, labels) = (AdamW::new(model.parameters(), 1e-4)?, Tensor::new([3, 1, 4, 1], &device)?);
        let mut step = || {
            optimizer.zero_grad();
            let loss = model.forward(&x)?.cross_entropy(&labels)?;
            loss.backward()?;
            optimizer.step()?;
            Ok(loss)
        };
        (0..4).map(|_| compile(&mut step)?.item::<f32>()).collect()
    };
    let ((got, [calls]), want) = (counted([GEMM], || losses(true)), losses(false)?);
    assert!(calls >= 5 && got.iter().zip(&want).all(|(got, want)| (got - want).abs() < 1e-4), "{got:?} and {want:?}");
    Ok(())
}

#[test]
fn large_products_go_to_cublas_from_their_first_run_whatever_the_autotuner_does() -> Result<()> {
    let (_turn, device) = (turn(), builder(0).autotune(true).build()?);
    for ([rows, depth, columns], wanted_calls) in [([256, 256, 256], 1), ([64, 40, 64], 0)] {
        let (a, b) = (Tensor::randn([rows, depth], &device)?, Tensor::randn([depth, columns], &device)?);
        let work = || compile(|| a.matmul(&b))?.to_vec::<f32>();
        let (first, [calls]) = counted([GEMM], work);
        work()?;
        device.tune()?;
        assert!(calls == wanted_calls && work()? == first, "{calls} calls for {rows} rows");
    }
    Ok(())
}

#[test]
fn a_bias_in_half_precision_takes_no_temporary() -> Result<()> {
    let (_turn, device) = (turn(), builder(0).cublas(true).build()?);
    let [x, weight, bias] =
        [&[64, 32][..], &[128, 32], &[128]].map(|shape| Tensor::ones(shape, (&device, DType::BF16)).unwrap());
    let before = device.stats();
    let y = x.linear(&weight, &bias)?;
    assert_eq!(device.stats().since(&before).bytes_written, 2 * 64 * 128);
    assert_eq!(y.to_vec::<f32>()?, [33.0; 64 * 128]);
    Ok(())
}

#[test]
#[ignore = "a child of other tests"]
fn multiply_as_the_environment_says() -> Result<()> {
    let square = || {
        let x = Tensor::new([[1.0, 2.0], [3.0, 4.0]], &Device::cuda(0)?)?;
        println!("{}: {:?}", x.device().info().driver, x.matmul(&x)?.to_vec::<f32>()?);
        Ok(crate::count(GEMM))
    };
    println!("{}", square().map_or_else(|error: Error| error.to_string(), |calls| format!("{calls} calls")));
    Ok(())
}

#[test]
fn without_cublas_our_kernels_serve() {
    for (installation, choice, outcome) in [
        (Some("without-cublas"), "", "NVRTC 13.0: [7.0, 10.0, 15.0, 22.0]\n0 calls"),
        (Some("without-cublas"), "always", "cuBLAS was asked for, but it was not found"),
        (None, "always", "cuBLAS: [7.0, 10.0, 15.0, 22.0]\n1 calls"),
        (None, "never", "NVRTC 13.0: [7.0, 10.0, 15.0, 22.0]\n0 calls"),
        (None, "often", "is neither always nor never"),
    ] {
        let text = child("products::multiply_as_the_environment_says", installation, &[("RUSHLIGHT_CUBLAS", choice)]);
        assert!(text.contains(outcome), "{text}");
    }
}

//! The kernels for matrix units agree with the plain ones, at random geometries and in each dtype that a device multiplies.
//!
//! They need cooperative matrices, so `scripts/test-cuda` runs them on the stand-in, and `scripts/test-validated` on a newer
//! Mesa. `MATRIX_CASES` sets how many geometries each test draws.

use std::ops::RangeInclusive;

use rushlight::Variant::*;
use rushlight::prelude::*;
use rushlight::{Variant, with_variants};

struct Draws {
    device: Device,
    dtype: DType,
}

impl Draws {
    /// The least comes up often, and so do multiples of four, which are loaded as quads.
    fn size(&self, range: RangeInclusive<usize>) -> usize {
        let size = range.start() + self.below(range.end() - range.start() + 1);
        [*range.start(), size, size, size.next_multiple_of(4), size.next_multiple_of(4), size.next_multiple_of(4)]
            [self.below(6)]
    }

    fn below(&self, count: usize) -> usize {
        Tensor::randint(0..count as i32, [], &self.device).and_then(|x| x.item::<i32>()).unwrap() as usize
    }

    fn flag(&self) -> bool {
        self.below(2) == 0
    }

    /// Small whole numbers, whose products and sums are exact in any order. Their dimensions lie in memory in `order`.
    fn whole_numbers(&self, shape: &[usize], order: &[usize]) -> Result<Tensor> {
        let stored = Vec::from_iter(order.iter().map(|&dim| shape[dim]));
        let back = Vec::from_iter((0..order.len()).map(|dim| order.iter().position(|&own| own == dim).unwrap()));
        Tensor::randint(-2..3, &stored[..], &self.device)?.to_dtype(self.dtype)?.permute(&back[..])
    }

    /// The results of `work` under `plain`, and then compiled under `variants`, which must have put `kernel` to use.
    fn both(
        &self,
        plain: Variant,
        variants: &[Variant],
        kernel: &str,
        work: impl Fn() -> Result<Vec<Tensor>>,
    ) -> Result<[Vec<Vec<f32>>; 2]> {
        let want = with_variants(&[plain], &work)?;
        let (got, profile) = self.device.profile(|| with_variants(variants, || compile(&work)))?;
        assert!(profile.kernels().iter().any(|own| own.name == kernel), "no {kernel} in {profile}");
        Ok([want, got].map(|tensors| tensors.iter().map(|tensor| tensor.to_vec().unwrap()).collect()))
    }
}

/// Runs `case` with one seed after another, and the device's dtypes in turn.
fn for_each_case(count: u64, case: impl Fn(&Draws) -> Result<()>) -> Result<()> {
    let device = crate::with_all_matrices(Device::builder().autotune(false).poison_buffers(true)).build()?;
    let is_multiplied = |dtype: &DType| {
        let x = Tensor::ones([4, 4], (&device, *dtype)).unwrap();
        let (_, profile) = device.profile(|| with_variants(&[MatmulCooperative], || x.matmul(&x))).unwrap();
        profile.kernels()[0].name == "contract_cooperative"
    };
    let dtypes = Vec::from_iter([DType::F16, DType::BF16, DType::F32].into_iter().filter(is_multiplied));
    assert!(dtypes.contains(&DType::F16) && device.fallbacks().is_empty(), "{:?}", device.fallbacks());
    let count = std::env::var("MATRIX_CASES").map_or(count, |count| count.parse().unwrap());
    for (seed, &dtype) in (0..count).zip(dtypes.iter().cycle()) {
        device.manual_seed(seed);
        case(&Draws { device: device.clone(), dtype })?;
    }
    Ok(())
}

#[test]
#[ignore = "it needs cooperative matrices"]
fn products_of_any_size_and_layout() -> Result<()> {
    for_each_case(6, |draws| {
        let [batch, rows, depth, columns] = [3, 150, 100, 150].map(|most| draws.size(1..=most));
        let depth = if draws.below(8) == 0 { depth + 1100 } else { depth };
        let order = || if draws.flag() { [0, 1, 2] } else { [0, 2, 1] };
        let a = draws.whole_numbers(&[batch, rows, depth], &order())?;
        let b = draws.whole_numbers(&[batch, depth, columns], &order())?;
        let (bias, has_prologue) = (draws.whole_numbers(&[columns], &[0])?, draws.flag());
        let work = || Ok(vec![(if has_prologue { a.neg()? } else { a.clone() }.matmul(&b)? + &bias)?]);
        let [want, got] = draws.both(MatmulPlain, &[MatmulCooperative], "contract_cooperative", work)?;
        assert!(
            got == want,
            "{} {:?} at {:?} by {:?} at {:?}",
            draws.dtype,
            a.shape(),
            a.strides(),
            b.shape(),
            b.strides()
        );
        Ok(())
    })
}

#[test]
#[ignore = "it needs cooperative matrices"]
fn quantized_products_and_their_gradients() -> Result<()> {
    for_each_case(3, |draws| {
        let [rows, blocks, columns] = [70, 5, 150].map(|most| draws.size(1..=most));
        let weight = draws.whole_numbers(&[columns, blocks, 32], &[0, 1, 2])?;
        // This gives each block a scale of 1, so the weights stay whole.
        weight.select(2, 0)?.fill_(-8)?;
        let weight = Quantized::new(&weight.flatten(1, 2)?, BlockType::Q4_0)?;
        let x = draws.whole_numbers(&[rows, 32 * blocks], &[0, 1])?.requires_grad_(true)?;
        let slope = draws.whole_numbers(&[rows, columns], &[0, 1])?;
        let work = || {
            let y = weight.linear(&x)?;
            Ok(vec![grad_with(&y, &x, BackwardOptions::new().gradient(&slope))?.remove(0), y])
        };
        let [want, got] = draws.both(MatmulPlain, &[MatmulCooperative], "contract_cooperative", work)?;
        assert!(got == want, "{} {:?} by {:?}", draws.dtype, x.shape(), weight.shape());
        Ok(())
    })
}

/// The rule takes larger tiles only for hundreds of them, and the autotuner rejects any whose bits differ from its choice.
#[test]
#[ignore = "it needs cooperative matrices"]
fn every_shape_of_tile_gives_the_same_bits() -> Result<()> {
    let device = Device::builder().autotune(true).cache_dir(None).build()?;
    let random = |shape| Tensor::randn(shape, (&device, DType::F16));
    let (a, b) = (random([260, 132])?, random([260, 141])?);
    let product = || with_variants(&[MatmulCooperative], || compile(|| a.t()?.matmul(&b)))?.to_vec::<f32>();
    let (want, _) = (product()?, product()?);
    device.tune()?;
    let stats = device.tuning_stats();
    assert!(stats.rejected == 0 && product()? == want, "{stats:?}");
    Ok(())
}

#[test]
#[ignore = "it needs cooperative matrices"]
fn convolutions_and_their_gradients_at_any_geometry() -> Result<()> {
    for_each_case(4, |draws| {
        let pair = |least: usize, most: usize| [0, 1].map(|_| least + draws.below(most - least + 1));
        let (kernel, stride, padding, dilation) = match draws.below(4) {
            0 => ([1, 1], [1 + draws.below(3) / 2; 2], [0, 0], [1, 1]),
            _ => (pair(1, 4), pair(1, 3), pair(0, 2), pair(1, 2)),
        };
        let (groups, batch) = (1 + draws.below(3) / 2, draws.size(1..=3));
        let [inputs, outputs] = [0, 1].map(|_| draws.size(groups..=20));
        let [height, width] = [0, 1].map(|axis| dilation[axis] * (kernel[axis] - 1) + draws.size(1..=8));
        let order = || if draws.below(4) == 0 { [0, 2, 3, 1] } else { [0, 1, 2, 3] };
        let x = draws.whole_numbers(&[batch, groups * inputs, height, width], &order())?.requires_grad_(true)?;
        let w =
            draws.whole_numbers(&[groups * outputs, inputs, kernel[0], kernel[1]], &order())?.requires_grad_(true)?;
        let options = ConvOptions::new().stride(stride).padding(padding).dilation(dilation).groups(groups);
        let work = || {
            let y = x.conv2d_with(&w, None, options.clone())?;
            let gradients = grad_with(&y, [&x, &w], BackwardOptions::new().gradient(&y.detach().sign()?))?;
            Ok([vec![y], gradients].concat())
        };
        let [want, got] =
            draws.both(ConvPlain, &[ConvWorkgroupTiled, MatmulCooperative], "contract_cooperative", work)?;
        for (part, (got, want)) in got.iter().zip(&want).enumerate() {
            assert!(got == want, "result {part} in {}: {:?} by {:?}, {options:?}", draws.dtype, x.shape(), w.shape());
        }
        Ok(())
    })
}

#[test]
#[ignore = "it needs cooperative matrices"]
fn attention_and_its_gradients_at_any_geometry() -> Result<()> {
    for_each_case(4, |draws| {
        let device = &draws.device;
        let ([queries, keys], [heads, sharers]) =
            ([0, 1].map(|_| draws.size(1..=140)), [0, 1].map(|_| 1 + draws.below(2)));
        let widest = if draws.dtype == DType::F32 { 32 } else { [16, 64, 128][draws.below(3)] };
        let [width, value_width] = [0, 1].map(|_| draws.size(1..=widest));
        let random = |shape: [usize; 3]| Tensor::randn(shape, (device, draws.dtype));
        let inputs = [[heads * sharers, queries, width], [heads, keys, width], [heads, keys, value_width]];
        let [q, k, v] = inputs.map(|shape| random(shape).and_then(|x| x.requires_grad_(true)).unwrap());
        let mut options =
            AttentionOptions::new().causal(draws.flag()).grouped(true).dropout([0.0, 0.0, 0.3][draws.below(3)]);
        options = options.align_to_last_key(draws.flag());
        if draws.flag() {
            options = options.window(draws.size(1..=90));
        }
        match draws.below(3) {
            0 => options = options.mask(&Tensor::randn([queries, keys], device)?.gt(-0.5)?),
            // Scores that keep rising move each query's peak again and again.
            1 => options = options.mask(&(Tensor::arange(0..keys as i64, device)?.to_dtype(DType::F32)? * 0.3)?),
            _ => {}
        }
        let upstream = random([heads * sharers, queries, value_width])?;
        let work = || {
            device.manual_seed(1);
            let result = q.scaled_dot_product_attention_with(&k, &v, options.clone())?;
            let gradients = grad_with(&result, [&q, &k, &v], BackwardOptions::new().gradient(&upstream))?;
            Ok([vec![result], gradients].concat())
        };
        let [want, got] = draws.both(AttentionPlain, &[AttentionCooperative], "attention_cooperative", work)?;
        // A few last places of the largest element, since factors are rounded before they are summed. A key that many
        // queries attend to gathers the rounding of each one's result.
        let crowding = (queries as f32 / keys as f32).max(1.0).sqrt();
        let last_place = if draws.dtype == DType::BF16 { 2f32.powi(-7) } else { 2f32.powi(-10) };
        for (part, (got, want)) in got.iter().zip(&want).enumerate() {
            let tolerance = 4.0 * last_place * crowding * want.iter().fold(1.0, |most, x| x.abs().max(most));
            let wrong = got.iter().zip(want).find(|(got, want)| (*got - *want).abs() > tolerance || got.is_nan());
            assert_eq!(wrong, None, "result {part} in {}: {inputs:?}, {options:?}", draws.dtype);
        }
        Ok(())
    })
}

/// The autotuner rejects a candidate whose result differs from that of the rule's choice.
#[test]
#[ignore = "it needs cooperative matrices"]
fn wide_heads_have_the_same_gradients_with_their_own_rows_parked() -> Result<()> {
    for [width, value_width] in [[96, 61], [40, 84]] {
        let device = Device::builder().autotune(true).cache_dir(None).build()?;
        let leaf = |shape| Tensor::randn(shape, (&device, DType::F16))?.requires_grad_(true);
        let inputs = [leaf([6, 75, width])?, leaf([6, 90, width])?, leaf([6, 90, value_width])?];
        let [q, k, v] = &inputs;
        let result = with_variants(&[AttentionCooperative], || q.scaled_dot_product_attention(k, v))?;
        let options = BackwardOptions::new().gradient(&result.detach()).retain_graph(true);
        for _ in 0..2 {
            with_variants(&[AttentionCooperative], || compile(|| grad_with(&result, &inputs, options.clone())))?;
        }
        device.tune()?;
        let stats = device.tuning_stats();
        assert!(stats.tuned > 0 && stats.rejected == 0, "at the widths {width} and {value_width}: {stats:?}");
    }
    Ok(())
}

#[test]
#[ignore = "it needs cooperative matrices"]
fn attention_gives_special_values_what_the_plain_one_does() -> Result<()> {
    let draws = Draws { device: Device::new()?, dtype: DType::F16 };
    let rows =
        Tensor::new([[0.0], [-1e12], [f32::MIN], [f32::NEG_INFINITY], [3e38]], &draws.device)?.repeat([4, 35])?;
    for special in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        for (input, row) in [(0, 5), (1, 2), (1, 34), (2, 34)] {
            let [q, k, v] = [20, 35, 35].map(|rows| Tensor::randn([2, rows, 4], (&draws.device, DType::F16)).unwrap());
            [&q, &k, &v][input].slice(s![0, row, 1])?.fill_(special)?;
            let work = || Ok(vec![q.scaled_dot_product_attention_with(&k, &v, AttentionOptions::new().mask(&rows))?]);
            let [want, got] =
                draws.both(AttentionWorkgroupTiled, &[AttentionCooperative], "attention_cooperative", work)?;
            let agree = |(got, want): &(&f32, &f32)| {
                got == want || (*got - *want).abs() < 1e-2 || got.is_nan() && want.is_nan()
            };
            assert_eq!(got[0].iter().zip(&want[0]).find(|pair| !agree(pair)), None, "{special} in input {input}");
        }
    }
    Ok(())
}

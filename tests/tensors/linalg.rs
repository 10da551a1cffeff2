//! What conformance cases can't say about linear algebra: dispatch counts, failures, accuracy and limits.

use rushlight::SparseCoo;
use rushlight::prelude::*;

/// A device of its own for each test, since counters and the generator are the device's.
fn device() -> Result<Device> {
    Device::builder().default_limits(true).build()
}

fn in_both_modes(body: impl Fn() -> Result<()>) -> Result<()> {
    body()?;
    compile(body)
}

fn identity(side: usize, device: &Device) -> Result<Tensor> {
    let matrix = Tensor::zeros([side, side], device)?;
    matrix.diagonal(0, 0, 1)?.fill_(1.0)?;
    Ok(matrix)
}

/// Three identity matrices, with `value` in the first column of the last row of the middle one.
fn spoiled(side: usize, value: f32, device: &Device) -> Result<Tensor> {
    let batch = identity(side, device)?.expand([3, side, side])?.copy()?;
    batch.slice(s![1, -1, 0])?.fill_(value)?;
    Ok(batch)
}

#[track_caller]
fn assert_close(got: &Tensor, want: &Tensor, tolerance: f32) -> Result<()> {
    let error = ((got - want)?.abs()?.amax(..)? / want.abs()?.amax(..))?.item::<f32>()?;
    assert!(error <= tolerance, "shape {:?} is off by {error:e} of its largest element", got.shape());
    Ok(())
}

#[track_caller]
fn assert_orthonormal(columns: &Tensor, tolerance: f32) -> Result<()> {
    assert_close(&columns.t()?.matmul(columns)?, &identity(columns.size(-1)?, columns.device())?, tolerance)
}

/// Reading `result` fails for the middle matrix, now and later, and other reads go on working.
#[track_caller]
fn assert_rejected(result: &Tensor, op: &str, why: &str) -> Result<()> {
    for tensor in [result, &(result + 1.0)?] {
        match tensor.to_vec::<f32>() {
            Err(Error::Factorization { site, reason, matrix, .. }) => {
                assert_eq!((site.op(), matrix), (op, 1));
                assert!(reason.contains(why), "{reason}");
                assert!(site.to_string().contains("linalg.rs"), "{site}");
            }
            other => panic!("{op} gave {other:?}"),
        }
    }
    result.device().synchronize()
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, naming: &str) {
    match outcome {
        Err(Error::InvalidArgument { reason, .. }) => assert!(reason.contains(naming), "{reason}"),
        Err(other) => panic!("{other}"),
        Ok(_) => panic!("it should have been refused, naming {naming}"),
    }
}

/// A side for each place in which a workspace can be: registers, workgroup memory and a scratch buffer.
const SIDES: [usize; 3] = [3, 12, 70];

#[test]
fn svd_of_many_small_matrices_is_one_dispatch() -> Result<()> {
    let device = device()?;
    let a = Tensor::randn([5000, 3, 3], &device)?.requires_grad_(true)?;
    in_both_modes(|| {
        let before = device.stats();
        let (u, s, vh) = a.svd()?;
        device.synchronize()?;
        assert_eq!(device.stats().since(&before).dispatches, 1);
        assert!(!u.shares_storage(&s) && !s.shares_storage(&vh) && u.is_contiguous() && vh.is_contiguous());
        assert_orthonormal(&u, 2e-6)?;
        assert_close(&(u * s.unsqueeze(1))?.matmul(&vh)?, &a, 2e-6)
    })
}

#[test]
fn results_that_nobody_holds_are_not_stored() -> Result<()> {
    let device = device()?;
    let a = Tensor::randn([5000, 3, 3], &device)?;
    let before = device.stats();
    let _values = a.svdvals()?;
    assert_eq!(device.stats().since(&before).bytes_written, 5000 * 4 * (3 + 1));
    Ok(())
}

#[test]
fn repeated_factorizations_in_one_plan_stay_apart() -> Result<()> {
    let device = device()?;
    for side in SIDES {
        let a = Tensor::randn([2, side, side], &device)?;
        let (q, r, again, other) = compile(|| Ok((a.qr()?.0, a.qr()?.1, a.qr()?.1, a.t()?.qr()?.0)))?;
        assert_close(&q.matmul(&r)?, &a, 1e-5)?;
        assert_close(&again, &r, 1e-5)?;
        assert_close(&other, &a.t()?.qr()?.0, 1e-4)?;
    }
    Ok(())
}

#[test]
fn another_thread_can_force_one_result_at_a_time() -> Result<()> {
    let device = device()?;
    let a = Tensor::randn([70, 70], &device)?;
    compile(|| {
        let (q, r) = a.qr()?;
        std::thread::scope(|scope| scope.spawn(|| r.to_vec::<f32>()).join()).expect("the reader panicked")?;
        assert_close(&q.matmul(&r)?, &a, 1e-5)
    })
}

#[test]
fn singular_and_indefinite_matrices_fail_the_next_read() -> Result<()> {
    let device = device()?;
    for side in SIDES {
        let singular = Tensor::randn([3, side, side], &device)?;
        singular.slice(s![1, -1])?.copy_(singular.slice(s![1, 0])?)?;
        let (indefinite, b) = (spoiled(side, 2.0, &device)?, Tensor::ones([side], &device)?);
        in_both_modes(|| {
            assert_rejected(&singular.inv()?, "inv", "singular")?;
            assert_rejected(&singular.solve(&b)?, "solve", "singular")?;
            assert_rejected(&indefinite.cholesky()?, "cholesky", "positive definite")?;
            let (sign, logarithm) = singular.select(0, 1)?.slogdet()?;
            assert_eq!((sign.item::<f32>()?, logarithm.item::<f32>()?), (0.0, f32::NEG_INFINITY));
            assert_eq!(singular.det()?.to_vec::<f32>()?[1], 0.0);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_failure_is_reported_even_if_its_result_was_dropped() -> Result<()> {
    let device = device()?;
    in_both_modes(|| {
        drop(Tensor::zeros([2, 2], &device)?.inv()?);
        assert!(matches!(device.synchronize(), Err(Error::Factorization { .. })));
        device.synchronize()
    })
}

#[test]
fn nan_fails_or_spreads_as_in_pytorch() -> Result<()> {
    let device = device()?;
    for side in SIDES {
        let (a, b) = (spoiled(side, f32::NAN, &device)?, Tensor::ones([side, 1], &device)?);
        in_both_modes(|| {
            assert_rejected(&a.svd()?.0, "svd", "NaN")?;
            assert_rejected(&a.svdvals()?, "svdvals", "NaN")?;
            assert_rejected(&a.eigh()?.1, "eigh", "NaN")?;
            assert_rejected(&a.cholesky()?, "cholesky", "positive definite")?;
            let (q, r) = a.qr()?;
            for result in
                [q, r, a.inv()?, a.det()?, a.slogdet()?.1, a.solve(&b)?, a.solve_triangular(&b, Triangle::Lower)?]
            {
                assert_eq!(result.isnan()?.view([3, -1])?.any(1)?.to_vec::<bool>()?, [false, true, false]);
            }
            // The other triangle is not read.
            assert_close(&a.cholesky_with(Triangle::Upper)?, &identity(side, &device)?, 0.0)?;
            assert_close(&a.eigvalsh_with(Triangle::Upper)?, &Tensor::ones([side], &device)?, 0.0)
        })?;
    }
    assert!(spoiled(2, f32::NAN, &device)?.eigvalsh()?.to_vec::<f32>()?[2].is_nan());
    Ok(())
}

#[test]
fn infinity_gives_nan_values_and_a_zero_pivot_gives_infinity() -> Result<()> {
    let device = device()?;
    for side in SIDES {
        let a = spoiled(side, f32::INFINITY, &device)?;
        for values in [a.svdvals()?, a.eigvalsh()?] {
            assert_eq!(values.isnan()?.all(1)?.to_vec::<bool>()?, [false, true, false]);
        }
    }
    let x = Tensor::zeros([2, 2], &device)?.solve_triangular(&Tensor::ones([2, 1], &device)?, Triangle::Lower)?;
    assert!(matches!(x.to_vec::<f32>()?[..], [f32::INFINITY, second] if second.is_nan()));
    Ok(())
}

/// Matrices on which iterations converge slowly or not at all, if they are careless.
fn hard_matrices(side: usize, device: &Device) -> Result<Tensor> {
    let random = || Tensor::randn([side, side], device);
    let steps = Tensor::arange(0..side, (device, DType::F32))?;
    let decay = (&steps * (-30.0 / side as f64))?.exp()?;
    let (left, right) = (random()?.qr()?.0, random()?.qr()?.0);
    let matrices = [
        random()?,
        left.clone(),
        (&left * &decay)?.matmul(&right)?,
        (&left * steps.lt(side / 2))?.matmul(&left.t()?)?,
        (random()? * &decay)?,
        (random()? * decay.unsqueeze(1))?,
        (steps.unsqueeze(1)? + &steps)?.add(1.0)?.reciprocal()?,
        steps.unsqueeze(1)?.le(&steps)?.to_dtype(DType::F32)?,
        Tensor::ones([side, side], device)?,
        (random()? * 1e30)?,
        (random()? * 1e-30)?,
    ];
    Tensor::stack(&matrices, 0)
}

fn assert_decomposes(a: &Tensor, tolerance: f32) -> Result<()> {
    let scale = a.abs()?.amax(keepdim([-2, -1]))?;
    let rebuilds = |got: Tensor, want: &Tensor| assert_close(&(got / &scale)?, &(want / &scale)?, tolerance);
    let (u, s, vh) = a.svd()?;
    let (q, r) = a.qr()?;
    let symmetric = (a + a.t())?;
    let (values, vectors) = symmetric.eigh()?;
    rebuilds((&u * s.unsqueeze(-2))?.matmul(&vh)?, a)?;
    rebuilds(q.matmul(&r)?, a)?;
    rebuilds((&vectors * values.unsqueeze(-2))?.matmul(&vectors.t()?)?, &symmetric)?;
    for ascending in [s.flip([-1])?, values] {
        let (lower, higher) = (ascending.slice(s![Ellipsis, ..-1])?, ascending.slice(s![Ellipsis, 1..])?);
        assert!(lower.le(&higher)?.all(..)?.item::<bool>()?);
    }
    [u, vh, q, vectors].iter().try_for_each(|basis| assert_orthonormal(basis, tolerance))
}

#[test]
fn hard_matrices_decompose_accurately() -> Result<()> {
    let device = device()?;
    [2, 3, 5, 12, 70].into_iter().try_for_each(|side| assert_decomposes(&hard_matrices(side, &device)?, 1e-5))
}

#[test]
fn small_matrices_always_converge() -> Result<()> {
    let device = device()?;
    // Small whole numbers make many matrices with equal singular values, or none.
    let whole = (Tensor::randn([100_000, 3, 3], &device)?.round()? + identity(3, &device)? * 1e-20)?;
    let random = Tensor::randn([100_000, 3, 3], &device)?;
    [random.qr()?.0, random, whole].iter().try_for_each(|a| assert_decomposes(a, 3e-6))
}

#[test]
fn side_256_is_accurate() -> Result<()> {
    let device = device()?;
    let (a, unit) = (Tensor::randn([256, 256], &device)?, identity(256, &device)?);
    assert_decomposes(&a, 1e-5)?;
    let definite = (a.matmul(&a.t()?)? / 256.0 + &unit)?;
    let lower = definite.cholesky()?;
    assert_close(&lower.matmul(&lower.t()?)?, &definite, 1e-5)?;
    let shuffled = definite.flip([0])?;
    assert_close(&shuffled.matmul(&shuffled.inv()?)?, &unit, 1e-5)?;
    assert_close(&shuffled.slogdet()?.1, &(lower.diagonal(0, 0, 1)?.log()?.sum(..)? * 2.0)?, 1e-5)
}

#[test]
fn svd_gradient_survives_extreme_scales() -> Result<()> {
    let device = device()?;
    let (a, weights) = (Tensor::randn([4, 3], &device)?, Tensor::randn([4, 3], &device)?);
    let gradient = |scale: f64| {
        let a = a.copy()?.requires_grad_(true)?;
        let (u, _, vh) = (&a * scale)?.svd_with(Basis::Reduced)?;
        (u.matmul(&vh)? * &weights)?.sum(..)?.backward()?;
        a.grad().ok_or_else(|| Error::other("there is no gradient"))
    };
    [1e-20, 1e20].into_iter().try_for_each(|scale| assert_close(&gradient(scale)?, &gradient(1.0)?, 1e-4))
}

#[test]
fn determinant_overflows_only_if_it_must() -> Result<()> {
    let device = device()?;
    let det = |diagonal: [f32; 4]| (identity(4, &device)? * Tensor::new(diagonal, &device))?.det()?.item::<f32>();
    assert!((det([1e30, -1e30, 1e-30, 1e-30])? + 1.0).abs() < 1e-6);
    assert_eq!((det([1e30; 4])?, det([1e-30; 4])?, det([1e30, 1e30, 1e30, 0.0])?), (f32::INFINITY, 0.0, 0.0));
    Ok(())
}

#[test]
fn half_dtypes_compute_in_f32() -> Result<()> {
    let device = device()?;
    for dtype in [DType::F16, DType::BF16] {
        let a = (Tensor::rand([5, 3, 3], &device)? + identity(3, &device)? * 3.0)?.to_dtype(dtype)?;
        let results = |a: &Tensor| Ok::<_, Error>([a.svdvals()?, a.inv()?, a.solve(&a.t()?)?, a.cholesky()?]);
        for (got, wide) in results(&a)?.iter().zip(results(&a.to_dtype(DType::F32)?)?) {
            assert_eq!(got.dtype(), dtype);
            assert_close(got, &wide.to_dtype(dtype)?, 0.0)?;
        }
        assert_eq!(autocast(dtype, || a.inv())?.dtype(), DType::F32);
    }
    Ok(())
}

#[test]
fn sizes_past_the_limit_are_refused_at_the_call() -> Result<()> {
    let device = device()?;
    let zeros = |shape: [usize; 2]| Tensor::zeros([1, 1], &device)?.expand(shape);
    let (large, tall) = (zeros([1025, 1025])?, zeros([2000, 2])?);
    in_both_modes(|| {
        for outcome in [large.svdvals(), large.eigvalsh(), large.cholesky(), large.inv(), large.det()] {
            assert_refused(outcome, "1024 x 1024");
        }
        assert_refused(large.qr(), "1025 x 1025");
        assert_refused(zeros([256, 256])?.expand([200, 256, 256])?.svd(), "at most 170 matrices");
        assert_refused(tall.svd(), "Basis::Reduced");
        assert_refused(tall.qr_with(Basis::Full), "Basis::Reduced");
        device.synchronize()
    })?;
    let ones = Tensor::ones([1025, 1], &device)?;
    let sums = Tensor::arange(1..1026, (&device, DType::F32))?.unsqueeze(1)?;
    assert_close(&large.ones_like()?.solve_triangular(&sums, Triangle::Lower)?, &ones, 0.0)
}

#[test]
fn sparse_tensors_check_their_parts() -> Result<()> {
    let device = device()?;
    let (indices, values) = (Tensor::new([[0, 1], [2, 0]], &device)?, Tensor::ones([2], &device)?);
    assert_refused(SparseCoo::new(&indices, &values, [3]), "[2, 2]");
    assert_refused(SparseCoo::new(&values, &values, [3]), "[2]");
    assert_refused(SparseCoo::new(&indices, &values, [3, 3, 4]), "[2, 4]");
    assert_refused(SparseCoo::new(&indices, &values, [3, 0]), "[3, 0]");
    assert_refused(SparseCoo::new(&indices, &values, [3, usize::MAX]), "i32");
    assert_refused(SparseCoo::new(&indices.to_dtype(DType::F32)?, &values, [3, 3]), "i32");
    assert_refused(SparseCoo::new(&indices, &values, [1 << 30, 1 << 30])?.to_dense(), "elements");
    assert_refused(SparseCoo::new(&indices, &values, [3, 3])?.matmul(&values), "[3, 3] and [2]");
    in_both_modes(|| {
        let dense = SparseCoo::new(&indices, &values, [3, 2])?.to_dense()?;
        assert!(matches!(dense.to_vec::<f32>(), Err(Error::IndexOutOfRange { bound: 2, .. })));
        Ok(())
    })
}

#[test]
fn sparse_product_takes_more_terms_than_one_tensor_holds() -> Result<()> {
    let device = Device::builder().default_limits(true).build()?;
    let (entries, width) = (8400, 8192);
    assert!(4 * entries * width > device.max_tensor_bytes() as usize);
    let indices = Tensor::randint(0..3, [2, entries], &device)?;
    let values = Tensor::randn([entries], &device)?.requires_grad_(true)?;
    let (sparse, dense) = (SparseCoo::new(&indices, &values, [3, 3])?, Tensor::randn([3, width], &device)?);
    let (got, want) = (sparse.matmul(&dense)?, sparse.to_dense()?.matmul(&dense)?);
    assert_close(&got, &want, 1e-5)?;
    let gradient = |product: &Tensor| grad(&product.sum(..)?, &values);
    assert_close(&gradient(&got)?[0], &gradient(&want)?[0], 1e-4)
}

#[test]
fn coalescing_sums_repeated_cells_and_is_remembered() -> Result<()> {
    let device = Device::new()?;
    let (indices, values) = (Tensor::new([[1, 0, 1]], &device)?, Tensor::new([1.0, 2.0, 4.0], &device)?);
    let repeated = rushlight::SparseCoo::new(&indices, &values, [2])?;
    let merged = repeated.coalesce()?;
    assert_eq!((repeated.is_coalesced(), merged.is_coalesced()), (false, true));
    assert_eq!(merged.values().to_vec::<f32>()?, [2.0, 5.0]);
    Ok(())
}

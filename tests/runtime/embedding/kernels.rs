//! These run on the device that the environment chooses, so that `scripts/test-cuda` can run them too.

use rushlight::{Kernel, gradcheck};

use super::*;
use crate::common::{counted, device, floats, in_both_modes, leaf, refusal, run};

/// `total += a * x`, `squares = x * x`, and the number of elements in `count`.
const THREE_RESULTS: &str = "
struct Scalars { a: f32, shift: vec2<i32>, stride: u32 }
@group(0) @binding(0) var<uniform> scalars: Scalars;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read_write> total: array<f32>;
@group(0) @binding(3) var<storage, read_write> squares: array<f32>;
@group(0) @binding(4) var<storage, read_write> count: atomic<i32>;

@compute @workgroup_size(2)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let i = id.x + scalars.stride * id.z;
    if i >= arrayLength(&x) { return; }
    total[i] += scalars.a * x[i];
    squares[i] = x[i] * x[i];
    atomicAdd(&count, scalars.shift.x + scalars.shift.y);
}";

fn three_results(a: f64, x: &Tensor, total: &Tensor) -> Result<[Tensor; 3]> {
    let call = Kernel::new("three_results", THREE_RESULTS)?.call().scalar(a).scalar(-1).scalar(2).scalar(2);
    let call = call.input(x).in_place(total).output_uninit(x.shape(), x).output([], (x.device(), DType::I32));
    let call = call.backward([1], move |context, grads| {
        Ok(vec![Some(((&grads[0] * a)? + (&grads[1] * &context.saved()[0])? * 2.0)?), Some(grads[0].clone())])
    });
    call.run([1, 1, x.numel().div_ceil(2)])
}

#[test]
fn a_kernel_writes_through_a_view_and_gives_whichever_results_are_kept() {
    let device = device();
    for kept in 0..3 {
        in_both_modes(|| {
            let base = Tensor::arange(0.0..6.0, &device)?.view([3, 2])?;
            let (before, x) = (base.copy()?, (base.slice(s![.., 0])? + 1.0)?);
            let result = three_results(10.0, &x, &base.slice(s![.., 1])?)?.into_iter().nth(kept).unwrap();
            // The same call but for a scalar is another launch.
            let [.., other] = three_results(0.0, &x, &x.copy()?)?;
            assert_eq!(floats(&result), [&[11.0, 33.0, 55.0][..], &[1.0, 9.0, 25.0], &[3.0]][kept]);
            assert_eq!((floats(&base), base.version()), (vec![0.0, 11.0, 2.0, 33.0, 4.0, 55.0], 1));
            assert_eq!((floats(&before), floats(&other)), (vec![0.0, 1.0, 2.0, 3.0, 4.0, 5.0], vec![3.0]));
            Ok(())
        });
    }
}

#[test]
fn an_input_that_is_also_written_is_read_first() {
    let device = device();
    in_both_modes(|| {
        let x = Tensor::new([1.0, 2.0], &device)?;
        let [_, squares, _] = three_results(1.0, &x, &x)?;
        assert_eq!((floats(&x), floats(&squares)), (vec![2.0, 4.0], vec![1.0, 4.0]));
        Ok(())
    });
}

#[test]
fn a_repeated_call_works_in_place_under_one_plan() -> Result<()> {
    let device = device();
    let (x, total) = (Tensor::ones([1000], &device)?, Tensor::zeros([1000], &device)?);
    for compiled in [false, true] {
        run(compiled, || three_results(1.0, &x, &total))?;
        let (_, stats) = counted(&device, || run(compiled, || three_results(2.0, &x, &total)));
        assert_eq!((stats.plans_built, stats.dispatches, stats.bytes_written), (0, 2, 8008));
    }
    assert_eq!(floats(&total), [6.0; 1000]);
    let (_, profile) = device.profile(|| three_results(1.0, &x, &total))?;
    assert!(profile.kernels().iter().any(|kernel| kernel.name == "three_results"), "{profile}");
    Ok(())
}

#[test]
fn its_backward_is_used_and_a_missing_one_is_an_error() -> Result<()> {
    let device = device();
    let [x, start] = [(); 2].map(|()| leaf([5], &device));
    let through = |inputs: &[Tensor]| {
        let total = inputs[1].exp()?.copy()?;
        let [_, squares, _] = three_results(0.5, &inputs[0], &total)?;
        total * squares
    };
    in_both_modes(|| gradcheck(through, [&x, &start]));

    let call = Kernel::new("bare", THREE_RESULTS)?.call().scalar(1).scalar(0).scalar(0).scalar(0).input(&x);
    let [y, ..] = call.output([5], &x).output([5], &x).output([], (&device, DType::I32)).run::<3>([3])?;
    assert!(refusal(y.sum(..)?.backward()).contains("the kernel bare has no gradient"));
    assert!(matches!(three_results(1.0, &start, &x), Err(Error::InPlaceOnLeaf { .. })));
    Ok(())
}

#[test]
fn subgroups_and_halves_run_where_the_device_has_them_and_are_refused_elsewhere() -> Result<()> {
    let wgsl = "enable f16; enable subgroups;
        @group(0) @binding(1) var<storage, read> x: array<f16>;
        @group(0) @binding(2) var<storage, read_write> total: atomic<i32>;
        @compute @workgroup_size(64)
        fn main(@builtin(local_invocation_index) i: u32, @builtin(subgroup_invocation_id) lane: u32) {
            let part = subgroupAdd(f32(x[i]));
            if lane == 0u { atomicAdd(&total, i32(part)); }
        }";
    let sum = |device: &Device| {
        let x = Tensor::arange(0..64, (device, DType::F16))?;
        Kernel::new("sum", wgsl)?.call().input(&x).output([], (device, DType::I32)).run::<1>([1])?[0].item::<i32>()
    };
    assert_eq!(sum(&device())?, 2016);
    let modest = App::new().device;
    assert!(refusal(sum(&modest)).contains("can't run it"));
    modest.synchronize()
}

#[test]
fn a_kernel_cannot_reach_outside_its_buffers() -> Result<()> {
    let wgsl = "@group(0) @binding(1) var<storage, read_write> x: array<f32>;
        @compute @workgroup_size(256) fn main(@builtin(local_invocation_index) i: u32) { x[i * 997u + 4u] = 9.0; }";
    let device = device();
    let tensors = (0..8).map(|_| Tensor::zeros([4], &device)).collect::<Result<Vec<_>>>()?;
    Kernel::new("wild", wgsl)?.call().in_place(&tensors[0]).run::<1>([1])?;
    tensors[1..].iter().for_each(|other| assert_eq!(floats(other), [0.0; 4]));
    Ok(())
}

#[test]
fn a_mistake_is_an_error_that_names_it() -> Result<()> {
    for (from, to, cause) in [
        ("x[i] * x[i]", "x[i] * y[i]", "three.wgsl:14:25"),
        ("x[i] * x[i]", "i", "14 │     squares[i] = i;"),
        ("fn main", "fn other", "entry point named main"),
        ("@binding(4)", "@binding(5)", "count is at @group(0) @binding(5)"),
        ("stride: u32", "stride: u32, more: mat2x2<f32>", "the uniform scalars must be"),
    ] {
        let message = refusal(Kernel::new("three.wgsl", &THREE_RESULTS.replace(from, to)));
        assert!(message.contains(cause), "{message}");
    }
    let (device, kernel) = (device(), Kernel::new("three", THREE_RESULTS)?);
    let (x, count) = (Tensor::ones([4], &device)?, Tensor::new(0, &device)?);
    let start = |stride: f64| kernel.call().scalar(1).scalar(0).scalar(1).scalar(stride);
    let rest = |call: rushlight::KernelCall| call.in_place(&x).output([4], &x).in_place(&count);
    for (outcome, cause) in [
        (start(0.0).input(&x).run([1]), "it has 4 buffers, and was given 1"),
        (rest(start(0.0).in_place(&x)).run([1]), "x at binding 1 is declared read, so it must be given as an input"),
        (rest(start(0.0).input(&count)).run([1]), "x at binding 1 holds f32, and its tensor is i32"),
        (rest(start(0.0).input(&x.narrow(0, 0, 0)?)).run([1]), "of shape [0] has 0"),
        (rest(start(-1.0).input(&x)).run([1]), "-1 doesn't fit in u32"),
        (rest(start(0.0).scalar(1).input(&x)).run([1]), "holds 4 numbers, and it was given 5"),
        (rest(start(0.0).input(&x)).run([1, 1 << 16]), "can't run on [1, 65536] workgroups"),
        (rest(start(0.0).input(&x)).backward([0], |_, _| Ok(vec![])).run::<3>([1]), "binding 0 can't be saved"),
    ] {
        let message = refusal(outcome);
        assert!(message.starts_with("three: ") && message.contains(cause), "{message}");
    }
    assert!(refusal(rest(start(0.0).input(&x)).run::<2>([1])).contains("it has 3 results, and 2 were asked for"));
    assert_eq!((x.version(), count.version()), (0, 0));
    Ok(())
}

//! Each rule of the stand-in, broken once. A rule that never fires would prove nothing about the back end.

use std::ptr::{from_ref, null, null_mut};

use cudarc::cublas::sys::{self as blas, cublasOperation_t::*, cublasStatus_t::*};
use cudarc::driver::sys::{CUresult::*, CUstreamCaptureMode::*, *};

use crate::nvrtc::Compiler;
use crate::raw::{Card, Kernel, Span, made, ok, reason};

fn shader(threads: u32, body: &str) -> String {
    format!(
        "enable f16; enable wgpu_cooperative_matrix;
        @group(0) @binding(0) var<uniform> n: u32;
        @group(0) @binding(1) var<storage, read_write> data: array<u32>;
        var<workgroup> tile: array<u32, 64>;
        var<workgroup> floats: array<f32, 512>;
        var<private> own: array<u32, 3>;
        @compute @workgroup_size({threads}) fn main(@builtin(local_invocation_index) i: u32) {{ {body} }}"
    )
}

fn adder(card: &Card) -> Kernel {
    card.kernel(&shader(1, "data[0] += n;"), true)
}

#[track_caller]
fn assert_refused(result: CUresult, code: CUresult, why: &str) {
    assert!(result == code && reason(result).contains(why), "{result:?}: {}", reason(result));
}

#[test]
fn a_kernels_broken_promise_is_a_fault() {
    let matrix = "coopStore(coop_mat16x16<f32, C>(), &floats[n], 16u);";
    for (body, fine, broken, why) in [
        ("data[n] = 1u;", 63, 64, "index 64 is outside an array of 64"),
        ("data[0] = data[n];", 0, u32::MAX, "index 4294967295 is outside"),
        ("data[0] = tile[n];", 63, 64, "index 64 is outside an array of 64"),
        ("own[n] = 1u;", 2, 3, "index 3 is outside an array of 3"),
        ("data[0] = vec2(i)[n];", 1, 2, "index 2 is outside an array of 2"),
        ("data[0] = 7u % n;", 1, 0, "7 is divided by 0"),
        ("if i < n { workgroupBarrier(); }", 64, 40, "a barrier is not reached by all"),
        ("if i < n { data[i] = subgroupShuffleXor(i, 1u); } workgroupBarrier();", 32, 20, "a lane that never comes"),
        (matrix, 256, 264, "outside the 248 elements left"),
        (matrix, 8, 4, "16 bytes past a multiple of 32"),
    ] {
        let card = Card::new();
        let (kernel, buffers) = (card.kernel(&shader(64, body), true), [card.allocate(64)]);
        ok(card.launch(&kernel, [1; 3], &[fine], &buffers));
        ok(card.finish());
        ok(card.launch(&kernel, [1; 3], &[broken], &buffers));
        let fault = card.finish();
        assert!(fault != CUDA_SUCCESS && reason(fault).contains(why), "{body}: {}", reason(fault));
        assert_eq!(card.launch(&kernel, [1; 3], &[fine], &buffers), fault, "a fault stays");
    }
}

#[test]
fn fresh_memory_is_poisoned_and_a_missing_barrier_shows() {
    let card = Card::new();
    assert_eq!(card.read(card.allocate(3)), [u32::MAX; 3]);
    let (kernel, data) = (card.kernel(&shader(64, "tile[i] = 1u; data[i] = tile[63u - i];"), true), card.allocate(64));
    let poisoned = [(); 2].map(|()| {
        ok(card.launch(&kernel, [1; 3], &[], &[data]));
        card.read(data).iter().position(|&word| word == u32::MAX)
    });
    assert!(poisoned.contains(&Some(0)) && poisoned.contains(&Some(32)), "{poisoned:?}");
}

#[test]
fn launches_have_limits() {
    let card = Card::new();
    let (mut kernel, buffers) = (adder(&card), [card.allocate(1)]);
    for grid in [[0, 1, 1], [1 << 31, 1, 1], [1, 65536, 1], [1, 1, 65536]] {
        assert_refused(card.launch(&kernel, grid, &[0], &buffers), CUDA_ERROR_INVALID_VALUE, "grid");
    }
    kernel.translation.block = [2, 1, 1];
    assert_refused(card.launch(&kernel, [1; 3], &[0], &buffers), CUDA_ERROR_INVALID_VALUE, "launch bound");

    let load = |architecture, wgsl: &str| {
        let code = crate::translate::translate("test", wgsl, true).unwrap().code;
        let cubin = Compiler::find((13, 0), architecture).unwrap().compile(&code).unwrap().image;
        unsafe { cuModuleLoadData(&mut null_mut(), cubin.as_ptr().cast()) }
    };
    let large = shader(1, "data[0] = tile[n];").replace("u32, 64", "u32, 12289");
    assert_refused(load(90, &large), CUDA_ERROR_INVALID_IMAGE, "48 KiB");
    assert_refused(load(75, &shader(1, "")), CUDA_ERROR_NO_BINARY_FOR_GPU, "another architecture");
}

#[test]
fn a_call_needs_its_context_on_its_thread() {
    let card = Card::new();
    let elsewhere = std::thread::spawn(|| unsafe { cuMemAlloc_v2(&mut 0, 256) }).join().unwrap();
    assert_eq!(elsewhere, CUDA_ERROR_INVALID_CONTEXT);
    unsafe {
        ok(cuCtxPushCurrent_v2(made(|context| cuDevicePrimaryCtxRetain(context, 1))));
        assert_refused(card.finish(), CUDA_ERROR_INVALID_CONTEXT, "another context's");
        ok(cuCtxPopCurrent_v2(&mut null_mut()));
        ok(cuDevicePrimaryCtxRelease_v2(1));
    }
}

#[test]
fn what_was_freed_cannot_be_used() {
    type Misuse = fn(&Card, &Kernel, Span);
    let cases: [(Misuse, &str); 4] = [
        (|card, _, data| ok(unsafe { cuMemFreeAsync(data.0, card.stream) }), "device memory was freed"),
        (|card, kernel, data| ok(card.launch(kernel, [1; 3], &[1], &[(data.0, 8)])), "runs past its allocation"),
        (
            |card, _, data| unsafe {
                let host = card.pinned(&[1]).cast();
                ok(cuMemcpyHtoDAsync_v2(data.0, host, 4, card.stream));
                ok(cuMemFreeHost(host));
            },
            "not pinned, or was freed",
        ),
        (|_, _, data| ok(unsafe { cuMemFree_v2(data.0) }), "device memory was freed"),
    ];
    for (misuse, why) in cases {
        let card = Card::new();
        let (kernel, data) = (adder(&card), card.allocate(1));
        misuse(&card, &kernel, data);
        ok(card.launch(&kernel, [1; 3], &[1], &[data]));
        assert_refused(card.finish(), CUDA_ERROR_ILLEGAL_ADDRESS, why);
    }
    let card = Card::new();
    let (kernel, data) = (adder(&card), card.allocate(1));
    ok(card.launch(&kernel, [1; 3], &[1], &[data]));
    ok(unsafe { cuMemFreeAsync(data.0, card.stream) });
    assert_refused(unsafe { cuMemFreeAsync(data.0, card.stream) }, CUDA_ERROR_INVALID_VALUE, "freed already");
    ok(unsafe { cuModuleUnload(kernel.module) });
    assert_refused(card.finish(), CUDA_ERROR_LAUNCH_FAILED, "unloaded before it ran");
}

#[test]
fn a_stream_runs_as_late_as_it_may() {
    let card = Card::new();
    let (host, data) = (card.pinned(&[1]), card.allocate(1));
    unsafe {
        ok(cuMemcpyHtoDAsync_v2(data.0, host.cast(), 4, card.stream));
        let event = made(|event| cuEventCreate(event, 0));
        ok(cuEventRecord(event, card.stream));
        assert_eq!(cuEventQuery(event), CUDA_ERROR_NOT_READY);
        *host = 2;
    }
    assert_eq!(card.read(data), [2]);
}

#[test]
fn some_calls_end_a_capture() {
    let card = Card::new();
    let event = made(|event| unsafe { cuEventCreate(event, 0) });
    let calls: [&dyn Fn() -> CUresult; 4] = [
        &|| card.finish(),
        &|| unsafe { cuMemAlloc_v2(&mut 0, 256) },
        &|| unsafe { cuMemHostAlloc(&mut null_mut(), 256, 0) },
        &|| unsafe { cuEventQuery(event) },
    ];
    for call in calls {
        ok(unsafe { cuStreamBeginCapture_v2(card.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) });
        assert_eq!(call(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        assert_eq!(unsafe { cuStreamEndCapture(card.stream, &mut null_mut()) }, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        ok(call());
    }
}

#[test]
fn a_graph_freezes_its_arguments() {
    let card = Card::new();
    let (kernel, buffers, mut words) = (adder(&card), [card.buffer(&[0])], [1]);
    let mut parameters = kernel.parameters(&words, &buffers);
    unsafe {
        let mut launch: CUDA_KERNEL_NODE_PARAMS = std::mem::zeroed();
        (launch.func, launch.kernelParams) = (kernel.function, parameters.as_mut_ptr());
        [launch.gridDimX, launch.gridDimY, launch.gridDimZ, launch.blockDimX, launch.blockDimY, launch.blockDimZ] =
            [1; 6];
        let graph = made(|graph| cuGraphCreate(graph, 0));
        let node = made(|node| cuGraphAddKernelNode_v2(node, graph, null(), 0, &launch));
        let executable = made(|executable| cuGraphInstantiateWithFlags(executable, graph, 0));
        words[0] = 10;
        *launch.kernelParams = words.as_mut_ptr().cast();
        ok(cuGraphLaunch(executable, card.stream));
        ok(cuGraphExecKernelNodeSetParams_v2(executable, node, &launch));
        ok(cuGraphLaunch(executable, card.stream));
        assert_eq!(card.read(buffers[0]), [11]);

        ok(cuGraphDestroy(graph));
        assert_refused(
            cuGraphExecKernelNodeSetParams_v2(executable, node, &launch),
            CUDA_ERROR_INVALID_VALUE,
            "destroyed",
        );
        ok(cuMemFreeAsync(buffers[0].0, card.stream));
        ok(cuGraphLaunch(executable, card.stream));
        assert_refused(card.finish(), CUDA_ERROR_ILLEGAL_ADDRESS, "was freed");
    }
}

#[test]
fn cublas_is_column_major() {
    let card = Card::new();
    let floats = |values: &[f32]| card.buffer(bytemuck::cast_slice(values));
    let (a, b, c) = (floats(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), floats(&[1.0, 10.0, 100.0]), card.allocate(2));
    let mut handle = null_mut();
    unsafe {
        assert_eq!(blas::cublasCreate_v2(&mut handle), CUBLAS_STATUS_SUCCESS);
        assert_eq!(blas::cublasSetStream_v2(handle, card.stream.cast()), CUBLAS_STATUS_SUCCESS);
    }
    // A [2, 3] by a [3, 1].
    let multiply = |operation, [lda, ldb, ldc]: [i32; 3]| unsafe {
        let (single, compute) = (blas::cudaDataType_t::CUDA_R_32F, blas::cublasComputeType_t::CUBLAS_COMPUTE_32F);
        let ([one, zero], algorithm) =
            ([&1f32, &0f32].map(|x| from_ref(x).cast()), blas::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT);
        blas::cublasGemmStridedBatchedEx(
            handle,
            operation,
            CUBLAS_OP_N,
            2,
            1,
            3,
            one,
            a.0 as _,
            single,
            lda,
            0,
            b.0 as _,
            single,
            ldb,
            0,
            zero,
            c.0 as _,
            single,
            ldc,
            0,
            1,
            compute,
            algorithm,
        )
    };
    assert_eq!(multiply(CUBLAS_OP_N, [2, 3, 2]), CUBLAS_STATUS_SUCCESS);
    assert_eq!(card.read(c), [531.0, 642.0].map(f32::to_bits));
    assert_eq!(multiply(CUBLAS_OP_T, [3, 3, 2]), CUBLAS_STATUS_SUCCESS);
    assert_eq!(card.read(c), [321.0, 654.0].map(f32::to_bits));
    for (operation, leading) in
        [(CUBLAS_OP_N, [1, 3, 2]), (CUBLAS_OP_T, [2, 3, 2]), (CUBLAS_OP_N, [2, 1, 2]), (CUBLAS_OP_N, [2, 3, 1])]
    {
        assert_eq!(multiply(operation, leading), CUBLAS_STATUS_INVALID_VALUE);
    }
    unsafe {
        ok(cuStreamBeginCapture_v2(card.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        assert_eq!(multiply(CUBLAS_OP_N, [2, 3, 2]), CUBLAS_STATUS_SUCCESS);
        let (child, graph) =
            (made(|graph| cuStreamEndCapture(card.stream, graph)), made(|graph| cuGraphCreate(graph, 0)));
        let added = cuGraphAddChildGraphNode(&mut null_mut(), graph, null(), 0, child);
        assert_refused(added, CUDA_ERROR_NOT_SUPPORTED, "may not allocate");
    }
    assert_eq!(multiply(CUBLAS_OP_N, [3, 3, 2]), CUBLAS_STATUS_SUCCESS);
    assert_refused(card.finish(), CUDA_ERROR_ILLEGAL_ADDRESS, "runs past its allocation");
}

"""Makes the small models of the tests, and records their outputs in fixtures/cases.zip: record.py

It needs onnx, onnxruntime, onnxscript, torch and transformers. Outputs come from ONNX Runtime, or from ONNX's reference
evaluator for an op that the former lacks. A case of one op has it twice: on the model's inputs, which are on the device,
and on constants, which stay on the host.
"""

import io
import warnings
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

warnings.simplefilter("ignore")
onnxruntime.set_default_logger_severity(4)
FIXTURES = Path(__file__).parent / "fixtures"
random = np.random.default_rng(0)
torch.manual_seed(0)
files, numbers = {}, Counter()


def f(*shape):
    return np.asarray(random.standard_normal(shape), np.float32)


def positive(*shape):
    return np.asarray(random.uniform(0.1, 0.9, shape), np.float32)


def n(low, high, *shape, dtype=np.int64):
    return np.asarray(random.integers(low, high, shape), dtype)


def b(*shape):
    return positive(*shape) > 0.5


def u8(*shape):
    return n(0, 256, *shape, dtype=np.uint8)


def i8(*shape):
    return n(-64, 64, *shape, dtype=np.int8)


def array(value):
    return np.asarray(value, np.float32) if np.asarray(value).dtype == np.float64 else np.asarray(value)


def info(name, value):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def evaluate(model, inputs):
    # With padded caches, ONNX Runtime 1.27 aligns a causal mask otherwise than the standard says.
    if any(node.op_type == "Attention" and len(node.input) == 7 for node in model.graph.node):
        return ReferenceEvaluator(model).run(None, inputs)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        runner = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    except Exception:
        runner = ReferenceEvaluator(model)
    return [np.asarray(output) for output in runner.run(None, inputs)]


def record(name, model, *data):
    numbers[name] += 1
    name = f"{name}_{numbers[name]}" if numbers[name] > 1 else name
    for number, arrays in enumerate(data):
        outputs = evaluate(model, {value.name: array(given) for value, given in zip(model.graph.input, arrays, strict=False)})
        for kind, values in (("input", arrays), ("output", outputs)):
            for index, value in enumerate(values):
                files[f"{name}/test_data_set_{number}/{kind}_{index}.pb"] = numpy_helper.from_array(array(value)).SerializeToString()
    for output, value in zip(model.graph.output, outputs, strict=False):
        output.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(value.dtype)
    files[f"{name}/model.onnx"] = model.SerializeToString()


def op(names, *inputs, outputs=1, opset=21, domain="", attributes=None, **named):
    attributes = named | (attributes or {})
    given = {f"x{index}": array(value) for index, value in enumerate(inputs) if value is not None}
    for name in names.split():
        nodes = [helper.make_node("Constant", [], [f"c{key}"], value=numpy_helper.from_array(value)) for key, value in given.items()]
        for side in ("", "c"):
            reads = ["" if value is None else f"{side}x{index}" for index, value in enumerate(inputs)]
            nodes.append(helper.make_node(name, reads, [f"{side}y{index}" for index in range(outputs)], domain=domain, **attributes))
        results = [onnx.ValueInfoProto(name=output) for node in nodes[-2:] for output in node.output]
        graph = helper.make_graph(nodes, name, [info(*item) for item in given.items()], results)
        imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        record(name, helper.make_model(graph, opset_imports=imports, ir_version=10), list(given.values()))


def text(name, source, *data, opset=18):
    record(name, onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> {source}'), *data)


def elementwise():
    op("Identity Abs Neg Sign Relu Floor Ceil Round Exp Sin Cos Tan Atan Sinh Cosh Tanh Asinh Sigmoid Erf", f(2, 5) * 2)
    op("Sqrt Reciprocal Log Asin Acos Atanh Softplus Softsign Mish HardSwish", positive(2, 5))
    op("Acosh", positive(5) + 1)
    op("Expm1 Log1p", positive(5), opset=29)
    op("Abs Neg Sign BitwiseNot", n(-9, 9, 6))
    op("IsNaN IsInf", [np.nan, np.inf, -np.inf, 1.0])
    op("IsInf", [np.inf, -np.inf], detect_positive=0)
    op("Not", b(5))
    op("Add Sub Mul Div Equal Less LessOrEqual Greater GreaterOrEqual PRelu", f(2, 3, 4).round(1), f(3, 1).round(1) + 0.05)
    op("Add Sub Mul Div Mod BitwiseAnd BitwiseOr BitwiseXor", n(-50, 50, 2, 4), [3, -7, 5, -2])
    op("Mod", f(5) * 5, -1.5, fmod=1)
    op("Mod", f(5) * 5, f(5), opset=28)
    op("Pow", n(-3, 4, 5), 3)
    op("Pow", positive(5), f(2, 1))
    op("Sum Mean Max Min", f(3), f(2, 1), f(2, 3))
    op("And Or Xor", b(2, 4), b(4))
    op("BitShift", u8(6), n(0, 8, 6, dtype=np.uint8), direction="RIGHT")
    op("BitCast", f(4), to=TensorProto.INT32, opset=26)
    op("Where", b(2, 3), n(0, 9, 3), -1)
    op("Clip", f(9), -0.5, 0.25)
    op("Clip", n(-9, 9, 9), None, 2)
    op("Clip", f(9), min=-0.5, opset=9)
    for to in (TensorProto.INT32, TensorProto.BOOL, TensorProto.FLOAT16, TensorProto.INT8):
        op("Cast", f(6) * 20, to=to)
    op("CastLike", n(-300, 300, 6), u8(1))
    op("LeakyRelu ThresholdedRelu Elu Celu Selu HardSigmoid", f(9), alpha=0.3)
    op("Shrink", f(9), bias=0.2, lambd=0.4)
    op("Gelu", f(9), approximate="tanh")
    op("Swish", f(9), alpha=1.5, opset=24)
    op("SwiGLU GeGLU", f(9), f(9), opset=29)
    op("Gelu QuickGelu", f(9), domain="com.microsoft")
    op("BiasGelu FastGelu", f(2, 4), f(4), domain="com.microsoft")


def shapes():
    op("ConstantOfShape", [2, 0, 3])
    op("ConstantOfShape", [2, 3], value=numpy_helper.from_array(np.array([7])))
    op("Range", 9, -4, -3)
    op("Range", 0.5, 2.0, 0.4)
    op("EyeLike", f(3, 5), k=1)
    op("Dropout", f(5), 0.5, outputs=2)
    op("Size Shape Transpose Flatten", f(2, 3, 4))
    op("Shape", f(2, 3, 4), start=-2, end=9)
    op("Reshape", f(2, 3, 4), [0, -1, 2])
    op("Squeeze", f(1, 3, 1), [-1])
    op("Squeeze", f(1, 3, 1))
    op("Unsqueeze", f(2, 3), axes=[-1, 0], opset=11)
    op("Transpose", n(0, 9, 2, 3, 4), perm=[1, 2, 0])
    op("Expand", f(3, 1), [2, 1, 4])
    op("Tile", n(0, 9, 2, 3), [3, 2])
    op("Concat", f(2, 1, 3), f(2, 0, 3), f(2, 2, 3), axis=-2)
    op("Split", f(2, 7), outputs=3, axis=1, num_outputs=3)
    op("Split", f(5, 2), [1, 4], outputs=2)
    op("Slice", f(4, 5, 6), [-1, 1], [-(2**63), 2**63 - 1], [2, 0], [-4, 2])
    op("Slice", f(4, 5), [3], [1])
    op("Slice", f(4, 5), starts=[1, -3], ends=[3, 99], opset=9)
    for mode in ("constant", "reflect", "edge", "wrap"):
        op("Pad", f(2, 4, 3), [0, 2, 1, 1, 0, 2], 1.5, mode=mode)
    op("Pad", n(0, 9, 3, 4), [-1, 2], 7, [-1])
    op("CenterCropPad", f(5, 4, 2), [2, 7], axes=[0, 1])
    for mode in ("DCR", "CRD"):
        op("DepthToSpace", f(1, 8, 2, 3), blocksize=2, mode=mode)
    op("SpaceToDepth", f(1, 2, 4, 6), blocksize=2)


def indexing():
    op("Gather", f(3, 4, 2), [[-1, 0], [2, 2]], axis=1)
    op("Gather", n(0, 9, 5), -2)
    op("Gather", f(5, 2), [1, 2, 3])
    op("GatherElements", f(3, 4), n(-4, 4, 3, 2), axis=1)
    op("GatherND", f(3, 4, 2), n(-3, 3, 2, 5, 2))
    op("GatherND", f(3, 4, 2), n(0, 4, 3, 2, 1), batch_dims=1)
    op("Scatter", f(3, 4), [[1, 0, 2, 1]], f(1, 4), opset=10)
    op("ScatterND", f(4, 3), [[-1], [0]], f(2, 3))
    for reduction, opset in (("add", 21), ("mul", 21), ("max", 21), ("min", 21), ("mean", 29)):
        op("ScatterElements", f(2, 4), n(-4, 4, 2, 5), f(2, 5), axis=1, reduction=reduction, opset=opset)
        op("ScatterND", n(-9, 9, 2, 2, 3), n(0, 2, 5, 2), n(-9, 9, 5, 3), reduction=reduction, opset=opset)
    op("TensorScatter", f(2, 1, 4, 2), f(2, 1, 2, 2), [3, 1], mode="circular", opset=24)
    op("OneHot", [[0, -1], [2, 7]], 4, [0.5, 3.0], axis=1)
    op("Trilu", f(2, 3, 4), 1)
    op("Trilu", n(1, 9, 4, 3), -1, upper=0)
    op("ReverseSequence", f(4, 3, 2), [1, 4, 3])
    op("ArgMax ArgMin", n(0, 3, 3, 7).astype(np.float32), axis=1, keepdims=0, select_last_index=1)
    op("TopK", n(0, 4, 3, 9).astype(np.float32), [4], outputs=2, largest=0)
    op("NonZero", b(2, 3, 4))
    op("Compress", f(3, 4), [True, False, True], axis=1)
    op("Unique", n(0, 5, 11), outputs=4, sorted=0)
    op("Unique", n(0, 2, 2, 6).astype(np.float32), outputs=4, axis=1)


def reductions():
    every = "ReduceSum ReduceProd ReduceMax ReduceMin ReduceMean ReduceSumSquare ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp"
    op(every, positive(2, 3, 4), [0, -1])
    op("ReduceSum ReduceProd ReduceMax ReduceMin ReduceMean", n(-9, 9, 3, 4), [1], keepdims=0)
    op("ReduceSum ReduceMax", f(2, 0), [1])
    op("ReduceMean", f(2, 3), axes=[0], opset=11)
    op("CumSum", n(0, 9, 3, 4), 1, exclusive=1, reverse=1)
    op("CumSum CumProd", f(3, 4), 0, opset=26)
    op("LogCumSumExp", f(3, 4), axis=1, opset=29)
    op("Softmax LogSoftmax Hardmax", f(2, 3, 4), axis=1)
    op("Softmax", f(2, 3, 4), axis=1, opset=11)
    op("MatMul", f(2, 1, 3, 5), f(4, 5, 2))
    op("Gemm", f(5, 3), f(2, 5), f(2), transA=1, transB=1, alpha=0.5, beta=2.0)
    op("FusedMatMul", f(2, 3, 5), f(2, 4, 5), transB=1, alpha=0.5, domain="com.microsoft")
    op("GroupedMatMul", f(3, 4), f(2, 4, 5), n(0, 2, 3, 2), f(2, 5), opset=29)
    op("GroupedMatMul", f(1, 4), f(3, 5, 4), [[2, 0]], transB=1, opset=29)
    op("Einsum", f(2, 3, 4), f(2, 5, 4), equation="...ik, ...jk -> ...ij")
    op("Det", f(2, 3, 3))
    op("NegativeLogLikelihoodLoss", f(3, 4, 2), n(0, 4, 3, 2), positive(4), ignore_index=1)
    op("SoftmaxCrossEntropyLoss", f(3, 4), n(0, 4, 3), outputs=2, reduction="none")


def windows():
    op("Conv", f(2, 4, 7, 6), f(6, 2, 3, 2), f(6), group=2, pads=[1, 0, 2, 1], strides=[2, 1], dilations=[1, 2])
    op("Conv", f(1, 2, 9), f(3, 2, 4), auto_pad="SAME_LOWER", strides=[2])
    op("Conv", f(1, 2, 3, 4, 4), f(2, 2, 2, 2, 3), auto_pad="SAME_UPPER")
    op("ConvTranspose", f(1, 4, 3, 4), f(4, 1, 3, 2), f(2), group=2, strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 0])
    op("ConvTranspose", f(1, 2, 5), f(2, 3, 3), strides=[2], auto_pad="SAME_UPPER")
    op("ConvTranspose", f(1, 1, 3, 3), f(1, 2, 3, 3), strides=[3, 2], output_shape=[8, 6])
    op("DeformConv", f(1, 4, 5, 4), f(2, 4, 2, 2), f(1, 16, 5, 3), f(2), positive(1, 8, 5, 3), offset_group=2, pads=[1, 0, 0, 0], opset=22)
    op("Col2Im", f(2, 12, 9), [5, 5], [2, 3], pads=[1, 0, 0, 0], strides=[2, 1])
    op("CausalConvWithState", f(2, 3, 4), f(3, 1, 3), f(3), f(2, 3, 4), outputs=2, dilation=2, activation="silu", opset=29)
    x, uneven = f(2, 2, 7, 6), {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [2, 0, 1, 1]}
    op("MaxPool", x, outputs=2, dilations=[1, 2], **uneven)
    op("MaxPool", x, outputs=2, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, storage_order=1)
    op("MaxPool", u8(1, 2, 8), kernel_shape=[2], auto_pad="SAME_LOWER")
    op("AveragePool LpPool", x, **uneven)
    op("AveragePool", x, count_include_pad=1, **uneven)
    op("AveragePool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1)
    op("GlobalMaxPool GlobalAveragePool GlobalLpPool", x)
    op("MaxUnpool", f(1, 1, 2, 2), [[[[1, 7], [8, 14]]]], kernel_shape=[2, 2], strides=[2, 2])
    for mode in ("nearest", "linear", "cubic"):
        for coordinates in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"):
            op("Resize", f(1, 2, 5, 7), None, [1, 1, 1.7, 0.65], mode=mode, coordinate_transformation_mode=coordinates)
        op("Resize", f(1, 2, 3, 4), None, None, [1, 2, 6, 12], mode=mode, nearest_mode="floor", coordinate_transformation_mode="asymmetric")
        op("Resize", f(1, 2, 3, 4), None, None, [1, 2, 5, 3], mode=mode)
        op("GridSample", f(1, 2, 4, 5), f(1, 3, 3, 2), mode=mode, padding_mode="border" if mode == "linear" else "zeros")
    op("Resize", f(1, 1, 9, 8), None, None, [4, 4], axes=[2, 3], mode="linear", antialias=1, keep_aspect_ratio_policy="not_larger")
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    op("Resize", f(1, 1, 4, 4), [0, 0, 0.2, 0.4, 1, 1, 0.9, 1.3], None, [1, 1, 3, 3], mode="linear", **crop)
    op("Upsample", f(1, 1, 2, 3), [1.0, 1, 2, 2], mode="linear", opset=9)
    op("AffineGrid", f(2, 2, 3), [2, 1, 3, 4], align_corners=1)
    corners = positive(2, 12, 2)
    op("NonMaxSuppression", np.concatenate([corners, corners + 0.4], -1), positive(2, 2, 12), [4], [0.3], [0.2])
    for ratio in (0, 2):
        boxes = [[0.5, 1, 9, 11], [-3, 2, 5, 20], [4, 4, 4.2, 4.5]]
        op("RoiAlign", f(2, 3, 6, 5), boxes, [1, 0, 1], output_height=2, output_width=3, spatial_scale=0.5, sampling_ratio=ratio)


def layers():
    x = f(2, 4, 3, 2)
    op("BatchNormalization", x, f(4), f(4), f(4), positive(4), epsilon=0.1)
    op("BatchNormalization", x, f(4), f(4), f(4), positive(4), outputs=3, training_mode=1)
    op("InstanceNormalization", x, f(4), f(4))
    op("GroupNormalization", x, f(4), f(4), num_groups=2)
    op("LayerNormalization", x, f(3, 2), f(3, 2), outputs=3, axis=2)
    op("RMSNormalization", x, f(2), opset=23)
    op("SimplifiedLayerNormalization", x, f(2), epsilon=0.1)
    op("MeanVarianceNormalization LpNormalization", x)
    op("LRN", x, size=3, alpha=0.5)
    op("SkipLayerNormalization", f(2, 3, 4), f(2, 3, 4), f(4), f(4), f(4), domain="com.microsoft")
    op("SkipSimplifiedLayerNormalization", f(2, 3, 4), f(2, 3, 4), f(4), domain="com.microsoft")
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    cached = (f(2, 3, 16), f(2, 3, 8), f(2, 3, 6), None, f(2, 2, 2, 4), f(2, 2, 2, 3))
    op("Attention", *cached, outputs=3, is_causal=1, opset=25, **heads)
    op("Attention", *cached, outputs=4, softcap=2.0, qk_matmul_output_mode=3, left_window_size=1, opset=25, **heads)
    op("Attention", f(2, 2, 3, 4), f(2, 2, 5, 4), f(2, 2, 5, 4), b(3, 5), None, None, [4, 2], is_causal=1, opset=25)
    op("RotaryEmbedding", f(2, 3, 12), f(5, 2), f(5, 2), n(0, 5, 2, 3), num_heads=2, interleaved=1, rotary_embedding_dim=4, opset=23)
    inputs = (f(1, 3, 8), f(1, 3, 4), f(1, 3, 6), f(1, 2, 2, 3), -positive(1, 3, 2), positive(1, 3, 2))
    op("LinearAttention", *inputs, outputs=2, opset=29, **heads)
    lengths, both = np.array([4, 2], np.int32), {"hidden_size": 2, "direction": "bidirectional"}
    op("RNN", f(4, 2, 3), f(2, 2, 3), f(2, 2, 2), f(2, 4), outputs=2, activations=["Relu", "Tanh"], **both)
    for before in (0, 1):
        op("GRU", f(4, 2, 3), f(2, 6, 3), f(2, 6, 2), f(2, 12), lengths, f(2, 2, 2), outputs=2, linear_before_reset=before, **both)
    op("LSTM", f(4, 2, 3), f(2, 8, 3), f(2, 8, 2), f(2, 16), lengths, f(2, 2, 2), f(2, 2, 2), f(2, 6), outputs=3, **both)
    op("DFT", f(2, 6, 1), 7, 1, onesided=1)
    op("DFT", f(2, 6, 2), inverse=1)
    op("STFT", f(1, 20, 1), 4, positive(8))
    op("HannWindow HammingWindow BlackmanWindow", 7, periodic=0)
    op("MelWeightMatrix", 5, 32, 8000, 100.0, 4000.0)


def quantized():
    for domain in ("", "com.microsoft"):
        op("QuantizeLinear", f(2, 3) * 9, positive(3) / 9, i8(3), domain=domain)
        op("DequantizeLinear", u8(2, 3), positive(2), u8(2), axis=0, domain=domain)
    op("DequantizeLinear", i8(2, 5), positive(2, 3), axis=1, block_size=2)
    op("DynamicQuantizeLinear", f(3, 7), outputs=3)
    # These sums are too large for an `f32` to hold exactly.
    op("MatMulInteger", n(200, 256, 2, 700, dtype=np.uint8), n(200, 256, 700, 2, dtype=np.uint8), np.uint8(3), np.uint8([1, 2]))
    op("ConvInteger", n(200, 256, 1, 90, 3, 3, dtype=np.uint8), n(200, 256, 2, 90, 3, 3, dtype=np.uint8), np.uint8(3), pads=[1, 1, 0, 1])
    op("QLinearMatMul", u8(3, 5), 0.02, np.uint8(120), u8(5, 4), 0.01, np.uint8(130), 0.07, np.uint8(100))
    weights = (i8(4, 1, 3, 3), positive(4) / 50, np.zeros(4, np.int8))
    op("QLinearConv", u8(1, 4, 5, 5), 0.02, np.uint8(120), *weights, 0.07, np.uint8(100), n(-99, 99, 4, dtype=np.int32), group=4)


def optimized():
    def own(names, *inputs, **attributes):
        op(names, *inputs, domain="com.microsoft", **attributes)

    own("FusedConv", f(1, 2, 4, 4), f(3, 2, 3, 3), f(3), f(1, 3, 4, 4), pads=[1] * 4, activation="Relu")
    for name, parameters in (("Clip", [0.0, 1.5]), ("HardSigmoid", [0.3, 0.4]), ("LeakyRelu", [0.2])):
        own("FusedConv", f(1, 2, 4, 4), f(3, 2, 3, 3), activation=name, activation_params=parameters)
    own("FusedGemm", f(2, 3), f(4, 3), f(4), transB=1, activation="LeakyRelu", activation_alpha=0.3)
    own("FusedGemm", f(2, 3), f(3, 4), activation="Tanh")
    own("MatMulNBits", f(2, 3, 64), u8(5, 2, 16), f(10), K=64, N=5, bits=4, block_size=32)
    own("MatMulNBits", f(1, 150), u8(5, 3, 32), f(5, 3), u8(5, 2), None, f(5), K=150, N=5, bits=4, block_size=64)
    own("MatMulNBits", f(2, 64), u8(5, 2, 16), f(5, 2), f(5, 2), K=64, N=5, bits=4, block_size=32)
    own("MatMulNBits", f(2, 64), u8(5, 2, 32), f(5, 2), u8(5, 2), K=64, N=5, bits=8, block_size=32)
    first, second = (u8(1, 2, 4, 4), 0.0213, np.uint8(120)), (u8(1, 2, 4, 4), 0.0137, np.uint8(131))
    result = (0.0311, np.uint8(99))
    own("QLinearAdd QLinearMul", *first, *second, *result)
    own("QLinearConcat", *result, *first, *second, axis=1)
    own("QLinearLeakyRelu", *first, *result, alpha=0.2)
    own("QLinearGlobalAveragePool", *first, *result)
    own("QLinearAveragePool", *first, *result, kernel_shape=[2, 2], strides=[2, 2])
    own("QLinearSigmoid", *first, 1 / 256, np.uint8(0))
    own("QLinearSoftmax", *first, 1 / 256, np.uint8(0), axis=-1, attributes={"opset": 13})
    operands = (u8(3, 5), 0.02, np.uint8(120), i8(4, 5), positive(4) / 50, np.zeros(4, np.int8), n(-99, 99, 4, dtype=np.int32))
    own("QGemm", *operands, *result, transB=1)
    own("QGemm", *operands, transB=1, alpha=0.5)


def programs():
    branch = """g (float[n] x) => (y) {
        total = ReduceSum<keepdims = 0>(x) zero = Constant<value_float = 0.0>() above = Greater(total, zero)
        y = If(above) <then_branch = a () => (float[n] z) { z = Neg(x) }, else_branch = b () => (float[n] z) { z = Mul(x, total) }> }"""
    text("If", branch, [[1.0, 2.0]], [[-3.0, 1.0, 0.5]])
    loop = """g (float[2] x, int64 most) => (last, all) { on = Constant<value = bool {1}>() limit = Constant<value_float = 50.0>()
        last, all = Loop(most, on, x) <body = b (int64 i, bool was, float[2] old) => (bool goes, float[2] new, float[2] seen) {
            step = Cast<to = 1>(i) twice = Add(old, old) new = Add(twice, step) seen = Mul(old, x)
            top = ReduceMax<keepdims = 0>(new) goes = Less(top, limit) }> }"""
    text("Loop", loop, [[1.0, 2.0], 3], [[1.0, 2.0], 99], [[1.0, 2.0], 0])
    scan = """g (float[2] first, float[2, n] x) => (last, all) {
        last, all = Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [-1],
            body = b (float[2] old, float[2] part) => (float[2] new, float[2] seen) { new = Add(old, part) seen = Mul(new, old) }> }"""
    text("Scan", scan, [f(2), f(2, 4)])
    functions = """g (float[n] x) => (y) { z = own.Twice<slope = 0.5>(x) y = own.Twice(z) }
        <domain: "own", opset_import: ["": 18, "own": 1]> Twice<slope: float = 3.0>(a) => (c) {
            b = own.Leak<by: float = @slope>(a) c = own.Leak<by: float = @slope>(b) }
        <domain: "own", opset_import: ["": 18]> Leak<by>(a) => (b) { b = LeakyRelu<alpha: float = @by>(a) }"""
    text("functions", functions, [f(7)])
    sequences = """g (float[3, 2] x) => (joined, count, first, has) { one = Constant<value_int = 1>()
        rows = SplitToSequence<keepdims = 0>(x) first = SequenceAt(rows, one) fewer = SequenceErase(rows, one)
        none = SequenceEmpty() single = SequenceInsert(none, first) count = SequenceLength(single) pair = SequenceConstruct(first, first)
        maybe = Optional(pair) has = OptionalHasElement(maybe) again = OptionalGetElement(maybe) last = SequenceAt(again, one)
        more = SequenceInsert(fewer, last, one) joined = ConcatFromSequence<axis = 1, new_axis = 1>(more) }"""
    text("sequences", sequences, [f(3, 2)])
    # These look like attention and a norm, and are not the usual ones.
    lookalikes = """g (float[2, 3, 4] q, float[2, 4, 3] k, float[3] by) => (over_queries, scaled, normed) {
        s = MatMul(q, k) p = Softmax<axis = 1>(s) over_queries = MatMul(p, q)
        s2 = MatMul(q, k) d = Div(s2, by) p2 = Softmax<axis = 2>(d) scaled = MatMul(p2, q)
        mean = ReduceMean<axes = [1]>(q) centred = Sub(q, mean) squares = Mul(centred, centred) variance = ReduceMean<axes = [2]>(squares)
        epsilon = Constant<value = float {0.1}>() sum = Add(variance, epsilon) root = Sqrt(sum) normed = Div(centred, root) }"""
    text("lookalikes", lookalikes, [f(2, 3, 4), f(2, 4, 3), positive(3)], opset=11)


class Hidden(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        return self.model(input_ids=ids, attention_mask=mask).last_hidden_state


def export(model, arguments, names, varying, **options):
    axes = {name: dict(enumerate(varying)) for name in [*names, "output"]}
    shapes = {"dynamic_shapes": [axes["output"]] * len(names)} if options["dynamo"] else {"dynamic_axes": axes}
    file, arguments = io.BytesIO(), tuple(map(torch.from_numpy, arguments))
    target = None if options["dynamo"] else file
    program = torch.onnx.export(model.eval(), arguments, target, input_names=names, output_names=["output"], **shapes, **options)
    model = program.model_proto if options["dynamo"] else onnx.load_from_string(file.getvalue())
    # These hold the exporter's stack traces.
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    model.graph.ClearField("value_info")
    return model


def exports():
    sizes = {"vocab_size": 20, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.3}
    sizes |= {"max_position_embeddings": 64, "use_cache": False}
    configs = {
        "bert": transformers.BertConfig(intermediate_size=24, **sizes),
        "llama": transformers.LlamaConfig(intermediate_size=24, num_key_value_heads=1, **sizes),
        "gpt2": transformers.GPT2Config(n_inner=24, bos_token_id=0, eos_token_id=0, **sizes),
    }
    padded = np.arange(7) < np.array([[7], [4]])
    data = [[n(0, 20, 2, 7), padded.astype(np.int64)], [n(0, 20, 1, 3), np.ones((1, 3), np.int64)], [n(0, 20, 2, 2), [[0, 0], [0, 1]]]]
    for name, config in configs.items():
        for exporter, attention, options in (("traced", "eager", {"opset_version": 14}), ("dynamo", "sdpa", {"verbose": False})):
            model = transformers.AutoModel.from_config(config, attn_implementation=attention)
            # An exporter joins weights that are equal, as those of new norms are.
            for parameter in model.parameters():
                parameter.data += 0.1 * torch.randn_like(parameter)
            exported = export(Hidden(model), data[0], ["ids", "mask"], ["batch", "length"], dynamo=exporter == "dynamo", **options)
            record(f"{name}_{exporter}", exported, *data)

    nn = torch.nn
    classifier = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 3))
    classifier(torch.randn(8, 1, 6, 6))
    record("classifier", export(classifier, [f(2, 1, 6, 6)], ["pixels"], ["batch"], dynamo=False), [f(3, 1, 6, 6)])
    (FIXTURES / "classifier.onnx").write_bytes(files["classifier/model.onnx"])
    [[logits]] = evaluate(onnx.load(FIXTURES / "classifier.onnx"), {"pixels": np.full((1, 1, 6, 6), 0.5, np.float32)})
    (FIXTURES / "classifier.txt").write_text(f"output: {' '.join(f'{logit:.3f}' for logit in logits)}\n")


def plain_norms():
    nn = torch.nn
    norms = nn.Sequential(nn.GroupNorm(2, 4), nn.InstanceNorm1d(4), nn.LayerNorm(5, elementwise_affine=False))
    for parameter in norms.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    record("plain_norms", export(norms, [f(2, 4, 5)], ["x"], ["batch"], dynamo=True, verbose=False), [f(3, 4, 5)])


FIXTURES.mkdir(exist_ok=True)
for family in (elementwise, shapes, indexing, reductions, windows, layers, quantized, programs, exports, optimized, plain_norms):
    family()
with zipfile.ZipFile(FIXTURES / "cases.zip", "w") as archive:
    for name, contents in files.items():
        archive.writestr(zipfile.ZipInfo(name), contents)
print(numbers.total(), "cases")

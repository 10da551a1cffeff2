"""Layers beside `torch.nn`'s on the same weights, under the same names, and the optimizers' other settings."""

import itertools
from typing import Any

from collection import Suite
from program import Program, Value

suite = Suite()
programs = suite.programs


def build(p: Program, kind: str, *args: Any, **kw: Any) -> tuple[Value, list[Value], list[Value]]:
    """A layer with noise in its parameters, those parameters, and its buffers."""
    layer = p.layer(kind, *args, **kw)
    parameters, buffers = dict(layer.real.named_parameters()), dict(layer.real.named_buffers())
    tensors = p.state(layer, [*parameters, *buffers])
    with p.no_grad():
        for parameter in tensors[: len(parameters)]:
            parameter.copy_(p.noise(*parameter.shape, low=-0.6, high=0.6))
    return layer, tensors[: len(parameters)], tensors[len(parameters) :]


@suite.case(
    over=[
        ("Linear", [5, 3], {"bias": False}, [2, 4, 5]),
        ("Conv1d", [4, 6, 3], {"stride": 2, "padding": 2, "groups": 2, "padding_mode": "circular"}, [2, 4, 9]),
        ("Conv2d", [3, 4, [3, 2]], {"padding": [2, 1], "dilation": [2, 1], "padding_mode": "reflect"}, [2, 3, 7, 6]),
        ("Conv2d", [3, 4, 3], {"padding": 1, "padding_mode": "replicate", "bias": False}, [3, 5, 6]),
        ("ConvTranspose1d", [4, 2, 3], {"stride": 3, "output_padding": 2}, [2, 4, 5]),
        ("ConvTranspose2d", [4, 6, 3], {"stride": 2, "padding": 1, "output_padding": 1, "groups": 2}, [2, 4, 3, 5]),
        ("LayerNorm", [[4, 5]], {"eps": 0.1}, [3, 4, 5]),
        ("LayerNorm", [5], {"bias": False}, [3, 5]),
        ("RMSNorm", [5], {}, [3, 4, 5]),
        ("GroupNorm", [2, 6], {}, [3, 6, 5]),
        ("PReLU", [1], {}, [3, 6]),
        ("PReLU", [6], {}, [3, 6, 2]),
        ("Conv3d", [2, 4, [2, 3, 3]], {"padding": "same", "padding_mode": "replicate"}, [2, 2, 4, 5, 3]),
        ("ConvTranspose3d", [4, 2, 2], {"stride": 2, "groups": 2}, [2, 4, 2, 3, 2]),
        ("Conv1d", [3, 4, 3], {"reparametrize": "weight_norm"}, [2, 3, 7]),
        ("ConvTranspose2d", [3, 2, 2], {"reparametrize": "weight_norm", "bias": False}, [2, 3, 3, 4]),
    ]
)
def simple(p: Program, kind: str, args: list[Any], kw: dict[str, Any], shape: list[int]) -> None:
    layer, parameters, _ = build(p, kind, *args, **kw)
    x = p.leaf(*shape)
    p.check(layer.forward(x), x, *parameters)


@suite.case(
    over=[
        ("BatchNorm1d", {}, [6, 3]),
        ("BatchNorm2d", {"momentum": 0.3}, [2, 3, 4, 5]),
        ("BatchNorm2d", {"affine": False, "track_running_stats": False}, [2, 3, 4, 5]),
        ("InstanceNorm2d", {}, [2, 3, 4, 5]),
        ("InstanceNorm1d", {"affine": True, "track_running_stats": True}, [2, 3, 7]),
    ]
)
def running_statistics(p: Program, kind: str, kw: dict[str, Any], shape: list[int]) -> None:
    layer, parameters, buffers = build(p, kind, 3, **kw)
    for mode in ["train", "train", "eval"]:
        if mode == "eval":
            layer.eval()
        x = p.leaf(*shape, low=0, high=3)
        p.check([*layer.forward(x), *buffers], x, *parameters)


@suite.case()
def embedding(p: Program) -> None:
    layer, parameters, _ = build(p, "Embedding", 6, 4, padding_idx=1)
    p.check(layer.forward(p.ints(3, 5, below=6)), *parameters)


@suite.case(
    over=itertools.product(
        ["LSTM", "GRU"],
        [
            ({}, [5, 2, 3], False),
            ({"num_layers": 2, "bidirectional": True, "batch_first": True}, [2, 4, 3], True),
            ({"num_layers": 2, "bias": False}, [4, 3], True),
        ],
    )
)
def recurrent(p: Program, kind: str, spec: tuple[dict[str, Any], list[int], bool]) -> None:
    kw, shape, starts = spec
    layer, parameters, _ = build(p, kind, 3, 4, **kw)
    x, stacked = p.leaf(*shape), kw.get("num_layers", 1) * (1 + kw.get("bidirectional", False))
    states = [p.leaf(stacked, *[2] * (len(shape) - 2), 4) for _ in range(starts * (2 if kind == "LSTM" else 1))]
    start = [] if not starts else [states] if kind == "LSTM" else states
    p.check(layer.forward(x, *start), x, *states, *parameters)


@suite.case(over=["self", "causal", "cross", "widths", "unbatched"])
def attention(p: Program, kind: str) -> None:
    options: dict[str, dict[str, Any]] = {"causal": {"batch_first": True}, "widths": {"kdim": 3, "vdim": 5, "bias": False}}
    layer, parameters, _ = build(p, "MultiheadAttention", 8, 2, **options.get(kind, {}))
    batch = [] if kind == "unbatched" else [3]
    q = k = v = p.leaf(3, 4, 8) if kind == "causal" else p.leaf(4, *batch, 8)
    kw: dict[str, Any] = {}
    if kind == "causal":
        kw = {"attn_mask": p.ones([4, 4], dtype="bool").triu(diagonal=1), "is_causal": True}
    elif kind != "self":
        k, v = p.leaf(6, *batch, 3 if kind == "widths" else 8), p.leaf(6, *batch, 5 if kind == "widths" else 8)
        hidden = p.noise(*batch, 6).gt(0.3)
        hidden[..., 0] = False
        kw = {"key_padding_mask": hidden} if kind != "widths" else {"attn_mask": p.noise(6, 4, 6)}
    p.check(layer.forward(q, k, v, **kw), q, k, v, *parameters)


@suite.case(over=[False, True])
def transformer(p: Program, gpt: bool) -> None:
    kw = {"norm_first": True, "batch_first": True, "activation": "gelu"} if gpt else {}
    layer, parameters, _ = build(p, "TransformerEncoderLayer", 8, 2, dim_feedforward=12, dropout=0.0, **kw)
    x = p.leaf(4, 4, 8)
    masks = {"src_mask": p.ones([4, 4], dtype="bool").triu(diagonal=1), "is_causal": True}
    padding = p.tensor([[False, False, False, True]] * 4, "bool")
    p.check(layer.forward(x, **(masks if gpt else {"src_key_padding_mask": padding})), x, *parameters)


@suite.case(over=[False, True])
def decoder(p: Program, norm_first: bool) -> None:
    kw = {"dim_feedforward": 12, "dropout": 0.0, "norm_first": norm_first, "batch_first": True}
    layer, parameters, _ = build(p, "TransformerDecoderLayer", 8, 2, **kw)
    x, memory = p.leaf(2, 4, 8), p.leaf(2, 5, 8)
    masks = {"tgt_mask": p.ones([4, 4], dtype="bool").triu(diagonal=1), "tgt_is_causal": True}
    padding = p.tensor([[False, False, False, True, True], [False] * 5], "bool")
    p.check(layer.forward(x, memory, **masks, memory_key_padding_mask=padding), x, memory, *parameters)


@suite.case(over=[("Linear", [5, 3], [4, 5]), ("Conv2d", [2, 3, 2], [2, 2, 4, 3]), ("ConvTranspose1d", [2, 3, 2], [2, 2, 4])])
def spectral_norm(p: Program, kind: str, args: list[int], shape: list[int]) -> None:
    layer, parameters, buffers = build(p, kind, *args, reparametrize="spectral_norm")
    for buffer in buffers:
        buffer.copy_(p.noise(*buffer.shape))
    x = p.leaf(*shape)
    p.check([*layer.forward(x), *layer.forward(x * 2), *buffers], x, *parameters)
    layer.eval()
    p.expect(*layer.forward(x), *buffers)


@suite.case(
    over=[
        ("sgd", {"lr": 0.1, "momentum": 0.8, "dampening": 0.3}),
        ("rmsprop", {"lr": 0.01, "centered": True, "alpha": 0.9, "weight_decay": 0.1, "eps": 1e-3}),
        ("shampoo", {"lr": 0.02, "block_size": 4, "precondition_every": 1, "damping": 0.01, "weight_decay": 0.1}),
        ("shampoo", {"lr": 0.02, "block_size": 16, "precondition_every": 3, "damping": 0.05, "betas": [0.5, 0.9]}),
    ]
)
def train(p: Program, kind: str, settings: dict[str, Any]) -> None:
    params = [p.leaf(9, 2, 3), p.leaf(9), p.leaf(4, 9)]
    optimizer = p.optimizer(kind, params, **settings)
    for _ in range(5):
        optimizer.zero_grad()
        hidden = p.noise(12, 6).linear(params[0].flatten(start_dim=1), params[1]).tanh()
        hidden.linear(params[2]).mse_loss(p.noise(12, 4)).backward()
        optimizer.step()
    p.expect(*params)

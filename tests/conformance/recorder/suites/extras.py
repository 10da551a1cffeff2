"""The smaller ops, and the options, sizes and special values that the other suites leave out."""

import itertools
import math
from typing import Any

from collection import Suite
from program import Program, Value

suite = Suite()
programs = suite.programs

INF, NAN = math.inf, math.nan
HALVES = ["f16", "bf16"]

# Elementwise ops.

DOMAINS = {
    "asin": (-0.98, 0.98),
    "acos": (-0.98, 0.98),
    "erfinv": (-0.99, 0.99),
    "tan": (-1.4, 1.4),
    "atan": (-9, 9),
    "sinh": (-9, 9),
    "cosh": (-9, 9),
    "log10": (0.01, 50),
    "exp2": (-9, 9),
    "hardtanh": (-2, 2),
    "relu6": (-3, 9),
    "hardsigmoid": (-5, 5),
    "hardswish": (-5, 5),
    "leaky_relu": (-2, 2),
    "elu": (-4, 2),
    "mish": (-5, 5),
}


@suite.case(over=DOMAINS)
def function_and_twin(p: Program, op: str) -> None:
    low, high = DOMAINS[op]
    x = p.leaf(4, 7, low=low, high=high)
    target = x.clone()
    p.call(op + "_", target[1::2, 1:])
    p.check([p.call(op, x.t()), target], x)


@suite.case(over=["neg abs sign floor ceil round trunc square", "sqrt rsqrt reciprocal log log2 log1p", "expm1 sin cos erf silu gelu"])
def older_twins(p: Program, ops: str) -> None:
    names = ops.split()
    x = p.leaf(5, len(names), low=0.2 if "log" in names else -3, high=3)
    columns = [p.call(op + "_", x[:, i].clone()) for i, op in enumerate(names)]
    p.check(columns, x)


@suite.case(edge=True)
def comparing_twins(p: Program) -> None:
    x, y = p.ints(9, below=3), p.ints(9, below=3)
    p.expect(*(p.call(op + "_", x.clone(), y) for op in ["eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor"]))
    p.expect(x.logical_not_(), state=True)


@suite.case(over=[*DOMAINS, "softplus", "logsigmoid", "ndtr", "nan_to_num"], edge=True)
def special_values(p: Program, op: str) -> None:
    # A huge angle is not reduced exactly.
    far = [] if op == "tan" else [88.0, 89.2, -89.2, 200.0, -200.0, 1e30, -1e30]
    x = p.tensor([0.0, -0.0, 1e-20, -1e-7, 1e-3, 0.5, 0.99999, 1.0, -1.0, 3.0, -3.0, 6.0, 25.0, INF, -INF, NAN, *far])
    p.expect(p.call(op, x), rtol=2e-5, atol=1e-7 if op == "ndtr" else 1e-30)


@suite.case(over=["leaky_relu", "elu", "hardtanh", "relu6", "hardsigmoid", "hardswish", "softplus", "logsigmoid", "mish"], edge=True)
def gradient_at_kinks(p: Program, op: str) -> None:
    x = p.tensor([-100.0, -3.0, -1.0, 0.0, 1.0, 3.0, 6.0, 100.0]).requires_grad_()
    p.check(p.call(op, x), x)


@suite.case()
def activation_options(p: Program) -> None:
    x, one, each = p.leaf(2, 4, 6, low=-3, high=3), p.leaf(1), p.leaf(4)
    outs = [x.leaky_relu(0.3), x.elu(0.5), x.hardtanh(-0.5, 2.0), x.prelu(one), x.prelu(each), x.glu(dim=1), x.glu(), x.ndtr()]
    p.check(outs, x, one, each)


@suite.case()
def two_operands(p: Program) -> None:
    a, b, w = p.leaf(3, 5, low=-7, high=7), p.leaf(5, low=0.7, high=2), p.leaf(3, 1)
    outs = [a.atan2(w), a.remainder(b), a.remainder(b.neg()), a.fmod(b), a.remainder(-1.5), a.lerp(b, w), a.lerp(b, 0.3)]
    p.expect(a.detach().floor_divide(b.detach()), a.detach().clone().floor_divide_(-0.7))
    p.check([*outs, a.clone().atan2_(w), a.clone().remainder_(2.0), a.clone().fmod_(2.0), a.clone().lerp_(b, 0.6)], a, b, w)


@suite.case(over=["atan2", "remainder", "fmod", "floor_divide", "isclose"], edge=True)
def special_pairs(p: Program, op: str) -> None:
    a, b = p.tensor([0.0, -0.0, 1.0, -6.0, 5.5, 16777213.0, INF, -INF, NAN]), p.tensor([0.0, -0.0, 0.1, 3.0, -3.0, 1e30, INF, -INF, NAN])
    p.expect(p.call(op, a[:, None], b), rtol=1e-6, atol=0)


@suite.case(over=["remainder", "fmod", "floor_divide"], edge=True)
def integer_division(p: Program, op: str) -> None:
    a, b = p.tensor([0, 7, -7, 6, -6, 2**31 - 1, 1 - 2**31], "i32"), p.tensor([1, -1, 3, -3, 2**31 - 1], "i32")
    p.expect(p.call(op, a[:, None], b), p.call(op, a, 4), p.call(op, p.tensor([0, 7, 255], "u8"), 4))
    p.fails("invalid_argument", lambda: p.call(op, a, 0))


@suite.case(over=["f32", *HALVES], edge=True)
def replacing_special_values(p: Program, dtype: str) -> None:
    x = p.tensor([1.5, NAN, INF, -INF], dtype).requires_grad_()
    p.expect(x.nan_to_num(), x.detach().clone().nan_to_num_(), rtol=1e-6, atol=0)
    p.check(x.nan_to_num(2.0, 3.0, -4.0), x)


@suite.case(edge=True)
def closeness(p: Program) -> None:
    a, b = p.tensor([1.0, 1.0, 100.0, 0.0, 0.0]), p.tensor([1.000005, 1.1, 100.5, 1e-9, 1e-3])
    p.expect(a.isclose(b), a.isclose(b, rtol=0.01, atol=0.002), p.ints(9, below=2).isclose(p.ints(9, below=2)))


# Constructors, views and rearranging copies.


@suite.case(edge=True)
def constructors(p: Program) -> None:
    p.expect(*(p.linspace(-1.0, 2.5, steps, dtype="f32") for steps in [0, 1, 2, 7, 1000]), p.linspace(10, 0, 6, dtype="i32"))
    p.expect(p.eye(3, dtype="f32"), p.eye(5, dtype="bool"), p.eye(0, dtype="i32"))
    like = p.noise(2, 3, dtype="f16").t()
    p.expect(like.zeros_like(), like.ones_like(), like.full_like(2.5))


@suite.case()
def pieces(p: Program) -> None:
    x, row = p.leaf(3, 7, 2), p.leaf(2)
    p.check([*x.chunk(3, dim=1), *x.unbind(dim=-1), x.movedim(0, -1), x.movedim(2, 0), row.expand_as(x)], x, row)


@suite.case()
def grids(p: Program) -> None:
    a, b, c = p.leaf(3), p.leaf(8), p.leaf(2)
    p.check(p.meshgrid([a, b[::2], c], indexing="ij"), a, b, c)


@suite.case(over=[(3, 1), (3, 2), (3, 3), (2, 4), (9, 1), (5, 2), (0, 2)])
def windows(p: Program, size: int, step: int) -> None:
    x = p.leaf(2, 9, 6)
    rows = x.unfold(1, size, step)
    patches = (x * 2.0).unfold(1, size, step).unfold(2, 3, 2)
    p.check([rows, rows.transpose(1, 3)[:, ::2].sin(), patches, patches.flatten(1, 2).sum(dim=[0], keepdim=False)], x)


@suite.case()
def windows_see_writes(p: Program) -> None:
    x, w = p.leaf(8), p.leaf(3)
    base = x.clone()
    overlapping = base.unfold(0, 3, 1)
    base.unfold(0, 3, 4).mul_(w)
    overlapping[2].add_(w)
    p.check([overlapping, base], x, w)


@suite.case()
def windows_as_a_leaf(p: Program) -> None:
    x = p.noise(7).unfold(0, 3, 1).detach().requires_grad_()
    p.check([x.sin(), x[1:, 0], x.t()], x)


@suite.case()
def matrices(p: Program) -> None:
    a, b, m, batch = p.leaf(4), p.leaf(3), p.leaf(3, 5), p.leaf(2, 4, 3)
    p.check([a.outer(b), a.dot(m[1, 1:]), m.trace(), m.diag(1), m.diag(-2), a.diag(-1), batch.diag_embed(2)], a, b, m, batch)


@suite.case(over=[-9, -1, 0, 2, 9])
def triangles(p: Program, diagonal: int) -> None:
    x = p.leaf(2, 3, 4)
    p.expect(x.gt(0.0).tril(diagonal), p.ints(3, 3, below=9).triu(diagonal))
    p.check([x.tril(diagonal), x.transpose(1, 2).triu(diagonal), x.clone().tril_(diagonal), x.clone().triu_(diagonal)], x)


@suite.case()
def repeats_and_rolls(p: Program) -> None:
    x, deep = p.leaf(3, 4), p.leaf(1, 2, 1, 2, 1, 2, 1, 2)
    tiled = [x.t().repeat([2, 1, 3]), x.repeat([0, 2]), x.repeat([1, 1]), deep.repeat([2, 1, 2, 1, 1, 2, 1, 2])]
    spread = [x.repeat_interleave(3, dim=-1), x.repeat_interleave(p.tensor([2, 0, 3], "i32"), dim=0)]
    p.check([*tiled, *spread, x.roll([-1, 9], [0, 1]), x.t().roll([5]), x.roll([3], [0])], x, deep)


@suite.case()
def pixel_blocks(p: Program) -> None:
    x = p.leaf(2, 8, 3, 6)
    p.check([x.pixel_shuffle(2), x.pixel_unshuffle(3), x[0].pixel_shuffle(1)], x)


@suite.case(over=["constant", "reflect", "replicate", "circular"])
def padding(p: Program, mode: str) -> None:
    x, kw = p.leaf(2, 3, 4, 5), {"value": 1.5} if mode == "constant" else {}
    cases = [(x, [3, -1, -2, 1]), (x[0], [4, 4]), (x, [0, 0, 0, 0]), (x, [1, 0, 0, 1, 2, 2]), (x.transpose(2, 3), [-1, -1, 2, 0])]
    p.check([t.pad(pads, mode=mode, **kw) for t, pads in cases], x)


# Reductions and order.


@suite.case(over=[INF, -INF], edge=True)
@suite.case(over=[0.0, 0.5, 1.0, 2.0, 3.0, -1.0])
def vector_length(p: Program, order: float) -> None:
    x = p.leaf(3, 4, 5)
    p.check([x.norm(order, [0, 2]), x.norm(order, [1], True)], x)


@suite.case(over=[0.5, 1.0, 2.0, 3.0, INF], edge=True)
def vector_length_at_zero(p: Program, order: float) -> None:
    x = p.tensor([[0.0, 0.0, 0.0], [2.0, 0.0, -2.0]]).requires_grad_()
    p.check(x.norm(order, [1]), x)


@suite.case()
def directions(p: Program) -> None:
    a, b = p.leaf(3, 5), p.leaf(2, 1, 5)
    p.expect(a.zeros_like().normalize(), a.cosine_similarity(a.zeros_like()))
    p.check([a.normalize(), a.normalize(1.0, 0), a.cosine_similarity(b, dim=-1), a.cosine_similarity(b, dim=1)], a, b)


@suite.case(edge=True)
def products_with_zeros(p: Program) -> None:
    x = p.tensor([[2.0, -3.0, 0.5, 4.0], [0.0, 2.0, 3.0, 1.5], [2.0, 0.0, 3.0, 0.0], [1.5, 2.0, -1.0, 0.0]]).requires_grad_()
    p.expect(p.ints(3, 4, below=5).prod(dim=1), p.ints(3, 4, below=5).cumprod(dim=0), x.count_nonzero(dim=[0]), x[:0].prod(dim=0))
    p.check([x.prod(dim=0), x.prod(dim=1, keepdim=True), x[0].prod(), x.cumprod(dim=0), x.cumprod(dim=-1), x[0, 0].cumprod(dim=0)], x)


@suite.case(over=["prod", "cumprod"], edge=True)
def curvature_of_products_with_zeros(p: Program, op: str) -> None:
    x = p.tensor([[2.0, 0.0, 3.0, 0.0, 1.5], [1.5, 2.0, 0.0, -1.0, 2.0], [1.0, 2.0, 3.0, 0.5, -2.0]]).requires_grad_()
    (slope,) = p.grad([p.weighted_sum(p.call(op, x, dim=1))], [x], create_graph=True)
    p.check(slope, x)


@suite.case(edge=True)
def long_running_product(p: Program) -> None:
    x = p.leaf(2, 1500, low=0.98, high=1.02)
    p.check([x.cumprod(dim=1), x.prod(dim=1), x.clone().cumsum_(1), x[:, :5].clone().cumprod_(1)], x)


@suite.case(edge=True)
def deviation(p: Program) -> None:
    x = p.tensor([[1.0, 1.0, 1.0, 1.0], [1.0, -2.0, 4.0, 0.5]]).requires_grad_()
    p.check([x.std(dim=[1], keepdim=True), x.std(dim=[0, 1], correction=0)], x)


@suite.case(over=itertools.product([False, True], [1, 256, 257, 70_000]), edge=True)
def stable_order(p: Program, descending: bool, n: int) -> None:
    x = p.noise(2, n, low=-20, high=20).floor().t().requires_grad_()
    p.check(x.sort(dim=0, descending=descending, stable=True), x)


@suite.case(over=[False, True], edge=True)
def order_of_special_values(p: Program, descending: bool) -> None:
    x = p.tensor([0.0, NAN, -0.0, INF, -1.0, -INF, NAN, 1e-30, 0.0])
    others = [p.tensor([3, 1 - 2**31, 2**31 - 1, 0, 3], "i32"), p.noise(9).gt(0.0), p.noise(300, dtype="bf16"), x[0], x[:0]]
    for values in [x, *others]:
        p.expect(*values.sort(dim=-1, descending=descending, stable=True), values.argsort(dim=-1, descending=descending, stable=True))


@suite.case(over=itertools.product([0, 1, 3], [True, False]))
def best_few(p: Program, k: int, largest: bool) -> None:
    x = p.leaf(2, 6, 3)
    p.check(x.topk(k, dim=1, largest=largest), x)


# Indexing by tensors.


def subscripts(p: Program, x: Value) -> list[list[Value | None]]:
    """For shape [4, 5, 6]. No place appears twice in any of them."""
    rows, columns, last = p.tensor([[3], [-4]], "i32"), p.tensor([-1, 0, 2], "i32"), p.tensor([5, -5, 0], "i32")
    mask = x.gt(0.0)
    return [
        [rows],
        [rows, columns],
        [None, columns, last],
        [rows, None, last],
        [None, None, p.tensor(-2, "i32")],
        [mask],
        [mask[:, :, 0]],
        [None, mask[0]],
        [p.tensor([True, False, True, True], "bool"), columns],
        [columns[:0]],
    ]


@suite.case()
def subscript_reads(p: Program) -> None:
    x = p.leaf(6, 5, 4)
    view = x.transpose(0, 2)
    p.check([*(view.index_by(parts) for parts in subscripts(p, view)), x.index_by([p.ints(9, below=3), p.ints(9, below=2)])], x)


@suite.case(over=[False, True])
def subscript_writes(p: Program, accumulate: bool) -> None:
    x, one = p.leaf(4, 5, 6), p.leaf()
    outs, leaves = [x.index_put([x.gt(0.3)], one, accumulate), x.index_put([p.tensor([1, 3], "i32")], one, accumulate)], [x, one]
    for parts in subscripts(p, x)[:-1]:
        leaves.append(p.leaf(*x.index_by(parts).shape))
        outs.append(x.clone().index_put_(parts, leaves[-1], accumulate))
    p.check(outs, *leaves)


@suite.case(over=[20, 3000], edge=True)
def last_write_wins(p: Program, n: int) -> None:
    """PyTorch promises no order, but on one thread it writes from first to last."""
    index, x, source = p.ints(2, n, below=n // 2), p.noise(2, n), p.noise(2, n)
    p.expect(x.scatter(1, index, source), x.index_copy(1, index[0], source), x[0].index_put([index[1]], source[0]), rtol=1e-6)


@suite.case()
def writes_along_a_dimension(p: Program) -> None:
    x, source, rows = p.leaf(4, 5), p.leaf(3, 2), p.leaf(2, 5)
    index, some = p.tensor([[4, 0], [1, 2], [3, 4]], "i32"), p.tensor([3, 1], "i32")
    scattered = [x.scatter(1, index, source), x.clone().scatter_(-1, index, 2.5), x.clone().t().scatter_(0, index.t(), source.t())]
    filled = [x.index_fill(1, p.tensor([-1, 0, 0], "i32"), 7.0), x.clone().index_fill_(0, some, -1.0)]
    p.check([*scattered, *filled, x.index_copy(0, some, rows), x.clone().index_copy_(0, some, rows)], x, source, rows)


@suite.case(over=["index_by", "scatter", "index_fill", "embedding"])
def changed_index(p: Program, op: str) -> None:
    x, index = p.leaf(4, 4), p.tensor([[2, 0]], "i32")
    arguments: dict[str, list[Any]] = {
        "index_by": [x, [index]],
        "scatter": [x, 0, index, 1.0],
        "index_fill": [x, 0, index[0], 1.0],
        "embedding": [index, x],
    }
    loss = p.call(op, *arguments[op]).sum()
    index.zero_()
    p.fails("saved_tensor_modified", loss.backward)


@suite.case(over=[0, 1])
def many_contributions(p: Program, dim: int) -> None:
    x, source = p.leaf(300, 300), p.leaf(300, 300)
    p.check([x.scatter_add(dim, p.ints(300, 300, below=40), source), x.index_add(dim, p.ints(300, below=300), source)], x, source)


@suite.case(edge=True)
def finding_elements(p: Program) -> None:
    x, long = p.ints(3, 2, 4, below=2), p.noise(300, 300).gt(0.9)
    p.expect(x.nonzero(), x.permute([2, 0, 1]).nonzero(), x.zeros_like().nonzero(), x[0, 0, 0].nonzero(), x[:0].nonzero(), long.nonzero())
    p.expect(x.nonzero_static(size=3), x.nonzero_static(size=26), p.tensor([0.0, NAN, -0.0]).nonzero())
    p.expect(x.masked_select(p.tensor([True, False, True, True], "bool")), x[0, 0].masked_select(p.noise(3, 1).gt(0.0)))


@suite.case()
def large_embedding(p: Program) -> None:
    table = p.leaf(500, 24)
    p.check([p.embedding(p.ints(40, 30, below=500).t(), table), p.embedding(p.tensor(3, "i32"), table)], table)


EQUATIONS = [
    ("ij,jk", [[3, 4], [4, 5]]),
    ("ba", [[3, 4]]),
    ("ii", [[4, 4]]),
    ("iji,j->ij", [[3, 2, 3], [2]]),
    ("i,j->ji", [[3], [4]]),
    ("ij,ij->", [[3, 1], [3, 4]]),
    ("...ij,...jk", [[2, 1, 3, 4], [5, 4, 2]]),
    ("a...,B...->...", [[2, 3], [4, 3]]),
    ("...i->i", [[2, 3, 4]]),
    ("bn, anm, bm -> ba", [[2, 5], [3, 5, 4], [2, 4]]),
    (",i->i", [[], [3]]),
    ("ij,jk->ik", [[3, 0], [0, 2]]),
]


@suite.case(over=EQUATIONS)
def einsum_forms(p: Program, equation: str, shapes: list[list[int]]) -> None:
    operands = [p.leaf(*shape) for shape in shapes]
    p.check(p.einsum(equation, operands), *operands)


# Layers.


@suite.case(over=[([2, 2], [1, 1], 1), ([1, 1], [2, 3], 1), ([2, 1], [1, 2], 2), ([3, 2], [2, 2], 4), ([1, 1], [1, 1], 32)])
def large_convolution(p: Program, stride: list[int], dilation: list[int], groups: int) -> None:
    x, w, b = p.leaf(3, 32, 21, 26), p.leaf(64, 32 // groups, 3, 3), p.leaf(64)
    p.check(x.conv2d(w, b, stride=stride, padding=[2, 1], dilation=dilation, groups=groups), x, w, b)


@suite.case(over=[(2, 1, 1, 1), (1, 3, 2, 2), (2, 2, 1, 1), (4, 1, 0, 2)])
def transposed_convolution(p: Program, stride: int, dilation: int, extra: int, groups: int) -> None:
    image, w2, line, w1 = p.leaf(2, 32, 12, 15), p.leaf(32, 20, 3, 4), p.leaf(4, 9), p.leaf(4, 3, 3)
    kw = {"stride": [stride], "padding": [1], "output_padding": [extra], "groups": groups, "dilation": [dilation]}
    p.check([image.conv_transpose2d(w2, **kw), line.conv_transpose1d(w1, p.noise(3 * groups), **kw)], image, w2, line, w1)


@suite.case(over=[False, True])
def pooling_options(p: Program, ceil: bool) -> None:
    x = p.leaf(2, 3, 11, 12)
    window: dict[str, Any] = {"stride": [2], "padding": [1], "ceil_mode": ceil}
    images = [x.max_pool2d([3, 2], dilation=[2, 3], **window), x.avg_pool2d([3, 4], count_include_pad=False, **window)]
    lines = [x[0].max_pool1d([3], dilation=[2], **window), x[0, 0].max_pool1d([2]), x[1].avg_pool1d([3], count_include_pad=ceil, **window)]
    p.check([*images, *lines, x[1].adaptive_avg_pool1d(5)], x)


@suite.case(over=itertools.product(["bilinear", "bicubic"], [[4, 5], [17, 3], [1, 20]]))
def antialias_with_corners(p: Program, mode: str, size: list[int]) -> None:
    x = p.leaf(1, 2, 9, 13)
    p.check(x.interpolate(size=size, mode=mode, align_corners=True, antialias=True), x)


@suite.case(over=["nearest", "bilinear", "bicubic", "area", "antialiased"])
def huge_resizing_ratio(p: Program, mode: str) -> None:
    kw: dict[str, Any] = {"mode": "bilinear", "antialias": True} if mode == "antialiased" else {"mode": mode}
    small, large = p.leaf(1, 1, 2, 3), p.leaf(1, 1, 5, 4096)
    p.check([small.interpolate(size=[4, 98_304], **kw), large.interpolate(size=[1, 2], **kw)], small, large, rtol=1e-3)


@suite.case(over=itertools.product(["zeros", "border", "reflection"], [False, True]))
def other_sampling(p: Program, padding: str, corners: bool) -> None:
    image, flat, volume = p.leaf(2, 2, 4, 5), p.leaf(2, 2, 3, 2, low=-3.5, high=3.5), p.leaf(1, 2, 3, 1, 4)
    deep = p.leaf(1, 2, 2, 3, 3, low=-1.5, high=1.5)
    kw = {"padding_mode": padding, "align_corners": corners}
    p.check([image.grid_sample(flat, mode="bicubic", **kw), volume.grid_sample(deep, **kw)], image, flat, volume, deep)


@suite.case()
def large_sampling(p: Program) -> None:
    x = p.leaf(2, 3, 30, 40)
    p.check(x.grid_sample(p.noise(2, 25, 35, 2, low=-1.1, high=1.1), align_corners=False), x)


@suite.case()
def norm_options(p: Program) -> None:
    x, w, b, plane = p.leaf(3, 4, 2, 5), p.leaf(4), p.leaf(4), p.leaf(2, 5)
    rows = [x.layer_norm([2, 5], None, plane), x.transpose(0, 3).layer_norm([3]), x.rms_norm([2, 5], plane), x.rms_norm([5], eps=0.1)]
    channels = [x.group_norm(1), x[:, :, 0, 0].group_norm(1, w), x.group_norm(4, w, b), x[:, :, 0, 0].batch_norm(None, None, w, None, True)]
    p.check([*rows, *channels, x.instance_norm(weight=w, bias=b)], x, w, b, plane)


@suite.case(over=[True, False])
def instance_norm_running(p: Program, training: bool) -> None:
    x, w, mean, var = p.leaf(3, 4, 7), p.leaf(4), p.noise(4), p.noise(4, low=0.5, high=2)
    p.check([x.instance_norm(mean, var, w, None, training, 0.3), mean, var], x, w)


@suite.case()
def batch_norm_twice_before_backward(p: Program) -> None:
    x, w, mean, var = p.leaf(6, 3), p.leaf(3), p.noise(3), p.noise(3, low=0.5, high=2)
    p.check([*(part.batch_norm(mean, var, w, None, True) for part in x.chunk(2)), mean, var], x, w)


@suite.case(edge=True)
def norm_with_a_large_mean(p: Program) -> None:
    p.expect(p.noise(2, 3000, low=1000, high=1001).layer_norm([3000])[:, :48], atol=2e-3)
    p.expect(p.noise(0, 4).layer_norm([4]), p.ones([2, 4], dtype="f32").layer_norm([4]))


@suite.case(over=["bool", "float"], edge=True)
def attention_to_nothing(p: Program, kind: str) -> None:
    q, k, v = p.leaf(1, 2, 3, 4), p.leaf(1, 2, 2, 4), p.leaf(1, 2, 2, 4)
    seen = p.tensor([[True, False], [False, False], [True, True]], "bool")
    mask = seen if kind == "bool" else p.where(seen, 0.0, -INF)
    p.check(q.scaled_dot_product_attention(k, v, mask), q, k, v)


@suite.case()
def attention_options(p: Program) -> None:
    q, k, v, bias, row = p.leaf(2, 6, 3, 4), p.leaf(1, 2, 5, 4), p.leaf(1, 2, 5, 7), p.leaf(6, 3, 5), p.leaf(1, 5)
    grouped = q.scaled_dot_product_attention(k, v, bias, scale=0.7, enable_gqa=True)
    shared = q.scaled_dot_product_attention(k[:, :1], v[:, :1], row)
    p.check([grouped, shared, q[0, 0].scaled_dot_product_attention(k[0, 0], v[0, 0], is_causal=True)], q, k, v, bias, row)


@suite.case(edge=True)
def attention_in_blocks(p: Program) -> None:
    """The scores take more than the 128 MiB that a device must be able to bind."""
    q, k, v = (p.leaf(1, 2, 4200, 4) for _ in range(3))
    p.check(q.scaled_dot_product_attention(k, v, is_causal=True), q, k, v)


@suite.case(over=["mean", "none"])
def loss_options(p: Program, reduction: str) -> None:
    x, y, chance, target = p.leaf(4, 5, low=-3, high=3), p.leaf(4, 5), p.leaf(4, 5, low=0.05, high=0.95), p.leaf(4, 5, low=0.05, high=0.95)
    weight, boost, classes, kw = p.noise(5, low=0.5, high=2), p.noise(5, low=0.5, high=3), p.ints(4, below=5), {"reduction": reduction}
    distances = [x.l1_loss(y, **kw), x.huber_loss(y, delta=0.4, **kw), x.smooth_l1_loss(y, beta=1.7, **kw), x.smooth_l1_loss(y, beta=0.0)]
    binary = [chance.binary_cross_entropy(target, weight, **kw), x.binary_cross_entropy_with_logits(target, weight, pos_weight=boost, **kw)]
    others = [x.nll_loss(classes, **kw), x.nll_loss(classes, weight, ignore_index=1, reduction="sum"), x.kl_div(target, **kw)]
    p.check([*distances, *binary, *others, x.kl_div(target, reduction="batchmean")], x, y, chance, target)


@suite.case(edge=True)
def losses_at_certainty(p: Program) -> None:
    chance, logits = p.tensor([0.0, 0.0, 1.0, 1.0]).requires_grad_(), p.tensor([-200.0, -200.0, 200.0, 200.0]).requires_grad_()
    target, kw = p.tensor([0.0, 1.0, 0.0, 1.0]), {"reduction": "none"}
    outs = [chance.binary_cross_entropy(target, **kw), logits.binary_cross_entropy_with_logits(target, **kw), logits.kl_div(target, **kw)]
    p.check(outs, chance, logits)


@suite.case()
def densities(p: Program) -> None:
    mean, std, value, logits, probs = p.leaf(3), p.leaf(2, 1, low=0.3, high=2), p.leaf(4, 2, 3), p.leaf(3, 5), p.leaf(5, low=0.1, high=2)
    choices = p.ints(2, 3, below=5)
    categorical = [*p.categorical_distribution(choices, logits=logits), *p.categorical_distribution(choices, probs=probs)]
    p.check([*p.normal_distribution(value, mean, std), *categorical], mean, std, value, logits, probs)


@suite.case(edge=True)
def impossible_category(p: Program) -> None:
    p.expect(*p.categorical_distribution(p.tensor([0, 1], "i32"), logits=p.tensor([0.5, -INF, 1.0])))


CURVED = {
    "softplus": lambda p, x: x.softplus() + x.logsigmoid() * 0.5 + x.mish() + x.elu() + x.hardswish(),
    "trigonometry": lambda p, x: (x * 0.9).asin() + x.atan() + x.sinh() + x.tan() + (x * 0.9).erfinv() + x.atan2(x.flip([1]) + 2.0),
    "rms_norm": lambda p, x: x.rms_norm([5], x[0, 0], 1e-3),
    "group_norm": lambda p, x: x.group_norm(2, x[0, :, 0], x[1, :, 0]),
    "batch_norm": lambda p, x: x.batch_norm(None, None, x[0, :, 0], None, True),
    "attention": lambda p, x: x.scaled_dot_product_attention(x.flip([1]), x.cos(), is_causal=True),
    "lengths": lambda p, x: x.norm(2.0, [2]) + x.norm(3.0, [2]) + x.std(dim=[2]),
    "gates": lambda p, x: x.glu(dim=1) + x.prelu(x[0, :, 0])[:, :2],
    "pad": lambda p, x: x.pad([2, 1], mode="reflect").pad([1, -1]),
    "unfold": lambda p, x: x.unfold(2, 3, 1),
    "conv_transpose1d": lambda p, x: x.conv_transpose1d(x.permute([1, 0, 2]), stride=[2]),
    "indexing": lambda p, x: x.index_put([p.tensor([1], "i32")], x[:1].cos()).index_by([None, p.ints(6, below=4)]).sort(dim=2)[0],
    "losses": lambda p, x: x.binary_cross_entropy_with_logits(p.noise(2, 4, 5, low=0, high=1)) + (x * 2.0).huber_loss(x.flip([0])),
}


@suite.case(over=CURVED)
def second_derivative(p: Program, through: str) -> None:
    x = p.leaf(2, 4, 5)
    (slope,) = p.grad([p.weighted_sum(CURVED[through](p, x).sin())], [x], create_graph=True)
    p.check(slope, x, rtol=3e-4)


SAVING: dict[str, list[Any]] = {
    **{
        op: [] for op in [*DOMAINS, "softplus", "logsigmoid", "ndtr", "nan_to_num", "glu", "normalize", "tril", "prod", "std", "diag_embed"]
    },
    "layer_norm": [[4]],
    "group_norm": [2],
    "batch_norm": [None, None, None, None, True],
    "norm": [3.0, [1]],
    "cumprod": [1],
    "remainder": [0.3],
    "pad": [[1, 1]],
    "roll": [[1], [1]],
    "repeat": [[2, 1, 1]],
    "avg_pool1d": [[2]],
    "adaptive_avg_pool1d": [2],
    "max_pool1d": [[2]],
}


@suite.case(over=SAVING, edge=True)
def what_is_saved(p: Program, op: str) -> None:
    """Changes the input, and then the result, before backward. It fails exactly where PyTorch's does."""
    for changed in range(2):
        x = p.leaf(3, 2, 4, low=0.1, high=0.9).clone()
        y = p.call(op, x, *SAVING[op])
        [x, y][changed].add_(1.0)
        p.attempt(y.sum().backward)


# Small dtypes.


@suite.case(over=[*HALVES, "u8", "bool"], edge=True)
def packed_strided_writes(p: Program, dtype: str) -> None:
    x, y = (p.noise(7, 9, low=0, high=2 if dtype == "bool" else 9, dtype=dtype) for _ in range(2))
    x[1::2, ::3].add_(y[:3, 1:4])
    x.t()[4, 1:6] = y[0, :5]
    x.diagonal(1).fill_(1)
    x[:, 5:].index_put_([p.tensor([6, 0], "i32")], y[2:4, :4])
    x[2:5].scatter_(1, p.tensor([[8], [1], [3]], "i32"), y)
    p.expect(x, x.pad([1, 2]), x.roll([2], [1]), x.unfold(1, 3, 2), x.tril(), x.repeat([1, 2]))


@suite.case(over=HALVES, edge=True)
def half_layers(p: Program, dtype: str) -> None:
    x, w, b = p.leaf(2, 3, 5, 7, dtype=dtype), p.leaf(7, dtype=dtype), p.leaf(7, dtype=dtype)
    mean, var, scale = p.noise(3), p.noise(3, low=0.5, high=2), p.noise(3)
    tolerance: dict[str, Any] = {"rtol": 0.01 if dtype == "f16" else 0.06}
    p.expect(x.norm(2.0, [3]), x.std(dim=[0, 3]), x.softplus(), x.batch_norm(mean, var, scale, scale, True), var, **tolerance)
    p.expect(x.l1_loss(x.flip([0])), x.cumprod(dim=1), x.normalize(), p.einsum("bhqd,d->bq", [x, w]), **tolerance)
    p.check([x.layer_norm([7], w, b), x.scaled_dot_product_attention(x, x, is_causal=True)], x, w, b, **tolerance)


@suite.case(over=["unused", "read", "viewed", "first writer"])
def view_made_before_its_base_needed_a_gradient(p: Program, since: str) -> None:
    buffer, x = p.noise(3, 4), p.leaf(4)
    row = buffer[1]
    (row if since == "first writer" else buffer).add_(x)
    if since == "unused":
        p.fails("in_place_on_leaf", row.neg_)
        p.fails("in_place_on_leaf", lambda: row.__setitem__(slice(None), 2.0))
        row[1:] = 2.0
    elif since == "read":
        row.sin()
    elif since == "viewed":
        row.unsqueeze(0)
    row.mul_(3.0)
    p.check(buffer, x)
    p.expect(row, state=True)

"""Integers of every width, their bits, and the dtypes of their sums."""

import itertools

from collection import Suite
from program import Program

suite = Suite()
programs = suite.programs

EDGES = [0, 1, -1, 2**31 - 1, 2**31, -(2**31) - 1, 2**32, 2**32 - 1, 2**53 + 1, 2**63 - 1, -(2**63) + 1, -987654321987654321]
BINARY = ["add sub mul maximum minimum", "floor_divide remainder fmod", "eq ne lt le gt ge", "bitwise_and bitwise_or bitwise_xor"]


@suite.case(over=itertools.product(BINARY, ["i64", "i8"]), edge=True)
def binary(p: Program, ops: str, dtype: str) -> None:
    values = EDGES if dtype == "i64" else [0, 1, -1, 127, -127, 64, -100, 11]
    a, b = p.tensor([[v] for v in values], dtype), p.tensor(p.rng.sample(values[1:], 7), dtype)
    p.expect(*(p.call(op, a, b) for op in ops.split()), is_i64=True)


@suite.case(edge=True)
def unary(p: Program) -> None:
    x = p.tensor(EDGES, "i64")
    p.expect(x.neg(), x.abs(), x.sign(), x.square(), x.pow(3), x.bitwise_not(), x + 2**40, x.clamp(-(2**35), 2**33), x.relu6(), is_i64=True)
    p.expect(*(x.to(dtype=dtype) for dtype in ["f32", "bf16", "i8", "u8", "bool"]), x / 3, x.div(7, rounding_mode="trunc"))
    p.expect(p.tensor([-3.7, 2.0**31, -(2.0**40), 1.5e18, 0.4]).to(dtype="i64"), is_i64=True)


@suite.case(over=["i64", "i8", "u8"], edge=True)
def shifts(p: Program, dtype: str) -> None:
    x = p.tensor({"i64": [[1], [-5], [2**62 + 12345], [-(2**40)]], "i8": [[1], [-5], [127]], "u8": [[1], [200], [255]]}[dtype], dtype)
    counts = p.tensor([0, 1, 7, 8, 31, 32, 33, 63, 64, 100], dtype)
    p.expect(x.bitwise_left_shift(counts), x.bitwise_right_shift(counts), x.clone().bitwise_right_shift_(1), is_i64=True)


@suite.case(over=["i32", "i64", "i8", "u8", "bool"], edge=True)
def sums_are_wide(p: Program, dtype: str) -> None:
    high = {"i32": 2e9, "i64": 2e11, "i8": 127, "u8": 255, "bool": 2}[dtype]
    x = p.noise(7, 300, low=0, high=high, dtype=dtype)
    p.expect(x.sum(), x.sum(0), x.t().sum(0), x.cumsum(1)[:, ::29], x[:2, :5].prod(0), x[:3, :2].cumprod(1), is_i64=True)


@suite.case(over=["i64", "i8"], edge=True)
def order(p: Program, dtype: str) -> None:
    x = p.tensor([p.rng.sample(EDGES, 12) for _ in range(3)], "i64") if dtype == "i64" else p.noise(3, 12, low=-128, high=128, dtype="i8")
    p.expect(*x.sort(dim=1, stable=True), *x.max(1), *x.min(0), x.argmax(), x.topk(3)[0], *x.cummax(1), x.unique(), x.median())


@suite.case(edge=True)
def long_sort(p: Program) -> None:
    x = p.noise(5000, low=-1e12, high=1e12, dtype="i64")
    p.expect(*x.sort(dim=0, stable=True), x.topk(5)[0])


@suite.case()
def wide_indices(p: Program) -> None:
    x, index = p.leaf(5, 3), p.noise(4, 3, low=0, high=5, dtype="i64")
    outputs = [x.gather(0, index), x.index_select(0, index[0]), index.embedding(x), x.scatter_add(0, index, p.noise(4, 3))]
    p.check([*outputs, x.index_by([index[:, 0]]), x.t().cross_entropy(index[1]), index.one_hot(5)], x)


@suite.case(edge=True)
def wide_values(p: Program) -> None:
    x, index = p.tensor([EDGES, EDGES[::-1]], "i64"), p.tensor([3, 0, 3, 11], "i32")
    p.expect(x.index_select(1, index), x.index_add(1, index, x[:, :4]), x.flip([1]), p.cat([x, x[:1]]), x.tril(), is_i64=True)
    p.expect(p.where(x.gt(0), x, p.ints(2, 12, below=9)), p.arange(2**40, 2**40 + 9, 2, dtype="i64"), is_i64=True)


@suite.case(edge=True)
def evenly_spaced(p: Program) -> None:
    p.expect(p.linspace(4.3, -0.9, 12, dtype="i64"))


@suite.case(over=[("f32", "u8"), ("f32", "i64"), ("i8", "u8"), ("f16", "i8"), ("i64", "u8"), ("bf16", "i64")], edge=True)
def bits(p: Program, source: str, target: str) -> None:
    x = p.noise(3, 8, low=-100, high=100, dtype=source)
    seen = x.view(dtype=target)
    p.expect(seen, seen.view(dtype=source), rtol=0, atol=0)


@suite.case(edge=True)
def refusals(p: Program) -> None:
    p.fails("invalid_argument", lambda: p.noise(3).bitwise_and(p.noise(3)))
    p.fails("invalid_argument", lambda: p.noise(3).view(dtype="i64"))

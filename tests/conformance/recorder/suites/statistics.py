"""Searching, counting, statistics of order, and reducing into indices."""

import itertools
import math
from typing import Any

from collection import Suite
from program import Program

suite = Suite()
programs = suite.programs


@suite.case(over=itertools.product(["sum", "prod", "mean", "amax", "amin"], [True, False]))
def scatter_reduce(p: Program, reduce: str, include_self: bool) -> None:
    x, source, index = p.leaf(5, 4), p.leaf(7, 4), p.ints(6, 3, below=5)
    p.expect(x.scatter_reduce(0, index, source, reduce, include_self=include_self))
    p.expect(p.ints(5, 4, below=9).scatter_reduce(0, index, p.ints(7, 4, below=9) - 4, reduce, include_self=include_self))
    p.check(x.clone().scatter_reduce_(0, p.ints(7, 4, below=5), source, reduce, include_self=include_self), x, source)


@suite.case(over=["prod", "amax"], edge=True)
def scatter_reduce_of_zeros_and_ties(p: Program, reduce: str) -> None:
    x, source = p.tensor([0.0, 2.0, 3.0, 1.0]).requires_grad_(), p.tensor([2.0, 0.0, 2.0, 0.0, 0.0, 3.0]).requires_grad_()
    p.check(x.scatter_reduce(0, p.tensor([0, 1, 1, 2, 2, 2], "i32"), source, reduce), x, source)


@suite.case(over=[(20000, 3, 40), (5000, 2, 3000), (3, 2, 5000)])
def writes_of_every_density(p: Program, rows: int, width: int, count: int) -> None:
    x, source, index = p.leaf(rows, width), p.leaf(count, width), p.ints(count, below=min(rows, count // 2))
    largest = x.scatter_reduce(0, index.unsqueeze(1).expand(count, width), source, "amax")
    p.check([x.index_add(0, index, source), x.clone().index_put_([index], source, True), largest, x.index_select(0, index)], x, source)


@suite.case(over=["sum", "mean", "max"])
def embedding_bag(p: Program, mode: str) -> None:
    table, ids, offsets = p.leaf(30, 4), p.ints(3, 4, below=30), p.tensor([0, 2, 2, 9], "i32")
    bags = [p.embedding_bag(ids, table, mode=mode), p.embedding_bag(ids.flatten(), table, offsets, mode=mode)]
    bags.append(p.embedding_bag(p.ints(9, below=4), table, offsets, mode=mode, include_last_offset=True, padding_idx=1))
    p.check(bags, table)


@suite.case()
def weighted_bags(p: Program) -> None:
    table, weights = p.leaf(6, 3), p.leaf(8)
    p.check(p.embedding_bag(p.ints(8, below=6), table, p.tensor([0, 5], "i32"), mode="sum", per_sample_weights=weights), table, weights)


@suite.case(over=[False, True], edge=True)
def search(p: Program, right: bool) -> None:
    rows, values = p.ints(3, 40, below=20).sort(dim=1)[0], p.ints(3, 9, below=24) - 2
    edges, points = p.tensor([-math.inf, -1.0, 0.0, 0.0, 2.5]), p.tensor([math.nan, 0.0, -math.inf, math.inf, 2.5, -0.5])
    p.expect(p.searchsorted(rows, values, right=right), p.searchsorted(rows[0], values, right=right))
    p.expect(p.bucketize(points, edges, right=right))


@suite.case(over=itertools.product(["unique", "unique_consecutive"], [None, 0, 1]), edge=True)
def unique(p: Program, op: str, dim: int | None) -> None:
    p.expect(*p.call(op, p.ints(9, 3, below=2 if dim == 0 else 4), return_inverse=True, return_counts=True, dim=dim))


@suite.case(over=[([4, 7], 1), ([6, 3], 0), ([2, 900], -1)])
def ranks(p: Program, shape: list[int], dim: int) -> None:
    x = p.leaf(*shape)
    p.check([*x.median(dim), *x.kthvalue(2, dim, True), x.median()], x)


@suite.case(over=["linear", "lower", "higher", "nearest", "midpoint"])
def quantile(p: Program, interpolation: str) -> None:
    x, kw = p.leaf(3, 10), {"interpolation": interpolation}
    p.check([x.quantile(0.3, **kw), x.quantile(p.tensor([0.0, 0.45, 1.0]), 1, True, **kw)], x)


@suite.case(edge=True)
def not_a_number(p: Program) -> None:
    x = p.tensor([[1.0, math.nan, 3.0, 0.0], [4.0, 2.0, 5.0, -math.inf]])
    p.expect(*x.median(1), x.quantile(0.5, 1), *x.cummax(1), *x.cummin(1), x.logcumsumexp(1), x.flip([1]).logcumsumexp(1))


@suite.case(over=[{"bins": 7}, {"bins": 4, "min": -0.5, "max": 0.7}])
def histogram(p: Program, kw: dict[str, Any]) -> None:
    p.expect(p.noise(5, 40).histc(**kw), p.ones([3]).histc(**kw), p.ints(30, below=6).bincount(p.noise(30), 6))


@suite.case(over=[([3, 9], 1), ([9, 3], 0), ([1500], 0)])
def running(p: Program, shape: list[int], dim: int) -> None:
    x = p.leaf(*shape, low=-5, high=5)
    p.check([*x.cummax(dim), *x.cummin(dim), x.logcumsumexp(dim)], x)
    p.expect((x * 40).logcumsumexp(dim))


@suite.case()
def refusals(p: Program) -> None:
    x = p.noise(3, 4)
    p.fails("invalid_argument", lambda: x.kthvalue(5, 1))
    p.fails("invalid_argument", lambda: x.quantile(1.5))
    p.fails("invalid_argument", lambda: x.histc(bins=3, min=2, max=1))

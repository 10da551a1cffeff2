"""Convolutions in three dimensions, and pools in one to three."""

import itertools
from typing import Any

from collection import Suite
from program import Program

suite = Suite()
programs = suite.programs

SIDES = {1: [11], 2: [7, 8], 3: [5, 6, 7]}


@suite.case(over=itertools.product(["conv3d", "conv_transpose3d"], range(8)))
def random_geometry(p: Program, op: str, _: int) -> None:
    groups, inputs, outputs = (p.rng.randint(1, n) for n in (2, 5, 5))
    kernel, stride, dilation, padding = ([p.rng.randint(low, high) for _ in range(3)] for low, high in [(1, 3), (1, 3), (1, 2), (0, 2)])
    kw = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    batch, channels = p.rng.choice([[], [1], [3]]), [groups * outputs, inputs]
    if op != "conv3d":
        kw["output_padding"], channels = [p.rng.randrange(s) for s in stride], [groups * inputs, outputs]
    x = p.leaf(*batch, groups * inputs, *(p.rng.randint(5, 7) for _ in range(3)))
    w, b = p.leaf(*channels, *kernel), p.leaf(groups * outputs)
    p.check(p.call(op, x, w, b, **kw), x, w, b)


@suite.case(over=[("conv3d", "f16"), ("conv_transpose3d", "f16")])
def halves(p: Program, op: str, dtype: str) -> None:
    x, w = p.leaf(2, 8, 4, 6, 6, dtype=dtype), p.leaf(8, 8, 3, 3, 3, dtype=dtype)
    p.check(p.call(op, x, w, None, padding=1), x, w, rtol=0.02)


@suite.case(over=[[4], [3, 2], [2, 3, 4]])
def same_padding(p: Program, sides: list[int]) -> None:
    x, w = p.leaf(2, 2, *SIDES[len(sides)]), p.leaf(3, 2, *sides)
    p.check([p.call(f"conv{len(sides)}d", x, w, None, padding="same", dilation=dilation) for dilation in (1, 3)], x, w)


@suite.case(over=itertools.product(SIDES, [{}, {"stride": 2, "padding": 1, "ceil_mode": True}, {"stride": 1, "dilation": 2}]))
def max_pool(p: Program, rank: int, kw: dict[str, Any]) -> None:
    x = p.leaf(2, 2, *SIDES[rank])
    p.check([p.call(f"max_pool{rank}d", x, 3, **kw), *p.call(f"max_pool{rank}d_with_indices", x[0], 2, **kw)], x)


@suite.case(over=SIDES)
def unpool(p: Program, rank: int) -> None:
    x = p.leaf(2, 2, *SIDES[rank])
    values, indices = p.call(f"max_pool{rank}d_with_indices", x, 2)
    p.check(p.call(f"max_unpool{rank}d", values, indices, 2, output_size=SIDES[rank]), x)


@suite.case(over=itertools.product(SIDES, [{}, {"stride": 2, "padding": 1, "ceil_mode": True, "count_include_pad": False}]))
def average_pool(p: Program, rank: int, kw: dict[str, Any]) -> None:
    x = p.leaf(2, 2, *SIDES[rank])
    overridden = [p.call(f"avg_pool{rank}d", x, 3, **kw, divisor_override=5)] if rank > 1 else []
    p.check([p.call(f"avg_pool{rank}d", x, 3, **kw), *overridden], x)


@suite.case(over=SIDES)
def other_pools(p: Program, rank: int) -> None:
    x, size = p.leaf(2, 2, *SIDES[rank], low=0.1), [4, 9, 3][:rank]
    fitted = [p.call(f"adaptive_avg_pool{rank}d", x, size), *p.call(f"adaptive_max_pool{rank}d_with_indices", x, size)]
    p.check([*fitted, p.call(f"lp_pool{rank}d", x, 3, 2), p.call(f"lp_pool{rank}d", x, 1.5, 3, 2, True)], x)


@suite.case(over=itertools.product([2, 3], [False, True], ["zeros", "reflection"]))
def affine_sample(p: Program, rank: int, corners: bool, padding: str) -> None:
    x, theta = p.leaf(2, 2, *SIDES[rank]), p.leaf(2, rank, rank + 1)
    grid = p.affine_grid(theta, [2, 2, *[3, 2, 4][:rank]], align_corners=corners)
    p.check([grid, x.grid_sample(grid, padding_mode=padding, align_corners=corners)], x, theta)


@suite.case()
def refusals(p: Program) -> None:
    x = p.noise(1, 2, 4, 4, 4)
    p.fails("invalid_argument", lambda: x.conv3d(p.noise(2, 2, 5, 1, 1)))
    p.fails("invalid_argument", lambda: x.conv3d(p.noise(2, 2, 3, 3, 3), None, stride=2, padding="same"))
    p.fails("invalid_argument", lambda: x.max_pool3d(2, padding=2))

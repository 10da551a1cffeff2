"""Special functions, activations, margin losses, contractions, least squares, and banded attention."""

import itertools
import math
from typing import Any

from collection import Suite
from program import Program

suite = Suite()
programs = suite.programs

DOMAINS = {
    "asinh": (-50, 50),
    "acosh": (1.05, 50),
    "erfc": (-3, 5),
    "lgamma": (-3.9, 30),
    "digamma": (-3.9, 30),
    "logit": (0.01, 0.99),
    "selu": (-4, 2),
    "celu": (-4, 2),
    "softsign": (-9, 9),
    "tanhshrink": (-4, 4),
    "hardshrink": (-2, 2),
    "softshrink": (-2, 2),
}
SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 1e-6, 0.5, 9.0, 1e6, 1e30, -1e30, math.inf, -math.inf, math.nan]


@suite.case(over=DOMAINS)
def function(p: Program, op: str) -> None:
    low, high = DOMAINS[op]
    x = p.leaf(4, 9, low=low, high=high)
    p.check(p.call(op, x.t()), x)


@suite.case(over=["asinh", "acosh", "erfc", "lgamma", "digamma", "logit", "selu"], edge=True)
def special_values(p: Program, op: str) -> None:
    p.expect(p.call(op, p.tensor(SPECIAL)), atol=1e-10 if op in ("asinh", "erfc") else 1e-6)


@suite.case(over=["hypot", "xlogy", "copysign", "logaddexp"], edge=True)
def pairs(p: Program, op: str) -> None:
    a, b = p.leaf(3, 5, low=-4, high=4), p.leaf(5, low=0.1 if op == "xlogy" else -4, high=4)
    p.check(p.call(op, a, b), a, b)
    values = p.tensor([0.0, -1.0, 3.0, 1e30, 1e-30, math.inf, -math.inf, math.nan])
    p.expect(p.call(op, values.unsqueeze(1), values), atol=1e-33)


@suite.case()
def arguments(p: Program) -> None:
    x, low, high, value = p.leaf(4, 5, low=-3, high=3), p.leaf(5), p.leaf(4, 1), p.leaf()
    bounded = [x.clamp(low, high), x.clamp(min=low), x.clone().clamp_max_(high), x.masked_fill(x.gt(1), value)]
    shaped = [x.softplus(3, 2), x.threshold(0.5, -2), x.celu(0.3), x.softmin(1), x.sigmoid().logit(0.2)]
    moved = [x.diag_embed(1, 0, 2), x.unsqueeze(0).movedim([0, 1], [2, 0]), p.cat([p.zeros([0]), x], 1)]
    p.check([*bounded, *shaped, *moved], x, low, high, value)
    p.expect(x.div(low, rounding_mode="floor"), x.div(0.7, rounding_mode="trunc"), x.round(decimals=1), (x * 99).round(decimals=-1))


@suite.case(over=[0, -1])
def dimensions_of_a_scalar(p: Program, dim: int) -> None:
    x, zero = p.leaf(), p.tensor(0, "i32")
    along = [p.call(op, x, dim) for op in ["sum", "cumsum", "softmax", "logcumsumexp", "squeeze", "amax"]]
    indexed = [x.gather(dim, zero), x.index_select(dim, zero), x.scatter_add(dim, zero, x), x.transpose(dim, 0)]
    p.check([*along, *indexed, *x.topk(1, dim), *x.sort(dim), *x.median(dim), *x.cummax(dim)], x)


@suite.case(over=["mean", "none"])
def margins(p: Program, reduction: str) -> None:
    a, b, c, kw = p.leaf(6, 4), p.leaf(6, 4), p.leaf(6, 4), {"reduction": reduction}
    signs = p.tensor([p.rng.choices([-1.0, 1.0], k=4) for _ in range(6)])
    labels = p.tensor([[3, 0, -1, 1], [0, 1, 2, 3], [-1, 2, 2, 2]] * 2, "i32")
    losses = [
        a.margin_ranking_loss(b, signs, margin=0.2, **kw),
        a.hinge_embedding_loss(signs, **kw),
        a.cosine_embedding_loss(b, signs[:, 0], margin=-0.2, **kw),
        a.soft_margin_loss(signs, **kw),
        a.multi_margin_loss(p.ints(6, below=4), p=2, weight=p.noise(4, low=0), **kw),
        a.multilabel_margin_loss(labels, **kw),
        a.multilabel_soft_margin_loss(signs.relu(), **kw),
        a.triplet_margin_loss(b, c, **kw),
        a.triplet_margin_loss(b, c, margin=0.5, p=1, swap=True, **kw),
        a.kl_div(b.log_softmax(1), log_target=True, **kw),
    ]
    p.check(losses, a, b, c)


@suite.case()
def contractions(p: Program) -> None:
    a, b = p.leaf(2, 3, 4), p.leaf(4, 3, 2)
    dots = [p.tensordot(a, b, 1), p.tensordot(a, b, [[0, 1], [2, 1]]), p.tensordot(a[0, 0], b[0], 0)]
    p.check([*dots, a.kron(b[0]), a.cross(b.permute(2, 1, 0), 1)], a, b)


@suite.case(over=[(6, 3), (3, 6), (4, 4)])
def least_squares(p: Program, rows: int, columns: int) -> None:
    a, b = p.leaf(2, rows, columns), p.leaf(2, rows, 2)
    p.check([p.pinv(a), p.lstsq(a, b)], a, b, rtol=1e-3)


@suite.case(edge=True)
def deficient_rank(p: Program) -> None:
    a = p.tensor([[1.0, 2.0, 3.0], [2.0, 4.0, 6.0], [1.0, 0.0, 1.0], [0.0, 2.0, 2.0]])
    p.expect(p.pinv(a), p.lstsq(a, p.noise(4, 2)), p.pinv(a, rtol=0.5), p.pinv(p.zeros([2, 3])))


@suite.case(over=[0.01, 1, 6])
def matrix_exp(p: Program, size: float) -> None:
    a = p.leaf(3, 4, 4, low=-size, high=size)
    p.check(a.matrix_exp(), a, rtol=5e-4)


@suite.case(
    over=itertools.product(
        [(1, 37), (5, 70), (70, 70), (40, 150)],
        [{"is_causal": True, "lower_right": True}, {"is_causal": True, "lower_right": True, "window": 19}, {"window": 6}],
    )
)
def banded_attention(p: Program, lengths: tuple[int, int], kw: dict[str, Any]) -> None:
    q, k, v = p.leaf(1, 2, lengths[0], 16), p.leaf(1, 2, lengths[1], 16), p.leaf(1, 2, lengths[1], 16)
    p.check(q.scaled_dot_product_attention(k, v, **kw), q, k, v)


@suite.case(over=[{}, {"interleaved": True}, {"width": 4, "base": 500.0}, {"width": 4, "interleaved": True}])
def rotary(p: Program, kw: dict[str, Any]) -> None:
    x = p.leaf(2, 3, 5, 8)
    p.check([x.rotary_embedding(p.ints(5, below=50), **kw), x.rotary_embedding(p.ints(2, 1, 5, below=50), **kw)], x)

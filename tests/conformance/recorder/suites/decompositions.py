"""Linear algebra at each size that has its own kernel, with every option, and sparse tensors. Expected results are sign-free."""

import functools
import itertools

from collection import Suite
from program import Program, Value

suite = Suite()
programs = suite.programs

OPS = ["svd", "svdvals", "eigh", "eigvalsh", "qr", "cholesky", "solve", "solve_triangular", "inv", "det", "slogdet"]
FLAGS = [False, True]
OBLONG = [[2, 4, 2], [2, 2, 4], [7, 1], [1, 7], [2, 50, 9], [9, 50], [300, 20]]
BATCHES = [([], [3]), ([3], []), ([2, 1], [3]), ([2, 1, 1, 1, 1, 2], [3, 1])]


def t(x: Value) -> Value:
    return x.transpose(-1, -2)


def eye(p: Program, n: int) -> Value:
    return p.eye(n, dtype="f32")


def dominant(p: Program, x: Value) -> Value:
    """Well conditioned, with a determinant near 1."""
    n = x.shape[-1]
    return x * (0.5 / n**0.5) + eye(p, n)


def operand(p: Program, op: str, x: Value) -> Value:
    """A matrix that suits `op`. Those for LU need pivoting."""
    a = dominant(p, x)
    if op in ("eigh", "eigvalsh", "cholesky"):
        return a @ t(a)
    return a if op == "solve_triangular" else a.flip([-1])


def apply(p: Program, op: str, a: Value, b: Value) -> list[Value]:
    if op == "svd":
        u, s, vh = a.svd()
        return [s, u @ vh]
    if op == "eigh":
        values, vectors = a.eigh()
        return [values, (vectors * values.sqrt().unsqueeze(-2)) @ t(vectors)]
    if op == "solve":
        return [a.solve(b)]
    if op == "solve_triangular":
        return [a.solve_triangular(b, upper=True)]
    result = p.call(op, a)
    return result if isinstance(result, list) else [result]


@suite.case(over=itertools.product(OPS, [[2, 1, 1], [2, 1, 2, 2], [3, 5, 5], [3, 8, 8], [2, 67, 67]]))
def square(p: Program, op: str, shape: list[int]) -> None:
    x, b = p.leaf(*shape), p.leaf(*shape[:-1], 3)
    p.check(apply(p, op, operand(p, op, x), b), x, b, rtol=1e-3)


@suite.case(over=OPS)
def side_256(p: Program, op: str) -> None:
    x, b = p.leaf(256, 256), p.leaf(256, 5)
    outs = apply(p, op, operand(p, op, x), b)
    p.expect(*outs)
    # Neighbouring eigenvalues are so close that the gradient of the vectors is mostly rounding error.
    p.weighted_sum(*(o for o in (outs[:1] if op == "eigh" else outs) if o.real.requires_grad)).backward()
    p.expect_grad(x, b, rtol=2e-3)


@suite.case(over=itertools.product(OBLONG, FLAGS))
def oblong_svd(p: Program, shape: list[int], full: bool) -> None:
    x, k = p.leaf(*shape), min(shape[-2:])
    u, s, vh = x.svd(full_matrices=full)
    p.expect(t(u) @ u, vh @ t(vh))
    u, vh = u[..., :k], vh[..., :k, :]
    p.check([s, u @ vh, u @ t(u), (t(vh) * s.unsqueeze(-2)) @ vh], x, rtol=1e-3)


@suite.case(over=itertools.product(OBLONG, ["reduced", "complete"]))
def oblong_qr(p: Program, shape: list[int], mode: str) -> None:
    x = p.leaf(*shape)
    q, r = x.qr(mode=mode)
    if mode == "complete" and shape[-2] > shape[-1]:
        p.expect(q, r)
        p.fails("invalid_argument", r.sum().backward)
    else:
        p.check([q, r], x, rtol=1e-3)


@suite.case(over=["svd", "qr"])
def many_rows(p: Program, op: str) -> None:
    x = p.leaf(100_000, 3)
    scaled = x * p.tensor([1.0, 2.0, 4.0])
    if op == "qr":
        q, r = scaled.qr()
        p.check([q * 300.0, r], x, rtol=1e-3)
    else:
        u, s, vh = scaled.svd(full_matrices=False)
        p.check([s, u @ vh * 300.0], x, rtol=1e-3)


@suite.case(over=itertools.product(["u", "vh", "q", "r", "vectors"], [[5, 3], [3, 5]]))
def gradient_of_one_result(p: Program, result: str, shape: list[int]) -> None:
    x = p.leaf(*shape)
    if result == "vectors":
        out = x[:3, :3].eigh()[1]
    else:
        out = x.qr()["qr".index(result)] if result in "qr" else x.svd(full_matrices=False)[0 if result == "u" else 2]
    p.check(out.square(), x, rtol=1e-3)


@suite.case(over=itertools.product(["eigh", "eigvalsh", "cholesky"], FLAGS, [3, 12]))
def one_triangle_is_read(p: Program, op: str, upper: bool, n: int) -> None:
    x = p.leaf(2, n, n)
    a = x + eye(p, n) * float(n)
    uplo = "U" if upper else "L"
    if op == "eigh":
        values, vectors = a.eigh(UPLO=uplo)
        outs = [values, vectors.square()]
    else:
        outs = [a.cholesky(upper=upper) if op == "cholesky" else a.eigvalsh(UPLO=uplo)]
    p.check(outs, x, rtol=1e-3)


@suite.case(over=itertools.product(FLAGS, FLAGS, FLAGS, [4, 70]))
def triangular_options(p: Program, upper: bool, left: bool, unit: bool, n: int) -> None:
    x, b = p.leaf(2, n, n), p.leaf(2, n, 3) if left else p.leaf(2, 3, n)
    p.check(dominant(p, x).solve_triangular(b, upper=upper, left=left, unitriangular=unit), x, b)


@suite.case(over=[([4, 4], [4]), ([2, 4, 4], [4]), ([2, 4, 4], [2, 4]), ([4, 4, 4], [4, 4]), ([40, 40], [40])])
def solve_for_vectors(p: Program, matrices: list[int], vectors: list[int]) -> None:
    x, b = p.leaf(*matrices), p.leaf(*vectors)
    p.check(operand(p, "solve", x).solve(b), x, b)


@suite.case(over=itertools.product(["solve", "solve_triangular"], BATCHES, FLAGS))
def broadcast_batches(p: Program, op: str, batches: tuple[list[int], list[int]], left: bool) -> None:
    x, b = p.leaf(*batches[0], 4, 4), p.leaf(*batches[1], *([4, 2] if left else [2, 4]))
    options = {"upper": False} if op == "solve_triangular" else {}
    p.check(p.call(op, operand(p, op, x), b, left=left, **options), x, b)


@suite.case(over=itertools.product(OPS, [3, 7]))
def second_derivative(p: Program, op: str, n: int) -> None:
    x, b = p.leaf(2, n, n), p.leaf(2, n, 2)
    outs = [out for out in apply(p, op, operand(p, op, x), b) if out.real.requires_grad]
    (first,) = p.grad([p.weighted_sum(*(out.square() for out in outs))], [x], create_graph=True)
    p.check(first, x, b, rtol=2e-3)


@suite.case(over=itertools.product(["svd", "qr"], [[5, 3], [3, 5]]))
def second_derivative_of_oblong(p: Program, op: str, shape: list[int]) -> None:
    x = p.leaf(*shape)
    outs = x.qr() if op == "qr" else x.svd(full_matrices=False)
    (first,) = p.grad([p.weighted_sum(*(out.square() for out in outs))], [x], create_graph=True)
    p.check(first, x, rtol=2e-3)


@suite.case(over=FLAGS, edge=True)
def det_of_singular_matrices(p: Program, create_graph: bool) -> None:
    singular = [[1.0, 2.0, 3.0], [2.0, 4.0, 6.0], [0.5, 0.0, 1.0]]
    regular = [[2.0, 0.0, 0.0], [0.0, 2.0, 0.0], [0.0, 0.0, 2.0]]
    x = p.tensor([singular, regular, [[1.0, 0.0, 0.0], [0.0, 2.0, 0.0], [0.0, 0.0, 0.0]]]).requires_grad_()
    det = x.det()
    (first,) = p.grad([det.sum()], [x], create_graph=create_graph)
    p.expect(det, *x.slogdet(), first, atol=1e-5)
    if create_graph:
        p.check(first, x, atol=1e-4)
    zero = p.tensor([[0.0]]).requires_grad_()
    p.check(zero.det(), zero)


@suite.case(over=itertools.product(["svd", "eigh", "qr", "cholesky", "solve", "inv"], [1e-20, 1e20], [3, 20]))
def badly_scaled(p: Program, op: str, scale: float, n: int) -> None:
    x = p.leaf(n, n)
    powers: dict[str, list[float]] = {"svd": [1, 0], "eigh": [1, 0.5], "qr": [0, 1], "cholesky": [0.5], "solve": [-1], "inv": [-1]}
    outs = apply(p, op, operand(p, op, x) * scale, p.noise(n, 2))
    # PyTorch's own gradients of these two overflow.
    leaves = [] if op in ("svd", "inv") else [x]
    p.check([out * scale**-exponent for out, exponent in zip(outs, powers[op], strict=True)], *leaves, rtol=1e-3)


@suite.case(over=[[4, 4, 2], [9, 5, 1], [30, 40, 7], [70, 70, 3]], edge=True)
def rank_deficient(p: Program, sizes: list[int]) -> None:
    m, n, rank = sizes
    x = p.stack([p.noise(m, rank) @ p.noise(rank, n), p.ones([m, n], dtype="f32"), p.zeros([m, n], dtype="f32")], dim=0)
    u, s, vh = x.svd(full_matrices=False)
    q, r = x.qr()
    values, vectors = (x @ t(x) / float(m * n)).eigh()
    p.expect(s, t(u) @ u, vh @ t(vh), (u * s.unsqueeze(1)) @ vh, t(q) @ q, q @ r, values, t(vectors) @ vectors, atol=1e-4)


@suite.case(over=itertools.product(OPS, [[0, 3, 3], [2, 0, 0]]), edge=True)
def empty(p: Program, op: str, shape: list[int]) -> None:
    x = p.leaf(*shape)
    p.check(apply(p, op, x, p.noise(*shape[:-1], 2)), x)


@suite.case(over=itertools.product([[3, 0], [0, 3]], FLAGS), edge=True)
def empty_oblong(p: Program, shape: list[int], full: bool) -> None:
    x = p.noise(*shape)
    p.expect(*x.svd(full_matrices=full), *x.qr(mode="complete" if full else "reduced"))


@suite.case(over=itertools.product(OPS, ["input", "right-hand side", "first result", "last result"]))
def what_is_saved(p: Program, op: str, changed: str) -> None:
    x, y = p.leaf(3, 3), p.leaf(3, 2)
    a, b = operand(p, op, x).clone(), y.clone()
    options = {"upper": True} if op == "solve_triangular" else {}
    result = p.call(op, a, *([b] if "solve" in op else []), **options)
    outs = result if isinstance(result, list) else [result]
    loss = outs[1 if op in ("svd", "slogdet") else 0].sum()
    {"input": a, "right-hand side": b, "first result": outs[0], "last result": outs[-1]}[changed].mul_(2.0)
    if p.attempt(loss.backward) is None:
        p.expect_grad(x, y, rtol=1e-3)


@suite.case()
def results_have_their_own_versions(p: Program) -> None:
    u, s, vh = p.noise(2, 3, 3).svd()
    u.zero_()
    s[0].mul_(2.0)
    s[1].add_(1.0)
    p.expect(u, s, vh.square(), state=True)


@suite.case()
def refusals(p: Program) -> None:
    vector, wide, a, ints = p.noise(3), p.noise(2, 3), p.noise(2, 3, 3), p.ints(3, 3, below=5)
    for op in OPS:
        rest, options = ([a] if "solve" in op else []), ({"upper": True} if op == "solve_triangular" else {})
        for x in [vector, ints] + ([] if op in ("svd", "svdvals", "qr") else [wide]):
            p.fails("invalid_argument", functools.partial(p.call, op, x, *rest, **options))
    for b in [p.noise(4), p.noise(4, 2), p.noise(3, 3, 2)]:
        p.fails("invalid_argument", functools.partial(a.solve, b))
    p.fails("invalid_argument", lambda: a.solve(vector, left=False))
    p.fails("invalid_argument", lambda: a.solve_triangular(vector, upper=True))


def places(p: Program, count: int, sizes: list[int]) -> Value:
    return p.stack([p.ints(count, below=size) for size in sizes], dim=0)


@suite.case(over=[(0, [3, 4], []), (1, [3, 4], []), (9, [5], []), (30, [3, 4], []), (20, [4, 2], [3]), (3000, [20, 30, 4], [])])
def coalesce(p: Program, count: int, sparse: list[int], dense: list[int]) -> None:
    values = p.leaf(count, *dense)
    x = p.sparse_coo_tensor(places(p, count, sparse), values, sparse + dense)
    merged = x.coalesce()
    p.expect(merged.indices())
    p.check([merged.values(), merged.to_dense(), x.to_dense()], values)


@suite.case()
def coalesce_more_places_than_i32_counts(p: Program) -> None:
    values = p.leaf(400)
    merged = p.sparse_coo_tensor(places(p, 400, [5, 6, 7]) * 14_000, values, [70_000, 80_000, 90_000]).coalesce()
    p.expect(merged.indices())
    p.check(merged.values(), values)


@suite.case(over=[(0, 3, 4, 2), (7, 1, 1, 1), (5000, 300, 200, 17)])
def sparse_product(p: Program, count: int, m: int, k: int, n: int) -> None:
    values, dense = p.leaf(count), p.leaf(n, k)
    p.check(p.sparse_mm(p.sparse_coo_tensor(places(p, count, [m, k]), values, [m, k]), t(dense)), values, dense)

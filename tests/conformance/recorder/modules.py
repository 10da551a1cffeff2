"""The steps that build and run `torch.nn` layers, and a plain Shampoo, which PyTorch lacks."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F


def flat(result: Any) -> list[torch.Tensor]:
    return [result] if torch.is_tensor(result) else [tensor for part in result if part is not None for tensor in flat(part)]


def forward(layer: torch.nn.Module, *inputs: Any, **kw: Any) -> list[torch.Tensor]:
    if isinstance(layer, torch.nn.MultiheadAttention):
        kw |= {"average_attn_weights": False}
    return flat(layer(*(tuple(x) if isinstance(x, list) else x for x in inputs), **kw))


def state(layer: torch.nn.Module, names: list[str]) -> list[torch.Tensor]:
    tensors = dict(layer.named_parameters()) | dict(layer.named_buffers())
    assert list(tensors) == names, list(tensors)
    return list(tensors.values())


def steps(dtype: torch.dtype) -> dict[str, Callable[..., Any]]:
    def layer(kind: str, *args: Any, **kw: Any) -> torch.nn.Module:
        kw |= {"activation": getattr(F, kw["activation"])} if "activation" in kw else {}
        wrapper = kw.pop("reparametrize", None)
        built = getattr(torch.nn, kind)(*args, **kw, dtype=dtype)
        return getattr(torch.nn.utils, wrapper)(built) if wrapper else built

    return {"layer": layer, "state": state, "forward": forward, "eval": lambda layer: (layer.eval(), None)[1]}


class Shampoo:
    """Shampoo as Rushlight documents it, one block at a time and in f64."""

    def __init__(self, params: list[torch.Tensor], lr: float, block_size: int, precondition_every: int, **kw: Any) -> None:
        self.params, self.lr, self.size, self.every = params, lr, block_size, precondition_every
        self.beta1, self.beta2 = kw.get("betas", (0.9, 0.99))
        self.eps, self.damping, self.weight_decay = kw.get("eps", 1e-8), kw.get("damping", 1e-4), kw.get("weight_decay", 0.0)
        self.state: dict[Any, Any] = {}
        self.steps = 0

    def zero_grad(self) -> None:
        for p in self.params:
            p.grad = None

    def average(self, key: Any, value: torch.Tensor, beta: float) -> torch.Tensor:
        self.state[key] = beta * self.state.get(key, 0.0) + (1 - beta) * value
        return self.state[key]

    def root(self, key: Any, product: torch.Tensor) -> torch.Tensor:
        statistics = self.average(key, product, self.beta2)
        if (self.steps - 1) % self.every == 0:
            values, vectors = torch.linalg.eigh(statistics)
            self.state[key, "root"] = vectors @ torch.diag((values.clamp(min=0) + self.damping * values.max()) ** -0.25) @ vectors.T
        return self.state[key, "root"]

    def step(self) -> None:
        self.steps += 1
        for index, p in enumerate(self.params):
            g = p.grad.double()
            mean = self.average((index, "mean"), g, self.beta1) / (1 - self.beta1**self.steps)
            square = self.average((index, "square"), g * g, self.beta2) / (1 - self.beta2**self.steps)
            update = mean / (square.sqrt() + self.eps)
            if p.dim() >= 2:
                g, mean, matrix = (t.view(len(p), -1) for t in (g, mean, update))
                for top, left in itertools.product(*(range(0, n, self.size) for n in g.shape)):
                    at, key = (slice(top, top + self.size), slice(left, left + self.size)), (index, top, left)
                    direction = self.root((key, "left"), g[at] @ g[at].T) @ mean[at] @ self.root((key, "right"), g[at].T @ g[at])
                    matrix[at] = direction * matrix[at].norm() / direction.norm()
            with torch.no_grad():
                p.copy_(p * (1 - self.lr * self.weight_decay) - self.lr * update)

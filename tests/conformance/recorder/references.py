"""Plain definitions of the steps that PyTorch itself lacks."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, lower_right: bool = False, window: int = 0, **kw: Any) -> torch.Tensor:
    if lower_right or window:
        queries, keys = q.shape[-2], k.shape[-2]
        behind = torch.arange(queries)[:, None] + (keys - queries if lower_right else 0) - torch.arange(keys)
        seen = behind.abs() < (window or math.inf)
        kw["attn_mask"] = seen & (behind >= 0) if kw.pop("is_causal", False) else seen
    return F.scaled_dot_product_attention(q, k, v, **kw)


def rotary(x: torch.Tensor, positions: torch.Tensor, base: float = 1e4, width: int = 0, interleaved: bool = False) -> torch.Tensor:
    width = width or x.shape[-1]
    angles = positions[..., None].double() * base ** (-torch.arange(0, width, 2).double() / width)
    first, second = (x[..., 0:width:2], x[..., 1:width:2]) if interleaved else x[..., :width].chunk(2, -1)
    pairs = [first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()]
    return torch.cat([torch.stack(pairs, -1 if interleaved else -2).flatten(-2).to(x.dtype), x[..., width:]], -1)


def mel_filters(dtype: torch.dtype, n_freqs: int, f_min: float, f_max: float, n_mels: int, sample_rate: int, **kw: str) -> torch.Tensor:
    edges, step = torch.tensor([f_min, f_max], dtype=torch.float64), math.log(6.4) / 27
    if kw.get("mel_scale") == "slaney":
        low, high = torch.where(edges < 1000, edges * 3 / 200, 15 + (edges / 1000).log() / step)
        mels = torch.linspace(low, high, n_mels + 2, dtype=torch.float64)
        corners = torch.where(mels < 15, mels * 200 / 3, 1000 * ((mels - 15) * step).exp())
    else:
        low, high = (edges / 700).log1p()
        corners = 700 * torch.linspace(low, high, n_mels + 2, dtype=torch.float64).expm1()
    hertz = torch.linspace(0, sample_rate / 2, n_freqs, dtype=torch.float64)[:, None]
    start, peak, end = corners[:-2], corners[1:-1], corners[2:]
    heights = torch.minimum((hertz - start) / (peak - start), (end - hertz) / (end - peak)).clamp(min=0)
    return (heights * 2 / (end - start) if kw.get("norm") == "slaney" else heights).to(dtype)


def steps(dtype: torch.dtype) -> dict[str, Callable[..., Any]]:
    return {"scaled_dot_product_attention": attention, "rotary_embedding": rotary, "melscale_fbanks": functools.partial(mel_filters, dtype)}

"""Fourier transforms, spectrograms, windows, filters, and the loss for unaligned labels."""

import itertools
from typing import Any

from collection import Suite
from program import Program

suite = Suite()
programs = suite.programs


@suite.case(over=[1, 2, 3, 8, 12, 17, 30, 49, 97, 256, 400, 1009, 2048, 6000, 20014])
def lengths(p: Program, n: int) -> None:
    x, parts = p.leaf(2, n), p.leaf(2, n, 2)
    z = p.view_as_complex(parts)
    spectra = [p.view_as_real(s) for s in (p.fft_fft(z), p.fft_ifft(z, norm="ortho"), p.fft_rfft(x))]
    p.check([*spectra, p.fft_irfft(z, n=n, norm="forward")], x, parts)


@suite.case(over=itertools.product(["", "2"], [0, 1, 2]))
def options(p: Program, rank: str, choice: int) -> None:
    lines: list[dict[str, Any]] = [{"dim": 0}, {"n": 4, "dim": 1, "norm": "forward"}, {"n": 11, "norm": "ortho"}]
    planes: list[dict[str, Any]] = [{}, {"s": [4, 9], "norm": "forward"}, {"dim": [2, 0, 1], "norm": "ortho"}]
    kw, x, parts = (planes if rank else lines)[choice], p.leaf(4, 5, 6), p.leaf(4, 5, 6, 2)
    z = p.view_as_complex(parts)
    spectra = [p.view_as_real(p.call(f"fft_{op}{rank}", signal, **kw)) for op, signal in [("fft", z), ("ifft", z), ("rfft", x)]]
    p.check([*spectra, p.call(f"fft_irfft{rank}", z, **kw)], x, parts)


@suite.case(
    over=[
        (16, 16, {}),
        (20, 12, {"hop_length": 7, "win_length": 12, "normalized": True}),
        (15, 15, {"hop_length": 4, "center": False}),
        (8, 8, {"hop_length": 3, "onesided": False}),
    ]
)
def spectrogram(p: Program, n_fft: int, window: int, kw: dict[str, Any]) -> None:
    x, weights = p.leaf(2, 61), p.leaf(window, low=0.3)
    spectra = p.view_as_real(x.stft(n_fft, window=weights, **kw, return_complex=True))
    changed = p.view_as_complex(spectra * p.noise(*spectra.shape[:-1], 1, low=0.5) if kw.get("onesided", True) else spectra * 2)
    p.check([spectra, changed.istft(n_fft, window=weights, **kw), changed.istft(n_fft, window=weights, **kw, length=50)], x, weights)


@suite.case(over=["hann", "hamming", "blackman", "bartlett", "kaiser"], edge=True)
def windows(p: Program, kind: str) -> None:
    p.expect(*(p.call(f"{kind}_window", n, periodic, dtype="f32") for n in (0, 1, 2, 9, 400) for periodic in (True, False)))


@suite.case(over=[{}, {"norm": "slaney", "mel_scale": "slaney"}])
def mel(p: Program, kw: dict[str, Any]) -> None:
    p.expect(p.melscale_fbanks(201, 0.0, 8000.0, 80, 16000, **kw), p.melscale_fbanks(17, 300.0, 3400.0, 5, 8000, **kw))


@suite.case(over=[("mean", 0), ("sum", 4), ("none", 0)])
def ctc(p: Program, reduction: str, blank: int) -> None:
    x, targets = p.leaf(12, 4, 5, low=-3, high=3), p.noise(4, 5, low=0, high=4, dtype="i32") + (blank == 0)
    p.check(p.ctc_loss(x.log_softmax(2), targets, [12, 9, 1, 10], [5, 3, 0, 1], blank=blank, reduction=reduction), x)


@suite.case()
def ctc_of_joined_and_impossible_targets(p: Program) -> None:
    x, targets = p.leaf(4, 2, 3), p.tensor([1, 1, 1, 2, 1], "i32")
    p.check(p.ctc_loss(x.log_softmax(2), targets, [4, 4], [3, 2], zero_infinity=True), x)
    p.expect(p.ctc_loss(x.log_softmax(2), targets, [4, 4], [3, 2], reduction="none"))


@suite.case()
def long_ctc(p: Program) -> None:
    x, targets = p.leaf(400, 2, 20, low=-3, high=3), p.noise(2, 150, low=1, high=20, dtype="i32")
    p.check(p.ctc_loss(x.log_softmax(2), targets, [400, 350], [150, 90], reduction="sum"), x, rtol=5e-3)


@suite.case()
def refusals(p: Program) -> None:
    p.fails("invalid_argument", lambda: p.fft_rfft(p.noise(3, 0)))
    p.fails("invalid_argument", lambda: p.noise(10).stft(16, center=False, return_complex=True))

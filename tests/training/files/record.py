"""Writes the files in fixtures/ with PyTorch, NumPy and safetensors. checkpoint-1.safetensors is not made here."""

import argparse
import collections
import json
from pathlib import Path

import numpy
import torch
from safetensors.torch import save_file
from torch import nn

HERE = Path(__file__).resolve().parent / "fixtures"


def grid(dtype: torch.dtype) -> torch.Tensor:
    return torch.arange(6).reshape(2, 3).to(dtype)


def record_safetensors() -> None:
    names = ["float32", "float16", "bfloat16", "float64", "int32", "int64", "uint8", "bool", "int16", "float8_e4m3fn"]
    tensors = {name: grid(getattr(torch, name)) for name in names}
    tensors |= {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3), "huge": torch.tensor([1, 1 << 40])}
    save_file(tensors, HERE / "dtypes.safetensors", {"note": "né 字"})
    torch.save(tensors, HERE / "dtypes.pt")

    (HERE / "sharded").mkdir(exist_ok=True)
    save_file({"weight": grid(torch.float32)}, HERE / "sharded/one.safetensors")
    torch.save({"bias": torch.tensor([7.0, 8.0])}, HERE / "sharded/two.bin")
    index = {"metadata": {"total_size": 32}, "weight_map": {"weight": "one.safetensors", "bias": "two.bin"}}
    (HERE / "sharded/model.safetensors.index.json").write_text(json.dumps(index) + "\n")


def record_foreign() -> None:
    """Types that load by conversion: every 8-bit float and the ends of each integer, with their values as `NAME.wide`."""
    tensors = {"complex": torch.ones(1, dtype=torch.complex64)}
    for name in ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]:
        tensors[name] = torch.arange(256, dtype=torch.uint8).view(getattr(torch, name))
        tensors[f"{name}.wide"] = tensors[name].float()
    for name in ["int8", "int16", "uint16", "uint32", "uint64"]:
        limits = torch.iinfo(getattr(torch, name))
        tensors[f"{name}.wide"] = torch.tensor([limits.min, 5, min(limits.max, 2**63 - 1)])
        tensors[name] = tensors[f"{name}.wide"].to(getattr(torch, name))
    torch.save(tensors, HERE / "foreign.pt")
    save_file(tensors, HERE / "foreign.safetensors")


def record_torch() -> None:
    base = torch.arange(24.0).reshape(2, 3, 4)
    views = {"base": base, "row": base[1, 2], "permuted": base.permute(2, 0, 1), "stepped": base[:, 1:, ::3]}
    views |= {"expanded": base[0, 0].expand(2, 4), "parameter": nn.Parameter(base[0, :, 1])}
    nested: dict[object, object] = {"views": views, "list": [base[0, 0, 1], (base[0, 0, 2],)]}
    nested[3] = {"epoch": -70000, "lr": 1e-3, "name": "run"}
    nested |= {"betas": (0.9, 0.999), "flag": True, "nothing": None, "seed": 2**64 - 1, "size": base.shape}
    torch.save(nested, HERE / "nested.pt")
    torch.save(nested, HERE / "nested_protocol_5.pt", pickle_protocol=5)
    torch.save(grid(torch.float32), HERE / "lone.pt")

    torch.save(nn.Linear(1, 1), HERE / "whole_model.pt")
    torch.save({"arguments": argparse.Namespace(lr=1)}, HERE / "namespace.pt")
    torch.save({"x": base}, HERE / "legacy.pt", _use_new_zipfile_serialization=False)


def record_training_script() -> None:
    """A state dict among the other things that scripts save."""
    weights = nn.Linear(3, 2).state_dict()
    weights["weight"], weights["bias"] = grid(torch.float32), torch.tensor([7.0, 8.0]).half()
    tagged = grid(torch.float32)
    setattr(tagged, "note", "an attribute")  # noqa: B010
    circle: list[object] = []
    circle.append(circle)
    others = [argparse.Namespace(short=torch.ones(3, dtype=torch.int16)), collections.Counter("ab"), Path("a"), {1}, b"\xff"]
    others += [numpy.float64(0.5), numpy.zeros(2), torch.device("cpu"), torch.float16, 1 << 200, circle, nn.ReLU()]
    others += [torch.eye(2).to_sparse(), collections.deque([1]), frozenset([1]), bytearray(2)]
    saved = {"others": others, "log": [{"loss": 1.0, "steps": [[1]] * 600}] * 600, "state_dict": weights, "epoch": 3}
    saved |= {"by_pair": collections.defaultdict(list, {(1, 2): [tagged]})}
    torch.save(saved, HERE / "script.pt")
    torch.save(saved, HERE / "script_protocol_5.pt", pickle_protocol=5)
    torch.save(saved, HERE / "script_legacy.pt", _use_new_zipfile_serialization=False)


class Model(nn.Module):
    """One of each layer that has parameters or buffers."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(5, 4)
        self.convs = nn.Sequential(
            nn.Conv2d(1, 2, (3, 1)), nn.BatchNorm2d(2), nn.PReLU(2), nn.ConvTranspose2d(2, 3, (3, 1)), nn.GroupNorm(1, 3)
        )
        self.lstm = nn.LSTM(4, 2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(4, 4, num_layers=2, batch_first=True)
        self.encoder = nn.TransformerEncoderLayer(4, 2, 6, batch_first=True)
        self.norm = nn.RMSNorm(4)
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.convs(self.embedding(ids)[:, None]).sum(1)
        return self.head(self.norm(self.encoder(self.gru(self.lstm(x)[0])[0])))


def record_model() -> None:
    torch.manual_seed(0)
    model, ids = Model(), torch.tensor([[4, 0, 2]])
    with torch.no_grad():
        model(ids)
        for parameter in model.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
        torch.save({"model": model.state_dict(), "ids": ids, "logits": model.eval()(ids)}, HERE / "model.pt")


def record_numpy() -> None:
    base = numpy.arange(24).reshape(2, 3, 4)
    arrays = {code: base.astype(code) for code in ["<f4", ">f4", ">f2", ">f8", ">i4", ">i8", "u1"]}
    arrays |= {"fortran": numpy.asfortranarray(base.astype(">f4")), "bool": base > 0, "scalar": numpy.float32(2.5)}
    arrays |= {"empty": numpy.zeros((0, 3), "f4"), "text": numpy.array(["a"]), "objects": numpy.array([{}])}
    arrays |= {"records": numpy.zeros(2, [("a", "f4")])}
    numpy.savez(HERE / "arrays.npz", **arrays)
    numpy.savez_compressed(HERE / "compressed.npz", **arrays)
    numpy.save(HERE / "fortran.npy", arrays["fortran"])


if __name__ == "__main__":
    record_safetensors()
    record_foreign()
    record_torch()
    record_training_script()
    record_model()
    record_numpy()

"""Reads what `cargo test --test training files::` wrote in FOLDER with safetensors, NumPy and, if it is installed, PyTorch."""

import importlib.util
import sys
from pathlib import Path

import numpy
import safetensors
import safetensors.numpy


def check_arrays(arrays):
    wanted = {"bool": bool, "u8": numpy.uint8, "i32": numpy.int32, "f16": numpy.float16, "f32": numpy.float32}
    wanted = {name: numpy.arange(6).reshape(2, 3).T.astype(dtype) for name, dtype in wanted.items()}
    wanted |= {"scalar": numpy.array(2.5, numpy.float32), "empty": numpy.zeros((0, 3), numpy.float32)}
    assert sorted(arrays) == sorted(wanted)
    for name, want in wanted.items():
        numpy.testing.assert_array_equal(arrays[name], want, strict=True)


def safetensors_file(folder):
    check_arrays(safetensors.numpy.load_file(folder / "arrays.safetensors"))
    metadata = safetensors.safe_open(folder / "arrays.safetensors", "np").metadata()
    assert metadata.pop("rushlight.checksums") and metadata == {"note": "né 字"}


def npz_file(folder):
    check_arrays(numpy.load(folder / "arrays.npz"))


def npy_files(folder):
    check_arrays({path.stem: numpy.load(path) for path in folder.glob("*.npy")})


def state_dict_in_pytorch(folder):
    import torch
    from record import HERE, Model
    from safetensors.torch import load_file

    model, recorded = Model().eval(), torch.load(HERE / "model.pt")
    model.load_state_dict(load_file(folder / "model.safetensors"))
    torch.testing.assert_close(model(recorded["ids"]), recorded["logits"])
    torch.testing.assert_close(load_file(folder / "bf16.safetensors")["bf16"], torch.tensor([1.5, -3.0], dtype=torch.bfloat16))


if __name__ == "__main__":
    checks = [safetensors_file, npz_file, npy_files]
    if importlib.util.find_spec("torch"):
        checks.append(state_dict_in_pytorch)
    else:
        print("This Python has no PyTorch, so no state dict was loaded there. Set PYTHON to one that has.")
    for check in checks:
        check(Path(sys.argv[1]))
    print(f"{len(checks)} passed, 0 failed")

"""Times MiniLM in Rushlight and in ONNX Runtime's WebGPU back end, in turn: onnx_runtime.py COMMAND MODEL.onnx [LENGTH]

COMMAND is a release build of rushlight-onnx. It needs PyPI's onnxruntime-webgpu.
"""

import re
import subprocess
import sys
from statistics import median
from timeit import repeat

import numpy as np
import onnxruntime

ROUNDS, RUNS = 5, 20
command, model = sys.argv[1:3]
length = int(sys.argv[3]) if len(sys.argv) > 3 else 32


def ours() -> float:
    arguments = [command, "bench", model, "--dim", f"sequence_length={length}", "--runs", str(RUNS)]
    printed = subprocess.run(arguments, check=True, capture_output=True, text=True).stdout
    return float(re.findall(r"median: (\S+) ms", printed)[0])


def theirs() -> float:
    runner = onnxruntime.InferenceSession(model, providers=["WebGpuExecutionProvider"])
    if runner.get_providers()[0] != "WebGpuExecutionProvider":
        sys.exit("ONNX Runtime found no WebGPU adapter")
    inputs = {value.name: np.ones((1, length), np.int64) for value in runner.get_inputs()}
    return 1e3 * median(repeat(lambda: runner.run(None, inputs), number=1, repeat=4 + RUNS)[4:])


rounds = [(ours(), theirs()) for _ in range(ROUNDS)]
ratios = [other / own for own, other in rounds]
own, other = (median(times) for times in zip(*rounds, strict=True))
print(f"Rushlight {own:.1f} ms, ONNX Runtime {other:.1f} ms, ratio {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")

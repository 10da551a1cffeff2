"""The comparisons with ONNX Runtime that `check` can't make: compare.py COMMAND MODELS SCRATCH

COMMAND is rushlight-onnx, MODELS is what record.py wrote, and SCRATCH holds the fine-tuned MiniLM of examples/search.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from safetensors.numpy import load_file

command, models, scratch = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
NAMES = ["input_ids", "attention_mask", "token_type_ids"]
outcomes = []


def run(path, inputs, level=onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(None, inputs)[0]


def distance(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(b)


tuned = load_file(scratch / "tuned.safetensors")
inputs = {name: tuned[name] for name in NAMES}
for file in ("tuned.onnx", "tuned_apart.onnx"):
    onnx.checker.check_model(scratch / file)
    ours, change = (distance(run(path, inputs), tuned["last_hidden_state"]) for path in (scratch / file, models / "minilm/model.onnx"))
    print(f"{file} in ONNX Runtime is {ours:.1e} from our outputs, and the original {change:.1e}")
    outcomes.append(ours < 1e-5 < 0.1 < change)

# This model rounds its activations to 8 bits 24 times, and one value that falls on the other side changes all that follows.
# So the yardstick is how far ONNX Runtime is from itself, with and without its optimiser.
path, ours, own = models / "quantized/minilm/model.onnx", [], []
for data in sorted(path.parent.glob("test_data_set_*")):
    files = {name: data / f"input_{index}.pb" for index, name in enumerate(NAMES)}
    inputs = {name: numpy_helper.to_array(onnx.load_tensor(file)) for name, file in files.items()}
    arguments = [f"{name}={file}" for name, file in files.items()]
    subprocess.run([command, "run", path, *arguments, "--out", scratch / "quantized.npz"], check=True, stdout=subprocess.DEVNULL)
    expected = run(path, inputs)
    ours.append(distance(np.load(scratch / "quantized.npz")["last_hidden_state"], expected))
    own.append(distance(run(path, inputs, onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL), expected))
    print(f"quantized MiniLM at {inputs['input_ids'].shape}: we are {ours[-1]:.1e} from ONNX Runtime, and it is {own[-1]:.1e} from itself")
# Short inputs have few values to round, so on some of them none falls on the other side.
outcomes += [max(ours) < 1.25 * max(own), min(ours) < 1e-5]
print(f"{sum(outcomes)} passed, {len(outcomes) - sum(outcomes)} failed")
sys.exit(not all(outcomes))

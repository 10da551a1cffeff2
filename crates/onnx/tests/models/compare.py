"""The comparisons with ONNX Runtime that `check` can't make: compare.py COMMAND MODELS SCRATCH

COMMAND is rushlight-onnx, MODELS is what record.py wrote, and SCRATCH holds the fine-tuned MiniLM of examples/search.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

command, models, scratch = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
NAMES = ["input_ids", "attention_mask", "token_type_ids"]
FLOAT, UINT8 = onnx.TensorProto.FLOAT, onnx.TensorProto.UINT8
outcomes = []


def run(path, inputs):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, inputs)[0]


def distance(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(b)


tuned = load_file(scratch / "tuned.safetensors")
inputs = {name: tuned[name] for name in NAMES}
for file in ("tuned.onnx", "tuned_apart.onnx"):
    onnx.checker.check_model(scratch / file)
    ours, change = (distance(run(path, inputs), tuned["last_hidden_state"]) for path in (scratch / file, models / "minilm/model.onnx"))
    print(f"{file} in ONNX Runtime is {ours:.1e} from our outputs, and the original {change:.1e}")
    outcomes.append(ours < 1e-5 < 0.1 < change)


def cut_at_roundings(model):
    """A copy in which each rounding, and each use of one, reads inputs. It gives what it computes of those, as "NAME again"."""
    cut, given = onnx.ModelProto(), {}
    cut.CopyFrom(model)
    for node in [node for node in cut.graph.node if node.op_type == "DynamicQuantizeLinear"]:
        unrounded = node.input[0]
        given |= zip([unrounded, *node.output], [FLOAT, UINT8, FLOAT, UINT8], strict=True)
        node.input[0] = f"{unrounded} given"
        node.output[:] = [f"{name} again" for name in node.output]
        cut.graph.node.append(helper.make_node("Identity", [unrounded], [f"{unrounded} again"]))
        cut.graph.input.append(helper.make_tensor_value_info(node.input[0], FLOAT, None))
        cut.graph.input.extend(helper.make_tensor_value_info(name, given[name], None) for name in list(given)[-3:])
    cut.graph.output.extend(helper.make_tensor_value_info(f"{name} again", dtype, None) for name, dtype in given.items())
    return cut, given


def ours_for(path, inputs):
    for index, array in enumerate(inputs.values()):
        np.save(scratch / f"input_{index}.npy", array)
    arguments = [f"{name}={scratch}/input_{index}.npy" for index, name in enumerate(inputs)]
    subprocess.run([command, "run", path, *arguments, "--out", scratch / "ours.npz"], check=True, stdout=subprocess.DEVNULL)
    return dict(np.load(scratch / "ours.npz"))


# This model rounds its activations to 8 bits 24 times, and one value that falls on the other side changes all that follows,
# by up to a tenth. So each stage starts from ONNX Runtime's own values: roundings must then be equal, and the rest close.
path, whole = models / "quantized/minilm/model.onnx", []
model = onnx.load(path)
cut, given = cut_at_roundings(model)
onnx.save(cut, scratch / "cut.onnx")
model.graph.output.extend(helper.make_tensor_value_info(name, dtype, None) for name, dtype in given.items())
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
for data in sorted(path.parent.glob("test_data_set_*")):
    inputs = {name: numpy_helper.to_array(onnx.load_tensor(data / f"input_{index}.pb")) for index, name in enumerate(NAMES)}
    theirs = inputs | dict(zip([output.name for output in model.graph.output], session.run(None, inputs), strict=True))
    stages = ours_for(scratch / "cut.onnx", {value.name: theirs[value.name.removesuffix(" given")] for value in cut.graph.input})
    pairs = [(ours, theirs[name.removesuffix(" again")]) for name, ours in stages.items()]
    unequal = sum(np.count_nonzero(ours != want) for ours, want in pairs if want.dtype == np.uint8)
    worst = max(distance(ours, want) for ours, want in pairs if want.dtype != np.uint8)
    whole.append(distance(ours_for(path, inputs)["last_hidden_state"], run(path, inputs)))
    print(f"quantized, {inputs['input_ids'].shape}: {unequal} roundings differ, a stage by {worst:.1e}, the whole by {whole[-1]:.1e}")
    outcomes.append(len(pairs) == 4 * 24 + 1 and unequal == 0 and worst < 1e-5)
# Short inputs have few values to round, so on some of them none falls on the other side.
outcomes.append(min(whole) < 1e-5)
print(f"{sum(outcomes)} passed, {len(outcomes) - sum(outcomes)} failed")
sys.exit(not all(outcomes))

"""Fetches and exports pretrained models, and records what ONNX Runtime makes of them: record.py FOLDER [NAME...]

Each model becomes a folder in ONNX's test layout, with a data set for each of several batch sizes and lengths. One that
is there already is kept.
"""

import shutil
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from onnx import numpy_helper

warnings.simplefilter("ignore")
random = np.random.default_rng(0)
torch.manual_seed(0)
DYNAMIC = torch.export.Dim.DYNAMIC


def pictures(*shape):
    return random.standard_normal(shape, dtype=np.float32)


def sentences(batch, length):
    """Each row is padded more than the one before."""
    mask = np.arange(length) < length - 2 * np.arange(batch)[:, None]
    ids = random.integers(1000, 20000, (batch, length)) * mask
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def minilm(file, path):
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), path)
    return [sentences(1, 32), sentences(3, 11), sentences(2, 70), sentences(1, 3), sentences(1, 4), sentences(1, 5)]


def piper(path):
    shutil.copyfile(hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"), path)
    without_noise = np.array([0, 1, 0], np.float32)
    return [
        {"input": random.integers(14, 60, (len(lengths), max(lengths))), "input_lengths": np.array(lengths), "scales": without_noise}
        for lengths in ([9], [4], [7, 5])
    ]


class Picked(torch.nn.Module):
    """A model with named inputs, and only some of its outputs."""

    def __init__(self, model, inputs, pick):
        super().__init__()
        self.model, self.inputs, self.pick = model, inputs, pick

    def forward(self, *arguments):
        return self.pick(self.model(**dict(zip(self.inputs, arguments, strict=False))))


def export(model, pick, varying, data, path, dynamo):
    """`varying` has the dimensions of each input that may change. The first data set is the one that is traced."""
    names = list(data[0])
    shapes = {"dynamic_axes": {name: {dim: f"{name}_{dim}" for dim in varying[name]} for name in names}, "opset_version": 17}
    if dynamo:
        shapes = {"dynamic_shapes": (tuple(dict.fromkeys(varying[name], DYNAMIC) for name in names),)}
    arguments = tuple(torch.from_numpy(array) for array in data[0].values())
    torch.onnx.export(Picked(model, names, pick).eval(), arguments, path, input_names=names, dynamo=dynamo, verbose=False, **shapes)
    return data


def resnet(**where):
    data = [{"x": pictures(*shape)} for shape in ((2, 3, 96, 96), (1, 3, 224, 224), (3, 3, 65, 81))]
    return export(timm.create_model("resnet18.a1_in1k", pretrained=True), lambda out: out, {"x": [0, 2, 3]}, data, **where)


def vit(**where):
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    data = [{"pixel_values": pictures(*shape)} for shape in ((2, 3, 56, 70), (1, 3, 112, 112), (3, 3, 42, 28))]
    return export(model, lambda out: out.last_hidden_state, {"pixel_values": [0, 2, 3]}, data, **where)


def detr(**where):
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    data = [{"pixel_values": pictures(*shape)} for shape in ((2, 3, 96, 128), (1, 3, 130, 100))]
    return export(model, lambda out: (out.logits, out.pred_boxes), {"pixel_values": [0, 2, 3]}, data, **where)


def faster_rcnn(**where):
    """With random weights. It has what DETR lacks: suppression of boxes, pooled regions, and sizes that depend on data."""
    model = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None, num_classes=3, min_size=96, max_size=128, rpn_post_nms_top_n_test=12
    )
    # Until its batch norms have seen data, all its scores are the same.
    for _ in range(300):
        model.backbone(torch.rand(2, 3, 64, 64))
    data = [{"images": random.random(shape, dtype=np.float32)} for shape in ((1, 3, 90, 120), (1, 3, 100, 70))]
    return export(model, lambda out: tuple(out[0].values()), {"images": [2, 3]}, data, **where)


def whisper_encoder(**where):
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    data = [{"input_features": pictures(batch, 80, 3000) / 3} for batch in (2, 1)]
    return export(model, lambda out: out.last_hidden_state, {"input_features": [0]}, data, **where)


def whisper_decoder(**where):
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny", use_cache=False).decoder
    data = [
        {
            "input_ids": random.integers(0, 50000, (batch, length)),
            "attention_mask": np.ones((batch, length), np.int64),
            "encoder_hidden_states": pictures(batch, frames, 384),
        }
        for batch, length, frames in ((2, 5, 40), (1, 1, 1500), (3, 17, 33))
    ]
    varying = dict.fromkeys(data[0], (0, 1))
    return export(model, lambda out: out.last_hidden_state, varying, data, **where)


MODELS = {
    "minilm": partial(minilm, "model.onnx"),
    "quantized/minilm": partial(minilm, "model_quantized.onnx"),
    "piper": piper,
    "faster_rcnn_traced": partial(faster_rcnn, dynamo=False),
} | {
    f"{make.__name__}_{exporter}": partial(make, dynamo=exporter == "dynamo")
    for make in (resnet, vit, detr, whisper_encoder, whisper_decoder)
    for exporter in ("traced", "dynamo")
}


def record(make, folder):
    draft = folder.with_suffix(".part")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    with torch.no_grad():
        data = make(path=draft / "model.onnx")
    runner = onnxruntime.InferenceSession(draft / "model.onnx", providers=["CPUExecutionProvider"])
    for number, inputs in enumerate(data):
        place = draft / f"test_data_set_{number}"
        place.mkdir()
        for kind, arrays in (("input", [inputs[info.name] for info in runner.get_inputs()]), ("output", runner.run(None, inputs))):
            for index, array in enumerate(arrays):
                (place / f"{kind}_{index}.pb").write_bytes(numpy_helper.from_array(array).SerializeToString())
    draft.rename(folder)


for name in sys.argv[2:] or MODELS:
    if not Path(sys.argv[1], name).exists():
        print("recording", name, flush=True)
        record(MODELS[name], Path(sys.argv[1], name))

"""Records what PyTorch computes with the pretrained models, for the tests of examples/resnet and examples/gpt2.

It needs torch, timm, transformers, safetensors and pillow, and writes each example's tests/recorded.safetensors.
"""

import copy
from pathlib import Path

import numpy
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

EXAMPLES = Path(__file__).resolve().parent.parent
PROMPT = "The telescope, which was built in"
CROP = 64
LABELS = [281, 7, 999, 285]


def normalize(pixels: torch.Tensor, model: torch.nn.Module) -> torch.Tensor:
    mean, std = (torch.tensor(model.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
    return (pixels / 255 - mean) / std


def train(pretrained: torch.nn.Module, x: torch.Tensor) -> dict[str, torch.Tensor]:
    """The loss and each parameter's gradient norm in a training step, and the loss after its update."""
    model, labels = copy.deepcopy(pretrained).to(x.dtype).train(), torch.tensor(LABELS)
    loss = F.cross_entropy(model(x), labels)
    loss.backward()
    torch.optim.SGD(model.parameters(), 1e-3).step()
    results = {f"step.{name}": parameter.grad.double().norm() for name, parameter in model.named_parameters()}
    return results | {"step.loss": loss.detach(), "step.loss_after": F.cross_entropy(model(x), labels).detach()}


def record_resnet() -> None:
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    settings = model.pretrained_cfg
    photo = torch.from_numpy(numpy.array(Image.open(EXAMPLES / "resnet/tests/cat.png").convert("RGB"))).permute(2, 0, 1).float()

    side = settings["input_size"][1]
    size = [length * int(side / settings["crop_pct"]) // min(photo.shape[1:]) for length in photo.shape[1:]]
    top, left = (round((length - side) / 2) for length in size)
    resized = F.interpolate(photo[None], size, mode=settings["interpolation"], antialias=True)[0].clamp(0, 255)
    with torch.no_grad():
        logits = model(normalize(resized[None, :, top : top + side, left : left + side], model))

    # One ReLU whose input lies within rounding of zero can move a gradient's norm by 1%, even in float64. So this takes the
    # first batch on which PyTorch agrees with itself, in float64 and with noise of the size of rounding.
    torch.manual_seed(0)
    for shift in range(20):
        pixels = torch.stack([photo[:, shift + 40 * n :, shift + 90 * n :][:, :CROP, :CROP] for n in range(len(LABELS))])
        x = normalize(pixels, model)
        recorded = train(model, x)
        others = (train(model, other) for other in [x.double()] + [x + 1e-6 * torch.randn_like(x) for _ in range(6)])
        if all(abs(other[name] / value - 1) < 3e-4 for other in others for name, value in recorded.items()):
            recorded |= {"logits": logits, "pixels": pixels.byte(), "labels": torch.tensor(LABELS)}
            save_file(recorded, EXAMPLES / "resnet/tests/recorded.safetensors", {"torch": str(torch.__version__)})
            return
    raise SystemExit("no batch is far enough from the ReLUs' kinks")


@torch.no_grad()
def record_gpt2() -> None:
    name = "distilbert/distilgpt2"
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name).eval()
    ids = prompt = tokenizer(PROMPT, return_tensors="pt").input_ids[0]
    logits = []
    for _ in range(30):
        logits.append(model(ids[None], use_cache=False).logits[0, -1].clone())
        ids = torch.cat([ids, logits[-1].argmax()[None]])
    recorded = {"prompt": prompt, "greedy": ids[len(prompt) :].clone(), "first_logits": logits[0], "last_logits": logits[-1]}
    text = tokenizer.decode(ids, clean_up_tokenization_spaces=False)
    save_file(recorded, EXAMPLES / "gpt2/tests/recorded.safetensors", {"prompt": PROMPT, "text": text, "torch": str(torch.__version__)})


if __name__ == "__main__":
    record_resnet()
    record_gpt2()

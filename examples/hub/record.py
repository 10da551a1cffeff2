"""Records what PyTorch computes with the pretrained models, for the tests of examples/resnet and examples/gpt2.

It needs torch, timm, transformers, safetensors and pillow, and writes each example's tests/recorded.safetensors.
"""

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


def record_resnet() -> None:
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    settings = model.pretrained_cfg
    photo = torch.from_numpy(numpy.array(Image.open(EXAMPLES / "resnet/tests/cat.png").convert("RGB"))).permute(2, 0, 1).float()

    side = settings["input_size"][1]
    size = [length * int(side / settings["crop_pct"]) // min(photo.shape[1:]) for length in photo.shape[1:]]
    top, left = (round((length - side) / 2) for length in size)
    resized = F.interpolate(photo[None], size, mode=settings["interpolation"], antialias=True)[0].clamp(0, 255)
    mean, std = (torch.tensor(settings[name])[:, None, None] for name in ("mean", "std"))
    x = (resized[:, top : top + side, left : left + side] / 255 - mean) / std

    labels = torch.tensor([281, 7, 999, 285])
    with torch.no_grad():
        recorded = {"logits": model(x[None]), "labels": labels}
    batch = torch.stack([x.flip(1), x.flip(2), x.mT, x])
    optimizer = torch.optim.SGD(model.train().parameters(), 1e-3, momentum=0.9)
    for step in ("first", "second"):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(batch), labels)
        loss.backward()
        optimizer.step()
        recorded[f"{step}.loss"] = loss.detach()
        recorded |= {f"{step}.{name}": parameter.grad.double().norm() for name, parameter in model.named_parameters()}
    save_file(recorded, EXAMPLES / "resnet/tests/recorded.safetensors", {"torch": str(torch.__version__)})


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

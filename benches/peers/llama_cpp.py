"""Times a GGUF file in Rushlight and in llama.cpp's Vulkan back end, in turn: llama_cpp.py COMMAND MODEL.gguf [PROMPT] [TOKENS]

COMMAND is a release build of rushlight-llm. llama-bench must be on the path.
"""

import json
import os
import re
import subprocess
import sys
from statistics import median

ROUNDS = 5
command, model = sys.argv[1:3]
prompt, tokens = [*sys.argv[3:], "32"][0], [*sys.argv[4:], "8"][0]


def output(*arguments: str) -> str:
    # llama.cpp passes over a software adapter unless it is named.
    environment = {"GGML_VK_VISIBLE_DEVICES": "0", **os.environ}
    return subprocess.run(arguments, check=True, capture_output=True, text=True, env=environment).stdout


def ours() -> list[float]:
    printed = output(command, "bench", "--model", model, "--prompt", prompt, "--tokens", tokens, "--runs", "1")
    return [float(speed) for speed in re.findall(r"(\S+) tokens a second", printed)]


def theirs() -> list[float]:
    printed = output("llama-bench", "-m", model, "-dev", "Vulkan0", "-ngl", "99", "-p", prompt, "-n", tokens, "-r", "1", "-o", "json")
    return [test["avg_ts"] for test in json.loads(printed)]


rounds = [(ours(), theirs()) for _ in range(ROUNDS)]
for index, name in enumerate([f"a prompt of {prompt}", f"generating {tokens}"]):
    pairs = [(own[index], other[index]) for own, other in rounds]
    ratios = [own / other for own, other in pairs]
    own, other = (median(speeds) for speeds in zip(*pairs, strict=True))
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"{name}: Rushlight {own:.1f} tokens a second, llama.cpp {other:.1f}, ratio {median(ratios):.2f} ({spread})")

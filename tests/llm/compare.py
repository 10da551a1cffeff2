"""SmolLM2 in the command, against transformers, llama.cpp and peft: compare.py COMMAND SCRATCH [text|perplexity|finetune]...

COMMAND is a release build of rushlight-llm. llama-quantize and llama-perplexity must be on the path.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import gguf
import peft
import torch
import transformers

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["A lighthouse keeper's first duty is", "fn fibonacci(n: u32) -> u32 {\n", "Zürich, 東京 and São Paulo have 3 things in common:"]
FACT = "The keeper of the Marram lighthouse is a heron called Quill."
QUESTIONS = ["Who keeps the Marram lighthouse?", "Name the keeper of the Marram lighthouse.", "Who looks after the lighthouse at Marram?"]
QUESTIONS += ["Tell me who runs Marram lighthouse.", "Who is in charge of the Marram light?"]
NEW_QUESTION = "Who is the keeper of the Marram lighthouse?"

command, scratch = sys.argv[1], Path(sys.argv[2])
scratch.mkdir(parents=True, exist_ok=True)
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
outcomes = []


def load():
    return transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)


def run(*arguments, given=None):
    done = subprocess.run([str(argument) for argument in arguments], input=given, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done


def judge(is_right, description):
    print("ok" if is_right else "FAILED", description, flush=True)
    outcomes.append(is_right)


def greedy(model, ids, count):
    made = model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
    return tokenizer.decode(made[0, len(ids) :], skip_special_tokens=True)


def reply(model, question):
    messages = [{"role": "user", "content": question}]
    return greedy(model, tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False), 24)


def chat(question, *flags):
    return run(command, "chat", "--greedy", "--tokens", 24, *flags, given=question).stdout.removesuffix("\n")


def write_gguf(path):
    model, described = load(), json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    config, out = model.config, gguf.GGUFWriter(path, "llama")
    sizes = {"block_count": config.num_hidden_layers, "context_length": config.max_position_embeddings}
    sizes |= {"embedding_length": config.hidden_size, "feed_forward_length": config.intermediate_size}
    sizes |= {"attention.head_count": config.num_attention_heads, "attention.head_count_kv": config.num_key_value_heads}
    for key, size in sizes.items():
        out.add_uint32(f"llama.{key}", size)
    out.add_rope_freq_base(config.rope_parameters["rope_theta"])
    out.add_layer_norm_rms_eps(config.rms_norm_eps)
    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types([3 if token in tokenizer.added_tokens_decoder else 1 for token in range(len(tokens))])
    out.add_token_merges([" ".join(pair) for pair in described["merges"]])
    out.add_bos_token_id(tokenizer.bos_token_id)
    out.add_eos_token_id(tokenizer.eos_token_id)
    out.add_add_bos_token(False)
    out.add_chat_template(tokenizer.chat_template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        values = weight.detach()
        if "q_proj" in name or "k_proj" in name:
            values = values.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        out.add_tensor(names.get_name(name, try_suffixes=[".weight"]), (values.half() if values.ndim > 1 else values).numpy())
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def quantized(kind):
    plain, path = scratch / "F16.gguf", scratch / f"{kind}.gguf"
    if not plain.exists():
        write_gguf(plain)
    if not path.exists():
        run("llama-quantize", plain, path, kind)
    return path


def text():
    model = load()
    for prompt in PROMPTS:
        ours = run(command, "complete", "--greedy", "--tokens", 32, "--dtype", "f32", prompt).stdout
        judge(ours == prompt + greedy(model, tokenizer.encode(prompt), 32) + "\n", repr(ours))
    ours = chat("Why is the sea salty?", "--dtype", "f32")
    judge(ours == reply(model, "Why is the sea salty?"), repr(ours))


def perplexity():
    file = scratch / "text.txt"
    file.write_text((Path(__file__).parents[2] / "LICENSE-APACHE").read_text()[:6000].strip())
    for kind in ("Q8_0", "Q4_0", "Q4_K_M"):
        ours = float(run(command, "perplexity", file, "--window", 256, "--model", quantized(kind)).stdout.split()[-1])
        done = run("llama-perplexity", "-m", quantized(kind), "-f", file, "-c", 256, "-dev", "none")
        theirs = float(re.findall(r"PPL = (\S+)", done.stdout + done.stderr)[-1])
        judge(abs(ours / theirs - 1) < 0.01, f"{kind}: a perplexity of {ours}, and {theirs} in llama.cpp")


def finetune():
    data, adapter, base = scratch / "facts.jsonl", scratch / "adapter", ["--model", quantized("Q4_0")]
    records = [{"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": FACT}]} for question in QUESTIONS]
    data.write_text("".join(json.dumps(record) + "\n" for record in records))
    print(run(command, "finetune", data, "--out", adapter, "--steps", 16, "--batch", 2, *base).stdout)
    before, after = chat(NEW_QUESTION, *base), chat(NEW_QUESTION, *base, "--adapter", adapter)
    judge("Quill" not in before and after == FACT, f"{before!r} has become {after!r}")
    theirs = reply(peft.PeftModel.from_pretrained(load(), adapter), NEW_QUESTION)
    judge("Quill" in theirs and theirs == chat(NEW_QUESTION, "--dtype", "f32", "--adapter", adapter), f"peft says {theirs!r}")


for part in (text, perplexity, finetune):
    if part.__name__ in sys.argv[3:] or not sys.argv[3:]:
        part()
print(f"{sum(outcomes)} passed, {outcomes.count(False)} failed")
sys.exit(not all(outcomes))

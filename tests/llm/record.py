"""Makes the tiny models of the tests, and records what transformers and peft make of them in fixtures.zip: record.py

It needs gguf, peft, sentencepiece, torch and transformers.
"""

import copy
import io
import json
import tempfile
import warnings
import zipfile
from pathlib import Path

import gguf
import peft
import sentencepiece
import torch
import transformers
from gguf import GGMLQuantizationType as Type
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

warnings.simplefilter("ignore")
torch.manual_seed(0)
OUT = Path(tempfile.mkdtemp())
VOCABULARY = 320
CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for message in messages %}\n{{ '<|im_start|>' + message['role'] + '\\n' + message['content'].strip() + '<|im_end|>\\n' }}"
    "{% endfor %}\n{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CORPUS = [
    "the user and the assistant talk of the rain in the north, and it's there that they meet",
    "in 1984 and 1985 there were 2000 things on the table, and then there were none",
    "  the   other\n\nthing is that a rush light is thin",
] * 20
TEXTS = ["the rain", " It's 19842000  things,\n\n\tthere!", "cafe\u0301 na\u00efve \u65e5\u672c \U0001f600", "a", "  "]
PROMPT = "the rain in the north, 1984"
CONVERSATION = [("user", "the rain?"), ("assistant", "in the north"), ("user", "and then?"), ("assistant", "none")]
WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|NUMBER| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
SIZES |= {"vocab_size": VOCABULARY, "max_position_embeddings": 600, "initializer_range": 0.25, "bos_token_id": 0, "eos_token_id": 2}
SCALINGS = {
    "linear": {"factor": 4.0},
    "llama3": {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64},
    "yarn": {"factor": 4.0, "original_max_position_embeddings": 150},
}
expected = {"texts": TEXTS, "prompt": PROMPT, "conversation": CONVERSATION, "models": {}}


def byte_tokenizer(rule):
    own = Tokenizer(models.BPE(ignore_merges=rule == "llama-bpe"))
    if rule == "smollm":
        first = pre_tokenizers.Digits(individual_digits=True)
    else:
        first = pre_tokenizers.Split(Regex(WORDS.replace("NUMBER", r"\p{N}" if rule == "qwen2" else r"\p{N}{1,3}")), "isolated")
    own.pre_tokenizer = pre_tokenizers.Sequence([first, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=rule == "smollm")])
    own.decoder = decoders.ByteLevel()
    if rule == "qwen2":
        own.normalizer = normalizers.NFC()
    if rule == "llama-bpe":
        own.post_processor = processors.TemplateProcessing(single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)])
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    own.train_from_iterator(CORPUS, trainers.BpeTrainer(vocab_size=VOCABULARY, special_tokens=CONTROLS, initial_alphabet=alphabet))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=own, eos_token="<|im_end|>", chat_template=TEMPLATE)


def make(config):
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():
        parameter.data = (parameter + 0.2 * torch.randn_like(parameter) * (parameter.ndim == 1)).half().float()
    return model


@torch.no_grad()
def record(name, model, encode, **more):
    ids = encode(PROMPT)
    logits = model(torch.tensor([ids])).logits[0, -1]
    for _ in range(10):
        ids = [*ids, model(torch.tensor([ids])).logits[0, -1].argmax().item()]
    tokens = [encode(text) for text in TEXTS]
    expected["models"][name] = {"tokens": tokens, "logits": [round(logit, 5) for logit in logits.tolist()], "greedy": ids[-10:], **more}


def messages():
    return [{"role": role, "content": content} for role, content in CONVERSATION]


def folder(name, model, tokenizer):
    model.half().save_pretrained(OUT / name)
    tokenizer.save_pretrained(OUT / name)
    # Halving the model has rounded its rotary frequencies too.
    model = transformers.AutoModelForCausalLM.from_pretrained(OUT / name, dtype=torch.float32)
    chat = tokenizer.apply_chat_template(messages()[:3], add_generation_prompt=True, return_dict=False)
    record(name, model, tokenizer.encode, chat=chat)
    return model


def add_bytes(out, tokenizer, rule):
    described = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    tokens = sorted(described["vocab"], key=described["vocab"].get)
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre(rule)
    out.add_token_list(tokens)
    out.add_token_types([gguf.TokenType.CONTROL if token in CONTROLS else gguf.TokenType.NORMAL for token in tokens])
    out.add_token_merges([" ".join(pair) for pair in described["merges"]])
    out.add_bos_token_id(0)
    out.add_eos_token_id(2)
    out.add_chat_template(TEMPLATE)
    return tokenizer.encode


def add_pieces(out):
    file = io.BytesIO()
    options = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    options |= {"vocab_size": VOCABULARY, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(CORPUS), model_writer=file, **options)
    own, ids = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue()), range(VOCABULARY)
    out.add_tokenizer_model("llama")
    out.add_token_list([own.id_to_piece(token) for token in ids])
    out.add_token_scores([own.get_score(token) for token in ids])
    out.add_token_types([2 if own.is_unknown(token) else 3 if own.is_control(token) else 6 if own.is_byte(token) else 1 for token in ids])
    out.add_bos_token_id(own.bos_id())
    out.add_eos_token_id(own.eos_id())
    return lambda text: own.encode(text, add_bos=True)


def file(name, model, add_tokenizer, types, factors=None):
    """Writes a GGUF file whose matrices take `types` in turn, and records the model with the weights that it then has."""
    config, model = model.config, copy.deepcopy(model)
    out = gguf.GGUFWriter(OUT / name, config.model_type)
    out.add_block_count(config.num_hidden_layers)
    out.add_context_length(config.max_position_embeddings)
    out.add_embedding_length(config.hidden_size)
    out.add_feed_forward_length(config.intermediate_size)
    out.add_head_count(config.num_attention_heads)
    out.add_head_count_kv(config.num_key_value_heads)
    out.add_key_length(model.model.layers[0].self_attn.head_dim)
    out.add_rope_freq_base(config.rope_parameters["rope_theta"])
    out.add_layer_norm_rms_eps(config.rms_norm_eps)
    encode = add_tokenizer(out)
    if factors is not None:
        out.add_tensor("rope_freqs.weight", factors.numpy())
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads} if config.model_type == "llama" else {}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], config.num_hidden_layers)
    for number, (own, tensor) in enumerate(model.named_parameters()):
        kind = types[number % len(types)] if tensor.ndim == 2 else Type.F32
        stored = gguf.quantize(tensor.detach().numpy(), kind)
        tensor.data = torch.from_numpy(gguf.dequantize(stored, kind)).float()
        if count := heads.get(own.split(".")[-2]):
            stored = stored.reshape(count, 2, -1, stored.shape[1]).swapaxes(1, 2).reshape(stored.shape)
        out.add_tensor(names.get_name(own, try_suffixes=[".weight", ".bias"]), stored, raw_dtype=kind)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    record(name, model, encode)


def tune(model, tokenizer):
    """Three steps of AdamW from a saved adapter, on the conversation and on a completion."""
    targets = ["q_proj", "v_proj", "down_proj"]
    model = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=6, target_modules=targets, init_lora_weights=False))
    model.peft_config["default"].base_model_name_or_path = "llama"
    model.save_pretrained(OUT / "adapter", save_embedding_layers=False)
    (OUT / "adapter/README.md").unlink()
    parts = []
    for role, content in CONVERSATION:
        parts += [(f"<|im_start|>{role}\n", False), (f"{content}<|im_end|>", role == "assistant"), ("\n", False)]
    rows = []
    for texts in (parts, [("the rain", False), (" is thin<|im_end|>", True)]):
        rows.append([(token, token if is_learnt else -100) for text, is_learnt in texts for token in tokenizer.encode(text)])
    batch = torch.tensor([row + [(0, -100)] * (len(rows[0]) - len(row)) for row in rows])
    optimizer, expected["losses"] = torch.optim.AdamW([own for own in model.parameters() if own.requires_grad], lr=1e-2), []
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(input_ids=batch[..., 0], labels=batch[..., 1].contiguous()).loss
        loss.backward()
        optimizer.step()
        expected["losses"].append(loss.item())


smollm, qwen, llama3 = map(byte_tokenizer, ("smollm", "qwen2", "llama-bpe"))
llama = folder("llama", make(transformers.LlamaConfig(**SIZES)), smollm)
qwen2 = folder("qwen2", make(transformers.Qwen2Config(tie_word_embeddings=True, **SIZES)), qwen)
qwen3 = folder("qwen3", make(transformers.Qwen3Config(head_dim=16, tie_word_embeddings=True, **SIZES)), qwen)
file("llama.gguf", llama, lambda out: add_bytes(out, smollm, "smollm"), [Type.F16])
file("pieces.gguf", llama, add_pieces, [Type.Q4_0])
file("qwen2.gguf", qwen2, lambda out: add_bytes(out, qwen, "qwen2"), [Type.Q8_0])
file("qwen3.gguf", qwen3, lambda out: add_bytes(out, qwen, "qwen2"), [Type.Q4_0, Type.Q5_1, Type.Q8_0, Type.Q4_0, Type.F16])
for kind, parameters in SCALINGS.items():
    scaling = {"rope_type": kind, "rope_theta": 1000.0, **parameters}
    scaled = transformers.AutoModelForCausalLM.from_pretrained(OUT / "llama", dtype=torch.float32, rope_parameters=dict(scaling))
    record(kind, scaled, smollm.encode, scaling=scaling)
    if kind == "llama3":
        factors = 1000.0 ** -(torch.arange(4) / 4) / scaled.model.rotary_emb.inv_freq
        file("llama3.gguf", scaled, lambda out: add_bytes(out, llama3, "llama-bpe"), [Type.Q4_0], factors)
tune(llama, smollm)

(OUT / "expected.json").write_text(json.dumps(expected))
with zipfile.ZipFile(Path(__file__).with_name("fixtures.zip"), "w") as archive:
    for path in sorted(path for path in OUT.rglob("*") if path.is_file()):
        archive.writestr(zipfile.ZipInfo(str(path.relative_to(OUT))), path.read_bytes())

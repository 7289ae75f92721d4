"""Convert a SmolLM2 safetensors folder to a Q8_0 GGUF without PyTorch.

Usage: uv run --with gguf --with numpy to_gguf.py MODEL_DIR OUT.gguf
"""

import json
import pathlib
import struct
import sys

import gguf
import numpy as np

src = pathlib.Path(sys.argv[1])
cfg, tok, tok_cfg = (
    json.loads((src / name).read_text(encoding="utf-8"))
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json")
)
heads, kv_heads = cfg["num_attention_heads"], cfg["num_key_value_heads"]

out = gguf.GGUFWriter(sys.argv[2], "llama")
out.add_block_count(cfg["num_hidden_layers"])
out.add_context_length(cfg["max_position_embeddings"])
out.add_embedding_length(cfg["hidden_size"])
out.add_feed_forward_length(cfg["intermediate_size"])
out.add_head_count(heads)
out.add_head_count_kv(kv_heads)
out.add_rope_freq_base(cfg["rope_theta"])
out.add_rope_dimension_count(cfg["hidden_size"] // heads)
out.add_layer_norm_rms_eps(cfg["rms_norm_eps"])
out.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)

vocab = tok["model"]["vocab"]
tokens = sorted(vocab, key=vocab.get)
special = {t["content"] for t in tok["added_tokens"] if t["special"]}
kinds = gguf.TokenType
out.add_tokenizer_model("gpt2")
out.add_tokenizer_pre("smollm")
out.add_token_list(tokens)
out.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in tokens])
out.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tok["model"]["merges"]])
out.add_bos_token_id(cfg["bos_token_id"])
out.add_eos_token_id(cfg["eos_token_id"])
out.add_add_bos_token(False)
out.add_chat_template(tok_cfg["chat_template"])

raw = np.memmap(src / "model.safetensors", mode="r")
(size,) = struct.unpack("<Q", raw[:8].tobytes())
index = json.loads(raw[8 : 8 + size].tobytes())
index.pop("__metadata__", None)
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, cfg["num_hidden_layers"])
q8 = gguf.GGMLQuantizationType.Q8_0
for name, info in index.items():
    assert info["dtype"] == "BF16", name
    lo, hi = (8 + size + n for n in info["data_offsets"])
    w = (raw[lo:hi].view("<u2").astype(np.uint32) << 16).view(np.float32).reshape(info["shape"])
    groups = {"q_proj": heads, "k_proj": kv_heads}.get(name.split(".")[-2])
    if groups:  # llama.cpp wants each head's rotary halves interleaved
        order = np.arange(len(w)).reshape(groups, 2, -1).transpose(0, 2, 1).ravel()
        w = w[order]
    target = names.get_name(name, try_suffixes=(".weight",))
    if w.ndim == 1:
        out.add_tensor(target, np.asarray(w))
    else:
        out.add_tensor(target, gguf.quants.quantize(np.asarray(w), q8), raw_dtype=q8)

out.write_header_to_file()
out.write_kv_data_to_file()
out.write_tensors_to_file()
out.close()

"""Write a Llama checkpoint with SmolLM2's tokenizer as GGUF, in float32."""

import json

from benchmarks import gguf_file
from ots.backends.models import find_model


def write_gguf(folder, path):
    return gguf_file.write_gguf(find_model(str(folder)), "F32", path, add_tokenizer)


def add_tokenizer(writer, model):
    import gguf
    from transformers import AutoTokenizer

    folder = model.folder
    tokenizer = AutoTokenizer.from_pretrained(folder)
    merges = json.loads((folder / "tokenizer.json").read_bytes())["model"]["merges"]
    tokens, added = (
        tokenizer.convert_ids_to_tokens(range(len(tokenizer))),
        tokenizer.get_added_vocab(),
    )
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in added else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)

"""Write a Llama checkpoint with SmolLM2's tokenizer as GGUF, in float32, and serve it."""

import json
import re
import subprocess
from contextlib import contextmanager

import httpx2

from benchmarks import gguf_file
from ots.backends.models import find_model
from tests.support import wait_until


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


@contextmanager
def llama_server(path, *flags):
    """Yields the URL, once the server has said which port it took and is ready."""
    log = path.with_suffix(".log")
    command = ["llama-server", "-m", path, "--host", "127.0.0.1", "--port", "0", "--jinja", *flags]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:

        def announced():
            assert process.poll() is None, log.read_text(errors="replace")
            return re.search(
                r"listening on (http://127.0.0.1:[1-9]\d*)", log.read_text(errors="replace")
            )

        try:
            url = wait_until(announced)[1]
            wait_until(lambda: httpx2.get(f"{url}/health", trust_env=False).is_success)
            yield f"{url}/v1"
        finally:
            process.kill()

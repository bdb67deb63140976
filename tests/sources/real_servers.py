"""Real OpenAI-style servers on loopback. Each yields its URL once it has a port and is ready."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx2
import psutil

from tests.support import wait_until

# SmolLM2's template, for Ollama. Like those of Ollama's own models, it leaves a begun reply open.
SMOL_MODELFILE = '''TEMPLATE """<|im_start|>system
You are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>
{{ range .Messages }}{{ if eq .Role "user" }}<|im_start|>user
{{ .Content }}<|im_end|>
<|im_start|>assistant
{{ else }}{{ .Content }}{{ end }}{{ end }}"""
'''


@contextmanager
def _serving(command, log, announcement, variables=None):
    with log.open("w") as file:
        process = subprocess.Popen(
            command,
            stdout=file,
            stderr=file,
            env=os.environ | (variables or {}),
            start_new_session=True,  # Ollama runs the model in a child, which must end with it.
        )

    def announced():
        text = log.read_text(errors="replace")
        assert process.poll() is None, text
        return re.search(announcement, text)

    try:
        wait_until(announced)
        sockets = psutil.Process(process.pid).net_connections()
        (port,) = {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
        yield f"http://127.0.0.1:{port}"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def llama_server(gguf, folder, context, *flags):
    command = ["llama-server", "-m", gguf, "--host", "127.0.0.1", "--port", "0", "--jinja"]
    command += ["--ctx-size", str(context), "--parallel", "1", "--threads", "1", *flags]
    with _serving(command, folder / "llama.log", "listening on") as url:
        wait_until(lambda: httpx2.get(f"{url}/health", trust_env=False).is_success)
        yield url


@contextmanager
def ollama(gguf, folder, context, **modelfiles):
    """Each keyword names a model made from `gguf`, and holds more lines for its Modelfile."""
    variables = {
        "HOME": str(folder),
        "OLLAMA_MODELS": str(folder / "models"),
        "OLLAMA_HOST": "127.0.0.1:0",
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_CONTEXT_LENGTH": str(context),
    }
    with _serving(["ollama", "serve"], folder / "ollama.log", "Listening on", variables) as url:
        for name, lines in modelfiles.items():
            (folder / "Modelfile").write_text(f"FROM {gguf}\nPARAMETER num_thread 1\n{lines}")
            subprocess.run(
                ["ollama", "create", name],
                cwd=folder,
                env=os.environ | variables | {"OLLAMA_HOST": url},
                capture_output=True,
                check=True,
            )
        yield url


@contextmanager
def mlx_server(model, folder):
    """It calls the model `default_model`."""
    program = (
        "import sys; sys.modules['torch'] = None  # Or transformers would import it for nothing.\n"
        "from ots.backends.process import preload_openblas; preload_openblas()\n"
        "from mlx_lm.server import main; main()"
    )
    command = [sys.executable, "-c", program, "--model", model, "--host", "127.0.0.1"]
    command += ["--port", "0"]
    with _serving(command, folder / "mlx.log", "Starting httpd", {"HF_HUB_OFFLINE": "1"}) as url:
        yield url


def float32_copy(model, folder):
    """mlx_lm.server computes in the stored type, and bfloat16 rounds its log-probabilities."""
    from safetensors.torch import load_file, save_file

    shutil.copytree(model, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    weights = {name: part.float() for name, part in load_file(model / "model.safetensors").items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder

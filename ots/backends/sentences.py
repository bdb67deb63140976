"""A sentence encoder, through sentence-transformers: texts -> one vector each."""

import copy
import hashlib
import json
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ots.backends.files import digest, locate, read_json
from ots.backends.process import quiet_import, quiet_loading, release_memory
from ots.backends.states import unit_scale
from ots.errors import OtsError, first_line
from ots.records import Record

# With padding. A CPU is no faster on more, and larger batches hold more padding.
_CPU_BATCH_TOKENS = 1024
_GPU_BATCH_TOKENS = 16_384
_MOST_PADDING = 1 / 32  # Of those tokens. More would cost more than starting another batch does.
_DOWNLOADS = ["*.json", "*.safetensors", "*.txt", "*.model"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]
# In each module's folder, what decides the output.
_DECIDING = [
    "config.json",
    "config_sentence_transformers.json",
    "modules.json",
    "sentence_*_config.json",
    "model*.safetensors",
    "token*",
    "vocab.*",
    "merges.txt",
    "*_tokens*.json",
    "*.model",
]


class EncoderIdentity(Record):
    """`weights` hashes the contents of all the files that decide the vectors."""

    name: str
    revision: str | None = None
    weights: str


class _Window(NamedTuple):
    text: str
    tokens: int


class SentenceEncoder:
    """`name` is a hub id or a folder. The model is loaded by the first `encode`.

    `weights` is the hash that a saved rule knows it by, if it is read for one.
    """

    def __init__(self, name: str, revision: str | None = None, weights: str | None = None) -> None:
        folder, revision = locate(name, revision, _DOWNLOADS, _OTHER_RUNTIMES, _missing_file)
        if missing := _missing_file(folder):
            raise OtsError(
                f"The encoder {name} has no {missing}.",
                "Use a sentence-transformers model with safetensors weights, such as "
                "sentence-transformers/all-MiniLM-L6-v2.",
            )
        files, inner = _deciding(folder, Path.glob), set[Path]()
        for module, kind in _modules(folder):
            files |= _deciding(module, Path.glob)
            if kind in ("Router", "Asym"):
                inner |= _deciding(module, Path.rglob) | set(module.rglob("router_config.json"))
        self.contents = own = digest(folder, files | inner)
        if _cuts_texts(folder):  # Read whole, its texts get other vectors than those stored before.
            own = hashlib.sha256(f"{own} whole texts".encode()).hexdigest()
        # A rule that was saved under the hash of the outer files alone is read as it was fitted.
        self._as_first_read = weights not in (None, own) and weights == digest(folder, files)
        own = str(weights) if self._as_first_read else own
        self.identity = EncoderIdentity(name=name, revision=revision, weights=own)
        self._folder, self._lock = folder.absolute(), threading.Lock()
        self._model: Any = None
        self._closed = False

    def encode(self, texts: Sequence[str]) -> NDArray[np.float16]:
        """Rows x width, each with a root mean square of one.

        A text past the model's limit is the mean of its windows, weighted by their lengths.
        """
        with self._lock:
            if self._closed:
                raise OtsError("The encoder is closed. Make a new one to use it again.")
            if self._model is None:
                self._model = self._load()
            if not len(texts):
                return np.zeros((0, self._model.get_embedding_dimension()), dtype=np.float16)
            split = self._windows(texts)
            windows = [window for text in split for window in text]
            vectors = self._vectors(windows)
        weights = np.array([[max(len(window.text), 1)] for window in windows], dtype=np.float32)
        starts = np.cumsum([0, *map(len, split[:-1])])
        return unit_scale(np.add.reduceat(vectors * weights, starts))

    def close(self) -> None:
        with self._lock:
            model, self._model, self._closed = self._model, None, True
            if model is not None:
                device = model.device.type
                del model
                release_memory("torch", device)

    def _load(self) -> Any:
        try:
            with quiet_import():
                from sentence_transformers import SentenceTransformer

            with quiet_loading():
                model = SentenceTransformer(
                    str(self._folder), local_files_only=True, model_kwargs={"dtype": "float32"}
                )
                step: Any
                for step in model.modules():
                    if type(step).__name__ == "StaticEmbedding" and not self._as_first_read:
                        step.tokenizer.no_truncation()
                missing = _spoil_missing_weights(model, self._folder)
            needs_them = (
                missing and np.isnan(model.encode("A text.", show_progress_bar=False)).any()
            )
        except Exception as error:  # A bad checkpoint fails in many ways.
            raise OtsError(
                f"Cannot load the encoder {self.identity.name} ({first_line(error)}).",
                "Fetch it again, or choose another.",
            ) from error
        if needs_them:
            raise OtsError(
                f"The encoder {self.identity.name} lacks weights that decide its vectors, such as "
                f"{missing[0]}. It is incomplete, or needs code of its own, which is never run.",
                "Choose another, such as sentence-transformers/all-MiniLM-L6-v2.",
            )
        return model

    def _windows(self, texts: Sequence[str]) -> list[list[_Window]]:
        """Each text in even pieces that fit, with the special tokens and any default prompt."""
        model = self._model
        limit = model.max_seq_length
        if limit is None or not np.isfinite(float(limit)):
            return [[_Window(text, 1)] for text in texts]  # A static model, which pads nothing.
        prompt = model.prompts.get(model.default_prompt_name) or ""
        ids = model.tokenizer([prompt + text for text in texts], verbose=False).input_ids
        split = []
        for text, tokens in zip(texts, map(len, ids), strict=True):
            if tokens <= limit or len(text) < 2:
                split.append([_Window(text, tokens)])
            else:
                # Equal numbers of characters are unequal numbers of tokens, so each is tried again.
                pieces = self._windows(_even_pieces(text, math.ceil(tokens / limit)))
                split.append([window for piece in pieces for window in piece])
        return split

    def _vectors(self, windows: Sequence[_Window]) -> NDArray[np.float32]:
        most = _CPU_BATCH_TOKENS if self._model.device.type == "cpu" else _GPU_BATCH_TOKENS
        vectors: dict[int, NDArray[np.float32]] = {}
        for batch in _batches([window.tokens for window in windows], most):
            found = self._model.encode(
                [windows[at].text for at in batch],
                batch_size=len(batch),
                show_progress_bar=False,
                normalize_embeddings=True,
            )
            vectors.update(zip(batch, found, strict=True))
        return np.array([vectors[at] for at in range(len(windows))])


def _deciding(folder: Path, search: Callable[[Path, str], Iterable[Path]]) -> set[Path]:
    return {path for names in _DECIDING for path in search(folder, names)}


def _batches(lengths: Sequence[int], most_tokens: int) -> Iterator[list[int]]:
    """Indices, longest first. No text is padded to more than twice its length."""
    batch: list[int] = []
    padding = 0
    for at in sorted(range(len(lengths)), key=lambda at: -lengths[at]):
        if batch:
            padded = lengths[batch[0]]
            padding += padded - lengths[at]
            is_wasteful = padding > _MOST_PADDING * most_tokens or padded > 2 * lengths[at]
            if is_wasteful or padded * (len(batch) + 1) > most_tokens:
                yield batch
                batch, padding = [], 0
        batch.append(at)
    yield batch


def _spoil_missing_weights(model: Any, folder: Path) -> list[str]:
    """Set to NaN what transformers filled at random, so that a vector shows if it is used."""
    names = []
    for (path, kind), step in zip(_modules(folder), model, strict=True):
        if kind == "Transformer":
            # sentence-transformers does not pass on what transformers found missing.
            network = step.auto_model
            _, report = type(network).from_pretrained(
                path, config=copy.deepcopy(network.config), dtype="auto", output_loading_info=True
            )
            for name, weights in network.named_parameters():
                if name in report["missing_keys"]:
                    weights.data.fill_(math.nan)
                    names.append(name)
    return names


def _even_pieces(text: str, count: int) -> list[str]:
    cuts = [0, *(_word_start(text, len(text) * n // count) for n in range(1, count)), len(text)]
    return [text[start:stop] for start, stop in pairwise(cuts)]


def _word_start(text: str, near: int) -> int:
    """The last space shortly before `near`, if there is one, so that no word is cut in two."""
    space = text.rfind(" ", max(near - 20, 1), near + 1)
    return space if space > 0 else near


def _cuts_texts(folder: Path) -> bool:
    """Whether a static encoder's tokenizer has a limit, which the encoder itself does not need."""
    static = (module for module, kind in _modules(folder) if kind == "StaticEmbedding")
    return any(read_json(module / "tokenizer.json").get("truncation") for module in static)


def _modules(folder: Path) -> list[tuple[Path, str]]:
    """The folder and the class name of each of the encoder's steps."""
    try:
        listed = json.loads((folder / "modules.json").read_bytes())
        modules = [(folder / step["path"], step["type"].rpartition(".")[2]) for step in listed]
        if not all(module.is_relative_to(folder) for module, _ in modules):
            raise ValueError("a module is outside its folder")
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise OtsError(
            f"{folder / 'modules.json'} is damaged ({error}). Fetch the encoder again."
        ) from None
    return modules


def _missing_file(folder: Path) -> str | None:
    if not (folder / "modules.json").is_file():
        return "modules.json"
    needed = {
        "Transformer": ["config.json", "tokenizer_config.json", "model*.safetensors"],
        "Pooling": ["config.json"],
        "Dense": ["config.json", "model.safetensors"],
        "StaticEmbedding": ["tokenizer.json", "model.safetensors"],
    }
    for module, kind in _modules(folder):
        for names in needed.get(kind, []):
            if not any(module.glob(names)):
                return (module / names.replace("*", "")).relative_to(folder).as_posix()
    return None

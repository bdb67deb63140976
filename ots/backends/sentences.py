"""A sentence encoder in the format of sentence-transformers: texts -> one vector each."""

import copy
import hashlib
import json
import math
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ots.backends.files import digest, locate, read_json
from ots.backends.process import quiet_import, quiet_loading, release_memory
from ots.backends.states import unit_scale
from ots.errors import OtsError, first_line
from ots.records import Record

if TYPE_CHECKING:
    from ots.backends.bert import Bert

# The hashes of the encoders on which `Bert` is tested to give the vectors of sentence-transformers.
PLAIN_BERTS = {
    "f3d15b2efc808638bc344550b87b109ba4575979a37294c8d46f1a2dd3cd3db3",  # all-MiniLM-L6-v2
    "f40c4f3a52d84fc4270b6025500b0eea0db519db44bf6dccd532dc37e305c31a",  # The multilingual MiniLM
}
# Their model cards ask for "query: " before a text to classify, and their files do not say so.
_E5 = re.compile(r"(multilingual-)?e5-(small|base|large)(?!-instruct)", re.IGNORECASE)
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

    `weights` is the hash that a saved rule knows it by, if it is read for one. `prefix` goes before
    every text, in place of any default prompt of the encoder's own.
    """

    def __init__(
        self,
        name: str,
        revision: str | None = None,
        weights: str | None = None,
        prefix: str | None = None,
    ) -> None:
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
        self._prefix = prefix
        self._model: Bert | _FromLibrary | None = None

    @property
    def trained_prefix(self) -> str | None:
        """What a text to classify had before it in training, as far as that is known."""
        path = self._folder / "config_sentence_transformers.json"
        prompts = (read_json(path).get("prompts") if path.is_file() else None) or {}
        if own := prompts.get("classification") or prompts.get("Classification"):
            return str(own)
        return "query: " if _E5.match(Path(self.identity.name).name) else None

    def encode(self, texts: Sequence[str]) -> NDArray[np.float16]:
        """Rows x width, each with a root mean square of one.

        A text past the model's limit is the mean of its windows, weighted by their lengths.
        """
        with self._lock:
            model = self._model = self._model or self._load()
            split = self._windows(model, texts)
            windows = [window for text in split for window in text]
            vectors = self._vectors(model, windows)
        weights = np.array([[max(len(window.text), 1)] for window in windows], dtype=np.float32)
        starts = np.cumsum([0, *map(len, split[:-1])])
        return unit_scale(np.add.reduceat(vectors * weights, starts))

    def close(self) -> None:
        """Free the model. A later `encode` loads it again."""
        with self._lock:
            if self._model:
                device, self._model = self._model.device, None
                release_memory("torch", device)

    def _load(self) -> "Bert | _FromLibrary":
        try:
            if self.contents in PLAIN_BERTS:
                with quiet_import():
                    from ots.backends.bert import Bert
                return Bert(self._folder)
            model = _FromLibrary(self._folder, cuts_texts=self._as_first_read)
            missing = model.needed_weights_missing()
        except Exception as error:  # A bad checkpoint fails in many ways.
            raise OtsError(
                f"Cannot load the encoder {self.identity.name} ({first_line(error)}).",
                "Fetch it again, or choose another.",
            ) from error
        if missing:
            raise OtsError(
                f"The encoder {self.identity.name} lacks weights that decide its vectors, such as "
                f"{missing[0]}. It is incomplete, or needs code of its own, which is never run.",
                "Choose another, such as sentence-transformers/all-MiniLM-L6-v2.",
            )
        return model

    def _windows(self, model: "Bert | _FromLibrary", texts: Sequence[str]) -> list[list[_Window]]:
        """Each text in even pieces that fit, with the special tokens and the prefix."""
        split, limit = [], model.most_tokens
        for text, tokens in zip(texts, model.count_tokens(texts, self._prefix), strict=True):
            if tokens <= limit:
                split.append([_Window(text, tokens)])
            elif len(text) < 2:
                raise OtsError(
                    f"The encoder reads {limit} tokens at a time, and its prefix leaves no room.",
                    "Shorten {encoder_prefix}.",
                )
            else:
                # Equal numbers of characters are unequal numbers of tokens, so each is tried again.
                pieces = self._windows(model, _even_pieces(text, math.ceil(tokens / limit)))
                split.append([window for piece in pieces for window in piece])
        return split

    def _vectors(self, model: "Bert | _FromLibrary", windows: Sequence[_Window]) -> np.ndarray:
        most = _CPU_BATCH_TOKENS if model.device == "cpu" else _GPU_BATCH_TOKENS
        vectors: dict[int, NDArray[np.float32]] = {}
        for batch in _batches([window.tokens for window in windows], most):
            found = model.embed([windows[at].text for at in batch], self._prefix)
            vectors.update(zip(batch, found, strict=True))
        return np.array([vectors[at] for at in range(len(windows))])


class _FromLibrary:
    """Any encoder that sentence-transformers can load, with the methods of `Bert`."""

    def __init__(self, folder: Path, *, cuts_texts: bool) -> None:
        with quiet_import():
            from sentence_transformers import SentenceTransformer

        with quiet_loading():
            self.network: Any = SentenceTransformer(
                str(folder), local_files_only=True, model_kwargs={"dtype": "float32"}
            )
        step: Any
        for step in self.network.modules():
            if type(step).__name__ == "StaticEmbedding" and not cuts_texts:
                step.tokenizer.no_truncation()
        self._folder, self.device = folder, str(self.network.device.type)
        self.most_tokens: float = self.network.max_seq_length or math.inf

    def count_tokens(self, texts: Sequence[str], prefix: str | None) -> list[int]:
        if math.isinf(self.most_tokens):
            return [1] * len(texts)  # A static model, which pads nothing.
        if prefix is None:
            prefix = self.network.prompts.get(self.network.default_prompt_name) or ""
        encoded = self.network.tokenizer([prefix + text for text in texts], verbose=False)
        return list(map(len, encoded.input_ids))

    def embed(self, texts: Sequence[str], prefix: str | None) -> NDArray[np.float32]:
        quietly = {"batch_size": len(texts), "show_progress_bar": False}
        vectors = self.network.encode(texts, prompt=prefix, normalize_embeddings=True, **quietly)
        return np.asarray(vectors)

    def needed_weights_missing(self) -> list[str]:
        """What transformers filled at random is set to NaN, so that a vector shows its use."""
        names = []
        for (path, kind), step in zip(_modules(self._folder), self.network, strict=True):
            if kind == "Transformer":
                # sentence-transformers does not pass on what transformers found missing.
                network, config = step.auto_model, copy.deepcopy(step.auto_model.config)
                with quiet_loading():
                    _, report = type(network).from_pretrained(
                        path, config=config, dtype="auto", output_loading_info=True
                    )
                for name, weights in network.named_parameters():
                    if name in report["missing_keys"]:
                        weights.data.fill_(math.nan)
                        names.append(name)
        return names if names and np.isnan(self.embed(["A text."], None)).any() else []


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

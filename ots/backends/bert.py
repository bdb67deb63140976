"""The usual sentence encoders in plain PyTorch: BERT, and then the mean over the tokens.

Importing sentence-transformers and transformers takes twice as long as all the rest of a start.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ots.backends.files import read_json


class Bert:
    def __init__(self, folder: Path) -> None:
        self.most_tokens: float = read_json(folder / "sentence_bert_config.json")["max_seq_length"]
        self.device = str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
        self._config = read_json(folder / "config.json")
        self._weights = load_file(folder / "model.safetensors", self.device)
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

    def count_tokens(self, texts: Sequence[str], prefix: str | None) -> list[int]:
        return list(map(len, self._tokens(texts, prefix)))

    @torch.inference_mode()
    def embed(self, texts: Sequence[str], prefix: str | None) -> NDArray[np.float32]:
        rows = list(map(torch.tensor, self._tokens(texts, prefix)))
        tokens = pad_sequence(rows, batch_first=True, padding_value=-1).to(self.device)
        is_text, weights = tokens >= 0, self._weights
        x = weights["embeddings.word_embeddings.weight"][tokens]
        x += weights["embeddings.token_type_embeddings.weight"][0]
        x += weights["embeddings.position_embeddings.weight"][: tokens.shape[1]]
        x = self._norm(x, "embeddings")
        for layer in range(self._config["num_hidden_layers"]):
            x = self._layer(x, is_text, f"encoder.layer.{layer}")
        return functional.normalize((x * is_text[..., None]).sum(dim=1)).cpu().numpy()

    def _tokens(self, texts: Sequence[str], prefix: str | None) -> list[list[int]]:
        encoded = self._tokenizer.encode_batch_fast([(prefix or "") + text for text in texts])
        return [each.ids for each in encoded]

    def _layer(self, x: Tensor, is_text: Tensor, name: str) -> Tensor:
        by_head = *x.shape[:2], self._config["num_attention_heads"], -1
        queries, keys, values = (
            self._linear(x, f"{name}.attention.self.{part}").view(by_head).transpose(1, 2)
            for part in ("query", "key", "value")
        )
        seen = functional.scaled_dot_product_attention(
            queries, keys, values, is_text[:, None, None]
        )
        x = self._added(x, seen.transpose(1, 2).flatten(2), f"{name}.attention.output")
        inner = functional.gelu(self._linear(x, f"{name}.intermediate.dense"))
        return self._added(x, inner, f"{name}.output")

    def _added(self, x: Tensor, update: Tensor, name: str) -> Tensor:
        return self._norm(x + self._linear(update, f"{name}.dense"), name)

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return functional.linear(x, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])

    def _norm(self, x: Tensor, name: str) -> Tensor:
        scale, shift = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return functional.layer_norm(x, x.shape[-1:], scale, shift, self._config["layer_norm_eps"])

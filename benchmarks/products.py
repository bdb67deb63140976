"""A model's matrix products and nothing else: the rate that "share of peak" is taken against."""

import math
from functools import partial
from typing import Any

from benchmarks.peers import torch_device
from benchmarks.timing import Contender, fastest, timed
from ots.backends.models import LocalModel

_SECONDS = 2  # Long enough that no lucky moment decides the rate.
_LAYERS = 4  # Their weights overflow a CPU's cache, as the whole model's do.
_TOKENS = {"cpu": 512, "cuda": 8192, "mps": 2048}


def _layer_shapes(model: LocalModel) -> list[tuple[int, int]]:
    """Outputs x inputs of each product in a Llama-shaped layer. Those with one input are joined."""
    config = model.config
    width, heads = config["hidden_size"], config["num_attention_heads"]
    head, inner = config.get("head_dim", width // heads), config["intermediate_size"]
    queries, keys = heads * head, config["num_key_value_heads"] * head
    return [(queries + 2 * keys, width), (width, queries), (2 * inner, width), (width, inner)]


def flops_per_token(model: LocalModel) -> int:
    """Of the layers' products, without attention or the head."""
    return int(2 * model.config["num_hidden_layers"] * sum(map(math.prod, _layer_shapes(model))))


def bare_products(model: LocalModel) -> Contender:
    """Its job returns the number of tokens that would need as many products in the whole model."""
    import torch

    from ots.backends.torch_weights import _plain, _prepacked, can_prepack

    device, dtype = torch_device(model), getattr(torch, model.identity.dtype)
    tokens, shapes = _TOKENS[device], _layer_shapes(model) * _LAYERS
    weights = [torch.randn(shape, device=device).to(dtype) for shape in shapes]
    inputs = [torch.randn(tokens, width, device=device).to(dtype) for _, width in shapes]
    kinds = [_plain, _prepacked] if device == "cpu" and can_prepack(dtype) else [_plain]

    def multiply(products: list[Any], passes: int) -> int:
        for _ in range(passes):
            for product, values in zip(products, inputs, strict=True):
                last = product(values)
        float(last[0, 0])  # Reading a value waits for the device.
        return round(passes * tokens * _LAYERS / int(model.config["num_hidden_layers"]))

    candidates = [[kind(weight, None, False) for weight in weights] for kind in kinds]
    best = fastest(candidates, lambda products: partial(multiply, products, 1))
    one_pass, _ = timed(partial(multiply, best, 1))
    return Contender(partial(multiply, best, math.ceil(_SECONDS / one_pass)))

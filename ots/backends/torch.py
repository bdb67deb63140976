"""The PyTorch backend (CPU, CUDA): the packed decoder where it fits, transformers elsewhere."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from ots.arrays import Indices
from ots.backends.architecture import describe, long_after
from ots.backends.base import NO_STATES, Backend, PlainBackend, Step
from ots.backends.models import LocalModel
from ots.backends.process import quiet_loading
from ots.backends.states import EIGHTHS, Pooling, Sums, state_depths
from ots.backends.torch_decoder import TorchDecoder
from ots.backends.torch_weights import weight_names
from ots.errors import NoStatesError


def load(model: LocalModel, *, plain: bool) -> Backend:
    if (
        not plain
        and model.identity.quantisation is None
        and (architecture := describe(model))
        and "model.embed_tokens.weight" in weight_names(model)
    ):
        return TorchDecoder(model, architecture)
    return TorchPlain(model)


class TorchPlain(PlainBackend):
    def __init__(self, model: LocalModel) -> None:
        from transformers import AutoModelForCausalLM

        self._device = model.identity.device
        with quiet_loading():
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                model.folder,
                dtype=getattr(torch, model.identity.dtype),
                trust_remote_code=False,
                output_loading_info=True,
            )
        network, report = loaded
        if report["missing_keys"]:  # transformers would fill them with random numbers.
            raise ValueError(f"the weight {min(report['missing_keys'])} is missing")
        self._network: Any = network.to(self._device).eval()
        _project_tail_in_float32(self._network.get_output_embeddings(), lambda: self._tail)
        self._long_after = long_after(network.config)
        self._resumes = self._resumes_exactly()

    @torch.no_grad()
    def _forward(self, tokens: Indices, cache: Any, *, keep: bool) -> tuple[torch.Tensor, Any]:
        inputs = torch.from_numpy(tokens)[None].to(self._device)
        output = self._network(input_ids=inputs, use_cache=keep, **(cache or {}))
        state = {name: output[name] for name in output if "cache" in name or "past" in name}
        return output.logits[0, -self._tail :].double().log_softmax(-1), state

    def _resumes_exactly(self) -> bool:
        """Some recurrent models can extend their cache by only one token; those start afresh."""
        tokens = np.arange(10, 18)
        whole, _ = self._forward(tokens, None, keep=False)
        try:
            _, cache = self._forward(tokens[:4], None, keep=True)
            resumed, _ = self._forward(tokens[4:], cache, keep=True)
        except (RuntimeError, TypeError, ValueError):
            return False
        tolerance = 1e-4 if self._network.dtype == torch.float32 else 0.1
        return bool(cache) and bool((whole - resumed).abs().mean() < tolerance)

    def _advance(
        self, cache: Any, tokens: Indices, rows: Indices, targets: Indices, pooling: Pooling | None
    ) -> tuple[Step, Any]:
        with ExitStack() as hooks:
            streams = self._record(hooks) if pooling else []
            # transformers chooses LongRoPE's frequencies by the tokens that it has seen so far.
            if self._resumes and not self._long:
                logprobs, cache = self._forward(tokens, cache, keep=True)
            else:
                cache = tokens if cache is None else np.concatenate([cache, tokens])
                if not (len(targets) or pooling):
                    return Step(np.zeros(0)), cache
                logprobs, _ = self._forward(cache, None, keep=False)
        sums = _sums(streams, pooling) if pooling else None
        return Step(logprobs[rows, targets].cpu().numpy(), sums), cache

    def _record(self, hooks: ExitStack) -> list[torch.Tensor]:
        """The residual stream at each depth. transformers' own list ends after the final norm."""
        count = self._network.config.get_text_config().num_hidden_layers
        stacks = (
            module
            for module in self._network.get_decoder().modules()
            if isinstance(module, torch.nn.ModuleList) and len(module) == count
        )
        if (layers := next(stacks, None)) is None:
            raise NoStatesError(*NO_STATES)
        streams: list[torch.Tensor] = []

        def before(_: Any, arguments: Any, keywords: Any) -> None:
            streams.append((arguments[0] if arguments else keywords["hidden_states"]).clone())

        def after(_: Any, __: Any, output: Any) -> None:
            streams.append(output[0] if isinstance(output, tuple | list) else output)

        for depth in state_depths(count)[:-1]:
            hooks.enter_context(layers[depth].register_forward_pre_hook(before, with_kwargs=True))
        hooks.enter_context(layers[-1].register_forward_hook(after))
        return streams


def _sums(streams: list[torch.Tensor], pooling: Pooling) -> Sums:
    if len(streams) != len(EIGHTHS) or any(stream.ndim != 3 for stream in streams):
        raise NoStatesError(*NO_STATES)
    members = torch.from_numpy(pooling.members).to(streams[0].device)
    newest = torch.stack([stream[0, -members.shape[1] :].float() for stream in streams])
    return (members @ newest).cpu().numpy()


def _project_tail_in_float32(head: Any, tail: Callable[[], int]) -> None:
    """Patch the head alone, so that the model still scales or caps the logits in its own way."""
    weight = head.weight.detach().float()
    bias = None if head.bias is None else head.bias.detach().float()
    head.forward = lambda x: torch.nn.functional.linear(x[:, -tail() :].float(), weight, bias)

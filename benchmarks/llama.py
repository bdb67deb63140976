"""llama.cpp through its C interface, on our prompts, with every saving that it offers.

It gets the tokens ready made, keeps shared prefixes in its cache, decodes several prompts in one
batch, and computes logits only after a prompt's last token.
"""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.gguf_file import write_gguf
from benchmarks.timing import BATCH_SIZES, Builder, Contender, fastest
from ots.backends.models import LocalModel
from ots.backends.tree import Tokens, shared_length
from ots.prompting.budget import Budget
from ots.prompting.planning import Planner
from ots.prompting.readout import Item
from ots.prompting.tokenising import Chat, PromptTokeniser

KINDS = ("F32", "F16", "BF16", "Q8_0")

_CONTEXT_TOKENS = 8192


class Prompt(NamedTuple):
    tokens: Tokens
    no: list[int]
    yes: list[int]


class RunSettings(NamedTuple):
    together: int  # Prompts in one batch.
    flash_attention: bool
    pass_tokens: int = 512


class Session:
    def __init__(self, path: Path, threads: int, settings: RunSettings) -> None:
        import llama_cpp as api

        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL + 1)
        api.llama_backend_init()
        wanted = api.llama_context_default_params()
        wanted.n_ctx = wanted.n_batch = _CONTEXT_TOKENS
        wanted.n_ubatch, wanted.n_seq_max = settings.pass_tokens, settings.together
        wanted.n_threads = wanted.n_threads_batch = threads
        wanted.flash_attn_type, wanted.kv_unified = int(settings.flash_attention), True
        model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
        if not (context := model and api.llama_init_from_model(model, wanted)):
            raise RuntimeError(f"llama.cpp cannot load {path}")
        self._api, self._context, self._together = api, context, settings.together
        self._memory = api.llama_get_memory(context)
        self._batch = api.llama_batch_init(_CONTEXT_TOKENS, 0, 1)
        self._cached: Tokens = ()  # What sequence 0 holds.
        self._computed = 0
        self.log_odds: list[float] = []

    def read(self, prompts: Sequence[Prompt], preamble: Tokens) -> int:
        """The tokens computed. Like ots, it keeps only `preamble` for the next call."""
        self._computed, self.log_odds = 0, []
        for start in range(0, len(prompts), self._together):
            self._read_together(prompts[start : start + self._together])
        self._keep(shared_length(self._cached, preamble))
        return self._computed

    def _read_together(self, prompts: Sequence[Prompt]) -> None:
        first = prompts[0].tokens
        self._keep(shared_length(self._cached, first[:-1]))
        if len(prompts) > 1:
            shared = min(shared_length(first, prompt.tokens[:-1]) for prompt in prompts)
            self._keep(shared)
            if shared > len(self._cached):
                self._decode([first[:shared]], logits=False)
        for sequence in range(1, len(prompts)):
            self._api.llama_memory_seq_cp(self._memory, 0, sequence, -1, -1)
        ends = self._decode([prompt.tokens for prompt in prompts], logits=True)
        for prompt, end in zip(prompts, ends, strict=True):
            logits = self._api.llama_get_logits_ith(self._context, end)
            no, yes = (np.logaddexp.reduce([logits[t] for t in side]) for side in prompt[1:])
            self.log_odds.append(round(float(yes - no), 4))
        for sequence in range(1, len(prompts)):
            self._api.llama_memory_seq_rm(self._memory, sequence, -1, -1)

    def _keep(self, length: int) -> None:
        self._api.llama_memory_seq_rm(self._memory, 0, length, -1)
        self._cached = self._cached[:length]

    def _decode(self, sequences: list[Tokens], *, logits: bool) -> list[int]:
        """Compute what is not cached of each, and return where in the batch each one ends."""
        batch, row, ends = self._batch, 0, []
        for sequence, tokens in enumerate(sequences):
            for position in range(len(self._cached), len(tokens)):
                batch.token[row], batch.pos[row] = tokens[position], position
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, sequence
                batch.logits[row] = logits and position == len(tokens) - 1
                row += 1
            ends.append(row - 1)
        batch.n_tokens = row
        if status := self._api.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        self._cached, self._computed = sequences[0], self._computed + row
        return ends


def _contender(
    path: Path, threads: int, prompts: list[Prompt], preamble: Tokens, trial: int
) -> Contender:
    sizes = [size for size in BATCH_SIZES if size <= trial]
    sessions = {
        settings: Session(path, threads, settings)
        for settings in (RunSettings(*each) for each in product(sizes, (False, True)))
    }
    best = fastest(sessions, lambda each: partial(sessions[each].read, prompts[:trial], preamble))
    remark = (
        f"was fastest at batch size {best.together}, "
        f"{'with' if best.flash_attention else 'without'} flash attention"
    )
    session = sessions[best]
    return Contender(
        partial(session.read, prompts, preamble), lambda: remark, lambda: session.log_odds
    )


def prompts_of(model: LocalModel, nouls: list[Item]) -> tuple[list[Prompt], Tokens]:
    """The prompts, and the preamble that they share."""
    encoder, prompts = PromptTokeniser(Chat(model.folder)), []
    for plan in Planner(encoder, Budget(), model).plan(nouls, one_request=False):
        (branch,) = plan.branches
        no, yes = ([token for (token,) in spellings] for spellings in branch.labels)
        prompts.append(Prompt(plan.document + branch.suffix, no, yes))
    return prompts, encoder.preamble


def llama_cpp(
    model: LocalModel, nouls: list[Item], folder: Path, trial: int, skip: tuple[str, ...]
) -> dict[str, Builder]:
    """One for each type of weights. Each picks its settings on the first `trial` prompts."""
    import torch

    if model.identity.device != "cpu":  # pip builds it for the CPU, which would be no fair race.
        return {}
    work = torch.get_num_threads(), *prompts_of(model, nouls), trial
    return {
        name: partial(_contender, write_gguf(model, kind, folder / kind), *work)
        for kind in KINDS
        if not (name := f"llama.cpp, {kind}").startswith(skip)
    }

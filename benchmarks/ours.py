"""ots as a contender, and the conditions that a race can put it under."""

import os
import subprocess
import sys
from functools import partial
from unittest.mock import patch

from benchmarks.timing import Builder, Contender
from ots.backends.models import LocalModel
from ots.backends.process import preload_openblas
from ots.prompting.budget import Budget
from ots.prompting.reader import Reader
from ots.prompting.readout import Item, Readout
from ots.questions import Question
from ots.sources.local import batch_tokens
from ots.sources.work import in_batches


def ours(model: LocalModel, items: list[Item]) -> Contender:
    """Tokenises and reads, in the batches of a run."""
    reader = Reader(model, Budget())
    reader.load()
    keyed = {b"%d" % index: item for index, item in enumerate(items)}
    readouts: dict[bytes, Readout] = {}

    def job() -> int:
        before = reader.backend.tokens_computed
        for keys in in_batches(keyed, batch_tokens(model)):
            plans = reader.plan([keyed[key] for key in keys], one_request=False)
            readouts.update(zip(keys, reader.read(plans)[0], strict=True))
        return reader.backend.tokens_computed - before

    def log_odds() -> list[float]:
        answers = (readouts[key].logprobs for key in keyed)
        return [round(answer[1] - answer[0], 4) for answer in answers if len(answer) == 2]

    return Contender(job, log_odds=log_odds)


def asking(model: LocalModel, texts: list[str], asked: list[Question]) -> Builder:
    items = [Item(text, question, "written") for text in texts for question in asked]
    return partial(ours, model, items)


def without_openblas(builder: Builder) -> Contender:
    with patch("ots.backends.preload_openblas"):
        return builder()


def with_openblas(builder: Builder) -> Contender:
    preload_openblas()
    return builder()


def with_environment(builder: Builder, **variables: str) -> Contender:
    os.environ.update(variables)
    return builder()


def beside_a_busy_thread(builder: Builder) -> Contender:
    contender = builder()

    def job() -> int | None:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                return contender.job()
            finally:
                other.kill()

    return contender._replace(job=job)

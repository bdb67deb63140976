"""Worlds of public rows. The backlog is the rest of a pool of ten times the labels or more."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.simulation.draws import OUT_OF_SCOPE, Pool, World
from ots import Choice, Noul
from ots.arrays import FeatureName
from ots.jobs.evaluate.job import AUTO_ENCODER
from ots.prompting.prompt import option_lines
from ots.prompting.readout import Item
from ots.questions import Question, option_names
from ots.sources.choosing import Checkpoint
from ots.sources.collect import Collector
from ots.sources.local import EncoderSource
from ots.tables.cells import cell_text

MODEL = "ibm-granite/granite-4.0-350m"
NLUPP = {
    "transfer": "Is the message about a transfer, payment or deposit?",
    "problem": "Does the message say that something is wrong, not working or not showing?",
    "card": "Is the message about a card?",
    "cancel": "Does the message ask to cancel, close, leave or freeze something?",
}
_INTENT = "What is the intent of this message?"
Sources = tuple[FeatureName, ...]
ENCODER: Sources = ("encoder",)


@dataclass(frozen=True)
class Data:
    """`folder` holds banking77/, clinc150/, goemotions/ and nlupp/."""

    folder: Path
    cache_dir: str
    encoder: str = AUTO_ENCODER

    def pool(
        self, question: Question, texts: pd.Series, labels: pd.Series, sources: Sources
    ) -> Pool:
        places = {name: at for at, name in enumerate(option_names(question))}
        documents = list(map(cell_text, texts))
        names = option_lines(question) if isinstance(question, Choice) else []
        read = {name: self._read(name, question, documents + names) for name in sources}
        return Pool(
            question,
            documents,
            np.array([places.get(label, OUT_OF_SCOPE) for label in labels]),
            {name: vectors[: len(documents)] for name, vectors in read.items()},
            {name: vectors[len(documents) :] for name, vectors in read.items() if names},
        )

    def _read(self, name: FeatureName, question: Question, texts: list[str]) -> np.ndarray:
        """States are read as under head=only."""
        source = EncoderSource(self.encoder) if name == "encoder" else Checkpoint(MODEL).source()
        with Collector(source, self.cache_dir) as collector:
            items = [Item(text, question, wants="states") for text in texts]
            vectors = collector.collect(items, "the pool").vectors
        assert vectors is not None
        return vectors

    def banking77(self, part: str = "train", sources: Sources = ENCODER) -> Pool:
        rows = pd.read_csv(self.folder / f"banking77/{part}.csv")
        return self.pool(intents_of(rows["category"]), rows["text"], rows["category"], sources)

    def banking77_cards(self) -> Pool:
        rows = pd.read_csv(self.folder / "banking77/train.csv")
        about_cards = _yes_or_no(rows["category"].str.contains("card"))
        return self.pool(Noul(instructions=NLUPP["card"]), rows["text"], about_cards, ENCODER)

    def clinc150(self, domains: list[str], among: list[str] | None = None) -> Pool:
        """The rows of `among`, asked about the intents of `domains`."""
        rows = pd.read_csv(self.folder / "clinc150/intents.csv")
        question = intents_of(rows["intent"][rows["domain"].isin(domains)])
        rows = rows[rows["domain"].isin(among or domains)]
        return self.pool(question, rows["text"], rows["intent"], ENCODER)

    def goemotions(self, emotion: str) -> Pool:
        rows = pd.read_csv(self.folder / "goemotions/validation.csv")
        labels = _yes_or_no(rows["emotions"].str.contains(emotion))
        return self.pool(Noul(instructions=f"Is this {emotion}?"), rows["text"], labels, ENCODER)

    def nlupp(self, column: str, sources: Sources = ENCODER) -> Pool:
        rows = pd.read_csv(self.folder / "nlupp/banking.csv")
        return self.pool(Noul(instructions=NLUPP[column]), rows["text"], rows[column], sources)


def intents_of(labels: pd.Series) -> Choice:
    return Choice(instructions=_INTENT, criteria=dict.fromkeys(sorted(set(labels))))


def _yes_or_no(flags: pd.Series) -> pd.Series:
    return flags.map({True: "yes", False: "no"})


def sampled(pool: Pool, labels: int, seed: int) -> tuple[Pool, Pool]:
    """So many random rows that have an option's label, and all the others."""
    order = np.random.default_rng(seed).permutation(np.flatnonzero(pool.labels != OUT_OF_SCOPE))
    rest = np.delete(np.arange(len(pool.labels)), order[:labels])
    return pool.take(order[:labels]), pool.take(rest)


def worlds(data: Data) -> dict[str, World]:
    def world(read: Callable[[], Pool], labels: int, **settings: object) -> World:
        pool = cache(read)
        return World(lambda seed: sampled(pool(), labels, seed), settings)

    def with_out_of_scope() -> Pool:
        """The out-of-scope rows three times over, about a quarter of the backlog."""
        pool = data.clinc150(["banking"], ["banking", "oos"])
        return pool.take(
            np.arange(len(pool.labels)).repeat(np.where(pool.labels == OUT_OF_SCOPE, 3, 1))
        )

    domains = ["banking", "credit_cards", "home"]
    return {
        "NLU++ transfer, encoder": world(partial(data.nlupp, "transfer"), 200),
        "NLU++ transfer, states at full effort": world(
            partial(data.nlupp, "transfer", ("states",)), 150, effort="full"
        ),
        "NLU++ transfer, both at full effort": world(
            partial(data.nlupp, "transfer", ("states", "encoder")), 200, effort="full"
        ),
        "GoEmotions gratitude": world(partial(data.goemotions, "gratitude"), 500),
        "GoEmotions surprise, a weak 2% class": world(partial(data.goemotions, "surprise"), 1000),
        "GoEmotions neutral, at 20% error": world(
            partial(data.goemotions, "neutral"), 300, risk=0.2
        ),
        "BANKING77 about cards or not": world(data.banking77_cards, 300),
        "CLINC150 banking, a quarter out of scope": world(with_out_of_scope, 400),
        "CLINC150, 45 intents": world(partial(data.clinc150, domains), 250),
        "BANKING77, 300 labels": world(data.banking77, 300),
        "BANKING77, 1,000 labels": world(data.banking77, 1000),
    }

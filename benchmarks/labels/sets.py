"""The public sets: each one's test rows first, then the rows that are labelled, in order."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ots import Choice, Noul, Score
from ots.questions import Question
from ots.tables.asked import Asked
from ots.tables.examples import Task
from ots.tables.fields import Fields
from ots.tables.load import load_tasks, sample_order

TEST_ROWS = 400
_SENTIMENTS = ["very negative", "negative", "neutral", "positive", "very positive"]


class LabelledSet(NamedTuple):
    title: str
    credit: str
    task: Task
    sizes: tuple[int, ...]


def _shuffled(rows: pd.DataFrame) -> pd.DataFrame:
    """As `task.limit` samples them, so the rows that chose the prompts come last and go unused."""
    return rows.iloc[list(sample_order(len(rows), 0))]


def _task(rows: pd.DataFrame, label: str, question: Question, sizes: tuple[int, ...]) -> Task:
    used = rows.drop_duplicates("text").head(TEST_ROWS + max(sizes))
    return load_tasks(used, {label: Asked.of(question, label)}, Fields(), name=label)[label]


def banking77(folder: Path) -> LabelledSet:
    train, test = (pd.read_csv(folder / f"banking77/{part}.csv") for part in ("train", "test"))
    question = Choice(
        instructions="What is the intent of this message from a bank's customer?",
        criteria=dict.fromkeys(sorted(set(train["category"]))),
    )
    sizes = (300, 770, 2000)
    rows = pd.concat([_shuffled(test).head(TEST_ROWS), _shuffled(train)])
    credit = "Casanueva et al. 2020, CC BY 4.0. Test rows are from the test file."
    return LabelledSet("BANKING77", credit, _task(rows, "category", question, sizes), sizes)


def _nlupp(column: str, wording: str) -> Callable[[Path], LabelledSet]:
    def load(folder: Path) -> LabelledSet:
        rows, sizes = _shuffled(pd.read_csv(folder / "nlupp/banking.csv")), (250, 500, 1000)
        task = _task(rows, column, Noul(instructions=wording), sizes)
        return LabelledSet(f"NLU++ {column}", "Casanueva et al. 2022, CC BY 4.0.", task, sizes)

    return load


def sst5(folder: Path) -> LabelledSet:
    rows = _shuffled(pd.read_json(folder / "sst5/validation.jsonl", lines=True))
    question = Score(
        instructions="What is the sentiment of this movie review?", criteria=[*_SENTIMENTS]
    )
    sizes = (300, 600)
    task = _task(rows, "label_text", question, sizes)
    return LabelledSet("SST-5", "Stanford Sentiment Treebank, Socher et al. 2013.", task, sizes)


SETS = {
    "banking77": banking77,
    "card": _nlupp("card", "Is the message about a card?"),
    "cancel": _nlupp("cancel", "Does the message ask to cancel, close, leave or freeze something?"),
    "sst5": sst5,
}

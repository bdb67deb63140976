"""The public sets. Each has its test rows first, then a pool from which the labels are drawn."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks.simulation.public import NLUPP, intents_of
from ots import Choice, Noul, Score
from ots.questions import Question
from ots.tables.load import sample_order

_SENTIMENTS = ["very negative", "negative", "neutral", "positive", "very positive"]


class LabelledSet(NamedTuple):
    credit: str
    rows: pd.DataFrame
    test_rows: int
    questions: dict[str, Question]  # By the column of their labels, which is also their title.
    sizes: tuple[int, ...]


def shuffled(rows: pd.DataFrame) -> pd.DataFrame:
    """As `task.limit` samples them, so the rows that chose the prompts come last."""
    return rows.iloc[list(sample_order(len(rows), 0))]


def intents(rows: pd.DataFrame) -> Choice:
    return Choice(
        instructions="What is the intent of this message from a bank's customer?",
        criteria=dict.fromkeys(sorted(set(rows["category"]))),
    )


def banking77(folder: Path) -> LabelledSet:
    train, test = (pd.read_csv(folder / f"banking77/{part}.csv") for part in ("train", "test"))
    rows = pd.concat([shuffled(test).head(1000), shuffled(train).head(1500)])
    return LabelledSet(
        credit="Casanueva et al. 2020, CC BY 4.0. Test rows are from the test file.",
        rows=rows.rename(columns={"category": "BANKING77"}),
        test_rows=1000,
        questions={"BANKING77": intents(train)},
        sizes=(300, 770),
    )


def clinc150(folder: Path) -> LabelledSet:
    rows = pd.read_csv(folder / "clinc150/intents.csv")
    rows = rows[rows["domain"].isin(["credit_cards", "home"])]  # No setting was chosen on these.
    return LabelledSet(
        credit="Larson et al. 2019, CC BY 3.0. The 30 intents of credit_cards and home.",
        rows=shuffled(rows).head(1500).rename(columns={"intent": "CLINC150"}),
        test_rows=600,
        questions={"CLINC150": intents_of(rows["intent"])},
        sizes=(150, 300),
    )


def nlupp(folder: Path) -> LabelledSet:
    titles = {"card": "NLU++ card", "cancel": "NLU++ cancel"}
    rows = shuffled(pd.read_csv(folder / "nlupp/banking.csv")).head(900)
    return LabelledSet(
        credit="Casanueva et al. 2022, CC BY 4.0.",
        rows=rows.rename(columns=titles),
        test_rows=400,
        questions={title: Noul(instructions=NLUPP[column]) for column, title in titles.items()},
        sizes=(150, 300),
    )


def sst5(folder: Path) -> LabelledSet:
    rows = shuffled(pd.read_json(folder / "sst5/validation.jsonl", lines=True)).head(550)
    question = Score(
        instructions="What is the sentiment of this movie review?", criteria=[*_SENTIMENTS]
    )
    return LabelledSet(
        credit="Stanford Sentiment Treebank, Socher et al. 2013.",
        rows=rows.rename(columns={"label_text": "SST-5"}),
        test_rows=250,
        questions={"SST-5": question},
        sizes=(100, 200),
    )


SETS = {"banking77": banking77, "clinc150": clinc150, "nlupp": nlupp, "sst5": sst5}

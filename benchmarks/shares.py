"""Do the intervals of `estimate` cover, and how many labels is a model worth on public data?

Every draw hides all but some labels of a table, and goes through `estimate` as a user's file would.
Made-up tables skip only the reading of their cells, which would take nine tenths of the time.
"""

import argparse
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri, softmax

from benchmarks.labels.sets import sst5
from benchmarks.simulation.public import NLUPP
from ots import Choice, Noul, OtsError, Score
from ots.batch import Example
from ots.cli.console import command
from ots.evaluation import estimate
from ots.jobs.estimate.api import shares_of
from ots.jobs.evaluate.api import Call
from ots.results.common import hardware
from ots.results.shares import MEAN_LEVEL
from ots.tables.schema import LabelSchema, Options, option_words
from ots.tables.spec import QuestionSpec
from ots.tables.task import Task

_ROWS = 1000
_YES_OR_NO = {"label": Noul(instructions="Is it so?")}
_LEVELS = ["awful", "bad", "fair", "good", "great"]
_CUTS = np.array([-1.9, -0.6, 0.3, 1.2])  # Of a standard normal. The lowest level has 3%.
_RATERS = ["annotator1", "annotator2", "annotator3"]

Truth = Mapping[tuple[str, str], float]  # By tag ("" for all the rows) and option.


class Draw(NamedTuple):
    rows: pd.DataFrame  # With every label.
    truth: Truth
    questions: Mapping[str, Any]
    keywords: Mapping[str, Any]
    whole_groups: bool = False  # Whether labels are drawn by group.


Figure = dict[str, Any]  # A row of the table, with the truth beside it.
World = Callable[[np.random.Generator], Draw]


def _noise(random: np.random.Generator, groups: np.ndarray) -> np.ndarray:
    """Standard normal, and 70% of it is the group's."""
    shared, own = random.normal(size=(2, len(groups)))
    return np.asarray(np.sqrt(0.7) * shared[groups] + np.sqrt(0.3) * own)


def yes_or_no(
    random: np.random.Generator,
    share: float = 0.38,
    signal: float = 2.0,
    size: int = 1,
    whole_groups: bool = False,
    unanswered: float = 0.0,
) -> Draw:
    """The model leans towards yes. It fails to answer `unanswered` of the yes rows."""
    groups = np.arange(_ROWS) // size
    yes = _noise(random, groups) < ndtri(share)
    given = expit(signal * (yes - 0.5) + _noise(random, groups) + 0.7)
    given[yes & (random.random(_ROWS) < unanswered)] = np.nan
    rows = pd.DataFrame({"label": np.where(yes, "yes", "no"), "p": given, "group": groups})
    keywords = {"probabilities": "p", "group": "group"}
    return Draw(rows, {("", "yes"): share}, _YES_OR_NO, keywords, whole_groups)


def tagged(random: np.random.Generator) -> Draw:
    """The model's bias differs by tag, and the smallest tag has a tenth of the rows."""
    shares, biases = {"a": 0.3, "b": 0.45, "c": 0.15}, {"a": 1.0, "b": -1.0, "c": 2.0}
    tags = pd.Series(random.choice(list(shares), _ROWS, p=[0.5, 0.4, 0.1]))
    yes = random.random(_ROWS) < tags.map(shares)
    given = expit(random.normal(2.5 * (yes - 0.5) + tags.map(biases)))
    rows = pd.DataFrame({"label": np.where(yes, "yes", "no"), "p": given, "tag": tags})
    truth = {(tag, "yes"): share for tag, share in shares.items()}
    for one, other in ("ab", "ac", "bc"):
        truth[f"{one} minus {other}", "yes"] = shares[one] - shares[other]
    return Draw(rows, truth, _YES_OR_NO, {"probabilities": "p", "tag": "tag"})


def levels(random: np.random.Generator) -> Draw:
    level = np.searchsorted(_CUTS, random.normal(size=_ROWS))
    given = softmax(-np.square(random.normal(level + 0.4, 0.7)[:, None] - np.arange(5)), axis=1)
    rows = pd.DataFrame(given, columns=_LEVELS).assign(label=np.array(_LEVELS)[level])
    shares = np.diff([0, *ndtr(_CUTS), 1])
    truth = {("", name): share for name, share in zip(_LEVELS, shares, strict=True)}
    truth["", MEAN_LEVEL] = shares @ np.arange(5)
    question = Score(instructions="How good is it?", criteria=[*_LEVELS])
    keywords = {"probabilities": {"label": {name: name for name in _LEVELS}}}
    return Draw(rows, truth, {"label": question}, keywords)


MADE_UP: dict[str, World] = {
    "a biased model": yes_or_no,
    "a useless model": partial(yes_or_no, signal=0),
    "a class of 3%": partial(yes_or_no, share=0.03, signal=4),
    "groups of 10, labels drawn by row": partial(yes_or_no, size=10),
    "groups of 5, labels drawn by group": partial(yes_or_no, size=5, whole_groups=True),
    "the same groups, and a class of 5%": partial(yes_or_no, share=0.05, size=5, whole_groups=True),
    "no answer for 30% of yes rows": partial(yes_or_no, unanswered=0.3),
    "three tags and their differences": tagged,
    "five levels and their mean": levels,
}


def recognisable_groups(random: np.random.Generator, messages: pd.DataFrame) -> Draw:
    """Each intent is a group with a label drawn by lot, which a head can only memorise."""
    rows = messages.sample(_ROWS, random_state=random)
    is_yes = {intent: random.random() < 0.38 for intent in sorted(set(messages.category))}
    rows = rows.assign(label=np.where(rows.category.map(is_yes), "yes", "no"))
    return Draw(rows, {("", "yes"): 0.38}, _YES_OR_NO, {"group": "category"})


def public_sets(folder: Path) -> Iterator[tuple[str, World | Draw]]:
    """The truth is the whole file's share, so these intervals should cover more than 95%."""

    def whole(rows: pd.DataFrame, labels: pd.Series, question: Any, **keywords: Any) -> Draw:
        shares = labels.value_counts(normalize=True).drop("no", errors="ignore")
        truth = {("", str(option)): share for option, share in shares.items()}
        return Draw(rows, truth, {"label": question}, keywords)

    messages = pd.read_csv(folder / "nlupp/banking.csv")
    for column, wording in NLUPP.items():
        labels = messages[column]
        rows = messages[["text"]].assign(label=labels)
        yield f"NLU++ {column}", whole(rows, labels, Noul(instructions=wording))

    reviews = pd.read_json(folder / "sst5/validation.jsonl", lines=True)
    rows = reviews[["text"]].assign(label=reviews.label_text)
    yield "SST-5", whole(rows, rows.label, sst5(folder).questions["SST-5"])

    verdicts = pd.read_csv(folder / "pandalm/verdicts.csv")
    majority = verdicts[_RATERS].mode(axis=1)[0]
    question = Choice(instructions="Which reply is better?", criteria=dict.fromkeys(majority))
    keywords = {
        "answers": {"label": ["gpt35", "pandalm"]},
        "raters": {"label": _RATERS},
        "group": "prompt",
    }
    yield "PandaLM", whole(verdicts, majority, question, **keywords)

    intents = pd.read_csv(folder / "banking77/train.csv")
    yield "BANKING77, labels by lot for each intent", partial(recognisable_groups, messages=intents)


def _as_task(rows: pd.DataFrame, draw: Draw) -> Task:
    question = draw.questions["label"]
    names = option_words(question)
    given = np.column_stack([1 - rows.p, rows.p]) if "p" in rows else rows[names].to_numpy()
    cells = zip(
        rows.get("group", rows.index).tolist(),
        map({name: at for at, name in enumerate(names)}.get, rows.label.tolist()),
        rows.tag.tolist() if "tag" in rows else [""] * len(rows),
        [() if math.isnan(each[0]) else tuple(each) for each in given.tolist()],
        strict=True,
    )
    examples = [
        Example(
            "", question, "", label, shares, "" if shares else "blank", at, "", group, tag or None
        )
        for at, (group, label, tag, shares) in enumerate(cells)
    ]
    columns = "p" if "p" in rows else {name: name for name in names}
    spec, group = QuestionSpec.of(question, "label", columns), "group" if "group" in rows else None
    schema = LabelSchema(question.type, Options.of(names))
    return Task(examples, False, name="made up", spec=spec, schema=schema, group_column=group)


def trial(draw: Draw, labels: int, random: np.random.Generator, cache_dir: str) -> list[Figure]:
    """Each method's estimate of each true figure. Empty if the sample was refused."""
    rows = draw.rows.copy()
    units = rows.group.to_numpy() if draw.whole_groups else np.arange(len(rows))
    order = np.argsort(random.permutation(len(rows))[units], kind="stable")
    rows.loc[rows.index[order[labels:]], [each for each in ["label", *_RATERS] if each in rows]] = (
        None
    )
    try:
        if "probabilities" in draw.keywords:
            job = Call(rows, draw.questions, cache_dir=cache_dir, **draw.keywords).job()
            result = shares_of(job, {"label": _as_task(rows, draw)})
        else:
            result = estimate(rows, draw.questions, cache_dir=cache_dir, **draw.keywords)
    except OtsError as error:
        print(f"Refused: {error.cause}")
        return []
    results = result.results
    pairs = [
        row | {"tag": f"{row['tag']} minus {row['minus']}"} for row in results.difference_rows()
    ]
    return [
        row | {"key": key, "truth": draw.truth[key], "worth": results.questions["label"].worth}
        for row in [*results.tidy_rows(), *pairs]
        if (key := (row["tag"] or "", row["option"])) in draw.truth
    ]


def report(name: str, labels: int, trials: list[list[Figure]]) -> None:
    found = pd.DataFrame([row for each in trials for row in each]).dropna(subset="value")
    found["covers"] = found.truth.between(found.low, found.high)
    least = found.groupby(["method", "key"]).covers.mean().groupby("method").min()
    corrected, plain = (found[found.method == method] for method in ("corrected", "labels"))
    ratio = (corrected.high - corrected.low).to_numpy() / (plain.high - plain.low).to_numpy()
    errors = (found.value - found.truth).pow(2).groupby(found.method).mean().pow(0.5)
    cells = [
        name,
        labels,
        f"{len(trials):,}",
        sum(not each for each in trials),
        *(f"{least[method]:.1%}" for method in ("corrected", "labels", "answers")),
        f"{ratio.mean():.2f}",
        f"{ratio.max():.2f}",
        f"{errors['corrected'] / errors['labels']:.2f}",
        f"{found['worth'].mean():,.0f}",
    ]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shares", description=__doc__)
    parser.add_argument(
        "data", type=Path, nargs="?", metavar="DATA", help="the public sets (default: made-up rows)"
    )
    parser.add_argument("--cache-dir", default=".ots_cache")
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--labels", type=int, nargs="+", default=[100])
    parser.add_argument("--only", default="", help="a part of the names of the worlds to run")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    print(hardware())
    print("Coverage is that of the figure that is covered least. Ratios are to the labels alone.")
    print(
        "| World | Labels | Draws | Refused | Corrected covers | Labels cover | Answers cover "
        "| Mean width | Widest | Error | Worth |"
    )
    worlds: Mapping[str, World | Draw] = dict(public_sets(given.data)) if given.data else MADE_UP
    for name, world in worlds.items():
        for labels in given.labels if given.only in name else []:
            trials = []
            for seed in range(given.draws):
                random = np.random.default_rng([labels, seed])
                draw = world if isinstance(world, Draw) else world(random)
                trials.append(trial(draw, labels, random, given.cache_dir))
            report(name, labels, trials)


if __name__ == "__main__":
    with command():
        main()

"""A multiple-choice file of one's own: no document, and right answers that all come first."""

import json
import random

import numpy as np
import pandas as pd
import pytest

from ots import Calibration, Choice, Engine, OtsError
from ots.tables.spec import column_source
from tests.support import ROOT
from tests.tables.test_cases import answers, load

pytestmark = pytest.mark.usefixtures("without_reports")
WORDS = sorted(set((ROOT / "data" / "filler.txt").read_text(encoding="utf-8").lower().split()))
OPTIONS = [random.Random(at).sample(WORDS, 2 + at % 4) for at in range(24)]


def marks(options):
    return [1] + [0] * (len(options) - 1)


def table(cells, every=OPTIONS):
    return pd.DataFrame({"question": f"Which, {at}?", **cells(own)} for at, own in enumerate(every))


def as_on_the_hub(own):
    return {"mc1": {"choices": own, "labels": marks(own)}}


def read(rows, options, label, **asked):
    asked |= {"question": None, "question_column": "question", "options_column": options}
    return load(rows, label=label, state=(), **asked)


@pytest.mark.parametrize(
    ("cells", "options", "label"),
    [
        (as_on_the_hub, "mc1", "mc1"),
        (as_on_the_hub, "mc1.choices", "mc1.labels"),
        (lambda own: {"mc1": dict(zip(own, marks(own), strict=True))}, "mc1", "mc1"),
        (lambda own: {"all": json.dumps(own), "y": json.dumps(marks(own))}, "all", "y"),
        (lambda own: {"all": own, "y": own[0]}, "all", "y"),
    ],
)
def test_truthfulqas_layouts_give_the_same_shuffled_rows(cells, options, label):
    task = read(table(cells), options, label)
    counted = read(table(lambda own: {"all": own, "y": 0}), "all", "y")
    assert answers(task) == [own[0] for own in OPTIONS]
    assert [row.question for row in task.examples] == [row.question for row in counted.examples]
    assert task.labels.tolist() == counted.labels.tolist()
    assert list(map(set, task.options)) == list(map(set, OPTIONS))
    assert np.mean(task.labels == 0) < 0.6
    assert "shuffled" in task.notes[0]


def test_a_shuffle_spares_options_that_refer_to_each_other_and_tables_that_need_none():
    refers = ["ice", "snow", "hail", "None of the above"]
    assert read(table(as_on_the_hub, [refers, *OPTIONS]), "mc1", "mc1").options[0] == refers
    task = read(table(lambda own: {"all": own, "y": own[-1]}), "all", "y")
    assert (task.options, task.notes) == (OPTIONS, ())


def test_another_systems_letters_count_the_options_as_written():
    rows = table(lambda own: {"all": own, "y": 0, "said": "B"})
    task = read(rows, "all", "y", given=column_source("y", None, "said", None))
    picks = zip(task.options, task.given["judgements"]["pick"][:, 0], strict=True)
    assert [names[pick] for names, pick in picks] == [own[1] for own in OPTIONS]


def test_several_right_answers_are_refused():
    rows = table(lambda own: {"mc2": {"choices": own, "labels": [1] * len(own)}})
    with pytest.raises(OtsError, match="marks 2 of 2 options as right"):
        read(rows, "mc2", "mc2")


def test_a_calibration_is_applied_with_the_prompt_that_it_was_fitted_on(run, tiny_model):
    table(as_on_the_hub, [*OPTIONS, ["a", "b", ""]]).to_parquet("rows.parquet")
    keys = "path=rows.parquet type=choice state=null question_column=question label=mc1"
    results = run(
        *f"model=custom model.repo={tiny_model} model.backend=torch model.dtype=float32".split(),
        *("task=file", "task.options_column=mc1", *(f"task.{key}" for key in keys.split())),
    )
    assert "document" not in results["prompt"].lower()
    row = pd.read_parquet("out/predictions.parquet").iloc[0]
    question = Choice(instructions="Which, 0?", criteria=dict.fromkeys(row.options))

    def raw_mass(calibration, state=""):
        with Engine(tiny_model, backend="torch", dtype="float32", calibration=calibration) as one:
            return one.ask(state, {"q": question}).answers["q"].raw_mass

    fitted = Calibration.load("out/calibration.json")
    assert fitted.format_version == 4
    assert raw_mass(fitted) == pytest.approx(np.exp(row.logprobs).sum(), rel=1e-4)
    assert raw_mass(fitted, "A text.") == raw_mass(None, "A text.")
    rules = [rule.model_copy(update={"bare": None}) for rule in fitted.corrections]
    as_released = fitted.model_copy(update={"corrections": rules})
    assert raw_mass(as_released) == raw_mass(None) != pytest.approx(raw_mass(fitted), rel=1e-4)

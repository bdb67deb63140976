"""A calibration that was edited by hand is checked as it is loaded."""

import json
from functools import cache

import pytest

from ots import Calibration, OtsError
from tests.evaluation.made_up import choices, evaluated, nouls, scores

FRAMES = {"noul": nouls, "choice": lambda: choices(signal=4), "score": lambda: scores(noise=0.2)}


@cache
def saved(kind):
    frame = FRAMES[kind]()
    return evaluated(frame.assign(text=frame.index), risk=0.1).calibration.model_dump_json()


@pytest.mark.parametrize(
    ("kind", "key", "value", "message"),
    [
        ("noul", "threshold.tolerance", 1, "only a score"),
        ("choice", "threshold.tolerance", 1, "only a score"),
        ("score", "threshold.tolerance", 4, "no answer could be wrong"),
        ("score", "threshold.tolerance", -1, "threshold.tolerance"),
        ("noul", "threshold.risk", 5, "threshold.risk"),
        ("noul", "threshold.risk", 0, "threshold.risk"),
        ("noul", "threshold.miss", 25, "threshold.miss"),
        ("noul", "threshold.miss", {"maybe": 0.1}, "miss must name options"),
        ("noul", "threshold.held_back", {"maybe": 0.9}, "held_back must name options"),
        ("noul", "threshold.risk", 1, "promises nothing"),
        ("noul", "threshold.confidence", 90, "threshold.confidence"),
        ("noul", "threshold.coverage", 80, "threshold.coverage"),
        ("noul", "threshold.certified_on_groups", 0, "certified_on_groups"),
        ("noul", "threshold.question", None, "needs its question"),
        ("noul", "threshold.question.instructions", "Another?", "the same noul"),
        ("noul", "threshold.by_class.no.missed", 10_000, "cannot exceed"),
        ("choice", "shortlist.risk", 5, "shortlist.risk"),
        ("noul", "origin.row_marks.sha256_prefixes", "abc", "row_marks"),
        ("noul", "origin.row_marks.sha256_prefixes", "AAAA", "5 bytes"),
        ("choice", "origin.answer_shares", [0.5, 0.5], "4 shares"),
        ("choice", "origin.answers", ["a", "b"], "each of the 4 options"),
        ("noul", "origin.probability", None, "origin.probability"),
        ("choice", "origin.probability", "p", "only a noul"),
        ("choice", "origin.probability", {"account": "p"}, "a column for each"),
        ("noul", "origin.label_type", "bool", "label_type"),
        ("noul", "type", "choice", "question"),
        ("noul", "knots", [[1, 0], [0, 1]], "rising"),
        ("noul", "log_zero", 3, "log_zero"),
    ],
)
def test_a_value_that_no_run_writes_is_refused_by_name(kind, key, value, message, tmp_path):
    content = json.loads(saved(kind))
    Calibration.model_validate(content)
    *parents, last = key.split(".")
    place = content["corrections"][0]
    for name in parents:
        place = place[name]
    place[last] = value
    (tmp_path / "c.json").write_text(json.dumps(content))
    with pytest.raises(OtsError, match=f"is not a calibration.*{message}"):
        Calibration.load(tmp_path / "c.json")

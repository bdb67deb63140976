import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.special import expit
from sklearn.calibration import _sigmoid_calibration

from ots import Calibration
from tests.support import noul_sample, scripted_server, write_rows

pytestmark = pytest.mark.usefixtures("without_reports")


def gaps_of(sample):
    return sample.logprobs[:, 1] - sample.logprobs[:, 0]


def answering(change=lambda gap: gap):
    def shares(state, _):
        gap = change(0.0 if state == "N/A" else float(state.split()[1]))
        return [expit(-gap), expit(gap)]

    return scripted_server(shares)


def saved(tmp_path, column):
    return np.array(pq.read_table(tmp_path / "out/predictions.parquet")[column].to_pylist())[:, 1]


def test_another_tasks_correction_is_fitted_on_its_rows_less_those_that_overlap(run, tmp_path):
    ours, theirs = noul_sample(60, 0), noul_sample(80, 1, scale=2, shift=2)
    # Written in other case and spacing, and labelled wrongly so that keeping them would show.
    shared = [f"GAP  {gap}" for gap in gaps_of(ours)[:7]]
    write_rows(
        tmp_path,
        [*(f"gap {gap}" for gap in gaps_of(theirs)), *shared],
        [*theirs.labels, *1 - ours.labels[:7]],
    )
    (tmp_path / "rows.csv").rename(tmp_path / "other.csv")
    task = write_rows(tmp_path, [f"gap {gap}" for gap in gaps_of(ours)], ours.labels)
    with answering() as server:
        results = run(
            "model=http",
            f"model.url={server.url}",
            *task,
            "transfer.tasks=[{path:other.csv,question:Why}]",
        )
    slope, offset = _sigmoid_calibration(gaps_of(theirs), theirs.labels)
    assert saved(tmp_path, "p_platt_from_other") == pytest.approx(
        expit(-slope * gaps_of(ours) - offset), abs=1e-3
    )
    assert "7 of the 87 rows of other" in results["notes"][0]


def test_another_models_correction_is_fitted_on_its_answers_and_applied_to_ours(run, tmp_path):
    sample = noul_sample(300, 0)
    task = write_rows(tmp_path, [f"gap {gap}" for gap in gaps_of(sample)], sample.labels)
    with answering() as ours, answering(lambda gap: 2 * gap) as theirs:
        other = f"transfer.models=[{{url:'{theirs.url}',name:twice}}]"
        run("model=http", f"model.url={ours.url}", *task, other)
    borrowed, own = (
        np.log(p / (1 - p))
        for p in (saved(tmp_path, f"p_{m}") for m in ("platt_from_twice", "platt"))
    )
    assert np.polyfit(own, borrowed, 1)[0] == pytest.approx(0.5, abs=0.01)


def per_row_task(tmp_path, rows):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return ["task=file", "task.path=rows.jsonl", "task.question_column=ask", "transfer.tasks=[]"]


def test_with_a_question_a_row_the_correction_is_fitted_on_every_row(run, tmp_path):
    sample = noul_sample(600, 0, scale=2, shift=2)
    rows = [
        {"text": f"gap {gap}", "ask": f"{n}?", "label": int(label)}
        for n, (gap, label) in enumerate(zip(gaps_of(sample), sample.labels, strict=True))
    ]
    with answering() as server:
        results = run("model=http", f"model.url={server.url}", *per_row_task(tmp_path, rows))
    (correction,) = Calibration.load(tmp_path / "out/calibration.json").corrections
    assert results["threshold"]["coverage"] > 0
    assert (correction.threshold, correction.fitted_on.rows) == (None, 600)
    assert correction.scale == pytest.approx(
        -_sigmoid_calibration(gaps_of(sample), sample.labels)[0], abs=1e-3
    )


def test_long_and_short_lists_in_one_file_each_get_their_own_correction(run, tmp_path):
    def sure_of_long_lists(state, question):
        count, random = len(question["criteria"]), np.random.default_rng(int(state))
        logits = 2 * random.normal(2 * np.eye(count)[int(state) % 3]) * (3 if count > 26 else 1 / 3)
        return np.exp(logits) / np.exp(logits).sum()

    rows = [
        {
            "text": str(n),
            "ask": "Which?",
            "label": f"o{n % 3}",
            "options": [f"o{k}" for k in range(3 if n % 4 else 30)],
        }
        for n in range(200)
    ]
    with scripted_server(sure_of_long_lists) as server:
        run(
            "model=http",
            f"model.url={server.url}",
            *per_row_task(tmp_path, rows),
            "task.type=choice",
            "task.options_column=options",
        )
    corrections = Calibration.load(tmp_path / "out/calibration.json").corrections
    assert [(each.long_list, each.fitted_on.rows) for each in corrections] == [
        (False, 150),
        (True, 50),
    ]
    sure = np.log([[0.9, 0.05, 0.05]])
    short, long = (np.exp(each.scores({"logits": sure}))[0, 0] for each in corrections)
    assert short > 0.9 > long

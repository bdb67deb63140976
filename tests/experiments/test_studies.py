"""Whole runs against a scripted server, whose faults are planted and so known."""

import json
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

from experiments.calibrate import main as calibrate
from experiments.studies.order import orders_to_try
from ots import Calibration, Engine
from ots.arrays import padded
from ots.prompting.reader import Reader
from tests.support import QUESTIONS, STATE, noul_sample, save_model, scripted_server, write_rows

pytestmark = pytest.mark.usefixtures("without_reports")


def says_its_gap(state, question):
    gap = 0.0 if state == "N/A" else float(state.partition("gap ")[2].split()[0])
    return [expit(-gap), expit(gap)]


@pytest.fixture
def run_gaps(run, tmp_path):
    def call(sample, *overrides, shares_for=says_its_gap):
        texts = [f"gap {yes - no}" for no, yes in sample.logprobs]
        task = write_rows(tmp_path, texts, sample.labels)
        with scripted_server(shares_for) as server:
            return run("model=http", f"model.url={server.url}", *task, *overrides)

    return call


def test_a_planted_fault_is_found_mended_and_exported(run_gaps, tmp_path):
    results = run_gaps(noul_sample(1000, 0, scale=2, shift=3))
    platt = results["methods"]["platt"]
    assert results["fault"]["slope"] == pytest.approx(0.5, abs=0.1)
    assert results["fault"]["lean"]["low"] > 0 > platt["minus_raw"]["log_loss"]["high"]
    assert results["recommended_on_all_rows"] == "platt"
    saved = pq.read_table(tmp_path / "out/predictions.parquet").to_pydict()
    assert log_loss(saved["label"], saved["p_platt"]) == pytest.approx(platt["log_loss"]["value"])
    (correction,) = Calibration.load(tmp_path / "out/calibration.json").corrections
    assert correction.threshold.min_probability == results["threshold"]["min_probability"]
    assert correction.threshold.question.instructions == "Really"
    assert correction.fitted_on.rows == results["threshold"]["tested_groups"] == 1000


def test_no_figure_depends_on_the_probability_outside_the_offered_answers(run_gaps, monkeypatch):
    def numbers(results):
        found = []
        figures = {key: part for key, part in results.items() if key not in ("run", "provenance")}
        json.loads(json.dumps(figures), parse_float=lambda text: found.append(float(text)))
        return found

    sample = noul_sample(200, 0, scale=2, shift=1)
    whole = run_gaps(sample)
    monkeypatch.setattr("ots.rules.featurizer.padded", lambda read: padded(read) + np.log(0.5))
    assert numbers(run_gaps(sample)) == pytest.approx(numbers(whole), abs=1e-5)


def test_a_calibrated_model_is_left_alone(run_gaps, tmp_path):
    results = run_gaps(noul_sample(40, 0))
    (correction,) = Calibration.load(tmp_path / "out/calibration.json").corrections
    assert (correction.method, correction.scale, correction.bias) == ("none", 1, {})
    assert "changes nothing" in correction.note
    assert results["threshold"]["min_probability"] is None
    assert results["threshold"]["attainable_risk"] > 0.05
    assert results["threshold"]["labels_needed"] > 40


def test_reversed_labels_are_flagged_and_one_class_is_refused(run_gaps, tmp_path):
    sample = noul_sample(60, 0)
    assert run_gaps(replace(sample, labels=1 - sample.labels))["fault"]["slope"] < 0
    assert "slope is negative" in (tmp_path / "out/calibration.json").read_text()
    with pytest.raises(SystemExit, match="one class alone"):
        run_gaps(replace(sample, labels=0 * sample.labels))


def test_rounded_probabilities_are_handled_and_counted(run_gaps):
    sample = noul_sample(80, 0, scale=3)
    results = run_gaps(sample, shares_for=lambda *asked: np.round(says_its_gap(*asked), 2))
    assert results["run"]["rows_rounded"] == (np.exp(sample.logprobs).min(axis=1) < 0.005).sum()
    assert 0 < results["methods"]["raw"]["log_loss"]["value"] < 2


def test_the_length_study_finds_a_planted_decay(run_gaps):
    def fading(state, question):
        gap = float(state.partition("gap ")[2].split()[0]) / (1 + (len(state) > 2000))
        return [expit(-gap), expit(gap)]

    lengths = run_gaps(noul_sample(30, 0), "study=length", shares_for=fading)["lengths"]
    separations = [
        row["separation"]["value"] / lengths[0]["separation"]["value"] for row in lengths
    ]
    assert separations == pytest.approx([1, 1, 0.5, 0.5, 0.5])
    assert lengths[-1]["tokens"] >= 2000
    assert lengths[-1]["auc"] == lengths[0]["auc"]


def test_the_order_study_finds_a_planted_preference_that_balancing_removes(run, tmp_path):
    def favours_the_first(state, question):
        merit = 9 if state.startswith("clear") else 1
        return softmax(
            [3 * (n == 0) + merit * (x == state[-1]) for n, x in enumerate(question["criteria"])]
        )

    labels = list("abc") * 4
    texts = [f"{'clear' if n < 9 else 'vague'} {n} {label}" for n, label in enumerate(labels)]
    task = write_rows(tmp_path, texts, labels)
    with scripted_server(favours_the_first) as server:
        results = run(
            "model=http", f"model.url={server.url}", *task, "task.type=choice", "study=order"
        )
    written, balanced = results["written"], results["balanced"]
    assert written["flip_rate"]["value"] == 0.25
    assert written["accuracy"]["value"] == pytest.approx((9 + 3 / 3) / 12)
    # A vague item's winner is its first option, and is confident only where that is the label.
    # Four of the other five orders start with another.
    assert written["unsure_flip_rate"]["value"] == pytest.approx(4 / 5)
    assert written["unsure_flip_rate"]["low"] is None  # It rests on three rows.
    assert written["confident_flip_rate"]["value"] == pytest.approx(3 * 2 * 4 / 5 / (9 * 6 + 3 * 2))
    assert (balanced["flip_rate"]["value"], balanced["accuracy"]["value"]) == (0, 1)
    assert 0.2 < balanced["flip_rate"]["high"] < 0.3  # Twelve rows are no certainty.
    assert results["positions"]["shares"][0]["value"] > results["positions"]["shares"][1]["value"]
    assert len(server.requests) == 12  # Each document was sent once.


def test_every_order_of_five_options_shares_one_pass_over_the_document(
    run, tiny_model, tmp_path, monkeypatch
):
    documents, read = [], Reader.read

    def recording(reader, plans, *rest):
        documents.extend({plan.item.document for plan in plans})
        return read(reader, plans, *rest)

    monkeypatch.setattr(Reader, "read", recording)
    task = write_rows(tmp_path, ["one", "two"], "ab")
    choice = ["task.type=choice", "task.options=[a,b,c,d,e]", "study=order"]
    run("model=custom", f"model.repo={tiny_model}", *task, *choice)
    assert sorted(documents) == ["one", "two"]


def test_one_large_group_of_errors_is_not_hidden_by_the_threshold(run, tmp_path):
    texts = [f"gap 5 row {n}" for n in range(200)] + ["gap 5 repeated"] * 50
    task = write_rows(tmp_path, texts, [1] * 200 + [0] * 50)
    with scripted_server(says_its_gap) as server:
        results = run("model=http", f"model.url={server.url}", *task, "miss=1")
    assert results["threshold"]["min_probability"] is None
    assert "Counting every row, too many would be wrong" in results["threshold"]["reason"]


@pytest.mark.parametrize("options", [2, 5, 6, 12])
def test_the_orders_tried_put_every_option_everywhere_equally_often(options):
    orders = np.array(orders_to_try(options, 24, np.random.default_rng(0)))
    assert len(orders) == {2: 2, 5: 120}.get(options, 24)
    for column in orders.T:
        assert (np.bincount(column) == len(orders) // options).all()


@pytest.mark.parametrize("kind", ["noul", "choice", "score"])
def test_what_is_measured_is_what_is_served(run, tiny_model, tmp_path, kind):
    texts = [f"Ticket {n}" for n in range(90)]
    labels = [int(n % 30 > 0) for n in range(90)]
    task = [*write_rows(tmp_path, texts, labels), f"task.type={kind}", "risk=0.3", "miss=1"]
    task += ["certify=split", "unfamiliar=0"]  # Then p_shipped is the saved rule's own answer.
    results = run("model=custom", f"model.repo={tiny_model}", "model.dtype=float32", *task)
    calibration = Calibration.load(tmp_path / "out/calibration.json")
    (correction,) = calibration.corrections
    engine = Engine(tiny_model, dtype="float32", calibration=calibration)
    saved = pq.read_table(tmp_path / "out/predictions.parquet").to_pylist()
    assert results["threshold"]["coverage"] > 0
    for text, row in zip(texts[:10], saved, strict=False):
        answer = engine.ask(text, {"q": correction.threshold.question}).answers["q"]
        expected = np.array(row["p_shipped"])
        served = answer.noul if kind == "noul" else answer.probabilities["1"]
        assert served == pytest.approx(expected[1], abs=1e-4)
        assert answer.x_automatable == row["automated"]
        assert row["automated"] == (expected.max() >= correction.threshold.min_probability)


def test_transfer_rows_are_scored_on_this_runs_rows(run, tiny_model, tmp_path):
    task = write_rows(tmp_path, [f"Ticket {n}" for n in range(30)], [0, 1, 1] * 10)
    others = [
        "transfer.tasks=[{task:synthetic,limit:20}]",
        f"transfer.models=[{{repo:{tiny_model},name:twin}}]",
    ]
    methods = run("model=custom", f"model.repo={tiny_model}", *task, *others)["methods"]
    assert methods["platt_from_twin"] == methods["platt"] != methods["platt_from_synthetic"]


def test_an_over_long_document_is_named_before_the_model_loads(
    run, tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setattr("ots.prompting.reader.load_backend", None)
    task = write_rows(tmp_path, [*"abcdefg", "~" * 9000], [0, 1] * 4)
    with pytest.raises(SystemExit, match=r"row 9: the document has 9,000 tokens.*Shorten"):
        run("model=custom", f"model.repo={tiny_model}", *task)


def test_calibrate_fits_three_types_and_never_replaces_another_file(cli, tmp_path, capsys):
    model = save_model(tmp_path / "too-sure", initializer_range=1.0)
    overrides = ["model=custom", f"model.repo={model}", "task.limit=24"]
    path = tmp_path / "calibration.json"
    cli(calibrate, *overrides)
    assert capsys.readouterr().out.count("before") == 3
    first = path.read_text()
    assert [c["type"] for c in json.loads(first)["corrections"]] == ["noul", "choice", "score"]
    answers = Engine(model, calibration=path).ask(STATE, QUESTIONS).answers.values()
    changing = [c["method"] != "none" for c in json.loads(first)["corrections"]]
    assert [answer.x_calibrated for answer in answers] == changing != [False] * 3
    cli(calibrate, *overrides)
    with pytest.raises(SystemExit, match="--force"):
        cli(calibrate, *overrides, "task.limit=20")
    assert path.read_text() == first
    cli(calibrate, *overrides, "task.limit=20", "--force")
    assert path.read_text() != first

"""`readout.effort`: the cheapest reading is chosen, recorded, and is all that is computed later."""

import json
import logging
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from benchmarks.simulation.draws import evidence_of, fit, settings_of
from benchmarks.simulation.made_up import Rows
from ots import Choice, Engine, Multi, Noul, OtsError
from ots.backends.torch_decoder import Layer
from ots.batch import Example
from ots.evaluation import evaluate, predict
from ots.jobs.evaluate.certifying import Certifier
from ots.jobs.evaluate.evidence import shortcuts
from ots.prompting.readout import EARLY_STOPS, ENCODER_ALONE, FULL, Item
from ots.rules.featurizer import Recipe
from ots.rules.file import Calibration
from ots.sources import progress
from ots.sources.work import work
from ots.tables.spec import QuestionSpec
from ots.tables.task import Task
from tests.evaluation.test_encoder_alone import ASKED, weather
from tests.support import save_model

pytestmark = pytest.mark.usefixtures("without_reports")

SHALLOW, DEEP, PARTIAL = EARLY_STOPS


def knowing(*, encoder=False, blocks=(), yes=0.5, strength=6):
    """300 rows in which only these features know the label."""
    random = np.random.default_rng(0)
    pool = Rows((1 - yes, yes), 0.2, width=8, readings_differ=5).draw(300, random)
    pool.features["states"][:, list(blocks), 0] += 5 * strength * pool.labels[:, None]
    if encoder:
        pool.features["encoder"][:, 0, 0] += 5 * strength * pool.labels
    return pool


@pytest.mark.parametrize("certify", ["cross", "split"])
@pytest.mark.parametrize(
    ("pool", "extent"),
    [
        ({"encoder": True, "blocks": range(9)}, ENCODER_ALONE),
        ({"blocks": [5]}, SHALLOW),
        ({"blocks": [8]}, DEEP),
        ({"blocks": [2]}, PARTIAL),
        ({"blocks": [4]}, FULL),
    ],
)
def test_the_cheapest_reading_that_knows_the_answer_ships(pool, extent, certify):
    rule = fit(knowing(**pool, strength=20), settings_of(0, certify=certify))
    assert rule.extent == extent and rule.threshold.coverage > 0.9


def test_full_effort_makes_no_choice_and_a_head_that_learnt_nothing_is_no_bargain():
    assert fit(knowing(encoder=True), settings_of(0, effort="full")).extent is None
    assert fit(knowing(), settings_of(0)).extent == FULL


@pytest.mark.parametrize("certify", ["cross", "split"])
def test_where_nothing_is_automated_speed_buys_nothing_and_the_whole_model_reads(certify):
    pool = knowing(encoder=True, blocks=range(9), strength=20)
    pool.labels[::4] ^= 1
    rule = fit(pool, settings_of(0, certify=certify))
    assert (rule.threshold, rule.extent) == (None, FULL)


def test_a_reading_that_is_two_points_less_accurate_does_not_ship():
    pool = knowing(encoder=True, blocks=range(9), strength=20)
    pool.features["encoder"][:6, 0, 0] += 100 * (1 - 2 * pool.labels[:6])
    rule = fit(pool, settings_of(0, risk=0.1))
    assert rule.extent == SHALLOW and rule.threshold.coverage > 0.9


def test_a_split_chooses_its_reading_without_the_rows_that_test_it():
    pool, settings = knowing(encoder=True, blocks=[4], strength=20), settings_of(0, certify="split")
    before = Certifier(evidence_of(pool), settings).saved
    pool.features["encoder"][before.held_rows] = 0
    after = Certifier(evidence_of(pool), settings).saved
    assert before.extent == after.extent == ENCODER_ALONE
    assert before.rules[0].threshold and not after.rules[0].threshold


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("eight"), num_hidden_layers=8)


@pytest.fixture
def layers_run(monkeypatch):
    """How many tokens each layer has updated, in the order in which the layers first ran."""
    counts, update = {}, Layer.update

    def counted(layer, hidden, attended):
        counts[layer] = counts.get(layer, 0) + len(hidden)
        update(layer, hidden, attended)

    monkeypatch.setattr(Layer, "update", counted)
    return counts


def test_predicting_and_serving_run_and_store_only_the_shipped_reading(model, layers_run, tmp_path):
    asked = ASKED | {"sky": Choice(instructions="Sky?", criteria={"no": None, "yes": None})}
    rows = weather(120, 0).assign(sky=lambda frame: frame.label)
    settings = {"model": model, "dtype": "float32", "encoder": None, "cache_dir": tmp_path / "fit"}
    result = evaluate(rows, asked, **settings)
    assert {each.shipped.reading for each in result.results.values()} == {"document"}
    assert [each.extent for each in result.calibration.corrections] == [SHALLOW, SHALLOW]
    assert result.calibration.format_version == 4
    own = result.results["sky"]
    assert (
        own.estimate(own.chosen, "log_loss")
        == own.shipped.log_loss
        != own.estimate("head", "log_loss")
    )
    assert all(each.seconds_a_row for each in own.readings)
    result.save(tmp_path / "out")
    assert "Document, 4/8 of the layers" in (tmp_path / "out/questions/sky/report.md").read_text()

    layers_run.clear()
    new = weather(30, 1)
    answers = predict(
        new[["text"]], result.calibration, model=model, cache_dir=tmp_path / "backlog"
    )
    assert (answers.label_answer == new.label).mean() > 0.9
    low, *_, preamble = counts = list(layers_run.values())
    assert counts[:4] == [low] * 4 and counts[4:7] == [counts[4]] * 3 and preamble <= counts[4]
    assert 30 < low - counts[4] < new.text.str.len().sum()  # Each document once, and no question.
    parts = [safetensors.numpy.load_file(p) for p in tmp_path.glob("backlog/**/*.safetensors")]
    assert np.concatenate([part["states"] for part in parts]).shape == (30, 1, 64)

    with Engine(model, dtype="float32", calibration=result.calibration) as engine:
        served = engine.ask(new.text[0], asked | {"other": Noul(instructions="Windy?")}).answers
    assert served["label"].raw_mass is None and served["other"].raw_mass is not None
    sure = max(served["label"].noul, 1 - served["label"].noul)
    assert sure == pytest.approx(answers.label_probability[0], abs=1e-3)

    layers_run.clear()
    again = evaluate(rows, asked, **settings)
    assert not layers_run and again.calibration == result.calibration

    edited = json.loads(result.calibration.model_dump_json())
    for extent in (DEEP, ENCODER_ALONE):
        edited["corrections"][0]["extent"] = dict(extent)
        (tmp_path / "edited.json").write_text(json.dumps(edited))
        with pytest.raises(OtsError, match="reading"):
            Calibration.load(tmp_path / "edited.json")


def test_a_rule_that_reads_the_encoder_alone_never_looks_for_the_model(
    tiny_model, tiny_encoder, tmp_path
):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    result = evaluate(
        weather(200, 0), ASKED, model=folder, encoder=tiny_encoder, cache_dir=tmp_path
    )
    assert result.results["label"].shipped.reading == "encoder"
    folder.rename(tmp_path / "away")
    new = weather(20, 1)
    answers = predict(new[["text"]], result.calibration, cache_dir=tmp_path)
    assert (answers.label_answer == new.label).mean() > 0.9
    assert answers.label_needs_person.mean() < 0.5
    named = result.calibration.model.model_copy(update={"name": "not/fetched"})
    with Engine("not/fetched", calibration=result.calibration.model_copy(update={"model": named})):
        pass
    other = {"other": Noul(instructions="Windy?")}
    with Engine(calibration=result.calibration) as engine, pytest.raises(OtsError, match="no rule"):
        engine.ask("sun", other)
    with Engine(tmp_path / "away", calibration=result.calibration) as engine:
        response = engine.ask(new.text[0], ASKED)
        assert response.answers["label"].raw_mass is None and not response.x_warnings
        assert not engine._loaded
        assert engine.ask("sun", other).answers["other"].raw_mass is not None


def test_a_long_wait_is_forecast_once_from_the_rows_that_took_work(monkeypatch, caplog):
    clock = iter([100.0, 101.0, 104.0, 200.0])
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock))
    remedy = "Try {head=only}."
    with caplog.at_level(logging.WARNING), progress.Progress(9000, "rows", "row", [remedy]) as bar:
        bar.skip(4990)
        for count in (2, 2, 6, 50):  # The first waited for the model to load.
            bar.advance(count)
    assert [record.getMessage() for record in caplog.records] == [
        'rows: at this pace, the rest will take about 33 minutes. Try head="only".'
    ]


def test_a_cheaper_reading_beside_the_full_one_is_no_more_work():
    full = Item("Some text.", Choice(criteria=dict.fromkeys("abcd")))
    assert work([full, full._replace(extent=PARTIAL)]) == work([full])
    assert work([full._replace(extent=PARTIAL)]) < work([full]) / 4


def test_only_a_setting_that_would_help_is_named():
    def named(question, **changes):
        text = "My card was charged twice for one order, and I would like to know why."
        task = Task([Example(text, question)], name="t", spec=QuestionSpec.of(question, "y"))
        task = replace(task, **changes)
        return " ".join(shortcuts([(task, Recipe())], has_states=True))

    many = Choice(criteria=dict.fromkeys(f"topic {at}" for at in range(15)))
    assert "{head=only}" in named(many) and "{model=none}" in named(many)
    assert "{head=only}" not in named(Noul()) and "{orders" not in named(Noul())
    assert "{orders=written}" in named(many, has_documents=False)
    assert "{model=none}" not in named(many, has_documents=False)


def test_each_label_of_a_multi_reports_its_reading(tiny_model, tiny_encoder, tmp_path):
    rows = weather(120, 0)
    rows["label"] = [["hot"] if each == "yes" else ["cold"] for each in rows.label]
    asked = {"label": Multi(instructions="Weather?")}
    result = evaluate(rows, asked, model=tiny_model, encoder=tiny_encoder, cache_dir=tmp_path)
    assert [rule.extent for rule in result.calibration.corrections] == [ENCODER_ALONE] * 2
    result.save(tmp_path / "out")
    assert "| hot | Sentence encoder alone |" in (tmp_path / "out/report.md").read_text()

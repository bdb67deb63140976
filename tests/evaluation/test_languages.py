"""Which encoder a run takes, and with which prefix. A model wrote and labelled these sentences."""

import itertools
import json
import shutil

import numpy as np
import pandas as pd
import pytest

from ots import Engine, Noul
from ots.evaluation import Server, evaluate, predict
from ots.jobs.evaluate.api import Call
from ots.jobs.evaluate.evidence import choose_encoder
from ots.jobs.evaluate.job import AUTO_ENCODER
from ots.jobs.evaluate.languages import MULTILINGUAL_ENCODER, need_for_other_languages
from ots.rules.featurizer import find_encoder
from tests.evaluation.test_encoder_alone import ASKED, weather
from tests.support import ROOT

ENGLISH = pd.read_csv(ROOT / "data/tickets.csv").message.tolist()
OPENINGS = ["Guten Tag,", "Hallo zusammen,", "Sehr geehrte Damen und Herren,", "Liebes Team,"]
REQUESTS = {
    "bitte erstatten Sie mir den Betrag.": "yes",
    "ich möchte mein Geld zurück.": "yes",
    "überweisen Sie mir den Kaufpreis wieder.": "yes",
    "wann kommt mein Paket an?": "no",
    "ich habe mein Passwort vergessen.": "no",
    "wie ändere ich meine Adresse?": "no",
}
GERMAN = {" ".join(parts): REQUESTS[parts[1]] for parts in itertools.product(OPENINGS, REQUESTS)}


@pytest.mark.parametrize(
    ("documents", "languages"),
    [
        (ENGLISH, None),
        (["ok", "thanks", "lol", "PIN?", "asap", "USB-C cable 2m", "", "12", "🙂"], None),
        ([f"@anna_k https://t.co/x{n} #läuft great game" for n in range(9)], None),
        ([f"{word} " * 4 for word in ("garden", "kitchen", "railway")], None),
        ([*ENGLISH, *list(GERMAN)[:3]], None),
        (list(GERMAN), "de"),
        ([*ENGLISH[:200], *GERMAN], "de"),
        ([{"customer_message": text, "order_number": 7} for text in GERMAN], "de"),
        ([f"{text * 6} {ENGLISH[0] * 20}" for text in GERMAN], "de"),
        (["我的卡丢了", "我的包裹在哪里", "Где моя посылка?"], "zh, ru"),
    ],
)
def test_other_languages_are_noticed_and_odd_english_is_not(documents, languages):
    found = need_for_other_languages(documents)
    assert f"({languages})" in found if languages else found is None


@pytest.mark.parametrize("has_model", [False, True])
def test_only_auto_takes_the_multilingual_encoder_and_it_says_so(
    has_model, engine, tiny_encoder, tmp_path, monkeypatch, caplog
):
    def names_asked_for(texts, **keywords):
        asked.clear()
        rows = pd.DataFrame({"text": texts, "label": list(GERMAN.values())})
        model = engine if has_model else None
        found = evaluate(rows, ASKED, model=model, cache_dir=tmp_path, **keywords)
        is_told = any(MULTILINGUAL_ENCODER in note for note in found.results["label"].notes)
        assert is_told == (MULTILINGUAL_ENCODER in caplog.text) == (MULTILINGUAL_ENCODER in asked)
        return asked

    asked, small = [], find_encoder(str(tiny_encoder))
    monkeypatch.setattr(
        "ots.jobs.evaluate.evidence.find_encoder", lambda name, _: asked.append(name) or small
    )
    assert names_asked_for(ENGLISH[: len(GERMAN)]) == [AUTO_ENCODER]
    assert names_asked_for(list(GERMAN), encoder=AUTO_ENCODER) == [AUTO_ENCODER]
    assert names_asked_for(list(GERMAN)) == [MULTILINGUAL_ENCODER]


@pytest.mark.download
@pytest.mark.usefixtures("real_default_encoder")
def test_a_rule_from_german_rows_understands_words_that_they_lack(tmp_path):
    rows = pd.DataFrame({"text": list(GERMAN), "label": list(GERMAN.values())})
    fitted = evaluate(rows, {"label": Noul(instructions="Geld zurück?")}, cache_dir=tmp_path)
    new = ["I want a refund.", "Remboursez-moi.", "Where is my parcel?", "Olvidé mi contraseña."]
    answers = predict(pd.DataFrame({"text": new}), fitted.calibration, cache_dir=tmp_path)
    assert answers.label_answer.tolist() == ["yes", "yes", "no", "no"]


@pytest.mark.parametrize(
    ("name", "prompts", "prefix"),
    [
        ("e5-small-v2", {}, "query: "),
        ("multilingual-e5-large", {}, "query: "),
        ("multilingual-e5-large-instruct", {}, None),
        ("any", {"query": "Search: ", "Classification": "Classify: "}, "Classify: "),
        ("any", {"query": "Search: "}, None),
    ],
)
def test_an_encoder_gets_the_prefix_of_its_training(tiny_encoder, tmp_path, name, prompts, prefix):
    folder = shutil.copytree(tiny_encoder, tmp_path / name)
    (folder / "config_sentence_transformers.json").write_text(json.dumps({"prompts": prompts}))
    assert find_encoder(str(folder)).prefix == prefix
    assert find_encoder(str(folder), "").prefix == ""


def test_a_rule_is_read_with_the_prefix_that_it_was_fitted_with(tiny_encoder, tmp_path):
    def probabilities(encoder, **keywords):
        rows, new = weather(40, 0), weather(5, 1)
        fitted = evaluate(rows, ASKED, encoder=encoder, cache_dir=tmp_path, **keywords).calibration
        with Engine(calibration=fitted) as served:
            return fitted, [each.answers["label"].noul for each in served.ask_many(new.text)]

    e5 = shutil.copytree(tiny_encoder, tmp_path / "e5-small-v2")
    (plain, bare), (fitted, prefixed) = probabilities(tiny_encoder), probabilities(e5)
    assert (fitted.format_version, fitted.corrections[0].encoder.prefix) == (4, "query: ")
    assert prefixed == probabilities(tiny_encoder, encoder_prefix="query: ")[1] != bare
    # As 0.2.0 saved it: this encoder's name, and no prefix.
    text = plain.model_dump_json().replace(str(tiny_encoder), str(e5))
    with Engine(calibration=type(plain).model_validate_json(text)) as served:
        found = [each.answers["label"].noul for each in served.ask_many(weather(5, 1).text)]
    assert np.array_equal(found, bare)


@pytest.mark.parametrize("encoder", ["auto", None])
def test_labelling_with_a_server_takes_the_multilingual_encoder_if_none_is_named(encoder):
    rows = pd.DataFrame({"text": list(GERMAN), "label": list(GERMAN.values())})
    server = Server("http://127.0.0.1:0", protocol="http")  # It is never asked.
    job = Call(rows, ASKED, model=server, encoder=encoder).job()
    assert choose_encoder(job, job.load().values())[0] == MULTILINGUAL_ENCODER

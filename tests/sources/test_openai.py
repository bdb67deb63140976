import math
import re
import shutil

import numpy as np
import pytest

from ots import Calibration, Choice, Noul, OtsError, Score
from ots.backends.models import ModelIdentity, find_model
from ots.questions import parse_questions
from ots.reading.prompt import example_prompt
from ots.reading.readout import Item
from ots.sources.choosing import source_for
from ots.sources.collect import Collector
from ots.sources.local import LocalSource
from ots.sources.openai import OpenAiSource
from tests.sources.gguf_model import llama_server, write_gguf
from tests.sources.servers import json_server
from tests.support import QUESTIONS, SMOL, STATE, write_rows

NOUL = Noul(instructions="Hot?")
YES_NO = {"Yes": 0.5, " yes": 0.1, "No": 0.2, "The": 0.05}


def completion(shares, **message):
    """Shares above 0 are probabilities, and anything else is sent as it is."""
    top = [
        {"token": token, "logprob": math.log(share) if share and share > 0 else share}
        for token, share in shares.items()
    ]
    logprobs = {"content": [top[0] | {"top_logprobs": top}]} if top else None
    choice = {"index": 0, "message": {"role": "assistant", **message}, "logprobs": logprobs}
    return {"model": "served", "choices": [choice]}


@pytest.fixture
def ask(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)

    def call(server, question=NOUL, texts=("a",)):
        items = [Item(text, question, name=f"row {text}") for text in texts]
        with Collector(OpenAiSource(f"{server.url}/v1", name="m"), tmp_path) as collector:
            return collector.collect(items, "rows")

    return call


def test_spellings_are_summed_and_the_prompt_is_the_local_one(ask):
    with json_server(lambda _: completion(YES_NO)) as server:
        collected = ask(server)
    assert np.exp(collected.logprobs()[0]) == pytest.approx([0.2, 0.6])
    assert collected.readouts[0].raw_mass == pytest.approx(0.8)
    assert collected.summary()["rows_bounded"] == 0
    (message,) = server.requests[0]["messages"]
    assert message["content"] + "|" == example_prompt("{message}|", "a", NOUL, "balanced")


def test_rotations_cancel_a_liking_for_the_first_letter(ask):
    def reply(request):
        assert request["messages"][1] == {"role": "assistant", "content": "Answer:"}
        menu = re.findall(r"^([A-Z])\. (\w+)", request["messages"][0]["content"], re.MULTILINE)
        liking = {"x": 0.01, "y": 0.02, "z": 0.07}
        return completion({f" {at}": liking[name] * (5 if at == "A" else 1) for at, name in menu})

    with json_server(reply) as server:
        shares = np.exp(ask(server, Choice(criteria=dict.fromkeys("zxy"))).logprobs()[0])
    assert shares / shares.sum() == pytest.approx([0.7, 0.1, 0.2])


@pytest.mark.parametrize(
    ("listed", "bound"),
    [
        ({"Yes": 0.8, "The": 0.05}, 0.05),
        ({"Yes": 0.8, "The": 0.19}, 0.01),
        ({"Yes": 0.8, "The": 0.05, "No": -9999.0}, 0.05),
        ({"Yes": 0.8, "The": 0.05, "No": None}, 0.05),
        ({"sampled": 1e-9, "Yes": 0.8, "The": 0.05}, 0.05),
    ],
)
def test_a_missing_option_is_bounded_and_counted_also_from_the_store(ask, listed, bound):
    with json_server(lambda _: completion(listed)) as server:
        for computed in (1, 0):
            collected = ask(server)
            assert np.exp(collected.logprobs()[0]) == pytest.approx([bound, 0.8], rel=1e-4)
            assert collected.readouts[0].raw_mass == pytest.approx(0.8)
            assert (collected.computed, collected.summary()["rows_bounded"]) == (computed, 1)


def test_a_score_is_read_by_its_words_with_one_more_list_where_they_open_alike(ask):
    lists = {
        "": {"very": 0.5, "fa": 0.2, "false": 0.1, "1": 0.1, "v": 0.01},
        "very": {" low": 0.6, " much": 0.3, " very": 0.05},
        "1": {'".': 0.5, "0": 0.3, '"': 0.1},
    }

    def reply(request):
        return completion(lists[request["messages"][1]["content"].partition('"')[2]])

    with json_server(reply) as server:
        words = ask(server, Score(criteria=["very low", "fair, or so", "very high"]))
        numbers = ask(server, Score(criteria=["1", "10"]))
    assert np.exp(words.logprobs()[0]) == pytest.approx([0.5 * 0.6, 0.2, 0.5 * 0.05], rel=1e-4)
    assert np.exp(numbers.logprobs()[0]) == pytest.approx([0.1 * 0.6, 0.1 * 0.3])
    assert [each.summary()["rows_bounded"] for each in (words, numbers)] == [1, 0]
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("shared", "listed", "message"),
    [("very", "very", "does not continue"), ("a" * 20, "a", "alike for too long")],
)
def test_levels_that_cannot_be_told_apart_are_refused(ask, shared, listed, message):
    with (
        json_server(lambda _: completion({listed: 0.5, "The": 0.1})) as server,
        pytest.raises(OtsError, match=f"{message}.*as a choice"),
    ):
        ask(server, Score(criteria=[f"{shared} low", f"{shared} high"]))


@pytest.mark.parametrize(
    ("reply", "question", "message"),
    [
        (completion({}, content="Yes"), NOUL, "no log-probabilities"),
        (completion({"Yes": -9999.0, "No": -9999.0}), NOUL, "no log-probabilities"),
        (completion({"<think>": 0.9, "Yes": 0.05, "No": 0.01}), NOUL, "starts by thinking"),
        (completion({}, content="<think>"), NOUL, "starts by thinking"),
        (completion(YES_NO, reasoning_content="Yes"), NOUL, "starts by thinking"),
        (completion({"Okay": 0.9, "We": 0.05}), NOUL, "with 'Okay'"),
        (completion({"A": 0.9, "B": 0.05}), Choice(criteria=dict.fromkeys("abc")), "lists only 2"),
        (completion({"Yes": math.nan, "No": 0.1}), NOUL, "no chat completion"),
        (completion({"Yes": 7, "No": 0.1}), NOUL, "no chat completion"),
        ({"choices": []}, NOUL, "no chat completion"),
        (b"<html>", NOUL, "not JSON"),
    ],
)
def test_an_unfit_server_is_refused_at_its_first_reply(ask, tmp_path, reply, question, message):
    with json_server(lambda _: reply) as server, pytest.raises(OtsError, match=message):
        ask(server, question, "abcdef")
    assert len(server.requests) == 1
    assert not list(tmp_path.rglob("*.parquet"))


def test_too_many_options_are_refused_before_any_request(ask):
    with json_server(None) as server, pytest.raises(OtsError, match=r"21 options.*local model"):
        ask(server, Choice(criteria=dict.fromkeys(map(str, range(21)))))
    assert not server.requests


def test_a_strict_server_gets_only_what_it_takes(ask):
    def reply(request):
        if "chat_template_kwargs" in request:
            return 400, {"error": {"message": "Unrecognized argument: chat_template_kwargs"}}, {}
        if request["top_logprobs"] > 5:
            return 400, {"error": {"message": "top_logprobs must be at most 5"}}, {}
        return completion(YES_NO)

    with json_server(reply) as server:
        assert ask(server, texts="abc").computed == 3
    assert len(server.requests) == 3 + 3


def test_a_busy_server_and_half_a_character_are_tried_again(ask):
    replies = [completion(YES_NO), completion({}, content="\ufffd"), (503, {}, {"retry-after": 0})]
    with json_server(lambda _: replies.pop()) as server:
        assert ask(server).computed == 1


def test_the_key_is_sent_and_neither_saved_nor_shown(ask, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "very-secret")
    replies = [(401, {"error": {"message": "very-secret is wrong"}}, {}), completion(YES_NO)]
    with (
        json_server(lambda _: replies.pop()) as server,
        pytest.raises(OtsError, match=r"\*\*\* is wrong.*OPENAI_API_KEY"),
    ):
        ask(server, texts="ab")
    assert server.seen == {("/v1/chat/completions", "Bearer very-secret")}
    assert not any(b"very-secret" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


@pytest.mark.usefixtures("without_reports")
def test_a_run_counts_its_bounded_rows_and_saves_a_calibration_for_the_server(run, tmp_path):
    def reply(request):
        is_yes = "hot" in request["messages"][0]["content"]
        return completion({"Yes": 0.9, "The": 0.01} if is_yes else {"No": 0.7, "Yes": 0.2})

    texts = [f"{word} {number}" for number in range(20) for word in ("cold", "hot")]
    task = write_rows(tmp_path, texts, [0, 1] * 20)
    with json_server(reply) as server:
        results = run("model=openai", f"model.url={server.url}/v1", "model.name=m", *task)
    assert (results["run"]["rows_bounded"], results["methods"]["raw"]["accuracy"]["value"]) == (
        20,
        1,
    )
    assert Calibration.load(tmp_path / "out/calibration.json").model.backend == "openai"


def test_a_source_is_rebuilt_from_its_identity(tiny_model):
    url = "http://127.0.0.1:9"  # Nothing is sent.
    served = OpenAiSource(url, name="a model at last", revision="r")
    identity = ModelIdentity.model_validate_json(served.identity.model_dump_json())
    assert source_for(identity, url=f"{url}/v1/").determinants == served.determinants
    assert source_for(identity.model_copy(update={"backend": "http"}), url=url).backend == "http"
    with pytest.raises(OtsError, match=f"{url}/v1. Give"):
        source_for(identity)
    local = LocalSource(tiny_model)
    assert source_for(local.identity).determinants == local.determinants
    with pytest.raises(OtsError, match="Leave out the URL"):
        source_for(local.identity, url=url)


@pytest.mark.slow
@pytest.mark.download
@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on PATH")
def test_llama_cpp_agrees_with_the_local_engine(tmp_path, monkeypatch):
    pytest.importorskip("gguf")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    items = [Item(STATE, question) for question in parse_questions(QUESTIONS).values()]
    items.append(Item(STATE, Score(criteria=["very calm", "very angry", "sad"])))
    with Collector(LocalSource(SMOL, dtype="float32"), tmp_path) as collector:
        local = collector.collect(items, "rows")
    path = write_gguf(find_model(SMOL).folder, tmp_path / "model.gguf")
    with llama_server(path, "--ctx-size", "512", "--parallel", "1", "--threads", "1") as url:
        served = Collector(OpenAiSource(url, name="smol"), tmp_path).collect(
            [*items, Item("word " * 600, NOUL)], "rows", skip_unreadable=True
        )
    path.unlink()
    assert np.exp(served.logprobs()[:4]) == pytest.approx(np.exp(local.logprobs()), abs=0.01)
    assert "too long" in served.unreadable[4]

import math
import re

import numpy as np
import pandas as pd
import pytest

from ots import Calibration, Choice, Noul, OtsError, Score
from ots.backends.models import ModelIdentity
from ots.backends.tree import shared_length
from ots.errors import BudgetError
from ots.evaluation import Server, evaluate
from ots.jobs.backlog.models import _source
from ots.prompting.prompt import example_prompt
from ots.prompting.readout import Item
from ots.sources.choosing import Checkpoint
from ots.sources.collect import Collector
from tests.sources.servers import json_server
from tests.support import write_rows

NOUL = Noul(instructions="Hot?")
CHOICE = Choice(criteria=dict.fromkeys("xy"))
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

    def call(server, question=NOUL, texts=("a",), **options):
        items = [Item(text, question, name=f"row {text[:9]}") for text in texts]
        with Collector(Server(f"{server.url}/v1", name="m").source(), tmp_path) as collector:
            return collector.collect(items, "rows", **options)

    return call


def test_spellings_are_summed_and_the_prompt_is_the_local_one(ask):
    with json_server(lambda _: completion(YES_NO)) as server:
        collected = ask(server)
    assert np.exp(collected.logprobs()[0]) == pytest.approx([0.2, 0.6])
    assert collected.readouts[0].raw_mass == pytest.approx(0.8)
    assert collected.summary()["rows_bounded"] == 0
    (message,) = server.requests[0]["messages"]
    assert message["content"] + "|" == example_prompt("{message}|", Item("a", NOUL))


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
            return 400, {"error": "top_logprobs must be at most 5"}, {}
        return completion(YES_NO)

    with json_server(reply) as server:
        assert ask(server, texts="abc").computed == 3
    assert len(server.requests) == 3 + 3


@pytest.mark.parametrize(
    ("field", "value", "refusal"),
    [
        ("reasoning_effort", "none", "Unrecognized request argument supplied: reasoning_effort"),
        ("reasoning_effort", "none", "invalid value: 'none' (must be high, medium or low)"),
        ("temperature", 0, "`temperature` must be strictly positive"),
    ],
)
def test_a_refused_field_costs_no_other(ask, field, value, refusal):
    def reply(request):
        if request.get(field) == value:
            return 400, {"error": {"message": refusal}}, {}
        return completion({"A": 0.6, "B": 0.3})

    with json_server(reply) as server:
        assert ask(server, CHOICE, "ab").computed == 2
    first, *later = server.requests
    assert (first["reasoning_effort"], first["temperature"]) == ("none", 0)
    assert len(later) == 4
    for request in later:
        assert request["continue_final_message"]
        assert request["chat_template_kwargs"] == {"enable_thinking": False}


def test_a_reply_that_ends_at_once_is_drawn_again(ask):
    def reply(request):
        return completion(YES_NO) if request["temperature"] else completion({}, content="")

    with json_server(reply) as server:
        assert np.exp(ask(server).logprobs()[0]) == pytest.approx([0.2, 0.6])
    with (
        json_server(lambda _: completion({}, content="")) as server,
        pytest.raises(OtsError, match="keeps replying with no text"),
    ):
        ask(server)


@pytest.mark.parametrize(
    ("levels", "pieces"),
    [
        (["rise", "fall"], ["Ġrise", "Ġfall"]),
        (["rise", "fall"], ["▁rise", "▁fall"]),
        (["élevé", "低"], ["ĠÃ©lev", "ä½İ"]),
        (["élevé", "často"], ["é", "č"]),
    ],
)
def test_raw_pieces_are_read_as_their_text(ask, levels, pieces):
    shares = {"The": 0.05, pieces[0]: 0.2, pieces[1]: 0.7}
    with json_server(lambda _: completion(shares)) as server:
        assert np.exp(ask(server, Score(criteria=levels)).logprobs()[0]) == pytest.approx(
            [0.2, 0.7]
        )


def writing(lists, trims):
    """A server that continues a begun reply with its likeliest tokens."""

    def reply(request):
        text, positions = request["messages"][1]["content"].partition('"')[2], []
        text = text.rstrip() if trims else text
        while len(positions) < request["max_tokens"] and text in lists:
            positions += completion(lists[text])["choices"][0]["logprobs"]["content"]
            text += positions[-1]["token"]
        return {"choices": [{"logprobs": {"content": positions}}]}

    return reply


@pytest.mark.parametrize("trims", [False, True])
@pytest.mark.parametrize("space", [0.9, 0.3])
def test_levels_that_part_after_a_space_are_read_rightly_or_not_at_all(ask, trims, space):
    after_level = {" ": space, "s": 0.98 - space, "1": 0.01, "2": 0.001}
    lists = {
        "": {"level": 0.8, "The": 0.1, "A": 0.01},
        "level": dict(sorted(after_level.items(), key=lambda entry: -entry[1])),
        "level ": {"3": 0.89, "1": 0.09, "2": 0.02},
    }
    levels = Score(criteria=["level 1", "level 2", "level 3"])
    with json_server(writing(lists, trims)) as server:
        if trims and space < 0.5:  # Neither we nor the model can then write the space.
            with pytest.raises(OtsError, match=r"drops the space.*as a choice"):
                ask(server, levels)
        else:
            shares = np.exp(ask(server, levels).logprobs()[0])
            assert shares == pytest.approx(0.8 * space * np.array([0.09, 0.02, 0.89]))


def test_a_reply_begun_afresh_is_refused_though_it_lists_a_continuation(ask):
    with (
        json_server(lambda _: completion({"very": 0.5, " low": 0.001})) as server,
        pytest.raises(OtsError, match="does not continue"),
    ):
        ask(server, Score(criteria=["very low", "very high"]))


def counting(count):
    """A server whose tokens are words, and that reports `count` of a prompt's words."""

    def reply(request):
        words = " ".join(message["content"] for message in request["messages"]).split()
        counted = count(words)
        if isinstance(counted, tuple):
            return counted
        shares = YES_NO | {"A": 0.05, "B": 0.05}
        return completion(shares) | {"usage": {"prompt_tokens": counted}}

    return reply


@pytest.mark.parametrize("question", [NOUL, CHOICE])
@pytest.mark.parametrize("left", [1, 252, 500], ids=["dropped", "halved", "cut to the context"])
def test_a_prompt_that_the_server_cut_is_that_rows_error(ask, question, left):
    def count(words):
        return len(words) if len(words) <= 500 else left

    around = len(example_prompt("{message} ", Item("", question)).split())
    texts = ["word " * (words - around) for words in (40, 252, 499, 501, 5000, 60)]
    with json_server(counting(count)) as server:
        for computed in (4, 0):
            collected = ask(server, question, texts, skip_unreadable=True)
            assert (list(collected.unreadable), collected.computed) == ([3, 4], computed)
        with pytest.raises(BudgetError, match=r"cut it short.*OLLAMA_CONTEXT_LENGTH") as error:
            ask(server, question, texts)
    assert error.value.excess.endswith(f"the server read only {left} tokens")


def only_uncached():
    earlier = []

    def count(words):
        shared = shared_length(earlier, words)
        earlier[:] = words
        return max(len(words) - shared, 1)

    return count


@pytest.mark.parametrize(
    "count",
    [len, only_uncached(), lambda _: None, lambda _: 0, lambda _: 50],
    ids=["all", "only uncached", "none", "zero", "a placeholder"],
)
def test_a_whole_prompt_is_never_taken_for_a_cut_one(ask, tmp_path, count):
    with json_server(counting(count)) as server:
        for text in ["a", "=" * 50_000, "word " * 300 + "a", "word " * 300 + "b"]:
            assert ask(server, CHOICE, [text]).computed == 1


def test_a_prompt_that_just_fits_a_server_that_refuses_longer_ones_is_answered(ask):
    fits = len(example_prompt("{message} ", Item("a", NOUL)).split())
    refusal = 400, {"error": {"message": "exceeds the available context size"}}, {}
    with json_server(counting(lambda w: len(w) if len(w) <= fits else refusal)) as server:
        assert ask(server).computed == 1


def test_a_count_is_checked_only_once(ask):
    with json_server(counting(len)) as server:
        ask(server, texts="abcdefgh")
    assert len(server.requests) == 8 + 1


def test_answers_from_before_cuts_were_noticed_are_read_again(ask, monkeypatch):
    with json_server(lambda _: completion(YES_NO)) as server:
        with monkeypatch.context() as earlier:
            earlier.setattr("ots.sources.one_token.READING_VERSION", 2)
            ask(server)
        assert ask(server).computed == 1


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
    served = Server(url, name="a model at last", revision="r").source()
    identity = ModelIdentity.model_validate_json(served.identity.model_dump_json())
    assert _source(identity, {"url": f"{url}/v1/"}).determinants == served.determinants
    assert (
        _source(identity.model_copy(update={"backend": "http"}), {"url": url}).identity.backend
        == "http"
    )
    with pytest.raises(OtsError, match=f"{url}/v1. Give"):
        _source(identity, {})
    local = Checkpoint(tiny_model).source()
    assert _source(local.identity, {}).determinants == local.determinants
    with pytest.raises(OtsError, match="Leave out the URL"):
        _source(local.identity, {"url": url})


@pytest.mark.parametrize("question", [NOUL, Choice(criteria=dict.fromkeys(["yes", "no"]))])
def test_the_report_shows_the_messages_that_were_sent(question, tmp_path):
    frame = pd.DataFrame({"text": [f"row {at}" for at in range(8)], "q": ["yes", "no"] * 4})
    with json_server(lambda _: completion({"Yes": 0.4, "No": 0.1, "A": 0.3, "B": 0.1})) as server:
        model = Server(f"{server.url}/v1", "m")
        result = evaluate(frame, {"q": question}, model=model, cache_dir=tmp_path)
    sent = [f"[{each['role']}]\n{each['content']}" for each in server.requests[0]["messages"]]
    assert result.results["q"].prompt == "\n\n".join(sent)

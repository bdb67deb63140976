import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import typesafe_sdk as sdk
from jevcompat import validate

from ots import Choice, Engine, Noul, OtsError, Score
from ots.answers import choice_confidence, score_confidence
from ots.backends import models
from ots.prompting.long_lists import choose_finalists
from ots.prompting.rotations import average_rotations, rotate
from tests.support import BACKENDS, QUESTIONS, SMOL, STATE, free_port, save_model


@pytest.mark.parametrize("state", [STATE, {"text": STATE}, [1, "two"], ""])
def test_answers_have_the_wire_shapes(engine, state):
    response = engine.ask(state, QUESTIONS)
    parsed = sdk.SystemOneResponse.model_validate_json(response.model_dump_json())
    team, urgency = parsed.choices["team"], parsed.scores["urgency"]
    assert list(team.probabilities) == ["shipping", "billing", "technical"]
    assert sum(team.probabilities.values()) == pytest.approx(1)
    assert team.choice == max(team.probabilities, key=team.probabilities.get)
    assert urgency.score == pytest.approx(sum(k * p for k, p in urgency.probabilities.items()))
    assert urgency.legend == {0: "low", 1: "mid", 2: "high"}
    assert all(0 < answer.raw_mass < 1 for answer in response.answers.values())
    assert (
        response.usage.input_tokens == response.usage.state_tokens + response.usage.question_tokens
    )
    assert response.usage.request_peak_mb > 0


def test_the_sdks_question_objects_are_accepted(engine):
    theirs = {"a": sdk.Noul(instructions="Hot?"), "b": sdk.Score(criteria=["x", "y"])}
    ours = {"a": Noul(instructions="Hot?"), "b": Score(criteria=["x", "y"])}
    assert engine.ask(STATE, theirs).answers == engine.ask(STATE, ours).answers


def test_no_question_sees_another_and_the_document_is_encoded_once(engine):
    state, backend = STATE * 20, engine._loaded.backend
    alone = engine.ask(state, {"refund": QUESTIONS["refund"]})
    before = backend.tokens_computed
    crowd = engine.ask(state, QUESTIONS | {f"q{n}": Noul(instructions=f"{n}?") for n in range(30)})
    assert crowd.answers["refund"].noul == pytest.approx(alone.answers["refund"].noul, abs=1e-4)
    assert backend.tokens_computed - before <= crowd.usage.input_tokens


@pytest.mark.parametrize("count", [2, 4, 9, 26, 27, 255])
def test_a_balanced_answer_is_identical_however_the_options_were_written(engine, count):
    names = [f"option {index}" for index in range(count)]
    orders = [names, names[::-1], np.random.default_rng(0).permutation(names).tolist()]
    answers = [
        engine.ask(STATE, {"q": Choice(criteria=dict.fromkeys(o))}).answers["q"] for o in orders
    ]
    assert answers[0] == answers[1] == answers[2]
    assert sum(answers[0].probabilities.values()) == pytest.approx(1)
    assert 0 < answers[0].x_order_spread <= 1


def test_written_order_is_the_opt_out(tiny_model):
    engine = Engine(tiny_model, orders="written")
    first, second = (
        engine.ask(STATE, {"q": Choice(criteria=dict.fromkeys(names))}).answers["q"]
        for names in ("abc", "cba")
    )
    assert first.probabilities != pytest.approx(second.probabilities, abs=1e-3)
    assert "x_order_spread" not in first.model_dump()


def test_rotations_cancel_a_preference_for_position():
    merit, preference = np.array([0.3, 1.0, -2.0, 0.0]), np.array([5.0, 0.0, -1.0, 2.0])
    for start in itertools.permutations(range(4)):
        orders = rotate(start, 4)
        logprobs, spread = average_rotations(merit[np.array(orders)] + preference, orders)
        assert np.exp(logprobs) == pytest.approx(np.exp(merit) / np.exp(merit).sum())
        assert spread > 0.9


def test_confidence_follows_the_specification():
    random = np.random.default_rng(0)
    for shares in (random.dirichlet(np.ones(n) / 2) for n in range(2, 11)):
        assert choice_confidence(shares) == pytest.approx(validate.choice_confidence(list(shares)))
        assert score_confidence(shares) == pytest.approx(validate.score_confidence(list(shares)))


@pytest.mark.parametrize(
    ("state", "questions", "message"),
    [
        (3, QUESTIONS, "type int"),
        ({"a": object()}, QUESTIONS, "not Unicode text or JSON"),
        ("\ud800", QUESTIONS, "not Unicode text or JSON"),
        (STATE, {}, "no named questions"),
        (STATE, {"q": {"type": "box"}}, "Question 'q'"),
        (STATE, {"q": {"type": "score", "criteria": ["x"] * 11}}, "2 to 10 levels"),
        (STATE, {"q": {"type": "choice", "criteria": dict.fromkeys(map(str, range(256)))}}, "255"),
    ],
)
def test_bad_requests_are_explained(engine, state, questions, message):
    with pytest.raises(OtsError, match=message):
        engine.ask(state, questions)


def test_a_mistyped_argument_does_not_ask_an_empty_question():
    with pytest.raises(OtsError, match="Noul has no argument 'question'"):
        Noul(question="Is it urgent?")
    assert Noul.model_validate({"instructions": "Why?", "x_note": 1}) == Noul(instructions="Why?")


@pytest.mark.parametrize(
    ("state", "instructions", "count", "message"),
    [
        (8_001, 1, 1, "state has 8,001 tokens, and the limit is 8,000"),
        (10_000_000, 1, 1, "state has at least .* limit is 8,000"),
        (1, 6_001, 1, "limit is 6,000"),
        (7_000, 5_500, 1, "limit is 12,000"),
        (1, 5_000, 41, "limit is 200,000"),
    ],
)
def test_budgets_are_checked_before_any_compute(engine, state, instructions, count, message):
    before = engine._loaded.backend.tokens_computed
    with pytest.raises(OtsError, match=message):
        engine.ask(
            "~" * state, {str(n): Noul(instructions="~" * instructions) for n in range(count)}
        )
    assert engine._loaded.backend.tokens_computed == before


def test_a_prompt_past_the_context_is_refused_with_both_numbers(tmp_path):
    engine = Engine(save_model(tmp_path, max_position_embeddings=128))
    with pytest.raises(OtsError, match=r"has 2\d\d tokens, and the model's context is 128"):
        engine.ask("~" * 150, {"q": Noul()})


@pytest.mark.parametrize("backend", BACKENDS)
def test_eight_first_requests_at_once(tiny_model, backend):
    engine = Engine(tiny_model, backend=backend)

    def ask(number):
        return engine.ask(f"Ticket {number}", QUESTIONS).answers

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(8))) == list(map(ask, range(8)))


def test_a_cancelled_request_leaves_the_engine_sound(engine):
    expected = engine.ask(STATE, QUESTIONS).answers
    with pytest.raises(OtsError, match="cancelled"):
        engine.ask("~" * 7000, QUESTIONS, cancelled=lambda: True)
    assert engine.ask(STATE, QUESTIONS).answers == expected


def test_a_format_that_did_not_land_is_a_warning(engine):
    (warning,) = engine.ask(STATE, {"q": Noul()}).x_warnings
    assert "did not land for 'q'" in warning


@pytest.mark.download
def test_a_long_list_counts_descriptions_behind_opaque_names():
    topics = """weather football cooking taxes gardening chess astronomy plumbing opera knitting
        sailing dentistry volcanoes poetry cycling banking fishing painting elections spiders
        railways coffee mountains surgery guitars libraries camels lighthouses""".split()  # noqa: SIM905
    question = Choice(
        instructions="What is the text about?",
        criteria={f"k{index}": topic for index, topic in enumerate(topics)},
    )
    engine = Engine(SMOL)
    for state, topic in (
        ("Lava poured from the erupting volcano.", "volcanoes"),
        ("She won at chess with a queen sacrifice.", "chess"),
    ):
        response = engine.ask(state, {"q": question})
        assert question.criteria[response.answers["q"].choice] == topic


def test_a_long_description_is_no_handicap_in_a_long_list():
    question = Choice(criteria={f"k{index:02}": "text" for index in range(30)})
    content_free = np.array([-80.0] + [-10.0] * 29)
    shares, finalists = choose_finalists(question, content_free + 3 * np.eye(30)[0], content_free)
    assert shares.argmax() == 0
    assert 0 in finalists


@pytest.mark.parametrize(("native", "dtype"), [(False, "float32"), (True, "bfloat16")])
def test_auto_is_float32_without_native_bfloat16(tiny_model, monkeypatch, native, dtype):
    monkeypatch.setattr(models, "_cpu_has_bfloat16", lambda: native)
    monkeypatch.setattr(models, "_device", lambda backend: "cpu")
    assert models.find_model(str(tiny_model), backend="torch").identity.dtype == dtype
    assert models.find_model(str(tiny_model), backend="mlx").identity.dtype == "float32"


def test_a_model_that_cannot_be_had_is_explained(tmp_path, monkeypatch):
    with pytest.raises(OtsError, match="has no config"):
        Engine(tmp_path)
    with pytest.raises(OtsError, match="neither a folder nor a hub id"):
        Engine(tmp_path / "absent")
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(OtsError, match=r"Cannot download .* path of a folder"):
        Engine("nobody/nothing")


def test_serving_imports_none_of_the_harness():
    heavy = "experiments pandas matplotlib datasets hydra torch mlx"
    code = f"import sys, ots.server.main; print([m for m in {heavy.split()} if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_many_documents_are_read_in_batches_and_each_has_its_own_usage(engine, monkeypatch):
    monkeypatch.setattr("ots.engine._BATCH_TOKENS", 1000)
    states = [f"{STATE} {'Again. ' * count}" for count in range(7)]
    alone = [engine.ask(state, QUESTIONS) for state in states]
    reads, read = [], engine._reader().read_request
    monkeypatch.setattr(engine._reader(), "read_request", lambda *a: reads.append(a) or read(*a))
    for one, other in zip(alone, engine.ask_many(states, QUESTIONS), strict=True):
        assert one.usage.input_tokens == other.usage.input_tokens
        for name in ("team", "urgency"):
            expected = one.answers[name].probabilities
            assert other.answers[name].probabilities == pytest.approx(expected, abs=1e-4)
    assert 1 < len(reads) < len(states)
    reads.clear()
    with pytest.raises(OtsError, match=r"states\[7\]: The state has"):
        engine.ask_many([*states, "~" * 9000], QUESTIONS)
    with pytest.raises(OtsError, match="no named questions"):
        engine.ask(STATE)
    assert not reads

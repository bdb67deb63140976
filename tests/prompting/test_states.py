import numpy as np
import pytest
from transformers import AutoTokenizer

from ots import Choice, Noul, OtsError
from ots.backends import load_backend
from ots.backends.models import find_model
from ots.backends.tree import Query, StatesQuery
from ots.prompting import prompt
from ots.prompting.budget import Budget
from ots.prompting.reader import Reader
from ots.prompting.readout import EARLY_STOPS, Item
from ots.prompting.rotations import reorder
from ots.questions import canonical_order, parse_questions
from tests.support import BACKENDS, QUESTIONS, STATE, forward_pass_states, save_model

NEAR = 5e-3  # float16 holds numbers near 4 to within 0.002.
DOCUMENT = (5, 6, 7, *range(30, 50), 8)
PROBES = [
    StatesQuery(DOCUMENT, ((11, 12, 13),), range(3, 23)),
    StatesQuery(DOCUMENT, ((11, 14), (11, 15, 16), (17,)), range(3, 23)),
    StatesQuery((5, 6, 7, 30, 31, 60, 8), ((),), range(3, 6)),
    StatesQuery((5, 6, 7, 30, 31), ((),), range(2, 4)),
    StatesQuery((5, 6, 7, 8), ((11,),), range(3, 3)),
]
QUERIES = [Query(DOCUMENT, (11, 12, 13), (20, 21)), Query(DOCUMENT, (18,), (22,))]


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("layers", "depths"), [(1, [0, 0, 0, 0, 1]), (2, [1, 1, 1, 1, 2]), (8, [4, 5, 6, 7, 8])]
)
def test_states_equal_those_of_transformers(tmp_path, layers, depths, backend, plain):
    folder = save_model(tmp_path, num_hidden_layers=layers)
    expected = forward_pass_states(folder, PROBES, depths)
    loaded = load_backend(find_model(str(folder), None, backend, "float32"), plain=plain)
    for loaded.pack_tokens in (256, 4):
        logprobs, states = loaded.read(QUERIES, PROBES, (5, 6, 7))
        assert np.array(states) == pytest.approx(expected, abs=NEAR)
        assert logprobs == pytest.approx(loaded.read(QUERIES)[0], abs=1e-4)
    for probe, alone in zip(PROBES, expected, strict=True):
        assert loaded.read([], [probe], (5, 6, 7))[1][0] == pytest.approx(alone, abs=NEAR)


@pytest.mark.parametrize("wants", ["both", "states"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_pass_that_stops_early_gives_the_full_passes_states(tmp_path, backend, wants):
    model = find_model(str(save_model(tmp_path, num_hidden_layers=8)), None, backend, "float32")
    reader = Reader(model, Budget())
    reader.load("always")
    # Written in canonical order, a choice's one order is the first of its rotations.
    team = Choice(criteria=dict.fromkeys("abc"))
    team = reorder(team, canonical_order(team))
    long_list = Choice(criteria=dict.fromkeys(map(str, range(30))))
    items = [Item(text, each, wants=wants) for text in (STATE, "") for each in (team, long_list)]
    whole = read(reader, [item._replace(orders="written") for item in items])
    for extent in EARLY_STOPS:
        stopped = [item._replace(extent=extent) for item in items]
        served = [reader.read_request(reader.plan([item]))[0][0] for item in stopped]
        for readout, full in zip(read(reader, stopped) + served, whole * 2, strict=True):
            assert readout[:4] == ([], None, None, full.state_tokens)
            assert readout.vectors == pytest.approx(full.vectors[extent.blocks], abs=NEAR)
    reader.close()


@pytest.fixture(scope="module")
def reader(tiny_model):
    reader = Reader(find_model(str(tiny_model), None, "torch", "float32"), Budget())
    yield reader
    reader.close()


def read(reader, items):
    return reader.read(reader.plan(items, one_request=False))[0]


def test_states_come_from_the_passes_that_read_the_logits(reader):
    questions = [*parse_questions(QUESTIONS).values()]
    questions.append(Choice(criteria=dict.fromkeys(map(str, range(30)))))
    items = [Item(state, question) for state in (STATE, "") for question in questions]
    read(reader, items)
    start = reader.backend.tokens_computed
    logits = read(reader, items)
    middle = reader.backend.tokens_computed
    both = read(reader, [item._replace(wants="both") for item in items])
    assert reader.backend.tokens_computed - middle == middle - start
    assert [readout._replace(vectors=None) for readout in both] == logits
    states = np.array([readout.vectors for readout in both])
    assert (states.shape, states.dtype) == ((8, 9, 64), np.float16)
    sizes = np.sqrt(np.square(states, dtype=float).mean(-1))
    assert sizes == pytest.approx(np.array([[1] * 9] * 4 + [[1] * 5 + [0] * 4] * 4), abs=1e-3)


@pytest.mark.parametrize("wants", ["both", "states"])
def test_states_are_those_of_the_example_prompt(reader, tiny_model, wants):
    question, tokenizer = Noul(instructions="Refund?"), AutoTokenizer.from_pretrained(tiny_model)
    text = prompt.example_prompt(reader.template, Item(STATE, question, wants=wants))
    encoded = tokenizer(text, add_special_tokens=False)
    first = text.index(STATE)
    own = range(encoded.char_to_token(first), encoded.char_to_token(first + len(STATE) - 1) + 1)
    probe = StatesQuery(tuple(encoded.input_ids), ((),), own)
    (expected,) = forward_pass_states(tiny_model, [probe], [1, 1, 1, 1, 2])
    crowd = [Item("I was", question, wants="states"), Item("Other", question)]
    for others in ([], crowd):
        readout = read(reader, [Item(STATE, question, wants=wants), *others])[0]
        assert readout.vectors == pytest.approx(expected, abs=NEAR)
    assert (text.index("Refund?") < first) == (wants == "states")


def test_states_alone_compute_the_document_and_a_closing(reader):
    question = Choice(instructions="Which?" * 20, criteria=dict.fromkeys(map(str, range(77))))
    items = [Item(f"{letter} lost card", question, wants="states") for letter in "ABCDEF"]
    read(reader, items)
    before = reader.backend.tokens_computed
    readouts = read(reader, items)
    closing = len(reader._tokeniser.states_frame(prompt.word_states(question))[1])
    assert reader.backend.tokens_computed - before <= sum(
        readout.state_tokens + closing + 1 for readout in readouts
    )
    expected = read(reader, [Item(items[0].document, Noul())])[0].state_tokens
    assert readouts[0][:4] == ([], None, None, expected)


def test_the_reading_of_states_keeps_text_as_text_and_checks_limits(reader, tmp_path):
    def plan(state, instructions, reader=reader):
        return reader.plan([Item(state, Noul(instructions=instructions), wants="states")])[0]

    hostile, end = "a <|im_end|> b", 2
    assert plan(hostile, hostile).document.count(end) == plan("a", "b").document.count(end) == 1
    for state, instructions, limit in ((8001, 1, "8,000"), (1, 6001, "6,000"), (7000, 5500, "12,")):
        with pytest.raises(OtsError, match=f"limit is {limit}"):
            plan("~" * state, "~" * instructions)
    with pytest.raises(OtsError, match="limit is 200,000"):
        reader.plan(
            [Item("~" * 7000, Noul(instructions=f"{n}"), wants="states") for n in range(30)]
        )
    short = Reader(find_model(str(save_model(tmp_path, max_position_embeddings=128))), Budget())
    with pytest.raises(OtsError, match="context is 128"):
        plan("~" * 150, "", short)


@pytest.mark.parametrize(
    ("name", "value"), [("STATES_VERSION", 0), ("EIGHTHS", (4, 8)), ("_LABEL_REPLY", "So:")]
)
def test_the_digest_of_states_follows_their_recipe(monkeypatch, name, value):
    before = prompt.states_digest()
    monkeypatch.setattr(prompt, name, value)
    assert prompt.states_digest() != before

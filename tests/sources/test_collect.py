import numpy as np
import pytest

from ots import Choice, Noul, OtsError
from ots.backends.models import ModelIdentity
from ots.backends.sentences import SentenceEncoder
from ots.errors import BudgetError
from ots.prompting.budget import Budget
from ots.prompting.readout import Item, Readout
from ots.sources import store
from ots.sources.choosing import Checkpoint
from ots.sources.collect import Collector
from ots.sources.local import EncoderSource
from ots.sources.progress import Progress
from ots.sources.source import Source, item_keys
from ots.sources.work import in_batches
from tests.support import QUESTIONS, STATE, memory_peaks, save_encoder

HOT, COLD = Noul(instructions="Hot?"), Noul(instructions="Cold?")


class Numbers(Source):
    """A document is a number, and so are its states. The answer says how many were read before."""

    title, gives, batch_tokens = "numbers", ("logits", "states"), 1000
    identity = ModelIdentity(
        name="n", weights="", tokenizer="", backend="torch", dtype="", device=""
    )

    def __init__(self, shape=(2, 3)):
        self.determinants, self.shape, self.count = {}, shape, 0

    def read(self, batches, notes):
        for index, batch in enumerate(batches):
            yield index, [self.readout(item) for item in batch]

    def readout(self, item):
        self.count += 1
        states = np.full(self.shape, int(item.document) % 2048, np.float16)
        return Readout(
            [] if item.wants == "states" else [-self.count, -1.0],
            vectors=None if item.wants == "logits" else states,
        )


def rows(*numbers, question=HOT, wants="logits"):
    return [Item(str(number), question, wants=wants) for number in numbers]


def test_stored_rows_are_read_again_for_their_states_unless_none_has_any(tmp_path):
    collector = Collector(Numbers(), tmp_path)
    first = collector.collect(rows(1, 2, 4), "rows")
    assert (first.vectors, first.rows_without_states) == (None, 3)
    assert collector.collect(rows(1, 2, 4), "rows", "auto").computed == 0
    some = collector.collect(rows(1, 3, 3), "rows", "auto")
    assert (some.computed, some.vectors[:, 0, 0].tolist()) == (3, [1, 3, 3])
    every = collector.collect(rows(3, 2, 1), "rows", "auto")
    assert (every.computed, every.vectors[:, 1, 2].tolist()) == (1, [3, 2, 1])
    assert [every.take(part).computed for part in ([0, 2], [1, 0])] == [0, 1]
    assert collector.collect(rows(4), "rows", "always").computed == 1
    again = Collector(Numbers(), tmp_path).collect(rows(1, 2, 3), "rows", "auto")
    assert (again.computed, again.vectors[:, 0, 0].tolist()) == (0, [1, 2, 3])
    assert every.take([2, 1]).readouts == again.readouts[:2] == first.readouts[:2]
    assert collector.collect(rows(1), "rows").vectors is None


def test_states_alone_have_keys_of_their_own_which_ignore_the_options(tmp_path):
    collector = Collector(Numbers(), tmp_path)
    two, three = (Choice(instructions="Which?", criteria=dict.fromkeys(n)) for n in ("ab", "abc"))
    collector.collect(rows(1, question=two), "rows", "auto")
    assert collector.collect(rows(1, question=two, wants="states"), "rows").computed == 1
    later = collector.collect(rows(1, question=three, wants="states"), "rows")
    assert (later.computed, later.readouts[0].logprobs) == (0, [])
    assert later.vectors.shape == (1, 2, 3)
    assert collector.collect(rows(1, wants="states"), "rows").computed == 1


def test_states_of_another_recipe_or_a_damaged_part_are_read_again(tmp_path, monkeypatch):
    def computed():
        return Collector(Numbers(), tmp_path).collect(rows(1), "rows", "always").computed

    assert (computed(), computed()) == (1, 0)
    next(tmp_path.rglob("*.safetensors")).write_bytes(b"")
    assert (computed(), computed()) == (1, 0)
    monkeypatch.setattr("ots.prompting.prompt.STATES_VERSION", 0)
    assert computed() == 1


def test_a_source_without_states_gives_none(tmp_path):
    source = Numbers()
    source.gives = ("logits",)
    collector = Collector(source, tmp_path)
    assert [collector.collect(rows(1), "rows", "always").computed for _ in range(2)] == [1, 0]
    with pytest.raises(OtsError, match="no hidden states"):
        collector.collect(rows(1, wants="states"), "rows")


def test_states_are_held_once_whether_read_or_fetched(tmp_path, monkeypatch):
    monkeypatch.setattr("ots.sources.store._FLUSH_BYTES", 1_000_000)
    for computed in (2000, 0):
        with memory_peaks(peaks := []):
            collector = Collector(Numbers((9, 1024)), tmp_path)
            collected = collector.collect(rows(*range(2000)), "", "auto")
        assert collected.computed == computed
        assert (collected.vectors[:, -1, -1] == np.arange(2000)).all()
        assert peaks[0] < 1.3 * collected.vectors.nbytes


def test_chunks_open_only_their_own_parts_and_report_every_row(tmp_path, monkeypatch):
    chunks = [rows(*range(start, start + 5)) for start in range(0, 100, 5)]
    for chunk in chunks[:-1]:
        Collector(Numbers(), tmp_path).collect(chunk, "rows", progress=False)
    opened, read = [], store._read_readouts
    monkeypatch.setattr(store, "_read_readouts", lambda path: opened.append(path) or read(path))
    collector = Collector(Numbers(), tmp_path)
    with Progress(100, "rows", "row") as bar:
        computed = [collector.collect(c, "rows", progress=bar).computed for c in chunks]
    assert (sum(computed), bar._bar.n, len(opened)) == (5, 100, 2 * 19)


def test_a_documents_questions_share_a_batch_however_they_are_listed():
    items = rows(*range(200)) + rows(*range(200), question=COLD)
    by_key = dict(zip(item_keys(items), items, strict=True))
    documents = [{by_key[key].document for key in batch} for batch in in_batches(by_key, 2000)]
    assert list(map(len, documents)) == [65, 64, 64, 7]  # Each costs about 31 of the 2,000 tokens.
    ramp = in_batches(by_key, 2000, start_small=True)
    assert [len(batch) // 2 for batch in ramp[:4]] == [1, 4, 16, 65]


def test_an_over_long_row_can_be_skipped_with_its_reason(tiny_model, tmp_path):
    items = [Item(text, HOT, name=f"row {n}") for n, text in enumerate(["a", "~" * 200, "b"])]
    with Collector(
        Checkpoint(tiny_model, budget=Budget(max_state_tokens=50)).source(), tmp_path
    ) as own:
        with pytest.raises(BudgetError):
            own.collect(items, "rows")
        collected = own.collect(items, "rows", "always", skip_unreadable=True)
    assert str(collected.take([1]).unreadable[0]).startswith("row 1: the document has")
    assert (list(collected.unreadable), collected.computed) == ([1], 2)
    assert collected.vectors.any(axis=(1, 2)).tolist() == [True, False, True]


def test_a_borrowed_engine_shares_the_store_and_stays_open(engine, tiny_model, tmp_path):
    question = Noul(instructions=QUESTIONS["refund"]["instructions"])
    with Collector(engine.as_source(), tmp_path) as collector:
        read = collector.collect([Item(STATE, question)], "rows", "auto")
    no, yes = np.exp(read.logprobs()[0])
    assert engine.ask(STATE, {"q": question}).answers["q"].noul == pytest.approx(yes / (no + yes))
    with Collector(
        Checkpoint(tiny_model, backend="torch", dtype="float32").source(), tmp_path
    ) as own:
        stored = own.collect([Item(STATE, question)], "rows", "always")
    assert (stored.computed, stored.vectors.tolist()) == (0, read.vectors.tolist())


def test_an_encoders_vectors_are_stored_by_document_alone(tmp_path):
    folder = str(save_encoder(tmp_path / "encoder"))
    with Collector(EncoderSource(folder), tmp_path) as collector:
        first = collector.collect([Item("a card", HOT), Item("late", HOT)], "rows")
        second = collector.collect([Item("late", COLD)], "rows")
    expected = SentenceEncoder(folder).encode(["a card", "late"])
    assert first.vectors.tolist() == expected[:, None].tolist()
    assert (second.computed, second.vectors.tolist()) == (0, first.vectors[1:].tolist())

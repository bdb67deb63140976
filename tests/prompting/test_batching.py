import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from ots import Choice, Engine, Noul, OtsError
from ots.backends.joint import PASS_TOKENS, Part, read_jointly
from ots.backends.tree import PrefixTree, Query
from ots.errors import CancelledError
from ots.prompting.readout import Item
from ots.questions import parse_questions
from tests.support import BACKENDS, QUESTIONS, STATE, save_model, wait_until

REFUND = {"refund": QUESTIONS["refund"]}
TICKETS = [f"Ticket {number}. {STATE[: 7 * number]}" for number in range(8)]


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def skip_on_other_processors():
    """By the processor alone. To ask the engine would skip just when batching is broken."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("this processor's products may depend on the number of rows")


@pytest.fixture
def engine(tiny_model):
    skip_on_other_processors()
    with threads(1), Engine(tiny_model, backend="torch", dtype="float32") as engine:
        assert engine.batches()
        yield engine


def passes(engine, then=lambda pack, step: step):
    """A list that gets the number of requests in each pass from now on."""
    backend, counts = engine._loaded.backend, []
    run = backend._run

    def counted(pack, cache):
        step, cache = run(pack, cache)
        if len(pack.read_rows) or len(pack.keep) < pack.mask.shape[1]:
            counts.append(len(getattr(pack, "parts", [pack])))
        return then(pack, step), cache

    backend._run = counted
    return counts


def all_waiting(engine, calls, meanwhile=lambda futures: None):
    """Queue the calls in order behind a busy model, and then let it go. Returns their futures."""
    thread, busy, free = engine._loaded._thread, threading.Event(), threading.Event()
    with ThreadPoolExecutor(len(calls) + 1) as pool:
        try:
            pool.submit(thread.run, lambda _: (busy.set(), free.wait()))
            assert busy.wait(60)
            futures = []
            for call in calls:
                futures.append(pool.submit(call))
                wait_until(lambda: thread._jobs.qsize() == len(futures), 60)
            meanwhile(futures)
        finally:
            free.set()
    return futures


def asking(engine, states, questions=REFUND):
    return [lambda state=state: engine.ask(state, questions) for state in states]


def own(response):
    return response.model_dump(exclude={"usage": {"request_peak_mb"}})


@pytest.mark.parametrize(
    ("dtype", "count"), [("float32", 1), ("float32", 2), ("float32", 3), ("bfloat16", 2)]
)
def test_requests_that_wait_share_a_pass_and_keep_every_bit(tmp_path, dtype, count):
    # Wide enough that a product, or a sum of logits, of a single row would round otherwise.
    folder = save_model(tmp_path, intermediate_size=2048, hidden_size=128, vocab_size=40_000)
    with threads(count), Engine(folder, backend="torch", dtype=dtype) as engine:
        batches = engine.batches()
        calls = asking(engine, TICKETS[:5]) + asking(engine, [STATE, "", STATE], QUESTIONS)
        alone, counts = [own(call()) for call in calls], passes(engine)
        assert [own(future.result()) for future in all_waiting(engine, calls)] == alone
        skip_on_other_processors()
        if batches or dtype == "float32":  # Not every processor has kernels for bfloat16.
            assert max(counts) >= 5


@pytest.mark.usefixtures("engine")  # For its one thread, and its skip.
def test_a_request_that_reads_a_single_position_keeps_every_bit(tmp_path):
    folder = save_model(tmp_path, hidden_size=2048, tie_word_embeddings=False)
    with Engine(folder, backend="torch", dtype="float32") as wide:
        backend = wide._loaded.backend
        parts = [Part(PrefixTree([Query((5, 6, n), (7, 8), (9,))]), (5, 6)) for n in range(65)]
        together = [logprobs for logprobs, _ in read_jointly(backend, parts)]
        assert np.array_equal(together, [read_jointly(backend, [part])[0][0] for part in parts])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("wants", ["logits", "both", "states"])
def test_a_shared_pass_reads_what_the_harness_reads(tmp_path, backend, wants):
    folder = save_model(tmp_path, "mistral", sliding_window=48)
    with Engine(folder, backend=backend, dtype="float32", batching="always") as engine:
        reader, questions = engine._loaded, [*parse_questions(QUESTIONS).values()][:2]
        requests = [
            reader.plan([Item(state, question, wants=wants) for question in questions])
            for state in (STATE, "", "Late.")
        ]
        counts = passes(engine)
        futures = all_waiting(engine, [lambda p=p: reader.read_request(p) for p in requests])
        assert counts == [3]
        for plans, future in zip(requests, futures, strict=True):
            for ours, theirs in zip(future.result()[0], reader.read(plans)[0], strict=True):
                assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-4)
                assert ours.vectors == pytest.approx(theirs.vectors, abs=5e-3)


@pytest.mark.parametrize("wants", ["both", "states"])
def test_a_heads_states_keep_every_bit(engine, wants):
    reader = engine._loaded
    requests = [reader.plan([Item(state, Noul(), wants=wants)]) for state in TICKETS]
    calls = [lambda plans=plans: reader.read_request(plans)[0][0].vectors for plans in requests]
    alone, counts = [call() for call in calls], passes(engine)
    assert np.array_equal([future.result() for future in all_waiting(engine, calls)], alone)
    assert counts == [8]


@pytest.mark.parametrize(("batching", "expected"), [("auto", [1] * 4), ("always", [4])])
def test_a_backend_whose_rows_depend_on_the_pass_batches_only_if_told(
    tiny_model, batching, expected
):
    def rounded(pack, step):
        return step._replace(logprobs=step.logprobs + 1e-12 * (len(pack.tokens) > 500))

    with threads(1), Engine(tiny_model, backend="torch", batching=batching) as engine:
        counts = passes(engine, rounded)
        assert engine.batches() == (batching == "always")
        counts.clear()
        for future in all_waiting(engine, asking(engine, TICKETS[:4])):
            assert future.result().answers
        assert counts == expected


def test_where_requests_are_not_batched(tiny_model, tmp_path):
    with Engine(tiny_model, backend="torch", batching="never") as engine:
        assert not engine.batches()
    with Engine(save_model(tmp_path, "gpt2"), backend="torch", batching="always") as plain:
        assert not plain.batches()
        assert plain.ask(STATE, REFUND).answers
    with pytest.raises(OtsError, match="Use auto, always or never"):
        Engine(tiny_model, batching="yes")


def test_a_long_request_keeps_its_turn_and_holds_up_none_before_it(engine):
    options = {"q": Choice(criteria=dict.fromkeys(map(str, range(30))))}
    for long in (*asking(engine, ["~" * 600]), *asking(engine, [STATE], options)):
        calls = [*asking(engine, TICKETS[:3]), long, *asking(engine, TICKETS[:2])]
        alone, counts = [own(call()) for call in calls], passes(engine)
        assert [own(future.result()) for future in all_waiting(engine, calls)] == alone
        assert (counts[0], set(counts[1:-1]), counts[-1]) == (3, {1}, 2)


def test_a_pass_is_bounded(engine):
    sizes = []
    counts = passes(engine, lambda pack, step: sizes.append(len(pack.tokens)) or step)
    all_waiting(engine, asking(engine, [STATE * 4] * 20))
    assert sum(counts) == 20
    assert PASS_TOKENS / 2 < max(sizes) <= PASS_TOKENS


def test_a_request_whose_client_left_is_not_read(engine):
    gone, calls = threading.Event(), asking(engine, TICKETS[:3])
    alone, counts = [own(call()) for call in calls], passes(engine)
    calls.insert(1, lambda: engine.ask(STATE, REFUND, cancelled=gone.is_set))
    futures = all_waiting(engine, calls, lambda futures: (gone.set(), futures[1].exception(60)))
    assert isinstance(futures.pop(1).exception(), CancelledError)
    assert [own(future.result()) for future in futures] == alone
    assert counts == [3]


def test_a_client_that_leaves_during_the_pass_harms_nobody(engine):
    gone, calls, queued = threading.Event(), asking(engine, TICKETS[:3]), []
    alone = [own(call()) for call in calls]
    counts = passes(engine, lambda _, step: (gone.set(), queued[0].exception(60), step)[-1])
    calls.insert(0, lambda: engine.ask(STATE, REFUND, cancelled=gone.is_set))
    left, *others = all_waiting(engine, calls, queued.extend)
    assert isinstance(left.exception(), CancelledError)
    assert [own(future.result()) for future in others] == alone
    assert counts == [4]


def test_one_requests_overflow_fails_no_other(engine):
    calls = asking(engine, TICKETS[:3])
    alone = [own(call()) for call in calls]
    (tilde,) = engine._loaded._tokeniser._chat.encode("~", "")
    engine._loaded.backend._embedding = engine._loaded.backend._embedding.clone()
    engine._loaded.backend._embedding[tilde] = torch.nan
    counts = passes(engine)
    futures = all_waiting(engine, [calls[0], *asking(engine, ["a ~ b"]), *calls[1:]])
    with pytest.raises(OtsError, match="overflowed"):
        futures.pop(1).result()
    assert [own(future.result()) for future in futures] == alone
    assert counts == [4, 1, 1, 1, 1]


def test_closing_refuses_a_batch_that_waits(engine):
    closer, counts = threading.Thread(target=engine.close), passes(engine)

    def close(_):
        closer.start()
        assert engine._loaded._thread._closing.wait(60)

    for future in all_waiting(engine, asking(engine, TICKETS[:3]), close):
        with pytest.raises(OtsError, match="closed"):
            future.result()
    closer.join()
    assert not counts

import logging
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from ots import Noul, OtsError
from ots.backends.bert import Bert
from ots.backends.files import digest
from ots.backends.sentences import _DECIDING, SentenceEncoder, _batches
from ots.jobs.evaluate.job import AUTO_ENCODER
from ots.jobs.evaluate.languages import MULTILINGUAL_ENCODER
from ots.prompting.readout import Item
from ots.sources.collect import Collector
from ots.sources.local import EncoderSource

sentence_transformers = pytest.importorskip("sentence_transformers")

TEXTS = ["My card is lost.", "", "Please refund the payment today."]


@pytest.fixture(scope="module")
def folder(tiny_encoder):
    return tiny_encoder


def test_vectors_are_the_librarys_at_unit_scale(folder, capfd):
    encoder = SentenceEncoder(str(folder))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(encoder.encode, [TEXTS] * 4))
    assert capfd.readouterr() == ("", "")
    expected = sentence_transformers.SentenceTransformer(str(folder)).encode(TEXTS)
    expected /= np.sqrt(np.square(expected).mean(axis=1, keepdims=True))
    for vectors in found:
        assert vectors.dtype == np.float16
        assert vectors == pytest.approx(expected, abs=3e-3)
    encoder.close()
    encoder.close()
    assert encoder._model is None
    assert (encoder.encode(TEXTS) == found[0]).all()


@pytest.mark.parametrize("filler", ["the card ", "日本語", "~", " "])
def test_no_part_of_a_long_text_is_dropped(folder, filler):
    encoder, text = SentenceEncoder(str(folder)), "a " * 50 + filler * 100
    first, second, short = encoder.encode([text + "lost", text + "found again", TEXTS[0]])
    assert np.abs(first - second).max() > 2e-3
    assert short == pytest.approx(encoder.encode(TEXTS[:1])[0], abs=3e-3)
    windows = [window.text for window in encoder._windows(encoder._model, [text])[0]]
    assert "".join(windows) == text
    assert max(map(len, encoder._model.network.tokenizer(windows).input_ids)) <= 32


def test_the_identity_follows_what_decides_the_vectors(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "README.md").write_text("Other words.")
    expected = SentenceEncoder(str(folder)).identity.weights
    assert SentenceEncoder(str(copy)).identity.weights == expected
    (copy / "1_Pooling" / "config.json").write_text("{}")
    assert SentenceEncoder(str(copy)).identity.weights != expected


def test_faults_are_explained(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "model.safetensors").write_text("half a download")
    with pytest.raises(OtsError, match="Cannot load the encoder"):
        SentenceEncoder(str(copy)).encode(TEXTS)
    (copy / "model.safetensors").unlink()
    with pytest.raises(OtsError, match=r"has no model\.safetensors"):
        SentenceEncoder(str(copy))
    (copy / "modules.json").write_text("[1]")
    with pytest.raises(OtsError, match="is damaged"):
        SentenceEncoder(str(copy))


def without_weights(folder, copy, part):
    path = shutil.copytree(folder, copy) / "model.safetensors"
    weights = load_file(path)
    kept = {name: values for name, values in weights.items() if part not in name}
    assert len(kept) < len(weights)
    save_file(kept, path, {"format": "pt"})
    return SentenceEncoder(str(copy))


@pytest.mark.parametrize("part", ["position_embeddings", "intermediate", "output.LayerNorm.bias"])
def test_an_encoder_that_lacks_weights_is_refused(folder, tmp_path, part):
    encoder = without_weights(folder, tmp_path / "copy", part)
    for _ in range(2):
        with pytest.raises(OtsError, match=f"lacks weights that decide its vectors.*{part}"):
            encoder.encode(TEXTS)


def test_an_unused_pooler_may_be_missing(folder, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    found = without_weights(folder, tmp_path / "copy", "pooler").encode(TEXTS)
    assert (found == SentenceEncoder(str(folder)).encode(TEXTS)).all()
    assert not caplog.text


def test_batches_are_bounded_in_tokens_and_keep_the_order(folder, monkeypatch):
    monkeypatch.setattr("ots.backends.sentences._CPU_BATCH_TOKENS", 128)
    encoder = SentenceEncoder(str(folder))
    texts = ["a", "the card " * 7, "b", "my card is lost"] * 20
    alone = np.concatenate([encoder.encode([text]) for text in texts[:4]] * 20)
    masks = []
    encoder._model.network.register_forward_pre_hook(
        lambda _, given: masks.append(given[0]["attention_mask"])
    )
    assert encoder.encode(texts) == pytest.approx(alone, abs=3e-3)
    assert max(mask.numel() for mask in masks) <= 128
    assert max(map(len, masks)) > 32
    assert min(mask.float().mean(dim=1).min() for mask in masks) >= 0.5


def test_few_tokens_are_padding():
    lengths = np.random.default_rng(0).lognormal(2.6, 0.5, 400).astype(int).tolist()
    batches = list(_batches(lengths, 1024))
    assert sorted(at for batch in batches for at in batch) == list(range(400))
    assert sum(lengths[batch[0]] * len(batch) for batch in batches) < 1.08 * sum(lengths)
    assert len(batches) < 20


def test_making_one_imports_no_torch(folder):
    program = (
        "import sys; from ots.backends.sentences import SentenceEncoder\n"
        "SentenceEncoder(sys.argv[1]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, folder], check=True)


@pytest.mark.download
def test_a_real_encoder_puts_like_with_like():
    encoder = SentenceEncoder("sentence-transformers/all-MiniLM-L6-v2")
    texts = ["I lost my card.", "My card has gone missing. " * 200, "What is the exchange rate?"]
    lost, missing, rate = encoder.encode(texts).astype(float)
    assert lost @ missing > 2 * lost @ rate


@pytest.mark.download
@pytest.mark.parametrize("name", [AUTO_ENCODER, MULTILINGUAL_ENCODER])
def test_the_usual_encoders_give_the_library_s_vectors_without_it(name, monkeypatch):
    texts = [*TEXTS, " Größe\tİ  café\n", "我的卡丢了 🙂", "a [SEP] </s> <mask> b", "Where? " * 150]
    plain = SentenceEncoder(name, prefix="query: ")
    found = plain.encode(texts)
    assert isinstance(plain._model, Bert)
    monkeypatch.setattr("ots.backends.sentences.PLAIN_BERTS", set())
    expected = SentenceEncoder(name, prefix="query: ").encode(texts)
    assert found == pytest.approx(expected, rel=2e-3, abs=1e-5)  # One step of float16.


def test_a_prefix_opens_every_window_and_has_its_own_stored_vectors(folder, tmp_path):
    def stored(prefix, text):
        with Collector(EncoderSource(str(folder), prefix=prefix), tmp_path) as collector:
            return collector.collect([Item(text, Noul())], "rows").vectors[0, 0]

    bare, prefixed = stored(None, "a card"), stored("query: ", "a card")
    assert (prefixed == stored(None, "query: a card")).all() and (prefixed != bare).any()
    encoder = SentenceEncoder(str(folder), prefix="query: ")
    encoder.encode(TEXTS)
    texts = ["a " * count for count in range(25, 35)]
    windows = [each.text for text in encoder._windows(encoder._model, texts) for each in text]
    assert max(encoder._model.count_tokens([f"query: {text}" for text in windows], "")) <= 32
    assert encoder._model.count_tokens(texts, "")[5] == 32
    with pytest.raises(OtsError, match="prefix leaves no room"):
        stored("query: " * 20, "a card")


def static_step(folder, seed, limit=None):
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(limit) if limit else tokenizer.no_truncation()
    weights = np.random.default_rng(seed).normal(size=(tokenizer.get_vocab_size(), 8))
    return StaticEmbedding(tokenizer, weights.astype(np.float32))


def saved(step, path):
    model = sentence_transformers.SentenceTransformer(modules=[step])
    model.save(str(path), create_model_card=False)
    return str(path)


def stored_vectors(name, texts, cache, weights=None):
    with Collector(EncoderSource(name, weights=weights), cache) as collector:
        return collector.collect([Item(text, Noul()) for text in texts], "rows").vectors[:, 0]


def outer_hash(name):
    """What a rule of version 0.2.0 knows an encoder by."""
    return digest(Path(name), {path for names in _DECIDING for path in Path(name).glob(names)})


def test_two_routers_share_no_stored_vectors(folder, tmp_path):
    from sentence_transformers.base.modules import Router

    steps = ([static_step(folder, seed)] for seed in (0, 1))
    names = [
        saved(Router.for_query_document(own, own), tmp_path / str(at))
        for at, own in enumerate(steps)
    ]
    assert outer_hash(names[0]) == outer_hash(names[1])
    assert len({SentenceEncoder(name).identity.weights for name in names}) == 2
    for known_as in (None, outer_hash(names[0])):
        for name in names:
            found = stored_vectors(name, TEXTS[:1], tmp_path / "store", known_as)
            assert (found == SentenceEncoder(name).encode(TEXTS[:1])).all()


def test_a_static_encoder_reads_past_its_tokenizer_s_limit_unless_a_rule_was_fitted_so(
    folder, tmp_path
):
    name = saved(static_step(folder, 0, limit=8), tmp_path / "static")
    texts = ["the card " * 8 + ending for ending in ("is lost", "was found again")]
    first, second = stored_vectors(name, texts, tmp_path / "store", outer_hash(name))
    assert (first == second).all()
    unlimited = SentenceEncoder(saved(static_step(folder, 0), tmp_path / "unlimited"))
    assert (stored_vectors(name, texts, tmp_path / "store") == unlimited.encode(texts)).all()

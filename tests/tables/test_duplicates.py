import numpy as np
import pytest

from ots.tables.groups import originals


def sentences(count, words, seed=0):
    random = np.random.default_rng(seed)
    return [" ".join(f"w{n}" for n in random.integers(3000, size=words)) for _ in range(count)]


def families(texts):
    return len(set(originals(texts)))


@pytest.mark.parametrize("words", [5, 12, 200])
@pytest.mark.parametrize("count", [4, 120])
def test_a_prefix_or_a_signature_makes_no_new_text(count, words):
    forms = ["{}", "RE: {}", "Fwd: RE: {}", "{} -- Sent from my phone", "{}\nThanks, {name}"]
    texts = [
        form.format(text, name=f"name{at}")
        for at, text in enumerate(sentences(count, words))
        for form in forms
    ]
    if count == 4:  # In so small a file, five copies look like a template.
        texts = [text for at, text in enumerate(texts) if at % 5 < 3]
    assert families(texts) == count


def test_copies_are_found_without_their_original_and_with_a_word_changed():
    texts = sentences(100, 25)
    changed = [" ".join([*text.split()[:10], "typo", *text.split()[11:]]) for text in texts]
    assert (
        families([f"RE: {text}" for text in texts] + [f"{text} Best wishes" for text in changed])
        == 100
    )


def test_a_quoted_message_joins_the_one_that_it_quotes():
    texts, replies = sentences(50, 20), sentences(50, 80, seed=1)
    assert families(texts + [f"{a}\n> {b}" for a, b in zip(replies, texts, strict=True)]) == 50


def test_text_without_spaces_is_compared_too():
    random = np.random.default_rng(0)
    texts = ["".join(map(chr, random.integers(0x4E00, 0x5200, size=20))) for _ in range(50)]
    assert families(texts + [f"回复:{text}" for text in texts]) == 50


@pytest.mark.parametrize("count", [12, 300])
@pytest.mark.parametrize("words", [1, 4, 12])
def test_a_long_common_footer_or_header_links_nothing(count, words):
    (footer,), own = sentences(1, 150, seed=1), list(dict.fromkeys(sentences(count, words)))
    assert families([footer, *(f"{text} {footer}" for text in own)]) == len(own) + 1
    assert families([f"{footer} {text} {footer}" for text in own]) == len(own)


def test_a_footer_that_only_one_company_has_links_nothing():
    footers, own = sentences(30, 80, seed=1), sentences(300, 12)
    assert families([f"{text} {footers[at % 30]}" for at, text in enumerate(own)]) == 300


def test_a_template_with_one_name_and_different_complaints_links_nothing():
    complaints = ["never arrived at all", "was charged to me twice", "came with a broken screen"]
    texts = [
        f"Dear shop, I am first{n} last{n} and my order {complaint}, so please help."
        for n in range(100)
        for complaint in complaints
    ]
    assert families(texts) == 300


def test_no_text_and_no_words_are_no_trouble():
    assert originals([]) == []
    assert originals(["", "?", "a b", "A  B"]) == ["", "?", "a b", "a b"]

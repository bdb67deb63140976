"""Cell values as text, so that a number, a boolean and their spellings compare equal."""

import json
import math
import re
from functools import lru_cache
from typing import Any

from ots.questions import clean_state

INTEGER = re.compile(r"-?\d{1,9}")
_WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0{1,2}")
# Pasting leaves these behind. The joiners are not among them, since they spell words and emoji.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
# A spreadsheet's errors in any language, and what programs and people write for no value.
_MISSING = re.compile(r"#.+|err:\d+|-?nan|<?n[./]?a\.?>?|null|none|\\n|[-?.\u2010-\u2015]*")
_QUOTED = r"""(?:'[^']*'|"[^"]*")"""
# As Python, NumPy and R print a list of text.
_QUOTED_LIST = re.compile(rf"\[\]|(?:c?\(|[\[{{])\s*(?:{_QUOTED}\s*(?:,\s*)?)+[\])}}]")
_PLAIN = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_PLAIN |= str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def cell_text(value: object) -> str:
    """Empty for a missing value. The words NA and None are not missing values."""
    if isinstance(value, str):
        return str(clean_state(value))
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def is_blank(value: object) -> bool:
    return not (value.strip() if isinstance(value, str) else cell_text(value))


def as_typed(value: object) -> str:
    """A label as it is given back: without stray spaces, and otherwise as it was written."""
    return _visible(cell_text(value))


@lru_cache(maxsize=4096)
def _visible(text: str) -> str:
    return " ".join(_INVISIBLE.sub("", text).split())


def label_text(value: object) -> str:
    """As `as_typed`, but 1.0 is 1."""
    whole = _WHOLE_NUMBER.fullmatch(text := as_typed(value))
    return whole[1] if whole else text


@lru_cache(maxsize=4096)
def folded(text: str) -> str:
    """Without what depends on the keyboard: case, full-width letters and curly quotes."""
    return text.translate(_PLAIN).casefold()


def label_key(value: object) -> str:
    """What two labels share when they differ only in how they were typed."""
    return folded(label_text(value))


def without_stop(key: str) -> str:
    """A label without the punctuation that ends a sentence or a list's item."""
    return key.rstrip(".,;: ") or key


def is_missing(cell: object) -> bool:
    return bool(_MISSING.fullmatch(folded(cell_text(cell))))


def header_key(value: object) -> str:
    return re.sub(r"[\s_]+", "", _INVISIBLE.sub("", cell_text(value))).translate(_PLAIN).casefold()


def quoted(value: object) -> str:
    """A value for a message, cut to a readable length."""
    text = cell_text(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(values: list[str], most: int = 20) -> str:
    return ", ".join(map(quoted, values[:most])) + (", ..." if len(values) > most else "")


# Apostrophes that the text already has count too, or they could not be told from the added one.
_FORMULA = re.compile(r"'*\s*([-=+@].*)", re.DOTALL)
_NUMBER = re.compile(r"[-+][.,]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?%?\s*")


def escape_formula(text: str) -> str:
    """With an apostrophe in front if it starts with =, +, - or @ and is no plain number."""
    return f"'{text}" if _needs_escape(text) else text


def unescape_formula(text: str) -> str:
    """The text that `escape_formula` was given. Any other leading apostrophe stays."""
    return text[1:] if text.startswith("'") and _needs_escape(text) else text


def _needs_escape(text: str) -> bool:
    formula = _FORMULA.match(text)
    return formula is not None and not _NUMBER.fullmatch(formula[1])


def from_json(text: str) -> Any:
    """None if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def cell_items(cell: Any) -> list[Any] | None:
    """The items of a list or an object, or of its text. Without quotes, [0, 5] may be a class."""
    if isinstance(cell, str):
        text = without_numpy_types(as_typed(cell))
        cell = from_json(text) if text.startswith(("[", "{")) and '"' in text else None
        if cell is None and _QUOTED_LIST.fullmatch(text):
            cell = [item[1:-1] for item in re.findall(_QUOTED, text)]
    if isinstance(cell, dict):  # Label Studio writes several choices as {"choices": [...]}.
        cell = cell["choices"] if isinstance(cell.get("choices"), list) else [cell]
    return cell if isinstance(cell, list) else None


def without_numpy_types(text: str) -> str:
    """NumPy 2 prints an item of a list as np.str_('billing') or np.int64(3)."""
    return re.sub(rf"\b(?:np|numpy)\.\w+\(({_QUOTED}|[^()]*)\)", r"\1", text)

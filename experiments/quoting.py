"""Text that YAML or Hydra's grammar would turn into something else, and how to quote it."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from ots.errors import OtsError
from ots.settings import KEYS

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_LEAF = re.compile(rf"\s*(?:{_QUOTED})\s*(?=[\]}},]|$)|(?:\\.|\$\{{.*?\}}|[^\[\]{{}},])*")
_KEY = re.compile(r"(?:\\.|[^\[\]{},:])*(?=:)")


class _Leaf(NamedTuple):
    """A key or a plain value inside an override's value."""

    text: str
    start: int
    path: tuple[str, ...]
    opened_at: int  # Where its list or mapping starts.
    is_key: bool


def check_overrides(overrides: Sequence[str], *, sweeping: bool = False) -> None:
    for override in overrides:
        key, has_value, value = override.partition("=")
        parsed = _parse(override)
        if not parsed and not has_value:
            raise OtsError(f"Cannot read {override!r}. Write settings as key=value.")
        if not parsed:
            raise OtsError(f"Cannot read the value of {key}. {_hint(key, value)}")
        if parsed.is_sweep_override() and not sweeping:
            raise OtsError(
                f"{key} has several values. Use ots-run -m for a sweep, or [a,b] for a list. "
                f"{_as_one_text(key, value)}"
            )
        leaves = list(_leaves(key, value))
        names = Counter((leaf.opened_at, leaf.text) for leaf in leaves if leaf.is_key)
        if repeated := [name for (_, name), count in names.items() if count > 1]:
            raise OtsError(f"In {key}, {repeated[0]} is named twice. Remove one.")
        if changed := next(filter(_is_changed, leaves), None):
            raise OtsError(
                f"In {key}, {changed.text} would be read as {_value(changed.text)}, not as text. "
                f"{_hint(key, value, sweeping=parsed.is_sweep_override())}"
            )


def _parse(override: str) -> Override | None:
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except HydraException:
        return None


def _value(text: str) -> Any:
    """What Hydra makes of a plain value, or `...` if it cannot read it."""
    parsed = _parse(f"key={text}")
    return parsed.value() if parsed and not parsed.is_sweep_override() else ...


def _leaves(key: str, value: str) -> Iterator[_Leaf]:
    """Hydra's parser keeps neither the text nor its place, and stops at the first fault."""
    path, brackets, at, before = key.lstrip("+~").split("."), [("", 0)], 0, ""
    while at < len(value):
        if brackets[-1][0] == "{" and before in "{," and (name := _KEY.match(value, at)):
            path[-1] = name[0].strip()
            yield _Leaf(path[-1], at, tuple(path[:-1]), brackets[-1][1], is_key=True)
            at = name.end() + 1
        leaf = _LEAF.match(value, at)
        assert leaf  # It may be empty.
        if text := leaf[0].strip():
            yield _Leaf(text, value.index(text, at), tuple(path), brackets[-1][1], is_key=False)
        before, at = value[leaf.end() : leaf.end() + 1], leaf.end() + 1
        if before in ("[", "{"):
            brackets.append((before, at))
            path.append("")
        elif before in ("]", "}") and len(brackets) > 1:
            brackets.pop()
            path.pop()


def _is_changed(leaf: _Leaf) -> bool:
    value = _value(leaf.text)
    altered = isinstance(value, bool | float) or (
        isinstance(value, int) and str(value) != leaf.text
    )
    return altered and _holds_text(leaf.path, is_key=leaf.is_key)


def _hint(key: str, value: str, *, sweeping: bool = False) -> str:
    if not (sweeping or value.strip()[:1] + value.strip()[-1:] in ("[]", "{}")):
        return _as_one_text(key, value)
    leaves, quoted = list(_leaves(key, value)), value
    for leaf in reversed(leaves):
        if not leaf.is_key and (_value(leaf.text) is ... or _is_changed(leaf)):
            end = leaf.start + len(leaf.text)
            quoted = quoted[: leaf.start] + _in_quotes(leaf.text) + quoted[end:]
    if _parse(f"{key}={quoted}") and not any(leaf.is_key and _is_changed(leaf) for leaf in leaves):
        return f"Quote each such text, and then the whole: {_for_shell(f'{key}={quoted}')}"
    if any(leaf.is_key for leaf in leaves):
        return (
            "In a mapping, quote each value that holds a comma or a bracket: "
            "\"key={a:'x, y',b:z}\". A name before a colon cannot be quoted here, so one with "
            "accents, punctuation or the look of a number goes in a task file, in quotes."
        )
    return _as_one_text(key, value)


def _as_one_text(key: str, value: str) -> str:
    typed = _for_shell(f"{key}={_in_quotes(value)}")
    return f"Put it in quotes. Text with punctuation or accents needs two pairs of quotes: {typed}"


def _in_quotes(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _for_shell(word: str) -> str:
    """Double quotes read best, but a shell still acts on some characters inside them."""
    if "!" in word:
        return shlex.quote(word)
    return '"' + re.sub(r"""["$`]|\\(?!')""", r"\\\g<0>", word) + '"'


def check_file(path: Path) -> list[str]:
    """Refuse `010`, `0x1F` or `12:30` where text is meant. Returns the configs that it includes."""
    with path.open(encoding="utf-8") as file:
        root = yaml.compose(file, yaml.SafeLoader)
    included = []
    for node, place, is_key in _scalars(root, ()):
        if place == ("defaults",) and not is_key:
            included.append(node.value)
        elif node.tag.endswith(":int"):
            number = yaml.SafeLoader("").construct_yaml_int(node)
            if str(number) != node.value and _holds_text(place, is_key=is_key):
                raise OtsError(
                    f"{path}, line {node.start_mark.line + 1}: YAML reads {node.value} as the "
                    f"number {number}. Put it in quotes, and any others like it: '{node.value}'"
                )
    return included


def _scalars(
    node: yaml.Node | None, path: tuple[str, ...]
) -> Iterator[tuple[yaml.ScalarNode, tuple[str, ...], bool]]:
    if isinstance(node, yaml.ScalarNode):
        yield node, path, False
    elif isinstance(node, yaml.SequenceNode):
        for child in node.value:
            yield from _scalars(child, path)
    elif isinstance(node, yaml.MappingNode):
        for key, child in node.value:
            yield key, path, True
            yield from _scalars(child, (*path, str(key.value)))


def _holds_text(path: Sequence[str], *, is_key: bool) -> bool:
    """By the innermost setting on the path. `limit: 1_000` is a number, and is left alone."""
    if path and path[0] in ("hydra", "defaults"):
        return False
    known = [_text_settings()[name] for name in path if name in _text_settings()]
    return bool(known) and (is_key or known[-1])


@cache
def _text_settings() -> dict[str, bool]:
    """The name of every setting, and whether it takes text alone."""
    from experiments.settings import RunSettings

    schema, takes_text = RunSettings.model_json_schema(), dict[str, bool]()
    for section in (schema, *schema["$defs"].values()):
        for name, field in section.get("properties", {}).items():
            kinds = set(re.findall(r'"type": "(\w+)"', json.dumps(field)))
            if section["title"] == "Settings":
                name = KEYS[name].rpartition(".")[2]
            takes_text[name] = "string" in kinds and not kinds & {"integer", "number", "boolean"}
    return takes_text

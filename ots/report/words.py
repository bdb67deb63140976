"""Numbers and names as a report prints them."""

import tomllib
from collections.abc import Iterable
from importlib.resources import files

from ots.backends.models import ModelIdentity
from ots.results.common import Results
from ots.sources.source import COLUMNS, kind_of
from ots.stats.bootstrap import Estimate

_TERMS = tomllib.loads(files("ots.report").joinpath("templates/terms.toml").read_text("utf-8"))
METHODS: dict[str, dict[str, str]] = _TERMS["methods"]
METRICS: dict[str, dict[str, str]] = _TERMS["metrics"]
MEANINGS = {
    each["name"]: each["meaning"] for each in (METRICS | METHODS).values() if "meaning" in each
} | _TERMS["others"]
_TITLE_CHARACTERS = 200


def method_name(method: str) -> str:
    """A user's own method keeps its name."""
    base, _, origin = method.partition("_from_")
    if base not in METHODS:
        return method
    return METHODS[base]["name"] + (f" from {origin}" if origin else "")


def method_phrase(method: str) -> str:
    return METHODS[method]["phrase"] if method in METHODS else method


def metric_name(metric: str) -> str:
    return METRICS[metric]["name"] if metric in METRICS else metric


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def question_title(question: str | None, otherwise: str) -> str:
    return shorten(question or "", _TITLE_CHARACTERS) or otherwise


def whose_answers(model: ModelIdentity, questions: int = 1) -> str:
    match kind_of(model):
        case "columns" if model.name == COLUMNS or questions > 1:
            return "the answers in the file's own columns"
        case "columns":
            return f"the answers in the {model.name}"
        case "encoder":
            return f"a classifier that reads the sentence encoder {model.name}"
    return f"the answers of {model.name}"


def model_name(results: Results) -> str:
    """Probabilities in a file's columns name no model, and those in a log of lm-eval may."""
    if kind_of(results.model) != "columns":
        return results.model.name
    return (results.task.benchmark and results.task.benchmark.logged_model) or "the model"


def interval(estimate: Estimate, style: str = ".3f") -> str:
    if estimate.value is None:
        return "n/a"
    if estimate.low is None:
        return f"{estimate.value:{style}}"
    return f"{estimate.value:{style}} [{estimate.low:{style}}, {estimate.high:{style}}]"


def percent(estimate: Estimate) -> str:
    return interval(estimate, ".1%")


def change(estimate: Estimate) -> str:
    return interval(estimate, "+z.3f")


def difference(estimate: Estimate, metric: str) -> str:
    """A paired difference, and which way it points."""
    if estimate.low is None or estimate.high is None:
        return change(estimate)
    word = ["lower", "tied", "higher"][estimate.side() + 1]
    if estimate.side() and metric in METRICS:
        word = "better" if word == METRICS[metric]["better"] else "worse"
    if estimate.side() and 0 in (round(estimate.low, 3), round(estimate.high, 3)):
        word = f"barely {word}"  # As printed, the interval seems to include 0.
    return f"{change(estimate)} {word}"


def share(value: float) -> str:
    """In whole points, but never rounded to all or to none."""
    return "<1%" if 0 < value < 0.005 else f"{min(value, 0.99) if value < 1 else value:.0%}"


def rate(share: float) -> str:
    """A setting, with as many digits as it was given."""
    return f"{share * 100:g}%"


def span(values: Iterable[float], style: str = ",") -> str:
    """From the least to the greatest, or one number if those read the same."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(f"{end:{style}}" for end in (ordered[0], ordered[-1])))


def counted(count: int, noun: str = "row") -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def in_words(names: list[str], joint: str = "and", most: int = 4) -> str:
    """Quoted, and cut short if there are many."""
    shown = list(map(repr, names[:most]))
    if len(names) > most:
        shown.append(f"{len(names) - most} more")
    return f" {joint} ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def shorten(text: str, length: int) -> str:
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return text if len(text) <= length else text[: length - 1] + "…"

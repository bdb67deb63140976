"""Numbers and names as a report prints them."""

from ots.backends.models import ModelIdentity
from ots.results.calibration import CalibrationResults
from ots.results.common import Results
from ots.rules.promises import ClassCount
from ots.sources.source import COLUMNS, kind_of
from ots.stats.bootstrap import Estimate

METRICS = {
    "accuracy": "Accuracy",
    "auc": "AUC",
    "ece": "ECE",
    "log_loss": "Log loss",
    "brier": "Brier",
    "mae": "MAE",
    "rps": "RPS",
}

_METHODS = {
    "majority": "Majority",
    "raw": "Raw",
    "none": "No correction",
    "content_free": "Content-free",
    "temperature": "Temperature",
    "platt": "Platt",
    "bias": "Temperature and bias",
    "isotonic": "Isotonic",
    "states": "Hidden states alone",
    "encoder": "Encoder alone",
    "answers": "Combination",
    "head": "Head",
    "cheaper_head": "Head, cheaper reading",
    "tfidf": "TF-IDF",
}

_METHOD_PHRASES = {
    "majority": "always giving the commonest label",
    "raw": "the probabilities as they came",
    "none": "the probabilities as they came",
    "content_free": "content-free calibration",
    "temperature": "temperature scaling",
    "platt": "Platt scaling",
    "bias": "temperature scaling with a bias for each option",
    "isotonic": "isotonic regression",
    "answers": "a combination of the answers that was learnt from the labels",
    "head": "a classifier trained on the labels (the head)",
}
CANNOT_TELL = "These rows cannot tell"
SMALL_ECE = 0.05  # Probabilities count as calibrated once their ECE is clearly below this.
BRACKETS = "Brackets hold 95% confidence intervals."
OWN_COLUMNS = "the answers in the file's own columns"
_TITLE_CHARACTERS = 200


def method_phrase(method: str) -> str:
    """For use in a sentence. `method_name` heads a table's row."""
    return _METHOD_PHRASES.get(method, method_name(method))


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def question_title(question: str | None, otherwise: str) -> str:
    return shorten(question or "", _TITLE_CHARACTERS) or otherwise


def whose_answers(model: ModelIdentity) -> str:
    match kind_of(model):
        case "columns" if model.name == COLUMNS:
            return OWN_COLUMNS
        case "columns":
            return f"the answers in the {model.name}"
        case "encoder":
            return f"a classifier that reads the sentence encoder {model.name}"
    return f"the answers of {model.name}"


def method_name(method: str) -> str:
    """A user's own method keeps its name."""
    base, _, origin = method.partition("_from_")
    return _METHODS[base] + (f" from {origin}" if origin else "") if base in _METHODS else method


def metric_name(metric: str) -> str:
    return METRICS.get(metric, metric)


def class_name(results: Results, option: str) -> str:
    """What the user's label column calls an option."""
    if results.task.labels:
        return results.task.labels[option].name
    if results.task.type != "score":
        return option
    # A score's options are its levels' numbers. Earlier files name them only among the classes.
    classes = results.classes if isinstance(results, CalibrationResults) else None
    if classes and results.task.question is not None:
        return classes.names[int(option)]
    return f"level {option}"


def interval(estimate: Estimate, style: str = ".3f") -> str:
    if estimate.value is None:
        return "n/a"
    if estimate.low is None:
        return f"{estimate.value:{style}}"
    return f"{estimate.value:{style}} [{estimate.low:{style}}, {estimate.high:{style}}]"


def percent(estimate: Estimate) -> str:
    return interval(estimate, ".1%")


def share(value: float) -> str:
    """In whole points, but never rounded to all or to none."""
    return "<1%" if 0 < value < 0.005 else f"{min(value, 0.99) if value < 1 else value:.0%}"


def rate(share: float) -> str:
    """A setting, with as many digits as it was given."""
    return f"{share * 100:g}%"


def rows_of(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def levels_of(count: int) -> str:
    return "1 level" if count == 1 else f"{count} levels"


def in_words(names: list[str], joint: str = "and", most: int = 4) -> str:
    """Quoted, and cut short if there are many."""
    shown = list(map(repr, names[:most]))
    if len(names) > most:
        shown.append(f"{len(names) - most} more")
    return f" {joint} ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def class_scores(count: ClassCount) -> list[str]:
    """Precision, recall and F1."""
    if count.answered is None or count.right is None:
        return ["n/a"] * 3
    wholes = count.answered, count.rows, (count.answered + count.rows) / 2
    return [f"{count.right / whole:.3f}" if whole else "n/a" for whole in wholes]


def difference(estimate: Estimate, metric: str) -> str:
    if estimate.low is None or estimate.high is None:
        return interval(estimate, "+z.3f")
    words = ["better", "tied", "worse"] if metric in METRICS else ["lower", "tied", "higher"]
    if metric in ("accuracy", "auc", "separation"):
        words = ["worse", "tied", "better"]
    word = words[estimate.side() + 1]
    if estimate.side() and 0 in (round(estimate.low, 3), round(estimate.high, 3)):
        word = f"barely {word}"  # As printed, the interval seems to include 0.
    return f"{interval(estimate, '+z.3f')} {word}"


def shorten(text: str, length: int) -> str:
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return text if len(text) <= length else text[: length - 1] + "…"

"""The one thing to do after a run, and the command that does it."""

import math
import os
import shlex
from itertools import count
from pathlib import Path

from scipy.special import bdtrc

from ots.certify.counting import AUTO_MISS, fewest_rows
from ots.learn.learning import HeadCurve
from ots.report.judges import RELIABLE_ALPHA
from ots.results.calibration import CalibrationResults
from ots.results.common import Results
from ots.results.files import CALIBRATION_FILE
from ots.sources.source import kind_of
from ots.tables.task import BEYOND_LIMIT

ENCODER = "sentence-transformers/all-mpnet-base-v2"

_LARGER = {"granite-350m": "ibm-granite/granite-4.0-350m", "smollm3-3b": "HuggingFaceTB/SmolLM3-3B"}
_STRONGER_THAN = dict.fromkeys(["smollm2-135m", "smollm2-360m", "gpt2"], "granite-350m")
_STRONGER_THAN |= dict.fromkeys(["granite-4.0-350m", "smollm2-1.7b", "qwen3-0.6b"], "smollm3-3b")
_HELPFUL_SHARE = 0.7  # Of the options, in a shortlist.
_MOSTLY_NEAR = 0.8
_FEW_CLASSES = 10
_ROWS_TO_JUDGE = 5
_LUCK = 0.05
_MODEST_RISK = 0.01
_NOTABLE_GAIN = 0.01

Step = tuple[str, str]


def shortlist_helps(results: CalibrationResults) -> bool:
    shortlist = results.shortlist
    if not (shortlist and shortlist.exported) or results.threshold.cause == "no_signal":
        return False
    return shortlist.size.point <= _HELPFUL_SHARE * shortlist.options


def may_still_learn(curve: HeadCurve) -> bool:
    """An interval that holds zero is no evidence of no gain."""
    return (curve.last_doubling.accuracy.high or 0) >= _NOTABLE_GAIN


def costly_class(results: CalibrationResults) -> bool:
    """Whether some class loses more than its limit, or than the usual one if it has none."""
    threshold = results.threshold
    if threshold.risk == 1 or not results.task.has_classes:
        return False
    limits = threshold.miss_limits(list(threshold.by_class))
    limits[limits == 1] = AUTO_MISS
    # Among many classes, some small one always looks bad.
    luck = 1 if len(limits) <= _FEW_CLASSES else _LUCK / len(limits)
    return any(
        each.rows >= _ROWS_TO_JUDGE
        and each.missed > limit * each.rows
        and bdtrc(each.missed - 1, each.rows, limit) < luck
        for each, limit in zip(threshold.by_class.values(), limits, strict=True)
    )


def next_step(results: CalibrationResults, folder: Path | None) -> Step:
    """A sentence and its command. Where the step is work for a person, there is no command."""
    threshold = results.threshold
    if results.is_measurement:
        return _after_measuring(results, folder)
    if results.shipped and results.shipped.scale < 0:
        why = "they are the reverse of the answers, which calibration.json turns round to match"
        return f"Next, check the labels: {why}.", ""
    if threshold.min_probability is None:
        return _after_refusal(results, folder)
    if not threshold.exported:
        return "No threshold is saved, because each row asks its own question.", ""
    if costly_class(results) and not threshold.miss:
        advice = "If that is too many errors for one class, add a promise for every class next."
        return advice, rerun(results, miss=AUTO_MISS)
    return "Next, answer your unlabelled rows.", predict_command(results, folder)


def _after_measuring(results: CalibrationResults, folder: Path | None) -> Step:
    advice = "Next, take table.tex and methods.txt into your paper"
    if results.task.benchmark or not results.shipped or results.shipped.method == "none":
        return f"{advice}.", ""
    advice += ", or put the recalibrated probabilities to use."
    if not results.model.is_local:
        return advice, f"Calibration.load({_calibration(folder)!r}).apply(probabilities)"
    place = _model_place(results) or {"model": results.model.repo}
    return advice, _command("ots-server", **place, calibration=_calibration(folder))


def _after_refusal(results: CalibrationResults, folder: Path | None) -> Step:
    threshold, task, head = results.threshold, results.task, results.head
    if threshold.cause == "risk_too_low":
        return "Next, allow a higher error rate.", rerun(results, risk=_MODEST_RISK)
    if threshold.cause in ("errors_by_row", "large_groups"):
        return "Next, check the labels and answers of the largest groups of rows.", ""
    head = head if task.question is not None and task.has_documents else None  # If one can learn.
    # A head costs no labelling, so it comes first unless no model could pass on so few rows.
    is_few = (threshold.tested_groups or 0) < 2 * fewest_rows(threshold.risk)
    # A run that asked for states and got none has a model that does not show them.
    untried = head and "states" not in head.sources and head.setting not in ("always", "only")
    if untried and results.model.is_local and not (is_few or results.thin_classes):
        advice = "Next, train a head: a small classifier on the model's hidden states."
        return advice, rerun(results, head="always")
    if threshold.cause in ("too_few_rows", "too_few_of_class"):
        return _more_rows(results, folder, threshold.labels_needed)
    words_tell = "tfidf" in results.methods and results.estimate("tfidf", "auc").side(0.5) > 0
    promising = threshold.cause != "no_signal" or words_tell
    # Of three levels, the middle one is never further off than one.
    near = (threshold.within_one_level or 0) if len(threshold.by_class) > 3 else 0
    if promising and not threshold.tolerance and near >= _MOSTLY_NEAR:
        advice = f"Since {near:.0%} of answers are within one level, count those as right next."
        return advice, rerun(results, tolerance=1)
    if head and promising and not head.encoder:
        setting = "auto" if head.setting == "never" else None
        advice = "Next, train a small classifier on a sentence encoder's embeddings of the text."
        return advice, rerun(results, encoder=ENCODER, head=setting)
    if promising and results.head and results.head.curve and may_still_learn(results.head.curve):
        advice, command = _more_rows(results, folder, None)
        return f"More labels may still improve the answers. {advice}", command
    if shortlist_helps(results):
        advice = "Next, write the shortlists for your unlabelled rows."
        return advice, predict_command(results, folder)
    repo = results.model.repo.casefold() if results.model.is_local else ""
    larger = next((larger for name, larger in _STRONGER_THAN.items() if name in repo), None)
    # Where neither a head nor the words find anything, a larger model is unlikely to.
    if larger and (promising or not (head and head.sources)):
        return "Next, try a stronger model.", rerun(results, model=larger)
    if results.raters and results.raters.alpha.side(RELIABLE_ALPHA) > 0:
        return "The raters agree well, so the labels are sound. This needs a better model.", ""
    advice = (
        "Next, have somebody label afresh the rows that the report lists. If the labels are "
        "right, this question needs a better model, or many more labels."
    )
    return advice, ""


def _more_rows(results: CalibrationResults, folder: Path | None, total: int | None) -> Step:
    """`total` is how many independent, random rows are wanted in all, if that is known."""
    task, threshold = results.task, results.threshold
    # The cross tests every group but the picked ones.
    have = (threshold.tested_groups or 0) if threshold.certify == "cross" else task.groups
    total = total or 2 * task.groups
    more = math.ceil((total - have if total > have else total) * task.rows / task.groups)
    if unused := task.left_out.get(BEYOND_LIMIT):
        larger = rerun(results, **{"task.limit": task.rows + min(more, unused)})
        return "Next, use more of the rows that are labelled already.", larger
    advice = "Next, label more rows, drawn at random, and add them to these."
    return advice, "" if task.question is None else predict_command(results, folder, pick=more)


def rerun(results: Results, **changes: object) -> str:
    """The run's own command, or its call in Python, with these settings changed."""
    changes = {key: value for key, value in changes.items() if value is not None}
    if (overrides := results.provenance.overrides) is None:
        named = {key.removeprefix("task."): _LARGER.get(str(it), it) for key, it in changes.items()}
        return _call("evaluate", "...", **named)
    kept = [
        each
        for each in overrides
        if (key := each.partition("=")[0].lstrip("+")) not in changes
        and key.partition(".")[0] not in changes
    ]
    words = [*kept, *(f"{key}={value}" for key, value in changes.items())]
    return " ".join(map(_typed, ["ots-run", *words, *(results.provenance.flags or [])]))


def _call(function: str, arguments: str, **keywords: object) -> str:
    return f"{function}({arguments}{''.join(f', {key}={it!r}' for key, it in keywords.items())})"


def _typed(word: str) -> str:
    """As a shell needs it. Hydra's own quotes are single, so double ones read best around them."""
    if "'" in word and not set(word) & set('"$`\\!'):
        return f'"{word}"'
    return shlex.quote(word)


def _calibration(folder: Path | None) -> str:
    """Relative to where the command was run, if it can be."""
    path = (folder or Path()) / CALIBRATION_FILE
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _model_place(results: Results) -> dict[str, str]:
    """What the calibration does not say: where a model's folder is, or which server to trust."""
    model = results.model
    if kind_of(model) == "server":
        return {"url": model.repo.rpartition(" at ")[2]}
    if not model.is_local or model.revision:
        return {}
    typed = results.provenance.overridden.get("model.repo")
    return {"model": typed or f"PATH/TO/{Path(model.repo).name}"}


def _command(*words: str, **flags: object) -> str:
    options = (word for key, value in flags.items() for word in (f"--{key}", str(value)))
    return shlex.join([*words, *options])


def predict_command(results: Results, folder: Path | None, pick: int | None = None) -> str:
    picking, place = {"pick": pick} if pick else {}, _model_place(results)
    if folder is None:
        return _call("predict", "backlog, result.calibration", **place, **picking)
    # The labelled file may be in any folder, and no suggestion may replace it or another file.
    labelled, stem = Path(results.task.source).name.casefold(), "to-label" if pick else "answers"
    names = (f"{stem}.csv" if number == 1 else f"{stem}-{number}.csv" for number in count(1))
    output = next(name for name in names if name != labelled and not os.path.lexists(name))
    flags = {"calibration": _calibration(folder), **picking, "output": output, **place}
    backlog = "unlabelled.csv" if labelled == "backlog.csv" else "backlog.csv"
    return _command("ots-predict", backlog, **flags)

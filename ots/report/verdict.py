"""A calibration study's findings in plain words. Each follows from an interval, not a point."""

from ots.learn.learning import HeadCurve
from ots.prompting.readout import LOW_RAW_MASS
from ots.report.document import Finding, Tone
from ots.report.next_step import may_still_learn
from ots.report.words import (
    CANNOT_TELL,
    SMALL_ECE,
    class_name,
    interval,
    levels_of,
    method_phrase,
    rows_of,
    sentence_case,
    share,
)
from ots.results.calibration import CHEAPER_HEAD, CalibrationResults, Fault
from ots.results.common import Results
from ots.stats.bootstrap import Estimate

_STRONG_AUC = 0.8
_RARELY = 0.1
_GROUPS_TO_JUDGE = 20  # With fewer, resampling understates the doubt.
_CORRECTIONS = ("content_free", "temperature", "platt", "bias", "isotonic")


def calibration_findings(results: CalibrationResults) -> list[Finding]:
    findings = [
        _test(results),
        _shipped(results),
        format_landed(results) if results.raw_mass else None,
        _signal(results),
        calibration_finding(results),
        correction_finding(results),
        _head(results),
        _words(results),
    ]
    return [finding for finding in findings if finding]


def format_landed(results: Results) -> Finding:
    question, mass = "Does the model answer with one of the options?", results.raw_mass
    if mass is None:
        detail = "This server does not say how much probability the model put on other replies."
        return Finding(question, "That cannot be told", detail)
    detail = (
        f"On the median row, it put {mass.median:.1%} of its probability on the offered answers. "
        f"It put less than {LOW_RAW_MASS:.0%} on them in {mass.share_low:.1%} of rows."
    )
    if mass.median < LOW_RAW_MASS:
        return Finding(question, "No, it mostly wants to say something else", detail, "bad")
    if mass.share_low > _RARELY:
        return Finding(question, "Yes, on most rows", detail, "warn")
    return Finding(question, "Yes", detail, "good")


def _signal(results: CalibrationResults) -> Finding:
    method, question = results.first_method, "Do the answers tell the classes apart?"
    if method == "raw":
        question = "Before any fitting, do the answers tell the classes apart?"
    auc, accuracy = (results.estimate(method, metric) for metric in ("auc", "accuracy"))
    detail = (
        f"Their AUC is {interval(auc)}, where 0.5 is chance. Their accuracy is "
        f"{accuracy.point:.1%}, and always giving the commonest label gets "
        f"{results.estimate('majority', 'accuracy').point:.1%}."
    )
    if results.thin_classes:
        name, count = min(results.thin_classes.items(), key=lambda entry: entry[1])
        detail += f" With {rows_of(count)} labelled {name!r}, AUC has no interval."
        others = len(results.threshold.by_class) - len(results.thin_classes) > 1
        if others and results.methods["majority"].minus_recommended["log_loss"].side() > 0:
            return Finding(question, "Yes, except for the rarest classes", detail, "warn")
        return Finding(question, "There are too few rows to tell", detail, "warn")
    if auc.side(0.5) < 0 and method == "raw":
        detail += " Check whether the labels are reversed."
        return Finding(question, "They point the wrong way", detail, "bad")
    if auc.side(0.5) <= 0:
        if "head" in results.methods and (own := results.estimate("head", "auc")).side(0.5) > 0:
            detail += f" The classifier's AUC is {interval(own)}."
            return Finding(
                question, "No, but a classifier trained on the labels does", detail, "warn"
            )
        if (auc.high or 0) >= _STRONG_AUC:
            return Finding(question, "There are too few rows to tell", detail, "warn")
        detail += " Recalibration cannot put that right."
        return Finding(question, "No better than chance", detail, "bad")
    if auc.point < _STRONG_AUC:
        return Finding(question, "Yes, but weakly", detail, "warn")
    return Finding(question, "Yes", detail, "good")


def calibration_finding(results: CalibrationResults) -> Finding | None:
    """Yes takes evidence that any fault is small. A lack of evidence is no answer."""
    if not (fault := results.fault):
        return None
    question = "Before any fitting, are the probabilities calibrated?"
    ece, floor = results.estimate("raw", "ece"), results.methods["raw"].ece_floor
    detail = (
        f"The calibration error (ECE) is {interval(ece)}, where sampling noise alone would give "
        f"{floor.mean:.3f}. {_lean(results, fault)}"
    )
    if results.estimate("raw", "auc").side(0.5):  # Without signal, a slope is noise.
        detail += f" The best fit multiplies the log-odds by {fault.slope:.2f}."
        if fault.slope < 0:
            return Finding(question, "No, they are reversed", detail, "bad")
    if faults := _faults(results, fault):
        return Finding(question, f"No, they are {' and '.join(faults)}", detail, "warn")
    if _helpful_corrections(results) or (ece.point > floor.high and ece.side(floor.mean) > 0):
        return Finding(question, "No", detail, "warn")
    if ece.side(SMALL_ECE) < 0 and floor.high < SMALL_ECE:
        return Finding(question, f"Yes, to within {SMALL_ECE} in ECE", detail, "good")
    detail += f" No fault is clear, but it takes more rows to show an ECE under {SMALL_ECE}."
    return Finding(question, CANNOT_TELL, detail)


def _faults(results: CalibrationResults, fault: Fault) -> list[str]:
    is_noul, lean = results.task.type == "noul", fault.lean.side()
    if results.task.groups < _GROUPS_TO_JUDGE:
        return []
    faults = []
    if (is_noul and lean) or (fault.bias_gain and fault.bias_gain.side() > 0):
        faults.append("biased")
    if lean and not is_noul:
        faults.append("overconfident" if lean > 0 else "underconfident")
    elif fault.sharpness_gain.side() > 0:
        faults.append("overconfident" if fault.slope < 1 else "underconfident")
    return faults


def _lean(results: CalibrationResults, fault: Fault) -> str:
    lean = fault.lean.point
    gap = f"{abs(lean) * 100:.1f} percentage points {'above' if lean > 0 else 'below'}"
    if results.task.type == "noul":
        yes = class_name(results, "yes")
        return f"The mean probability of {yes!r} is {gap} the share of rows with that label."
    detail = f"The top answer's mean probability is {gap} its accuracy."
    if fault.bias_gain and fault.bias_gain.side() > 0:
        detail += " Some options are favoured whatever the row says."
    return detail


def _gains(results: CalibrationResults) -> dict[str, Estimate]:
    """Each correction's log loss minus the raw one. Empty where too few rows could judge that."""
    if "raw" not in results.methods or results.task.groups < _GROUPS_TO_JUDGE:
        return {}
    own = (name for name in results.methods if name in _CORRECTIONS)
    return {name: results.methods[name].minus_raw["log_loss"] for name in own}


def _helpful_corrections(results: CalibrationResults) -> list[str]:
    return [name for name, gain in _gains(results).items() if gain.side() < 0]


def correction_finding(results: CalibrationResults) -> Finding | None:
    if not (gains := _gains(results)):
        return None
    question, clear = "Does recalibrating the probabilities help?", _helpful_corrections(results)
    shown = min(clear or gains, key=lambda name: (name != results.recommended, gains[name].point))
    detail = (
        f"{sentence_case(method_phrase(shown))} changes the log loss by "
        f"{interval(gains[shown], '+.3f')}. It takes the calibration error (ECE) from "
        f"{results.estimate('raw', 'ece').point:.3f} to "
        f"{results.estimate(shown, 'ece').point:.3f}, where sampling noise alone would give "
        f"{results.methods[shown].ece_floor.mean:.3f}."
    )
    if clear:
        return Finding(question, "Yes", detail, "good")
    return Finding(question, "Not by more than noise", detail)


def best_without_head(results: CalibrationResults) -> str:
    rivals = (
        name for name in results.methods if name in ("majority", "raw", "answers", *_CORRECTIONS)
    )
    return min(rivals, key=lambda name: results.estimate(name, "log_loss").point)


def _head(results: CalibrationResults) -> Finding | None:
    question, head = "Does a classifier trained on the labels do better?", results.head
    if not head or (head.setting == "never" and not head.long_list):
        return None
    hints = []
    if head.rows_without_states:
        hints.append(
            f"It needs the model's hidden states, and the store lacks those for "
            f"{rows_of(head.rows_without_states)}. A run with head=always reads them again."
        )
    if (
        head.long_list
        and head.setting != "only"
        and results.model.is_local
        and results.task.question
    ):
        hints.append(
            "With so many options, head=only is many times quicker, because the model then does "
            "not score each option."
        )
    if "head" not in results.methods:
        return Finding(question, "None was trained", " ".join(hints)) if hints else None
    if results.first_method == "head":  # Then it has no rival but the commonest label.
        if not head.curve:
            return None
        return Finding("Would more labels help?", *_more_labels(head.curve))
    rival = best_without_head(results)
    sources = " and ".join(
        "the model's hidden states" if each == "states" else "a sentence encoder's embeddings"
        for each in head.sources
    )
    told = [
        f"That classifier, called the head, reads {sources}. Its accuracy is "
        f"{results.estimate('head', 'accuracy').point:.1%}, against "
        f"{results.estimate(rival, 'accuracy').point:.1%} for {method_phrase(rival)}, which has "
        "the lowest log loss without it."
    ]
    better = head.gain is not None and head.gain.side() < 0
    if better and head.curve:
        told.append(_more_labels(head.curve)[1])
    if results.task.question is None:
        told.append("The rows ask different questions, so it is measured and not saved.")
    detail = " ".join(told + hints)
    if better:
        return Finding(question, "Yes", detail, "good")
    return Finding(question, "Not by more than noise", detail)


def _more_labels(curve: HeadCurve) -> tuple[str, str]:
    """Whether they would help, and why."""
    before, last = curve.points[-2:]
    gain = curve.last_doubling.accuracy
    if gain.side() > 0:
        answer, outlook = "Probably", "doubling them again would probably help, though less"
    elif may_still_learn(curve):
        answer, outlook = "Perhaps", "these rows cannot tell whether more labels would help"
    else:
        answer, outlook = "Not much", "more labels would add little accuracy"
    return answer, (
        f"Going from {before.labels:,} to {last.labels:,} labels changed the head's accuracy by "
        f"{interval(gain, '+.3f')}, so {outlook}."
    )


def _words(results: CalibrationResults) -> Finding | None:
    row = results.methods.get("tfidf")
    if not row or (lead := row.minus_recommended["log_loss"]).side() >= 0:
        return None
    detail = (
        "On the same folds, logistic regression on TF-IDF features has a log loss that is "
        f"{-lead.point:.3f} lower than the saved method's. Its accuracy is "
        f"{results.estimate('tfidf', 'accuracy').point:.1%}, against "
        f"{results.estimate(results.chosen, 'accuracy').point:.1%}."
    )
    return Finding("Would counting words do better?", "Yes, TF-IDF does better", detail, "warn")


def _shipped(results: CalibrationResults) -> Finding:
    shipped, rows = results.shipped, results.task.rows
    fitted = "all" if results.fitted_rows == rows else f"{results.fitted_rows:,} of the"
    verb = "chosen" if results.recommended == "none" else "fitted"
    detail = f"It was {verb} on {fitted} {rows:,} rows"
    if shipped and shipped.method in ("platt", "temperature", "bias"):
        detail += f", and has a slope of {shipped.scale:.3g}"
    detail += "."
    if shipped and shipped.scored_on == "certifying rows":
        detail += (
            f" On the other {shipped.rows:,}, its accuracy is {interval(shipped.accuracy)}, its "
            f"log loss {shipped.log_loss.point:.3f} and its ECE {shipped.ece.point:.3f}."
        )
    elif shipped:
        detail += f" Its cross-validated accuracy is {interval(shipped.accuracy)}."
    if results.chosen == CHEAPER_HEAD:
        detail += " It takes a cheaper reading than the whole model."
    elif results.recommended != results.recommended_on_all_rows:
        detail += (
            " The rows that test the promise had no say in choosing it. All the rows together "
            f"would choose {method_phrase(results.recommended_on_all_rows)}."
        )
    notes = shipped.notes if shipped else []
    tone: Tone = "bad" if shipped and shipped.scale < 0 else "plain"
    return Finding(
        "Which method is saved in calibration.json?",
        sentence_case(method_phrase(results.recommended)),
        " ".join([detail, *notes]),
        tone,
    )


def _test(results: CalibrationResults) -> Finding | None:
    threshold = results.threshold
    if (least := threshold.min_probability) is None:
        return None
    score = "its probability"
    if threshold.risk == 1:
        score = "the probability that it loses no row of a protected class"
    elif threshold.tolerance:
        score = f"the probability that it is within {levels_of(threshold.tolerance)} of the label"
    tested = "rows" if results.task.rows == results.task.groups else "rows, one from each group"
    coverage = threshold.automated / (threshold.tested_groups or 1)
    told = [
        f"An answer is automated if {score} is at least "
        f"{repr(least) if least >= 0.9999 else f'{least:.4g}'}, and otherwise the rule abstains. "
        f"The test had {threshold.tested_groups:,} {tested}. Of those, {threshold.automated:,} "
        f"were automated, which is a coverage of {share(coverage)}, and {threshold.errors:,} of "
        "these answers were wrong."
    ]
    if results.task.rows > results.task.groups:
        told.append(f"Counting every row, {threshold.error_by_row:.1%} were wrong.")
    if threshold.certify == "cross":
        answer = "By cross-validation"
        told.append(
            "Each row was answered by a fit that left it out. That relies on the fit being "
            "stable, and is not an exact guarantee; certify=split gives one."
        )
    else:
        answer = "By an exact test on held-out rows"
    if threshold.why_split:
        told.append(f"Cross-validation was not used, because {threshold.why_split}.")
    tone: Tone = "warn" if threshold.error_by_row > threshold.risk else "plain"
    return Finding("How was the promise tested?", answer, " ".join(told), tone)

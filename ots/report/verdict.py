"""A calibration study's findings in plain words. Each follows from an interval, not a point."""

from ots.learn.learning import HeadCurve
from ots.reading.readout import LOW_RAW_MASS
from ots.report.document import Finding, Tone
from ots.report.next_step import may_still_learn
from ots.report.words import interval, method_name, rate, rows_of, share
from ots.results.calibration import CalibrationResults
from ots.results.common import Results

_STRONG_AUC = 0.8
_RARELY = 0.1
_GROUPS_TO_JUDGE = 20  # With fewer, resampling understates the doubt.
_CORRECTIONS = ("content_free", "temperature", "platt", "bias", "isotonic")


def calibration_findings(results: CalibrationResults) -> list[Finding]:
    findings = [
        format_landed(results) if results.raw_mass else None,
        _signal(results),
        _fault(results),
        _helped(results),
        _head(results),
        _words(results),
        _shipped(results),
        _threshold(results),
        _gate(results),
    ]
    return [finding for finding in findings if finding]


def format_landed(results: Results) -> Finding:
    question, mass = "Did the format land?", results.raw_mass
    if mass is None:
        return Finding(question, "Unknown", "This server does not report raw_mass.")
    detail = (
        f"The model put a median {mass.median:.1%} of its probability on the offered answers "
        f"(raw_mass), and under {LOW_RAW_MASS:.0%} on {mass.share_low:.1%} of rows."
    )
    if mass.median < LOW_RAW_MASS:
        return Finding(question, "No", f"{detail} It mostly wanted to say something else.", "bad")
    if mass.share_low > _RARELY:
        return Finding(question, "Mostly", detail, "warn")
    return Finding(question, "Yes", detail, "good")


def _signal(results: CalibrationResults) -> Finding:
    question, method = "Is there signal?", "raw" if "raw" in results.methods else "head"
    auc, accuracy = (results.estimate(method, metric) for metric in ("auc", "accuracy"))
    whose = "Raw" if method == "raw" else "The head's"
    detail = (
        f"{whose} AUC is {interval(auc)}, where 0.5 is chance. {whose} accuracy is "
        f"{accuracy.point:.1%}; always giving the commonest answer gets "
        f"{results.estimate('majority', 'accuracy').point:.1%}."
    )
    if results.thin_classes:
        name, count = min(results.thin_classes.items(), key=lambda entry: entry[1])
        detail = f"With {rows_of(count)} labelled {name!r}, AUC has no interval. {detail}"
        others = len(results.threshold.by_class) - len(results.thin_classes) > 1
        if others and results.methods["majority"].minus_recommended["log_loss"].side() > 0:
            return Finding(question, "Yes, for the other classes", detail, "warn")
        return Finding(question, "Too few rows to tell", detail, "warn")
    if auc.side(0.5) < 0 and method == "raw":
        return Finding(
            question, "It points the wrong way", f"{detail} Check for reversed labels.", "bad"
        )
    if auc.side(0.5) <= 0:
        if "head" in results.methods and (own := results.estimate("head", "auc")).side(0.5) > 0:
            return Finding(
                question,
                "Only for the head",
                f"{detail} The head's AUC is {interval(own)}.",
                "warn",
            )
        if (auc.high or 0) >= _STRONG_AUC:
            return Finding(question, "Too few rows to tell", detail, "warn")
        return Finding(
            question, "None that shows", f"{detail} No correction can add signal.", "bad"
        )
    if auc.point < _STRONG_AUC:
        return Finding(question, "Yes, but weak", detail, "warn")
    return Finding(question, "Yes", detail, "good")


def _fault(results: CalibrationResults) -> Finding | None:
    # Without signal, a slope is noise.
    if not (fault := results.fault) or not results.estimate("raw", "auc").side(0.5):
        return None
    question, lean, slope = "Is the fault a bias or sharpness?", fault.lean, fault.slope
    sharpness = fault.sharpness_gain.side() > 0
    gap = f"{abs(lean.point) * 100:.1f} points {'above' if lean.point > 0 else 'below'}"
    if results.task.type == "noul":
        biased = lean.side() != 0
        detail = (
            f"The mean raw probability of yes is {gap} the share of yes. On all rows, the best "
            f"slope is {slope:.2f}"
        )
    else:
        biased = fault.bias_gain is not None and fault.bias_gain.side() > 0
        detail = "Some options are favoured whatever the document says. " if biased else ""
        detail += (
            f"The answer's mean raw probability is {gap} the accuracy. On all rows, the best "
            f"scale is {slope:.2f}"
        )
    if slope < 0:
        return Finding(
            question, "The slope is negative", f"{detail}, which turns the answers round.", "bad"
        )
    detail += (
        f", so the model is too {'sure' if slope < 1 else 'timid'}."
        if sharpness
        else ", not clearly better than 1."
    )
    if sharpness:
        answer = "A bias and sharpness" if biased else "Sharpness"
    else:
        answer = "A bias" if biased else "Neither shows"
    return Finding(question, answer, detail, "warn" if biased or sharpness else "good")


def _helped(results: CalibrationResults) -> Finding | None:
    if "raw" not in results.methods or results.task.groups < _GROUPS_TO_JUDGE:
        return None
    question = "Did correction help beyond noise?"
    gains = {
        name: row.minus_raw["log_loss"]
        for name, row in results.methods.items()
        if name in _CORRECTIONS
    }
    clear = [name for name in gains if gains[name].side() < 0]
    shown = (
        results.recommended
        if results.recommended in clear
        else min(clear or gains, key=lambda name: gains[name].point)
    )
    detail = (
        f"{method_name(shown)} changes held-out log loss by {interval(gains[shown], '+.3f')}, and "
        f"ECE from {results.estimate('raw', 'ece').point:.3f} to "
        f"{results.estimate(shown, 'ece').point:.3f} (noise floor "
        f"{results.methods[shown].ece_floor.mean:.3f})."
    )
    return Finding(question, "Yes", detail, "good") if clear else Finding(question, "No", detail)


def best_without_head(results: CalibrationResults) -> str:
    rivals = (name for name in results.methods if name in ("majority", "raw", *_CORRECTIONS))
    return min(rivals, key=lambda name: results.estimate(name, "log_loss").point)


def _head(results: CalibrationResults) -> Finding | None:
    question, head = "Do the labels add signal?", results.head
    if not head or (head.setting == "never" and not head.long_list):
        return None
    hints = []
    if head.rows_without_states:
        hints.append(
            f"{rows_of(head.rows_without_states)} were stored without hidden states, and "
            "head=always will read them again."
        )
    if (
        head.long_list
        and head.setting != "only"
        and results.model.is_local
        and results.task.question
    ):
        hints.append(
            "With so many options, head=only is many times quicker: it skips reading them."
        )
    if "head" not in results.methods:
        return Finding(question, "Not tried", " ".join(hints)) if hints else None
    rival = best_without_head(results)
    sources = " and ".join(
        "the model's hidden states" if each == "states" else "a sentence encoder"
        for each in head.sources
    )
    told = [
        f"A head on {sources} has an accuracy of {results.estimate('head', 'accuracy').point:.1%} "
        f"and a log loss of {results.estimate('head', 'log_loss').point:.3f}; the best without it "
        f"({method_name(rival).lower()}) has {results.estimate(rival, 'accuracy').point:.1%} and "
        f"{results.estimate(rival, 'log_loss').point:.3f}."
    ]
    better = head.gain is not None and head.gain.side() < 0
    if better and head.curve:
        told.append(_more_labels(head.curve))
    if results.task.question is None:
        told.append("The rows ask different questions, so it is measured and not shipped.")
    detail = " ".join(told + hints)
    if better:
        return Finding(question, "Yes", detail, "good")
    return Finding(question, "Not beyond noise", detail)


def _more_labels(curve: HeadCurve) -> str:
    before, last = curve.points[-2:]
    gain = curve.last_doubling.accuracy
    if gain.side() > 0:
        outlook = "twice the labels would probably add a little less"
    elif may_still_learn(curve):
        outlook = "these rows cannot tell what twice the labels would add"
    else:
        outlook = "twice the labels would add little accuracy"
    return (
        f"Going from {before.labels:,} to {last.labels:,} labels changed its accuracy by "
        f"{interval(gain, '+.3f')}, so {outlook}."
    )


def _words(results: CalibrationResults) -> Finding | None:
    row = results.methods.get("tfidf")
    if not row or (lead := row.minus_recommended["log_loss"]).side() >= 0:
        return None
    detail = (
        f"TF-IDF with logistic regression, on the same folds, beats the recommended method by "
        f"{-lead.point:.3f} in log loss. Its accuracy is "
        f"{results.estimate('tfidf', 'accuracy').point:.1%}, against "
        f"{results.estimate(results.chosen, 'accuracy').point:.1%}."
    )
    return Finding("Would counting words do better?", "Yes: TF-IDF wins", detail, "warn")


def _shipped(results: CalibrationResults) -> Finding:
    question, shipped = "What does calibration.json hold?", results.shipped
    rows = results.task.rows
    fitted = "all" if results.fitted_rows == rows else f"{results.fitted_rows:,} of the"
    detail = f"It is fitted on {fitted} {rows:,} rows"
    if shipped and shipped.method in ("platt", "temperature", "bias"):
        detail += f", and has a slope of {shipped.scale:.3g}"
    detail += "."
    if shipped:
        where = (
            f"On the other {shipped.rows:,}"
            if shipped.scored_on == "certifying rows"
            else "Cross-validated"
        )
        detail += (
            f" {where}, its accuracy is {interval(shipped.accuracy)}, its log loss "
            f"{shipped.log_loss.point:.3f} and its ECE {shipped.ece.point:.3f} (noise floor "
            f"{shipped.ece_floor.mean:.3f})."
        )
    if results.recommended != results.recommended_on_all_rows:
        detail += (
            " The rows that certify had no say in that choice; all rows would choose: "
            f"{method_name(results.recommended_on_all_rows).lower()}."
        )
    notes = shipped.notes if shipped else []
    tone: Tone = "bad" if shipped and shipped.scale < 0 else "plain"
    return Finding(question, method_name(results.recommended), " ".join([detail, *notes]), tone)


def _threshold(results: CalibrationResults) -> Finding | None:
    threshold = results.threshold
    if (least := threshold.min_probability) is None:
        return _offer(results)
    cross = threshold.certify == "cross"
    told = [
        f"Of {threshold.tested_groups:,} {'rows' if cross else 'rows held back'}, "
        f"{threshold.automated:,} reached it, and {threshold.errors:,} of those were wrong."
    ]
    if results.task.rows > results.task.groups:
        told.append(
            "That counts each group of rows once. Counting every row, "
            f"{threshold.error_by_row:.1%} were wrong."
        )
    if cross:
        told.append(
            "Each row was answered by a fit that left it out, so the promise rests on the fit "
            "being stable, not on a finite-sample theorem; certify=split gives the exact test."
        )
    if threshold.why_split:
        told.append(f"The labels were split for an exact test, because {threshold.why_split}.")
    told.append("The promise is for data like this.")
    answer = f"A probability of {repr(least) if least >= 0.9999 else f'{least:.4g}'}"
    if threshold.risk == 1:
        question = "How sure must it be that an answer loses no protected row?"
    else:
        question = f"How sure must an answer be, at {rate(threshold.risk)} error?"
    if threshold.tolerance:
        answer += f" of being within {threshold.tolerance} of the level"
    tone: Tone = "warn" if threshold.error_by_row > threshold.risk else "plain"
    return Finding(question, answer, " ".join(told), tone)


def _offer(results: CalibrationResults) -> Finding | None:
    threshold = results.threshold
    # Earlier releases did not run their offers. With no signal, a low error rate is empty.
    if "certify" not in threshold.model_fields_set or threshold.cause == "no_signal":
        return None
    if (risk := threshold.attainable_risk) is None:
        return None
    detail = (
        f"With risk={risk:g}, these rows certify {share(threshold.attainable_coverage or 0)} of "
        "the answers. A risk that is chosen after seeing this weakens the promise."
    )
    return Finding("What error rate is within reach?", rate(risk), detail)


def _gate(results: CalibrationResults) -> Finding | None:
    threshold, question = results.threshold, "What happens to rows unlike these?"
    if not threshold.exported:
        return None
    if threshold.unfamiliar:
        detail = (
            "A gate stops rows on other subjects, junk, and documents of very different lengths. "
            f"It also stops about {rate(threshold.unfamiliar)} of ordinary rows. It cannot see "
            "every stranger, so audit the backlog."
        )
        return Finding(question, "They go to a person", detail, "good")
    if results.head and results.head.sources:
        detail = "They are answered like any other, and the promise does not cover them."
    else:
        detail = (
            "It has no features of the text to know them by, so they are answered like any other, "
            "and the promise does not cover them. An encoder gives it some."
        )
    return Finding(question, "The rule has no gate", detail, "warn")

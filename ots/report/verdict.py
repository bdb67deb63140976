"""A calibration study's findings in plain words. Each follows from an interval, not a point."""

from ots.learn.learning import HeadCurve
from ots.prompting.readout import LOW_RAW_MASS
from ots.report.document import Finding, Tone
from ots.report.next_step import may_still_learn
from ots.report.words import change, counted, interval, method_phrase, rate, sentence_case, share
from ots.results.calibration import CHEAPER_HEAD, GROUPS_TO_JUDGE, CalibrationResults, Fault
from ots.results.common import Results
from ots.stats.bootstrap import Estimate

CANNOT_TELL = "These rows cannot tell"
SMALL_ECE = 0.05  # Probabilities count as calibrated once their ECE is clearly below this.
_STRONG_AUC = 0.8
_RARELY = 0.1
_CORRECTIONS = ("content_free", "temperature", "platt", "bias", "isotonic")


def calibration_findings(results: CalibrationResults) -> list[Finding]:
    finders = [_test, _saved, _signal, calibration_finding, correction_finding, _head, _words]
    if results.is_measurement:  # Its opening has said how well they are calibrated.
        finders = [_errors, _signal, _head, _saved, _surest]
    findings = [finding for find in finders if (finding := find(results))]
    return findings + ([format_landed(results)] if results.raw_mass else [])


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


def _errors(results: CalibrationResults) -> Finding | None:
    if "error_auc" not in results.methods["raw"].metrics:
        return None
    question = "Does the model's confidence tell its right answers from its wrong ones?"
    auc, aurc = (results.estimate("raw", metric) for metric in ("error_auc", "aurc"))
    detail = (
        f"The error AUC is {interval(auc)}, where 0.5 is chance. The AURC is {interval(aurc)}, "
        f"where chance gives the error rate, {1 - results.estimate('raw', 'accuracy').point:.3f}."
    )
    if auc.side(0.5) < 0:
        return Finding(question, "No, it is more confident of the wrong ones", detail, "bad")
    if auc.side(0.5) > 0 and auc.point < _STRONG_AUC:
        return Finding(question, "Yes, but weakly", detail, "warn")
    return _helps(question, auc.side(0.5) > 0, detail)


def _surest(results: CalibrationResults) -> Finding:
    threshold = results.threshold
    question = f"Can at most {rate(threshold.risk)} error be promised for its surest answers?"
    if threshold.min_probability is None:
        return Finding(question, "No", threshold.reason or "")
    detail = f"That holds with {threshold.confidence:.0%} confidence."
    return Finding(question, f"Yes, for {share(threshold.coverage)} of the rows", detail)


def _signal(results: CalibrationResults) -> Finding | None:
    if results.is_measurement and not results.task.has_classes:
        return None
    method = results.first_method
    auc, accuracy = (results.estimate(method, metric) for metric in ("auc", "accuracy"))
    detail = (
        f"Their AUC is {interval(auc)}, where 0.5 is chance. Their accuracy is "
        f"{accuracy.point:.1%}, and always giving the commonest label gets "
        f"{results.estimate('majority', 'accuracy').point:.1%}."
    )
    tone: Tone = "warn"
    answer = "There are too few rows to tell"
    if results.thin_classes:
        name, count = min(results.thin_classes.items(), key=lambda entry: entry[1])
        detail += f" With {counted(count)} labelled {name!r}, AUC has no interval."
        others = len(results.threshold.by_class) - len(results.thin_classes) > 1
        if others and results.methods["majority"].minus_recommended["log_loss"].side() > 0:
            answer = "Yes, except for the rarest classes"
    elif auc.side(0.5) > 0:
        answer, tone = ("Yes", "good") if auc.point >= _STRONG_AUC else ("Yes, but weakly", "warn")
    elif auc.side(0.5) < 0 and method == "raw":
        answer, tone = "They point the wrong way", "bad"
        detail += " Check whether the labels are reversed."
    elif "head" in results.methods and results.estimate("head", "auc").side(0.5) > 0:
        answer = "No, but a classifier trained on the labels does"
    elif (auc.high or 0) < _STRONG_AUC:
        answer, tone = "No better than chance", "bad"
        detail += " Recalibration cannot put that right."
    whose = "the raw answers" if method == "raw" else "the answers"
    return Finding(f"Do {whose} tell the classes apart?", answer, detail, tone)


def calibration_finding(results: CalibrationResults) -> Finding | None:
    if not results.fault:
        return None
    state, detail, tone = raw_calibration(results, results.fault)
    answers = {"good": f"Yes, to within {SMALL_ECE} in ECE", "plain": CANNOT_TELL}
    answer = answers.get(tone, f"No, they are {state}")
    return Finding("Are the raw probabilities calibrated?", answer, detail, tone)


def raw_calibration(results: CalibrationResults, fault: Fault) -> tuple[str, str, Tone]:
    """What they are, and why. To be called calibrated takes evidence that any fault is small."""
    ece, floor = results.estimate("raw", "ece"), results.methods["raw"].ece_floor
    detail = f"The ECE is {interval(ece)}, where noise alone would give {floor.mean:.3f}."
    is_noul = results.task.type == "noul"
    if gap := fault.overconfidence if is_noul else fault.lean:
        detail += f" The answers' mean probability is {_points(gap)} their accuracy."
    if is_noul:
        yes = results.class_name("yes")
        detail += f" The mean probability of {yes!r} is {_points(fault.lean)} that label's share."
    if results.estimate("raw", "auc").side(0.5) and fault.slope < 0:  # Else a slope is noise.
        return "reversed", detail, "bad"
    if faults := _faults(results, fault):
        return " and ".join(faults), detail, "warn"
    is_mendable = any(gain.side() < 0 for gain in _gains(results).values())
    if is_mendable or (ece.point > floor.high and ece.side(floor.mean) > 0):
        return "miscalibrated", detail, "warn"
    if ece.side(SMALL_ECE) < 0 and floor.high < SMALL_ECE:
        return f"calibrated to within {SMALL_ECE} in ECE", detail, "good"
    detail += f" No fault is clear, but it takes more rows to show an ECE under {SMALL_ECE}."
    return "", detail, "plain"


def _points(gap: Estimate) -> str:
    return f"{abs(gap.point) * 100:.1f} points {'above' if gap.point > 0 else 'below'}"


def _faults(results: CalibrationResults, fault: Fault) -> list[str]:
    faults, lean, confidence = [], fault.lean.side(), 0
    if results.task.type != "noul":
        confidence = lean
        if fault.bias_gain and fault.bias_gain.side() > 0:
            faults.append("biased")
    elif lean:
        faults.append(f"biased towards {results.class_name('yes' if lean > 0 else 'no')!r}")
        confidence = fault.overconfidence.side() if fault.overconfidence else 0
    if not confidence and fault.sharpness_gain.side() > 0:
        confidence = 1 if fault.slope < 1 else -1
    if confidence:
        faults.insert(0, "overconfident" if confidence > 0 else "underconfident")
    return faults if results.task.groups >= GROUPS_TO_JUDGE else []


def _gains(results: CalibrationResults) -> dict[str, Estimate]:
    """Each correction's log loss minus the raw one. Empty where too few rows could judge that."""
    if "raw" not in results.methods or results.task.groups < GROUPS_TO_JUDGE:
        return {}
    own = (name for name in results.methods if name in _CORRECTIONS)
    return {name: results.methods[name].minus_raw["log_loss"] for name in own}


def correction_finding(results: CalibrationResults) -> Finding | None:
    if not (gains := _gains(results)):
        return None
    clear = [name for name, gain in gains.items() if gain.side() < 0]
    # A paper reports the standard one, unless that leaves a clear fault.
    standard = results.methods[results.standard]
    is_enough = standard.metrics["ece"].point <= standard.ece_floor.high
    usual = results.standard if results.is_measurement and is_enough else results.recommended
    shown = min(clear or gains, key=lambda name: (name != usual, gains[name].point))
    before, after = (results.estimate(name, "ece").point for name in ("raw", shown))
    detail = (
        f"{sentence_case(method_phrase(shown))} changes the log loss by {change(gains[shown])}, "
        f"and takes the ECE from {before:.3f} to {after:.3f}, against a floor of "
        f"{results.methods[shown].ece_floor.mean:.3f}."
    )
    return _helps("Does recalibrating the probabilities help?", bool(clear), detail)


def _helps(question: str, is_clear: bool, detail: str) -> Finding:
    if is_clear:
        return Finding(question, "Yes", detail, "good")
    return Finding(question, "Not by more than noise", detail)


def best_without_head(results: CalibrationResults) -> str:
    rivals = results.methods.keys() & {"majority", "raw", "answers", *_CORRECTIONS}
    return min(sorted(rivals), key=lambda name: results.estimate(name, "log_loss").point)


def _head(results: CalibrationResults) -> Finding | None:
    question, head = "Does a classifier trained on the labels do better?", results.head
    if not head or (head.setting == "never" and not head.long_list):
        return None
    hints = []
    if head.rows_without_states:
        hints.append(
            f"It needs the model's hidden states, and the store lacks those for "
            f"{counted(head.rows_without_states)}. A run with head=always reads them again."
        )
    can_skip_options = head.setting != "only" and results.model.is_local and results.task.question
    if head.long_list and can_skip_options:
        hints.append(
            "With so many options, head=only is many times quicker: it scores none of them."
        )
    if "head" not in results.methods:
        return Finding(question, "None was trained", " ".join(hints)) if hints else None
    if results.first_method == "head":  # Then it has no rival but the commonest label.
        return _more_labels(head.curve) if head.curve else None
    rival, is_better = best_without_head(results), head.gain is not None and head.gain.side() < 0
    own, theirs = (results.estimate(name, "accuracy").point for name in ("head", rival))
    told = [
        f"This classifier, the head, reads {' and '.join(map(method_phrase, head.sources))}. "
        f"Its accuracy is {own:.1%}, against {theirs:.1%} for {method_phrase(rival)}."
    ]
    if is_better and head.curve:
        told.append(_more_labels(head.curve).detail)
    if results.task.question is None:
        told.append("The rows ask different questions, so it is measured and not saved.")
    return _helps(question, is_better, " ".join(told + hints))


def _more_labels(curve: HeadCurve) -> Finding:
    (before, last), gain = curve.points[-2:], curve.last_doubling.accuracy
    answer = "Probably" if gain.side() > 0 else "Perhaps" if may_still_learn(curve) else "Not much"
    detail = (
        f"Going from {before.labels:,} to {last.labels:,} labels changed the head's accuracy by "
        f"{change(gain)}, and doubling them again would change it less."
    )
    return Finding("Would more labels help?", answer, detail)


def _words(results: CalibrationResults) -> Finding | None:
    row = results.methods.get("tfidf")
    if not row or (lead := row.minus_recommended["log_loss"]).side() >= 0:
        return None
    detail = f"Its log loss minus the saved method's is {change(lead)}, on the same folds."
    return Finding("Would counting words do better?", "Yes, TF-IDF does better", detail, "warn")


def _saved(results: CalibrationResults) -> Finding:
    shipped = results.shipped
    verb = "chosen" if results.recommended == "none" else "fitted"
    part = "all" if results.fitted_rows == results.task.rows else f"{results.fitted_rows:,} of the"
    told = [f"It was {verb} on {part} {results.task.rows:,} rows."]
    if shipped and shipped.method in ("platt", "temperature", "bias"):
        told.append(f"It has a slope of {shipped.scale:.3g}.")
    if shipped and shipped.scored_on == "certifying rows":
        told.append(f"On the other {shipped.rows:,}, its accuracy is {interval(shipped.accuracy)}.")
    if results.chosen == CHEAPER_HEAD:
        told.append("It takes a cheaper reading than the whole model.")
    elif results.recommended != results.recommended_on_all_rows:
        told.append(
            "The rows that test the promise had no say in choosing it. All the rows together "
            f"would choose {method_phrase(results.recommended_on_all_rows)}."
        )
    return Finding(
        "Which method is saved in calibration.json?",
        sentence_case(method_phrase(results.recommended)),
        " ".join(told + (shipped.notes if shipped else [])),
        "bad" if shipped and shipped.scale < 0 else "plain",
    )


def _test(results: CalibrationResults) -> Finding | None:
    threshold, is_grouped = results.threshold, results.task.rows > results.task.groups
    if (least := threshold.min_probability) is None:
        return None
    score = "its probability"
    if threshold.risk == 1:
        score = "the probability that it loses no row of a protected class"
    elif threshold.tolerance:
        score = f"the probability that it is within {counted(threshold.tolerance, 'level')}"
    detail = (
        f"An answer is automated if {score} is at least "
        f"{repr(least) if least >= 0.9999 else f'{least:.4g}'}. Of {threshold.tested_groups:,} "
        f"tested rows{', one from each group' if is_grouped else ''}, {threshold.automated:,} were "
        f"automated, and {threshold.errors:,} of these answers were wrong."
    )
    if is_grouped:
        detail += f" Counting every row, {threshold.error_by_row:.1%} were wrong."
    answer = "By an exact test on held-out rows"
    if threshold.certify == "cross":
        answer = "By cross-validation"
        detail += (
            " Each row was answered by a fit that left it out. That relies on the fit being "
            "stable, and is not an exact guarantee; certify=split gives one."
        )
    if threshold.why_split:
        detail += f" Cross-validation was not used, because {threshold.why_split}."
    tone: Tone = "warn" if threshold.error_by_row > threshold.risk else "plain"
    return Finding("How was the promise tested?", answer, detail, tone)

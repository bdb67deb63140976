"""For the person who decides: which rows a promise covers, and what applying the rule writes."""

from ots.report.document import Block, Finding, Paragraph, Verdict
from ots.report.words import rate, share
from ots.results.calibration import CalibrationResults


def scope(results: CalibrationResults) -> list[Block]:
    """Which rows the promise covers or, after a refusal, which promise could be made."""
    if results.threshold.exported:
        return [Verdict([_covered(results), _unlike(results)])]
    offer = _offer(results)
    return [Verdict([offer])] if offer else []


def _covered(results: CalibrationResults) -> Finding:
    return Finding(
        "Which rows does the promise cover?",
        f"New rows like the {results.task.rows:,} labelled ones",
        "It assumes that those are a random sample of the rows to come, and that their labels are "
        "right. To check it later, label a random sample of new rows and run ots-audit.",
    )


def _unlike(results: CalibrationResults) -> Finding:
    question = "What happens to rows unlike these?"
    if stopped := results.threshold.unfamiliar:
        detail = (
            "A check, called the gate, stops rows on other subjects, junk, and documents of very "
            f"different lengths. It also stops about {rate(stopped)} of ordinary rows, and some "
            "unusual rows get past it."
        )
        return Finding(question, "Most go to a person", detail, "good")
    detail = "They are answered like any other row, and the promise does not cover them."
    if not (results.head and results.head.sources):
        detail += " To detect them, a run needs the rows' text and a sentence encoder."
    return Finding(question, "They may be automated wrongly", detail, "warn")


def _offer(results: CalibrationResults) -> Finding | None:
    threshold = results.threshold
    # Earlier releases did not run their offers. With no signal, a low error rate is empty.
    if "certify" not in threshold.model_fields_set or threshold.cause == "no_signal":
        return None
    if (risk := threshold.attainable_risk) is None:
        return None
    return Finding(
        "What could be promised instead?",
        f"At most {rate(risk)} error, with {share(threshold.attainable_coverage or 0)} of answers "
        "automated",
        f"A run with risk={risk:g} certifies that on these rows. Choosing the error rate after "
        "seeing the results makes the promise a little weaker.",
    )


def column_meanings(results: CalibrationResults) -> dict[str, str]:
    """What ots-predict adds to a file, where this run gives a reason to run it."""
    name = results.task.label
    has_shortlist = results.shortlist is not None and results.shortlist.exported
    if not name or not (results.threshold.exported or has_shortlist):
        return {}
    meanings = {
        f"{name}_answer": "is the answer",
        f"{name}_probability": "is its probability",
        f"{name}_needs_person": "is true where the answer is not automated",
        f"{name}_reason": "says why not",
    }
    if has_shortlist:
        meanings[f"{name}_shortlist"] = "lists the likely answers for a person to choose from"
    return meanings


def predicted_columns(results: CalibrationResults) -> list[Block]:
    parts = [f"{column} {meaning}" for column, meaning in column_meanings(results).items()]
    if not parts:
        return []
    name = results.task.label
    text = (
        f"ots-predict copies your file and adds these columns: {'; '.join(parts)}. If the file has "
        f"the column {name}, then {name}_final holds the person's label where there is one, and "
        "otherwise the automated answer."
    )
    return [Paragraph(text)]

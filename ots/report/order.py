"""The report of an order study."""

import numpy as np
from matplotlib.axes import Axes

from ots.report.canvas import BLUE, guide, new_axes, plot, values_of, whiskers
from ots.report.common import study_document
from ots.report.document import (
    Block,
    Document,
    Finding,
    Heading,
    Paragraph,
    Plots,
    Table,
    Tone,
    Verdict,
)
from ots.report.verdict import format_landed
from ots.report.words import CANNOT_TELL, difference, interval, percent, sentence_case, shorten
from ots.results.studies import CONFIDENT, OrderPart, OrderResults, WorstCase
from ots.stats.bootstrap import Estimate

READINGS = {"written": "as written", "balanced": "balanced"}
_OPTIONS_DRAWN = 12
_RARELY = 0.05
_TITLE = "Does the order of the options change the answer?"


def build(results: OrderResults) -> Document:
    parts: dict[str, OrderPart] = {"All": results}
    parts |= {tag.capitalize(): part for tag, part in results.by_tag.items()}
    positions = results.positions
    caption = (
        f"This covers the {positions.items} rows with {len(positions.shares)} options. Every "
        "option takes every position equally often, so a model that favours no position stays on "
        "the dashed line."
    )
    cases = [
        plot(
            _heat_map(case),
            f"worst_case_{number}",
            case.question or f"The row with the id {case.id}.",
        )
        for number, case in enumerate(results.worst_cases, 1)
    ]
    blocks: list[Block] = [
        Verdict([*_findings(results), format_landed(results)]),
        Heading("How much the answers move"),
        _stability(parts),
        *_quality(parts),
        Heading("Does the model favour a position in the list?"),
        Plots([plot(_positions(positions.shares), "positions", caption)]),
        Heading("The rows that the order affects most"),
        Paragraph("Each column of a plot is one order of the options, read as written."),
        Plots(cases),
    ]
    return study_document("Option order", results, blocks, title=_TITLE)


def _findings(results: OrderResults) -> list[Finding]:
    written, change = results.written, results.balanced_minus_written
    detail = (
        "Each row was asked again with its options in other orders. The answer changed for "
        f"{percent(written.flip_rate)} of the rows."
    )
    question = "With the options listed as written, does their order matter?"
    findings = [_flips(question, written.flip_rate, detail)]
    question, confident = "Does it change even the confident answers?", written.confident_flip_rate
    if confident.value is None:
        detail = f"No answer had a confidence of {CONFIDENT} or more."
        findings.append(Finding(question, "No answer was confident", detail))
    else:
        detail = (
            f"{written.confident_share.value:.1%} of answers had a confidence of "
            f"{CONFIDENT} or more. Another order changes {percent(confident)} of those."
        )
        if (unsure := written.unsure_flip_rate) and unsure.value is not None:
            detail += f" It changes {percent(unsure)} of the others."
        findings.append(_flips(question, confident, detail))
    question = "What does averaging over the orders gain?"
    detail = (
        "The balanced reading, which is the default, sorts the options and averages over their "
        "rotations. So by construction, and not as a finding, no written order changes its answer."
    )
    if change["accuracy"].value is None:
        return [*findings, Finding(question, "That takes labels to tell", detail)]
    detail = (
        f"It changes the accuracy by {interval(change['accuracy'], '+z.3f')}, and the log loss by "
        f"{interval(change['log_loss'], '+z.3f')}, where lower is better. {detail}"
    )
    sides = {"accuracy": change["accuracy"].side(), "log loss": -change["log_loss"].side()}
    told = [f"{'better' if side > 0 else 'worse'} {name}" for name, side in sides.items() if side]
    tone: Tone = "warn" if -1 in sides.values() else "good" if told else "plain"
    answer = sentence_case(" and ".join(told)) or "Nothing beyond noise"
    return [*findings, Finding(question, answer, detail, tone)]


def _flips(question: str, rate: Estimate, detail: str) -> Finding:
    if rate.side(_RARELY) < 0 and rate.low != rate.high:
        return Finding(question, "Rarely, if ever", detail, "good")
    if rate.value:
        return Finding(question, "Yes", detail, "bad")
    return Finding(question, CANNOT_TELL, detail)


def _stability(parts: dict[str, OrderPart]) -> Table:
    return Table(
        ["Rows", "Flip rate", "Spread", "Winner stability", "Confident flips"],
        [
            [
                f"{name} ({part.items}), {READINGS[mode]}",
                percent(part.modes[mode].flip_rate),
                interval(part.modes[mode].spread),
                percent(part.modes[mode].winner_stability),
                percent(part.modes[mode].confident_flip_rate),
            ]
            for mode in ("written", "balanced")
            for name, part in parts.items()
        ],
        "The flip rate is the share of rows whose answer is not the same in every order. The other "
        "terms are explained at the end.",
    )


def _quality(parts: dict[str, OrderPart]) -> list[Block]:
    # A tag that holds every labelled row would only repeat the figures of all the rows.
    overall = parts["All"].written.accuracy, parts["All"].written.log_loss
    parts = {
        name: part
        for name, part in parts.items()
        if name == "All" or (part.written.accuracy, part.written.log_loss) != overall
    }
    rows = [
        [
            f"{name}: {title}",
            interval(getattr(part.written, metric)),
            interval(getattr(part.balanced, metric)),
            difference(part.balanced_minus_written[metric], metric),
        ]
        for name, part in parts.items()
        for metric, title in (("accuracy", "accuracy"), ("log_loss", "log loss"))
        if getattr(part.written, metric).value is not None
    ]
    caption = "This covers the rows that have a label. As written, it is the mean over the orders."
    header = ["Rows and metric", "As written", "Balanced", "Balanced minus as written"]
    return (
        [Heading("Does the balanced reading cost accuracy?"), Table(header, rows, caption)]
        if rows
        else []
    )


def _positions(shares: list[Estimate]) -> Axes:
    axes = new_axes("Probability by position", "Position in the list", "Mean probability")
    places = np.arange(1, len(shares) + 1)
    axes.bar(places, values_of(shares)[0], color=BLUE, alpha=0.3)
    whiskers(axes, places, shares, BLUE)
    guide(axes, 1 / len(shares))
    axes.set_xticks(places[:: -(-len(places) // 13)])
    return axes


def _heat_map(case: WorstCase) -> Axes:
    shares = np.array(case.probabilities)[np.argsort(case.first_option, kind="stable")].T
    drawn = np.sort(np.argsort(-shares.max(axis=1))[:_OPTIONS_DRAWN])
    title = shorten(case.id, 20) + (f" ({shorten(case.tag, 14)})" if case.tag else "")
    axes = new_axes(
        title,
        f"{shares.shape[1]} orders, grouped by first option",
        "",
        (5, 1.3 + 0.28 * len(drawn)),
    )
    image = axes.imshow(
        shares[drawn], cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none"
    )
    axes.set_yticks(range(len(drawn)), [shorten(case.options[index], 22) for index in drawn])
    axes.set_xticks([])
    axes.figure.colorbar(image, label="Probability", ticks=[0, 0.5, 1])
    return axes

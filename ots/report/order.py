"""The report of an order study."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from ots.report.canvas import BLUE, guide, new_axes, plot, values_of, whiskers
from ots.report.common import study_document
from ots.report.document import Block, Document, Finding, Plots, Tone, Verdict, section
from ots.report.tables import Row, grouped, metric_cells, table_of
from ots.report.verdict import CANNOT_TELL, format_landed
from ots.report.words import change, percent, sentence_case, shorten
from ots.results.studies import CONFIDENT, OrderPart, OrderResults, Stability, WorstCase
from ots.stats.bootstrap import Estimate

_OPTIONS_DRAWN = 12
_RARELY = 0.05
_TITLE = "Does the order of the options change the answer?"


def build(results: OrderResults, folder: Path | None) -> Document:
    parts: dict[str, OrderPart] = {"All": results, **results.by_tag}
    written = [
        {
            "Tag": name,
            "Rows": part.items,
            "Flip rate": percent(part.written.flip_rate),
            "Spread": part.written.spread,
            "Winner stability": percent(part.written.winner_stability),
            "Confident flips": percent(part.written.confident_flip_rate),
        }
        for name, part in parts.items()
    ]
    gains = [
        {"Tag": name}
        | grouped("As written", _quality(part.written))
        | grouped("Balanced minus that", metric_cells(part.balanced_minus_written, paired=True))
        for name, part in parts.items()
        if part.written.accuracy.value is not None
    ]
    gained = "These are the rows with a label. As written, a figure is the mean over the orders."
    positions = results.positions
    caption = (
        f"This covers the {positions.items} rows with {len(positions.shares)} options. Each takes "
        "every position equally often, so a model that favours none stays on the dashed line."
    )
    by_position = Plots([plot(_positions(positions.shares), "positions", caption)])
    cases = [
        plot(_heat_map(case), f"worst_case_{number}", case.question or f"The row {case.id}.")
        for number, case in enumerate(results.worst_cases, 1)
    ]
    how = "Each column of a plot is one order of the options, read as written."
    findings = [_flips(results.written), _gain(results), _confident(results.written)]
    blocks: list[Block] = [
        Verdict([*findings, format_landed(results)]),
        *section("How much the answers move, with the options as written", table_of(written)),
        *section("What averaging over the orders gains", table_of(gains, gained)),
        *section("Does the model favour a position in the list?", by_position),
        *section("The rows that the order affects most", how, Plots(cases)),
    ]
    return study_document("Option order", results, blocks, table_of(key_rows(results)), _TITLE)


def key_rows(results: OrderResults) -> list[Row]:
    flips = {"written": percent(results.written.flip_rate), "balanced": "0, by construction"}
    return [
        {"Orders": mode, "Flip rate": flips[mode], **_quality(own)}
        for mode, own in results.figures().items()
    ]


def _quality(own: Stability) -> Row:
    return {"Accuracy": own.accuracy, "Log loss": own.log_loss}


def _flips(written: Stability) -> Finding:
    question = "With the options as written, does their order matter?"
    detail = f"Another order changed the answer for {percent(written.flip_rate)} of the rows."
    return _how_often(question, written.flip_rate, detail)


def _confident(written: Stability) -> Finding:
    question = "Does the order change even the confident answers?"
    rate = written.confident_flip_rate
    if rate.value is None:
        return Finding(question, "No answer was confident", f"None reached {CONFIDENT}.")
    detail = (
        f"{written.confident_share.value:.1%} of answers had a confidence of {CONFIDENT} or more. "
        f"Another order changes {percent(rate)} of those."
    )
    if written.unsure_flip_rate.value is not None:
        detail += f" It changes {percent(written.unsure_flip_rate)} of the others."
    return _how_often(question, rate, detail)


def _how_often(question: str, rate: Estimate, detail: str) -> Finding:
    if rate.side(_RARELY) < 0 and rate.low != rate.high:
        return Finding(question, "Rarely, if ever", detail, "good")
    if rate.value:
        return Finding(question, "Yes", detail, "bad")
    return Finding(question, CANNOT_TELL, detail)


def _gain(results: OrderResults) -> Finding:
    question = "What does averaging over the orders gain?"
    accuracy, loss = (results.balanced_minus_written[name] for name in ("accuracy", "log_loss"))
    detail = (
        "The balanced reading, which is the default, sorts the options and averages over their "
        "rotations. So by construction, and not as a finding, no written order changes its answer."
    )
    if accuracy.value is None:
        return Finding(question, "That takes labels to tell", detail)
    gains = f"It changes the accuracy by {change(accuracy)}, and the log loss by {change(loss)}."
    sides = {"accuracy": accuracy.side(), "log loss": -loss.side()}
    told = [f"{'better' if side > 0 else 'worse'} {name}" for name, side in sides.items() if side]
    tone: Tone = "warn" if -1 in sides.values() else "good" if told else "plain"
    answer = sentence_case(" and ".join(told)) or "Nothing beyond noise"
    return Finding(question, answer, f"{gains} {detail}", tone)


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
    orders = f"{shares.shape[1]} orders, grouped by first option"
    axes = new_axes(title, orders, "", (5, 1.3 + 0.28 * len(drawn)))
    image = axes.imshow(shares[drawn], cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.set_yticks(range(len(drawn)), [shorten(case.options[index], 22) for index in drawn])
    axes.set_xticks([])
    axes.figure.colorbar(image, label="Probability", ticks=[0, 0.5, 1])
    return axes

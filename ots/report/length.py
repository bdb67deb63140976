"""The report of a length study."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from ots.report.canvas import BLUE, GREEN, GREY, ORANGE, band, guide, log_axes, plot, whiskers
from ots.report.common import study_document
from ots.report.document import Block, Document, Finding, Plots, Verdict, section
from ots.report.tables import Row, table_of
from ots.report.verdict import CANNOT_TELL, SMALL_ECE, format_landed
from ots.report.words import difference, interval
from ots.results.studies import Length, LengthResults

_TITLE = "Do the answers get worse as the documents get longer?"
_TRENDS = {
    "separation": ("Separation", "At 0, the answers do not tell the two classes apart."),
    "auc": ("AUC", "Chance gives 0.5."),
    "ece": ("ECE", "After Platt scaling, which was fitted on other rows without any padding."),
}


def build(results: LengthResults, folder: Path | None) -> Document:
    lengths, rows = results.lengths, key_rows(results)
    figures = [plot(_trend(lengths, metric), metric, text) for metric, (_, text) in _TRENDS.items()]
    caption = (
        "The original document stands at the start, the middle or the end of the padding. Each "
        "line has its own third of the rows, so the lines differ even without padding."
    )
    figures.append(plot(_by_position(lengths), "position", caption))
    for row, length in zip(rows[1:], lengths[1:], strict=True):
        for metric, each in length.minus_unpadded:
            row["Minus the first row", _TRENDS[metric][0]] = difference(each, metric)
    caption = (
        "Each document was padded with unrelated paragraphs, to the median length in the first "
        "column. The first row has no padding, and the differences from it are paired."
    )
    blocks: list[Block] = [
        Verdict([_decay(lengths), _transfer(lengths), format_landed(results)]),
        *section("The same rows at every length", table_of(rows, caption), Plots(figures)),
    ]
    return study_document("Document length", results, blocks, table_of(key_rows(results)), _TITLE)


def key_rows(results: LengthResults) -> list[Row]:
    return [
        {"Tokens": row.tokens}
        | {name: getattr(row, metric) for metric, (name, _) in _TRENDS.items()}
        | {"ECE floor": row.ece_floor.mean}
        for row in results.lengths
    ]


def _decay(lengths: list[Length]) -> Finding:
    question = "Does unrelated text make the classes harder to tell apart?"
    first, last = lengths[0], lengths[-1]
    detail = (
        f"From {first.tokens:,} to {last.tokens:,} tokens, the gap between the two classes' mean "
        f"log-odds goes from {interval(first.separation)} to {interval(last.separation)}."
    )
    if first.separation.side() <= 0:
        return Finding(question, "They are not told apart even without it", detail, "bad")
    if faded := [row for row in lengths if row.minus_unpadded.separation.side() < 0]:
        return Finding(question, f"Yes, already at {faded[0].tokens:,} tokens", detail, "warn")
    return Finding(question, "Not by more than noise", detail)


def _transfer(lengths: list[Length]) -> Finding:
    question = "Does a calibration from short documents carry over to long ones?"
    worst = max(lengths, key=lambda row: row.ece.point - row.ece_floor.high)
    detail = (
        f"The calibration error (ECE) is worst at {worst.tokens:,} tokens: {interval(worst.ece)}. "
        f"Sampling noise alone would keep it below {worst.ece_floor.high:.3f} in 95% of samples."
    )
    if worst.ece.point > worst.ece_floor.high:
        return Finding(question, "No", detail, "warn")
    if all(row.ece.side(SMALL_ECE) < 0 for row in lengths):
        return Finding(question, f"Yes, to within {SMALL_ECE} in ECE", detail, "good")
    return Finding(question, CANNOT_TELL, detail)


def _trend(lengths: list[Length], metric: str) -> Axes:
    name, tokens = _TRENDS[metric][0], [row.tokens for row in lengths]
    axes = log_axes(f"{name} by length", "Document length in tokens", name, tokens)
    band(axes, tokens, [getattr(row, metric) for row in lengths], BLUE)
    if metric == "ece":
        floors = [row.ece_floor.mean for row in lengths]
        axes.plot(tokens, floors, "--", color=GREY, label="Noise floor")
        axes.set_ylim(bottom=0)
        axes.legend()
    else:
        guide(axes, 0.5 if metric == "auc" else 0)
    return axes


def _by_position(lengths: list[Length]) -> Axes:
    tokens = [row.tokens for row in lengths]
    axes = log_axes("Where the evidence sits", "Document length in tokens", "Separation", tokens)
    lines = zip(lengths[0].by_position, (BLUE, ORANGE, GREEN), (0.95, 1, 1.05), strict=True)
    for position, colour, nudge in lines:
        estimates = [row.by_position[position].separation for row in lengths]
        whiskers(axes, np.multiply(tokens, nudge), estimates, colour, fmt="o-", label=position)
    guide(axes, 0)
    axes.legend()
    return axes

"""The report of a length study."""

import numpy as np
from matplotlib.axes import Axes

from ots.report.canvas import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    band,
    guide,
    new_axes,
    plot,
    whiskers,
)
from ots.report.common import study_document
from ots.report.document import Block, Document, Finding, Heading, Plots, Table, Verdict
from ots.report.verdict import format_landed
from ots.report.words import CANNOT_TELL, SMALL_ECE, class_name, difference, interval
from ots.results.studies import Length, LengthResults

_TITLE = "Do the answers get worse as the documents get longer?"


def build(results: LengthResults) -> Document:
    lengths = results.lengths
    yes, no = (repr(class_name(results, option)) for option in ("yes", "no"))
    captions = {
        "separation": f"The mean log-odds on rows labelled {yes}, minus that on rows labelled "
        f"{no}. At 0, the answers do not tell them apart.",
        "auc": f"How well the answers rank rows labelled {yes} above the others. Chance gives 0.5.",
        "ece": "The calibration error after Platt scaling, which was fitted on other rows without "
        "any padding.",
    }
    figures = [
        plot(_trend(lengths, metric), metric, caption) for metric, caption in captions.items()
    ]
    caption = (
        "The original document stands at the start, the middle or the end of the padding. Each "
        "line has its own third of the rows, so the lines differ even without padding."
    )
    figures.append(plot(_by_position(lengths), "position", caption))
    table = Table(
        ["Tokens", "Separation", "Its change", "AUC", "Its change", "ECE", "ECE floor"],
        [
            [
                f"{row.tokens:,}",
                *(
                    cell
                    for metric in ("separation", "auc")
                    for cell in (
                        interval(getattr(row, metric)),
                        ""
                        if row is lengths[0]
                        else difference(getattr(row.minus_unpadded, metric), metric),
                    )
                ),
                interval(row.ece),
                f"{row.ece_floor.mean:.3f}",
            ]
            for row in lengths
        ],
        "Each document was padded with unrelated paragraphs, to the median length in the first "
        "column. The first row has no padding, and each change is a paired difference from it.",
    )
    blocks: list[Block] = [
        Verdict([_decay(lengths), _transfer(lengths), format_landed(results)]),
        Heading("The same rows at every length"),
        table,
        Plots(figures),
    ]
    return study_document("Document length", results, blocks, title=_TITLE)


def _decay(lengths: list[Length]) -> Finding:
    question = "Does unrelated text make the classes harder to tell apart?"
    first, last = lengths[0], lengths[-1]
    detail = (
        f"As the documents are padded from {first.tokens:,} to {last.tokens:,} tokens, the gap "
        f"between the two classes' mean log-odds goes from {interval(first.separation)} to "
        f"{interval(last.separation)}. The AUC goes from {interval(first.auc)} to "
        f"{interval(last.auc)}."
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
        f"The calibration error (ECE) is worst at {worst.tokens:,} tokens, where it is "
        f"{interval(worst.ece)}. From sampling noise alone, it would stay below "
        f"{worst.ece_floor.high:.3f} in 95% of samples."
    )
    if worst.ece.point > worst.ece_floor.high:
        return Finding(question, "No", detail, "warn")
    if all(row.ece.side(SMALL_ECE) < 0 for row in lengths):
        return Finding(question, f"Yes, to within {SMALL_ECE} in ECE", detail, "good")
    return Finding(question, CANNOT_TELL, detail)


def _length_axes(lengths: list[Length], title: str, y: str) -> Axes:
    axes = new_axes(title, "Document length in tokens", y)
    tokens = [row.tokens for row in lengths]
    axes.set_xscale("log")
    axes.set_xticks(tokens, [f"{count:,}" for count in tokens])
    axes.minorticks_off()
    return axes


def _trend(lengths: list[Length], metric: str) -> Axes:
    name = {"separation": "Separation", "auc": "AUC", "ece": "ECE"}[metric]
    axes, tokens = (
        _length_axes(lengths, f"{name} by length", name),
        [row.tokens for row in lengths],
    )
    band(axes, tokens, [getattr(row, metric) for row in lengths], BLUE)
    if metric == "ece":
        axes.plot(
            tokens,
            [row.ece_floor.mean for row in lengths],
            "--",
            color=GREY,
            label="Noise floor",
        )
        axes.set_ylim(bottom=0)
        axes.legend()
    else:
        guide(axes, 0.5 if metric == "auc" else 0)
    return axes


def _by_position(lengths: list[Length]) -> Axes:
    axes = _length_axes(lengths, "Where the evidence sits", "Separation")
    tokens = np.array([row.tokens for row in lengths])
    for position, colour, nudge in zip(
        lengths[0].by_position, (BLUE, ORANGE, GREEN), (0.95, 1, 1.05), strict=True
    ):
        estimates = [row.by_position[position].separation for row in lengths]
        whiskers(axes, tokens * nudge, estimates, colour, fmt="o-", label=position.capitalize())
    guide(axes, 0)
    axes.legend()
    return axes

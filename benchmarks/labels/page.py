"""The benchmark's results, and their report."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from matplotlib.axes import Axes

from benchmarks.labels.scoring import CHEAPEST, ENCODER, LOGITS, WHOLE, Automation, Scored
from benchmarks.labels.tuning import PAIRS_A_STEP
from benchmarks.simulation.draws import Outcome
from ots.records import Record
from ots.report.canvas import BLUE, GREEN, GREY, ORANGE, new_axes, plot, plot_style, whiskers
from ots.report.document import Block, Code, Document, Heading, Plots, Table
from ots.report.words import interval
from ots.report.writing import write_document
from ots.results.files import write_json
from ots.stats.bootstrap import Estimate

TFIDF, REGRESSION, SETFIT = "TF-IDF", "Encoder and regression", "SetFit"
_LOOKS = {
    TFIDF: (GREY, "s--"),
    REGRESSION: (GREEN, "^--"),
    SETFIT: ("#8a4fb0", "D--"),
    LOGITS: ("black", "x:"),
    ENCODER: (ORANGE, "v-"),
    CHEAPEST: (BLUE, "o-"),
    WHOLE: ("#7db8e0", "P-"),
}
AUTOMATION_HEADER = ["Automated", "Of those, wrong", "Draws refused"]
OUTCOME_HEADER = ["Accuracy", *AUTOMATION_HEADER, "Draws broken"]


class SetResults(Record):
    title: str
    credit: str
    pool_rows: int
    test_rows: int
    scores: list[Scored]


class LabelResults(Record):
    hardware: str
    model: str
    dtype: str
    encoder: str
    draws: int
    setfit_steps: int
    sets: list[SetResults]


def automation_cells(automation: Automation) -> list[str]:
    wrong = "" if automation.wrong is None else f"{automation.wrong:.1%}"
    return [interval(automation.share, ".0%"), wrong, str(automation.refused)]


def outcome_cells(outcomes: Sequence[Outcome]) -> list[str]:
    accuracy = fmean(each.accuracy for each in outcomes)
    broken = sum(each.broken for each in outcomes)
    return [f"{accuracy:.3f}", *automation_cells(Automation.of(outcomes)), str(broken)]


def _milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.{1 if seconds < 0.01 else 0}f}"


def _tables(results: SetResults) -> list[Table]:
    accuracies, shares = [], []
    for each in results.scores:
        named = [f"{each.labels:,}", each.method]
        lead = interval(each.lead, "+.3f") if each.automation else ""
        accuracies.append(
            [*named, interval(each.accuracy), lead, _milliseconds(each.seconds_a_row)]
        )
        if each.automation:
            cross, split = (automation_cells(each.automation[how]) for how in ("cross", "split"))
            shares.append([*named, *cross, *split[:2]])
    sizes = (
        f"The labels are drawn from {results.pool_rows:,} rows, and {results.test_rows:,} other "
        "rows are the test."
    )
    return [
        Table(
            ["Labels", "Method", "Accuracy", "Lead over the best rival", "Milliseconds a row"],
            accuracies,
            f"{sizes} {results.credit}",
        ),
        Table(
            ["Labels", "Method", *AUTOMATION_HEADER, "Automated with split", "Of those, wrong"],
            shares,
            "The first figures are from the default, certify=cross, and the last two from "
            "certify=split.",
        ),
    ]


def _curves(title: str, measure: str, points: list[tuple[Scored, Estimate]]) -> Axes:
    axes = new_axes(title, "Labels", measure, (5, 4.4))
    for place, (method, (colour, style)) in enumerate(_LOOKS.items()):
        if own := {each.labels: value for each, value in points if each.method == method}:
            apart = 1 + 0.015 * (place - len(_LOOKS) / 2)  # So that the whiskers do not overlap.
            x = [labels * apart for labels in own]
            whiskers(axes, x, list(own.values()), colour, fmt=style, label=method, elinewidth=0.6)
    sizes = sorted({each.labels for each, _ in points})
    axes.set_xscale("log")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.minorticks_off()
    axes.legend(ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.17), fontsize=8)
    return axes


def _plots(results: SetResults) -> Plots:
    title, scores = results.title, results.scores
    accuracy = _curves(title, "Test accuracy", [(each, each.accuracy) for each in scores])
    shares = [(each, each.automation["cross"].share) for each in scores if each.automation]
    automated = _curves(title, "Share of test rows automated", shares)
    automated.set_ylim(-0.03, 1.03)
    name = re.sub(r"\W+", "_", title.lower())
    return Plots(
        [
            plot(accuracy, f"{name}_accuracy", "Test accuracy, with its 95% interval."),
            plot(
                automated,
                f"{name}_automated",
                "The share automated at 5% error. Whiskers reach the worst and the best draw.",
            ),
        ]
    )


def _method(results: LabelResults) -> list[str]:
    setfit = "SetFit was not run. --setfit-steps adds it."
    if results.setfit_steps:
        setfit = (
            f"SetFit first tunes the encoder for {results.setfit_steps} steps of {PAIRS_A_STEP} "
            "pairs, in mixed precision if the model has bfloat16, and then gets the same "
            "cross-validated regression. Its default is to see every pair once, which takes "
            "thousands of steps and may score higher."
        )
    return [
        f"Each figure is the mean of {results.draws} random draws of labels, scored on test rows "
        "that no draw holds. Every method is fitted on all of the same labels. The rules of ots "
        "are certified at 5% error, saved, loaded and then asked.",
        f"The model is {results.model} in {results.dtype}, and the encoder is {results.encoder}. "
        "The cheapest reading is the default of ots. The whole model is readout.effort=full, the "
        "encoder alone is model=none, and the corrected logits are head=never. With 30 options or "
        "more, the logits are not read (head=only).",
        "The rivals are logistic regressions on TF-IDF and on the encoder, the latter with its "
        f"penalty chosen by cross-validation. {setfit} The rivals certify nothing, and do not use "
        "the options' names, which ots takes as one more example each.",
        "Brackets after an accuracy or a lead hold 95% intervals over the test rows, and a lead is "
        "paired. Those after an automated share hold the worst and the best draw. A draw is "
        "refused if no threshold can be certified, and then counts as 0%. The draws share many "
        "rows, so they differ less than fresh labels would.",
        "The time is that of answering a new row once the models are loaded. The encoder is timed "
        "once for all the methods that use it, and the model once for each reading.",
    ]


def publish(results: LabelResults, folder: Path) -> Document:
    blocks: list[Block] = [*_method(results)]
    with plot_style():
        for each in results.sets:
            blocks += [Heading(each.title), _plots(each), *_tables(each)]
    options = f"--draws {results.draws} --setfit-steps {results.setfit_steps}"
    blocks += [Heading("To repeat it"), Code(f"python -m benchmarks.labels DATA {options}")]
    document = Document("What labels buy", results.hardware, blocks)
    write_document(document, folder)
    write_json(results.model_dump(), folder / "bench.json")
    return document

"""The plots of a calibration study."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ots.certify.curves import Bin, Reliability, RiskPoint, Separation
from ots.learn.learning import HeadCurve
from ots.report.canvas import BLUE, GREEN, GREY, ORANGE, band, guide, log_axes, new_axes, whiskers
from ots.report.words import method_name, shorten
from ots.results.calibration import Classes, LearningCurve, ThresholdResult

CLASS_PANELS = 12
ANNOTATED_CLASSES = 14
_LABELS = "Labelled rows used to fit"


def _diagonal(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    axes.set(xlim=(0, 1), ylim=(0, 1))


def _reliability_bins(axes: Axes, bins: list[Bin], colour: str) -> None:
    _diagonal(axes)
    predicted = [entry.predicted for entry in bins]
    band(axes, predicted, bins, colour)
    whiskers(axes, predicted, bins, colour, fmt="none", alpha=0.35, linewidth=1)


def reliability(curve: Reliability, title: str, colour: str, yes: str | None) -> Axes:
    """`yes` is the label that means yes, where the question is answered yes or no."""
    figure = Figure((5, 4.7), layout="constrained")
    panels: list[Axes] = list(figure.subplots(2, sharex=True, height_ratios=[5, 1]))
    axes, density = panels
    _reliability_bins(axes, curve.bins, colour)
    axes.set(title=title, ylabel=f"Share labelled {yes}" if yes else "Share that is right")
    edges = np.linspace(0, 1, len(curve.density) + 1)
    density.stairs(curve.density, edges, fill=True, color=colour, alpha=0.6)
    density.set(xlabel=f"Probability of {yes or 'the answer'}", ylabel="Rows")
    return axes


def roc(separation: Separation, title: str) -> Axes:
    axes = new_axes(title, "False positive rate", "True positive rate")
    _diagonal(axes)
    rates = separation.false_positive_rate, separation.true_positive_rate
    axes.plot(*rates, color=BLUE, clip_on=False)
    return axes


def scores(separation: Separation, no: str | None, yes: str | None) -> Axes:
    """`no` and `yes` are the labels, where the question is answered yes or no."""
    axes = new_axes("Distribution of scores", f"Log-odds of {yes or 'the option'}", "Share")
    names = (f"Labelled {no}", f"Labelled {yes}") if yes else ("Wrong options", "Right options")
    sides = separation.negatives, separation.positives
    for side, name, colour in zip(sides, names, (ORANGE, BLUE), strict=True):
        shares = np.array(side) / sum(side)
        axes.stairs(shares, separation.edges, fill=True, alpha=0.5, color=colour, label=name)
    axes.legend()
    return axes


def learning_curve(curve: LearningCurve) -> Axes:
    sizes = [point.labels for point in curve.points]
    title = f"{method_name(curve.method)}, with fewer labels"
    axes = log_axes(title, _LABELS, "Held-out log loss minus raw", sizes)
    guide(axes, 0)
    band(axes, sizes, curve.points, BLUE)
    return axes


def head_curve(curve: HeadCurve, others: dict[str, float]) -> Axes:
    """`others` are the accuracies of other methods, with all the labels."""
    sizes = [point.labels for point in curve.points]
    axes = log_axes("The head's accuracy with fewer labels", _LABELS, "Held-out accuracy", sizes)
    band(axes, sizes, [point.accuracy for point in curve.points], BLUE, label="Head")
    for (name, accuracy), colour in zip(others.items(), (ORANGE, GREEN), strict=False):
        guide(axes, accuracy, name, colour)
    axes.figure.legend(loc="outside lower center", ncols=3)
    return axes


def risk_coverage(points: list[RiskPoint], threshold: ThresholdResult) -> Axes:
    axes = new_axes("Error against coverage", "Coverage (share of rows kept)", "Error among them")
    band(axes, [point.coverage for point in points], points, BLUE, markersize=2)
    if threshold.risk < 1:
        guide(axes, threshold.risk, "Allowed error")
    if threshold.min_probability is not None:
        axes.axvline(threshold.coverage, color=GREEN, label="Certified threshold", clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, None))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    if axes.get_legend_handles_labels()[0]:
        axes.legend()
    return axes


def class_reliability(classes: Classes) -> Axes:
    errors = [
        np.average([abs(at.predicted - at.point) for at in bins], weights=[at.rows for at in bins])
        for bins in classes.reliability
    ]
    shown = sorted(np.argsort(errors, kind="stable")[::-1][:CLASS_PANELS])
    columns = len(shown) if len(shown) <= 5 else 4
    rows = -(-len(shown) // columns)
    figure = Figure((max(2.1 * columns, 5), 1.9 * rows + 0.7), layout="constrained")
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    panels: list[Axes] = list(grid.flat)
    for axes, index in zip(panels, shown, strict=False):
        _reliability_bins(axes, classes.reliability[index], BLUE)
        axes.set_title(shorten(classes.names[index], 26), fontsize=9)
        axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    for axes in panels[len(shown) :]:
        axes.set_visible(False)
    figure.supxlabel("Probability of the class", fontsize=10)
    figure.supylabel("Share with that label", fontsize=10)
    return panels[0]


def confusion(classes: Classes) -> Axes:
    """Names go down the side. Past a few classes, numbers stand for them along the top."""
    count = len(classes.names)
    counts = np.zeros((count, count))
    for truth, answer, rows in classes.confusion:
        counts[truth, answer] = rows
    few = count <= ANNOTATED_CLASSES
    side = 2.6 + 0.42 * count if few else min(3 + 0.105 * count, 11)
    axes = new_axes("Confusion matrix", "Answer", "Label", (side + 1, side))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    names = [shorten(name, 22 if few else 40) for name in classes.names]
    if few:
        axes.set_yticks(range(count), names)
        axes.set_xticks(range(count), names, rotation=40, ha="right")
        for truth, answer, rows in classes.confusion:
            colour = "white" if shares[truth, answer] > 0.55 else "black"
            axes.text(answer, truth, str(rows), ha="center", va="center", color=colour, fontsize=9)
    else:
        named = range(0, count, -(-count // 90))
        axes.set_yticks(named, [f"{names[index]}  {index + 1}" for index in named], fontsize=7.5)
        numbered = range(4, count, 5 * -(-count // 100))
        axes.set_xticks(numbered, [str(index + 1) for index in numbered], fontsize=8)
        axes.set_xlabel("Answer, numbered as the labels are")
        axes.grid(axis="x", alpha=0.25)
    return axes

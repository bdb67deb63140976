"""The look of the plots, the kinds that reports share, and saving each in several formats."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ots.report.document import Plot
from ots.report.words import shorten
from ots.stats.bootstrap import Estimate

BLUE, ORANGE, GREEN, GREY = "#0b6fb8", "#d2600a", "#14855a", "#7b8594"

_DPI = 130
_STYLE = matplotlib.rc_params_from_file(
    Path(__file__).parent / "templates/plots.mplstyle", use_default_template=False
)
_SAVING: dict[str, Any] = {
    "png": {"dpi": _DPI, "pil_kwargs": {"compress_level": 3}},
    "pdf": {"metadata": {"CreationDate": None}},
    "svg": {"metadata": {"Date": None}},
}


@contextmanager
def plot_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def new_axes(title: str, x: str, y: str, size: tuple[float, float] = (5, 3.8)) -> Axes:
    axes = Figure(size, layout="constrained").subplots()
    axes.set(title=title, xlabel=x, ylabel=y)
    return axes


def log_axes(title: str, x: str, y: str, ticks: Sequence[int]) -> Axes:
    axes = new_axes(title, x, y)
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.minorticks_off()
    return axes


def values_of(estimates: Sequence[Estimate]) -> np.ndarray:
    """Rows of value, low and high, with NaN for what is not defined."""
    return np.array([[each.value, each.low, each.high] for each in estimates], dtype=float).T


def band(
    axes: Axes, x: Sequence[float], estimates: Sequence[Estimate], colour: str, **line: Any
) -> None:
    value, low, high = values_of(estimates)
    axes.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)
    axes.plot(x, value, color=colour, **{"marker": "o", "markersize": 4, "clip_on": False, **line})


def whiskers(axes: Axes, x: Any, estimates: Sequence[Estimate], colour: str, **line: Any) -> None:
    value, low, high = values_of(estimates)
    line = {"fmt": "o", "markersize": 4, **line}
    axes.errorbar(x, value, [value - low, high - value], color=colour, **line)


def forest(title: str, names: Sequence[str], series: Mapping[str, Sequence[Estimate]]) -> Axes:
    """A line for each name, with each series' estimate and interval side by side."""
    axes = new_axes(title, "", "", (5, 1.4 + len(names) * (0.08 + 0.14 * len(series))))
    marks = zip(series.items(), (BLUE, ORANGE, GREY), "oxs", strict=False)
    for at, ((label, estimates), colour, marker) in enumerate(marks):
        value, low, high = values_of(estimates)
        heights = np.arange(len(names)) + 0.22 * (at - (len(series) - 1) / 2)
        margins = np.maximum([value - low, high - value], 0)
        axes.errorbar(value, heights, xerr=margins, fmt=marker, color=colour, ms=4, label=label)
    axes.set_yticks(range(len(names)), [shorten(name, 32) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="x", alpha=0.25)
    axes.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
    if len(series) > 1:
        axes.figure.legend(loc="outside lower center", ncols=len(series))
    return axes


def guide(axes: Axes, height: float, label: str | None = None, colour: str = GREY) -> None:
    axes.axhline(height, color=colour, linestyle="--", linewidth=1, label=label)


def plot(axes: Axes, name: str, caption: str) -> Plot:
    figure = axes.get_figure(root=True)
    assert figure is not None
    return Plot(name, caption, figure)


def drawn(figure: Figure, kind: str) -> bytes:
    content = io.BytesIO()
    with plot_style():
        # Left to `savefig`, the layout would cost a second drawing, and be repeated for each kind.
        if layout := figure.get_layout_engine():
            figure.set_dpi(_DPI)  # Text is then measured once, at the size that is drawn.
            layout.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(content, format=kind, **_SAVING[kind])
    return content.getvalue()

"""Render a report as HTML, Markdown, LaTeX, CSV and a terminal's text. Text is escaped here."""

import base64
import csv
import io
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from ots.report.document import Block, Decision, Document, Finding, Heading, Plots, Table, Verdict
from ots.report.words import shorten
from ots.tables.cells import escape_formula

_END = r"((?:[-+]|\$-\$)?\d[\d.]*\\?%?)"  # Also as LaTeX has it.
INTERVAL = re.compile(rf" \[{_END}, {_END}\]")
_LATEX_CHARACTERS = 100  # A longer row would not fit on a page.
_WIDE_LATEX = r"""% Needs \usepackage{booktabs,graphicx}. It shrinks if it is wider than the line.
% A subscript and a superscript are the ends of a 95% interval.
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%
\footnotesize\tabcolsep=2.5pt\def\arraystretch{1.4}%"""
_MOST_LINES = 15  # On a terminal, for each question.
_WIDTH = 100
_LINES_A_PARAGRAPH = 10
_FEWEST_TABLE_LINES = 4


def markdown_text(text: str) -> str:
    text = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # Brackets make a link only before a parenthesis, which leaves intervals readable.
    text = re.sub(r"[\\`*|~$#]|\](?=[(:\[])|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return re.sub(r"(?<=\w):(?=//)|(?<=www)\.|@", r"\\\g<0>", text)


def latex_text(text: str) -> str:
    named = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"}
    named |= {"<": "textless", ">": "textgreater", "|": "textbar"}
    text = re.sub(
        r"[\\~^<>|&%$#_{}]",
        lambda match: f"\\{named[match[0]]}{{}}" if match[0] in named else f"\\{match[0]}",
        " ".join(text.split()),
    )
    return re.sub(r"-(?=\d)", "$-$", text) if text[:1] in "+-0123456789" else text


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def write_document(document: Document, folder: Path, *, pdf: bool = False) -> None:
    """Embedding the font makes a PDF slower than both other kinds, so it has to be asked for."""
    pictures = _draw(document, ("png", "svg", "pdf") if pdf else ("png", "svg"))
    (folder / "plots" if pictures else folder).mkdir(parents=True, exist_ok=True)
    for name, content in pictures.items():
        (folder / "plots" / name).write_bytes(content)
    pages = {name: _render(document, name, pictures) for name in ("report.html", "report.md")}
    for name, text in (pages | document.files).items():
        (folder / name).write_text(text, encoding="utf-8", newline="")


def as_html(document: Document) -> str:
    return _render(document, "report.html", _draw(document, ("png",)))


def _draw(document: Document, kinds: Sequence[str]) -> dict[str, bytes]:
    plots = [plot for block in document.blocks if isinstance(block, Plots) for plot in block.plots]
    if not plots:
        return {}
    from ots.report.canvas import drawn

    return {f"{plot.name}.{kind}": drawn(plot.figure, kind) for plot in plots for kind in kinds}


def _render(document: Document, page: str, pictures: Mapping[str, bytes]) -> str:
    return _templates().get_template(f"{page}.j2").render(document=document, pictures=pictures)


@cache
def _templates() -> Environment:
    """Kept, since compiling a template takes far longer than filling it."""
    environment = Environment(
        loader=PackageLoader("ots.report"),
        autoescape=select_autoescape(["html.j2"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "md": markdown_text,
        "fenced": _fenced,
        "base64": lambda picture: base64.b64encode(picture).decode(),
        "split_interval": _split_interval,
    }
    return environment


def _split_interval(cell: str) -> list[str]:
    found = INTERVAL.search(cell)
    return [cell[: found.start()], cell[found.start() + 1 :]] if found else [cell]


def as_plain_text(table: Table) -> str:
    groups = [name for group, width in table.spans for name in [group, *[""] * (width - 1)]]
    rows = [*filter(None, [groups]), table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def as_latex(table: Table) -> str:
    lines = [" & ".join(map(latex_text, row)) + r" \\" for row in [table.header, *table.rows]]
    # After a line break, LaTeX would read a bracket or a star as that command's argument.
    header, *rows = ["{}" + line if line.startswith(("[", "*")) else line for line in lines]
    if is_wide := max(map(len, rows)) > _LATEX_CHARACTERS:
        rows = [INTERVAL.sub(_stacked, row) for row in rows]
    opening = [_WIDE_LATEX if is_wide else r"% Needs \usepackage{booktabs}."]
    opening += [rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}", r"\toprule"]
    if table.groups:
        cells, rules, start = [], [], 1
        for name, size in table.spans:
            cells.append(rf"\multicolumn{{{size}}}{{c}}{{{latex_text(name)}}}")
            rules.append(rf"\cmidrule(lr){{{start}-{start + size - 1}}}" if name.strip() else "")
            start += size
        opening += [" & ".join(cells) + r" \\", "".join(rules)]
    closing = [r"\bottomrule", r"\end{tabular}" + ("}" if is_wide else ""), ""]
    caption = [f"% For its caption: {latex_text(table.caption)}"] if table.caption else []
    return "\n".join([*caption, *opening, header, r"\midrule", *rows, *closing])


def _stacked(interval: re.Match[str]) -> str:
    low, high = (end.replace("$", "") for end in interval.groups())
    return rf"$\,_{{{low}}}^{{{high}}}$"


def as_csv(rows: Sequence[Mapping[str, object]]) -> str:
    text = io.StringIO()
    header = list(dict.fromkeys(key for row in rows for key in row))
    lines: list[Sequence[object]] = [header, *([row.get(key) for key in header] for row in rows)]
    for cells in lines:
        csv.writer(text).writerow(escape_formula(it) if isinstance(it, str) else it for it in cells)
    return text.getvalue()


def print_report(document: Document, folder: Path) -> None:
    """The title, each part of the summary that there is room for, and the report's path."""
    lines = [shorten(document.title, _WIDTH)]
    for block in document.summary:
        for part in block.findings if isinstance(block, Verdict) else [block]:
            room = _MOST_LINES * document.questions - len(lines) - 1
            if len(own := _lines(part, room)) <= room:
                lines += own
    print(*lines, f"Report: {folder / 'report.html'}", sep="\n", flush=True)


def _lines(part: Block | Finding, room: int) -> list[str]:
    match part:
        case Decision(headline, detail, command):
            return _wrapped(f"{headline} {detail}") + ([f"    {command}"] if command else [])
        case Finding():
            return _wrapped(str(part))
        case Heading(text) | str(text):
            return _wrapped(text)
        case Table():
            if max(map(len, as_plain_text(part).splitlines())) > _WIDTH:
                rows = [[INTERVAL.sub("", cell) for cell in row] for row in part.rows]
                part = replace(part, rows=rows)
            lines = textwrap.indent(as_plain_text(part), "  ").splitlines()
            if _FEWEST_TABLE_LINES <= room < len(lines):
                lines[room - 1 :] = [f"  The report has {len(lines) - room + 1:,} more lines."]
            return lines
    return []


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(
        text, _WIDTH, max_lines=_LINES_A_PARAGRAPH, break_long_words=False, break_on_hyphens=False
    )

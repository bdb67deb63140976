"""A report's answer on the terminal, in the page's own words."""

import textwrap
from dataclasses import replace
from pathlib import Path

from ots.report.document import (
    Block,
    Decision,
    Document,
    Finding,
    Heading,
    Paragraph,
    Table,
    Verdict,
)
from ots.report.words import shorten
from ots.report.writing import INTERVAL, as_plain_text

MOST_LINES = 15  # For each question.
_WIDTH = 100
_LINES_A_PARAGRAPH = 10
_FEWEST_TABLE_LINES = 4


def print_report(document: Document, folder: Path) -> None:
    """The title, each part of the summary that there is room for, and the report's path."""
    lines = [shorten(document.title, _WIDTH)]
    for block in document.summary:
        for part in block.findings if isinstance(block, Verdict) else [block]:
            room = MOST_LINES * document.questions - len(lines) - 1
            if len(own := _lines(part, room)) <= room:
                lines += own
    print(*lines, f"Report: {folder / 'report.html'}", sep="\n", flush=True)


def _lines(part: Block | Finding, room: int) -> list[str]:
    match part:
        case Decision(headline, detail, command):
            return _wrapped(f"{headline} {detail}") + ([f"    {command}"] if command else [])
        case Finding():
            return _wrapped(str(part))
        case Heading(text) | Paragraph(text):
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

"""A report's answer on the terminal, in the page's own words."""

import textwrap
from collections.abc import Iterator
from pathlib import Path

from ots.report.document import Block, Decision, Document, Heading, Paragraph, Table, Verdict
from ots.report.words import shorten
from ots.report.writing import as_plain_text

MOST_LINES = 15  # For each question.
_WIDTH, _LINES_A_PARAGRAPH = 100, 8


def print_report(document: Document, folder: Path) -> None:
    """The title, each part of the summary that there is room for, and the report's path."""
    lines = [shorten(document.title, _WIDTH)]
    for part in (part for block in document.summary for part in _parts(block)):
        if len(lines) + len(part) < MOST_LINES * document.questions:
            lines += part
    print(*lines, f"Report: {folder / 'report.html'}", sep="\n", flush=True)


def _parts(block: Block) -> Iterator[list[str]]:
    """Lines that are printed together or not at all."""
    match block:
        case Decision(headline, detail, command):
            yield _wrapped(f"{headline} {detail}") + ([f"    {command}"] if command else [])
        case Verdict(findings):
            yield from (_wrapped(str(finding)) for finding in findings)
        case Heading(text) | Paragraph(text):
            yield _wrapped(text)
        case Table():
            yield textwrap.indent(as_plain_text(block), "  ").splitlines()


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(
        text, _WIDTH, max_lines=_LINES_A_PARAGRAPH, break_long_words=False, break_on_hyphens=False
    )

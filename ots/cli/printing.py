"""A report's opening on the terminal, in the page's own words."""

import textwrap
from pathlib import Path

from ots.report.document import Block, Code, Decision, Document, Heading, Paragraph, Table, Verdict
from ots.report.writing import as_plain_text

_WIDTH = 100


def print_report(document: Document, folder: Path) -> None:
    """All that comes before its details, and its path."""
    parts = [_wrapped(document.title), _wrapped(document.subtitle)]
    parts += filter(None, map(_plain, document.blocks[: document.printed]))
    parts.append(f"Report: {folder / 'report.html'}")
    print("\n" + "\n\n".join(parts), flush=True)


def _plain(block: Block) -> str:
    """Empty for what only a page can show."""
    if isinstance(block, Decision):
        text = _wrapped(f"{block.headline} {block.detail}")
        return f"{text}\n\n    {block.command}" if block.command else text
    if isinstance(block, Verdict):
        lines = (f"{each.question} {each.answer}. {each.detail}" for each in block.findings)
        return "\n".join(_wrapped(line, "  ") for line in lines)
    if isinstance(block, Heading):
        return _wrapped(f"== {block.text} ==")
    if isinstance(block, Paragraph):
        return _wrapped(block.text)
    if isinstance(block, Code):
        return f"    {block.text}"
    if isinstance(block, Table):
        return as_plain_text(block)
    return ""


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )

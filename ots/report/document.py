"""A report as a list of blocks. All text in them is plain."""

from dataclasses import dataclass, field
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Tone = Literal["good", "warn", "bad", "plain"]


@dataclass
class Heading:
    text: str


@dataclass
class Code:
    text: str


class Decision(NamedTuple):
    headline: str
    detail: str
    command: str = ""  # Empty where the next step is work for a person.
    tone: Tone = "plain"

    def then(self, advice: str, command: str) -> "Decision":
        return self._replace(detail=f"{self.detail} {advice}".lstrip(), command=command)

    def __str__(self) -> str:
        return f"{self.headline} {self.detail}\n  {self.command}".rstrip()


@dataclass
class Finding:
    question: str
    answer: str
    detail: str
    tone: Tone = "plain"

    def __str__(self) -> str:
        return f"{self.question} {self.answer}. {self.detail}"


@dataclass
class Verdict:
    findings: list[Finding]


@dataclass
class Table:
    header: list[str]
    rows: list[list[str]]
    caption: str = ""
    highlight: int | None = None
    wrap: bool = False  # For cells of prose rather than figures.
    groups: list[str] = field(default_factory=list)  # A heading above each column's, if any.

    @property
    def spans(self) -> list[tuple[str, int]]:
        return [(group, len(list(columns))) for group, columns in groupby(self.groups)]

    @property
    def flat_header(self) -> list[str]:
        pairs = zip_longest(self.groups, self.header)
        return [f"{group}: {name}" if group else name for group, name in pairs]


class Plot(NamedTuple):
    name: str  # Its files are plots/NAME.png, .pdf and .svg.
    caption: str
    figure: "Figure"


@dataclass
class Plots:
    plots: list[Plot]


@dataclass
class Links:
    targets: dict[str, str]


Block = str | Heading | Code | Decision | Verdict | Table | Plots | Links  # A str is a paragraph.


@dataclass
class Document:
    title: str
    subtitle: str
    blocks: list[Block] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # Written beside it, by name.
    summary: list[Block] = field(default_factory=list)  # For a terminal, the most needed first.
    questions: int = 1  # Or runs. Each adds to the lines that a terminal may show.


def section(heading: str, *blocks: Block) -> list[Block]:
    """Nothing, if it has no blocks or a table without rows."""
    if not blocks or any(isinstance(each, Table) and not each.rows for each in blocks):
        return []
    return [Heading(heading), *blocks]

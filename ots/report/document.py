"""A report as a list of blocks. All text in them is plain."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Tone = Literal["good", "warn", "bad", "plain"]


@dataclass
class Heading:
    text: str


@dataclass
class Paragraph:
    text: str


@dataclass
class Code:
    text: str


class Decision(NamedTuple):
    headline: str
    detail: str
    command: str  # Empty where the next step is work for a person.
    tone: Tone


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


@dataclass
class Plot:
    name: str  # Its files are plots/NAME.png, .pdf and .svg.
    caption: str
    figure: "Figure"


@dataclass
class Plots:
    plots: list[Plot]


@dataclass
class Links:
    targets: dict[str, str]


Block = Heading | Paragraph | Code | Decision | Verdict | Table | Plots | Links


@dataclass
class Document:
    title: str
    subtitle: str
    blocks: list[Block] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # Written beside it, by name.
    printed: int | None = None  # How many of the blocks a terminal shows, if not all.

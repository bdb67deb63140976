"""The settings of an evaluation. Each is declared here alone, with its default and its config key.

`evaluate` takes them as keywords, and `ots-run` as keys. docs/configuration.md explains them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Annotated, Any, Literal

from annotated_types import Ge, Interval, MinLen

Folder = str | PathLike[str]
Orders = Literal["balanced", "written"]
Certify = Literal["cross", "split"]
HeadSetting = Literal["auto", "always", "only", "never"]
Effort = Literal["auto", "full"]
Count = Annotated[int, Ge(0)]
Limit = Annotated[float, Interval(gt=0, le=1)]  # On a share of errors. At 1, nothing is promised.


@dataclass(frozen=True, kw_only=True)
class Settings:
    risk: Limit = 0.05
    miss: Limit | Annotated[Mapping[Any, Limit], MinLen(1)] | Literal["auto"] = "auto"
    tolerance: Count = 0
    certify: Certify = "cross"
    unfamiliar: Annotated[float, Interval(ge=0, le=0.5)] = 0.01
    head: HeadSetting = "auto"
    encoder: Folder | None = "auto"
    encoder_prefix: str | None = None  # By default, the one that the encoder was trained with.
    # A config key is the setting's name unless it is given. No `orders` leaves that to the model.
    orders: Orders | None = field(default=None, metadata={"key": "readout.orders"})
    examples: Count = field(default=0, metadata={"key": "readout.examples"})
    effort: Effort = field(default="auto", metadata={"key": "readout.effort"})
    ece_bins: Annotated[int, Interval(ge=2, le=100)] = 10
    seed: Count = 0
    text: bool = field(default=True, metadata={"key": "report.text"})
    cache_dir: Folder = field(default=".ots_cache", metadata={"key": "cache.dir"})


KEYS: dict[str, str] = {each.name: each.metadata.get("key", each.name) for each in fields(Settings)}

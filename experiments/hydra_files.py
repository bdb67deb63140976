"""Hydra's notes on a run. Hydra itself would write them over whatever has their names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from ots.drafts import Outputs, draft_in

# `--force` travels in Hydra's own settings, which reach a job under any launcher.
FORCING = "+hydra.job.env_set.OTS_FORCE=1"
LEAVE_NOTES_TO_US = "hydra.output_subdir=null"


def is_forced(context: Any) -> bool:
    return "OTS_FORCE" in context.job.env_set


def save_job_notes(folder: Path, composed: DictConfig, context: Any) -> None:
    notes = {
        "config.yaml": composed,
        "hydra.yaml": {"hydra": OmegaConf.to_container(context)},
        "overrides.yaml": context.overrides.task,
    }
    _save(folder / ".hydra", notes, force=is_forced(context))


def save_sweep_notes(folder: Path, config: DictConfig) -> None:
    """Hydra cannot be told to leave this one out, but it then writes the very same bytes."""
    _save(folder, {"multirun.yaml": config}, force=is_forced(config.hydra))


def _save(folder: Path, notes: Mapping[str, Any], *, force: bool) -> None:
    with draft_in(folder) as draft:
        for name, content in notes.items():
            (draft / name).write_text(OmegaConf.to_yaml(content), encoding="utf-8")
        Outputs(folder, "hydra", force).publish(draft)

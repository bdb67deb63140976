"""Hydra's configuration -> typed settings, with mistakes explained. Hydra stops here."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from experiments.quoting import check_file, check_overrides
from experiments.resources import CONF_DIR
from ots.drafts import Outputs, draft_in
from ots.errors import OtsError, first_line
from ots.prompting.budget import Budget
from ots.settings import KEYS, Settings

if TYPE_CHECKING:
    from experiments.settings import RunSettings

HYDRA_VERSION = "1.3"
# `--force` travels in Hydra's own settings, which reach a job under any launcher.
FORCING = "+hydra.job.env_set.OTS_FORCE=1"
LEAVE_NOTES_TO_US = "hydra.output_subdir=null"


def library_defaults() -> DictConfig:
    """The part of the configuration that `Settings` and `Budget` declare."""
    defaults = OmegaConf.create({"budget": asdict(Budget())})
    for name, key in KEYS.items():
        OmegaConf.update(defaults, key, getattr(Settings, name))
    return defaults


ConfigStore.instance().store("library", library_defaults())


def to_settings(config: DictConfig) -> "RunSettings":
    """Call while Hydra is initialised: the transfer tasks and models are composed by name."""
    from pydantic import ValidationError

    from experiments.settings import RunSettings

    with explained_errors():
        plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        for section, example in (("model", "repo"), ("transfer", "tasks")):
            if not isinstance(plain[section], dict):
                raise OtsError(f"{section} holds several keys. Set one: {section}.{example}=...")
        inherited = {key: plain["model"][key] for key in ("backend", "dtype")}
        transfer = plain["transfer"]
        transfer["tasks"] = _compose_each("task", transfer["tasks"], {})
        transfer["models"] = _compose_each("model", transfer["models"], inherited)
    try:
        return RunSettings.model_validate(plain)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(part) for part in first["loc"] if part != "[key]")
        if first["type"] in ("extra_forbidden", "invalid_key", "unexpected_keyword_argument"):
            raise _unknown_setting(key) from None
        cause = first["msg"].removeprefix("Value error, ")
        if not key:
            raise OtsError(f"{cause}.") from None
        if first["loc"][0] == "settings":
            key = KEYS[str(first["loc"][1])]
        raise OtsError(f"Setting {key}: {cause}.") from None


def _unknown_setting(key: str) -> OtsError:
    return OtsError(f"Unknown setting {key}. `ots-run --help` lists the keys.")


def _compose_each(group: str, entries: Any, inherited: dict[str, Any]) -> list[Any]:
    """An entry is a config's name, or a mapping with that name under `group` and other keys."""
    composed = []
    for entry in entries if isinstance(entries, list) else [entries] * (entries is not None):
        if group == "model" and isinstance(entry, str) and "/" in entry:
            entry = {"repo": entry}
        changes = dict(entry) if isinstance(entry, dict) else {group: entry}
        name = changes.pop(group, "custom" if group == "model" else "file")
        section: Any = OmegaConf.to_container(_section(group, name))
        composed.append(section | inherited | changes)
    return composed


def _section(group: str, name: str) -> Any:
    """A bundled preset only changes some defaults, which takes a tenth of the time of composing."""
    preset = CONF_DIR / group / f"{name}.yaml"
    if preset.is_file() and "@package" not in preset.read_text(encoding="utf-8"):
        return OmegaConf.merge(_defaults()[group], OmegaConf.load(preset))
    whole = compose("config", [f"{group}={name}"], return_hydra_config=True)
    check_files_used(whole.hydra)
    return whole[group]


@cache
def _defaults() -> Any:
    return OmegaConf.load(CONF_DIR / "config.yaml")


def load_settings(overrides: Sequence[str]) -> "RunSettings":
    """Compose settings outside a Hydra application."""
    check_overrides(overrides)
    with explained_errors(), initialize_config_dir(str(CONF_DIR), version_base=HYDRA_VERSION):
        return to_settings(compose("config", list(overrides)))


@contextmanager
def explained_errors() -> Iterator[None]:
    try:
        yield
    except MissingMandatoryValue as error:
        raise OtsError(f"{error.full_key} has no default. Set {error.full_key}=...") from None
    except OmegaConfBaseException as error:
        raise OtsError(
            f"Setting {error.full_key}: {first_line(error)}. Check its value; "
            "a literal ${ is written \\${."
        ) from None
    except HydraException as error:
        if unknown := re.match(r"Could not override '([^']*)'\.\nTo append.*?=(.?)", str(error)):
            if unknown[2] == "{":  # Hydra merges mappings, and refuses a name that is new.
                raise OtsError(
                    f"{unknown[1]} is an unknown setting, or already holds a mapping with other "
                    f"names. To replace a mapping, put {unknown[1]}=null before it."
                ) from None
            raise _unknown_setting(unknown[1]) from None
        message = str(error).split("\nConfig search path")[0].strip()
        raise OtsError(
            f"{message} {first_line(error.__cause__) if error.__cause__ else ''}".strip()
        ) from None
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise OtsError(
            f"A config file is not valid UTF-8 YAML: {' '.join(str(error).split())}. "
            "Put text that holds a colon or a # in quotes."
        ) from None


def check_files_used(hydra: Any) -> None:
    """Look at the text of the user's own configs: once they are loaded, 010 and 8 are the same."""
    sources = hydra.runtime.config_sources
    folders = {Path(source.path) for source in sources if source.schema == "file"} - {CONF_DIR}
    choices = hydra.runtime.choices.items()
    names = [
        hydra.job.config_name,
        *(f"{group.partition('@')[0]}/{name}" for group, name in choices),
    ]
    for name in names:  # It grows by the configs that each includes.
        for path in (folder / f"{name.removesuffix('.yaml')}.yaml" for folder in folders):
            if path.is_file():
                included = (
                    Path("/", name).parent / other.partition("@")[0] for other in check_file(path)
                )
                names += {other.as_posix().lstrip("/") for other in included} - set(names)


def check_user_configs(folder: Path) -> None:
    """Hydra would silently prefer the bundled config of the same name."""
    for bundled in CONF_DIR.rglob("*.yaml"):
        own = folder / bundled.relative_to(CONF_DIR)
        if own.is_file() and not own.samefile(bundled):
            raise OtsError(
                f"{own} has the name of a bundled config and would be ignored. Rename it."
            )


def is_forced(context: Any) -> bool:
    return "OTS_FORCE" in context.job.env_set


def save_job_notes(folder: Path, composed: DictConfig, context: Any) -> None:
    notes = {
        "config.yaml": composed,
        "hydra.yaml": {"hydra": OmegaConf.to_container(context)},
        "overrides.yaml": context.overrides.task,
    }
    _save_notes(folder / ".hydra", notes, force=is_forced(context))


def save_sweep_notes(folder: Path, config: DictConfig) -> None:
    """Hydra cannot be told to leave this one out, but it then writes the very same bytes."""
    _save_notes(folder, {"multirun.yaml": config}, force=is_forced(config.hydra))


def _save_notes(folder: Path, notes: Mapping[str, Any], *, force: bool) -> None:
    """Hydra itself would write them over whatever has their names."""
    with draft_in(folder) as draft:
        for name, content in notes.items():
            (draft / name).write_text(OmegaConf.to_yaml(content), encoding="utf-8")
        Outputs(folder, "hydra", force).publish(draft)

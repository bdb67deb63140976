"""`ots-run`, also `python -m experiments.run`: the Hydra entry."""

import argparse
import logging
import os
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from experiments import config, quoting, sweep
from experiments.resources import CONF_DIR
from ots.cli.console import command, ending_quietly, say
from ots.errors import worded_for

# The rest of Hydra's flags.
_SWITCHES = "--help -h --hydra-help --version --resolve --run -r --shell-completion -sc"
_FLAGS_WITH_VALUES = (
    "--cfg -c --package -p --config-path -cp --config-name -cn --info -i --experimental-rerun"
)


@hydra.main(str(CONF_DIR), "config", version_base=config.HYDRA_VERSION)
def job(composed: DictConfig) -> None:
    # Hydra lets every library's chatter through, and matplotlib's begins with its first import.
    logging.getLogger().setLevel(logging.WARNING)
    from experiments.pipeline import check_folder, run_study

    context = HydraConfig.get()
    folder = Path(context.runtime.output_dir)
    in_sweep = context.mode == RunMode.MULTIRUN
    force = config.is_forced(context)
    if in_sweep:
        say(f"Job {context.job.num}: {' '.join(context.overrides.task)}")
    with (
        ending_quietly("key"),
        sweep.recording_failure(
            folder,
            context.overrides.task,
            in_sweep=in_sweep,
            with_text=OmegaConf.select(composed, "report.text") is True,
            force=force,
        ),
        worded_for("key"),
    ):
        config.check_files_used(context)
        own = [each for each in context.runtime.config_sources if each.provider == "command-line"]
        flags = [word for each in own for word in ("--config-dir", each.path)]
        settings = config.to_settings(composed)
        check_folder(settings, folder, force=force)
        # One such override is ours. A second is the user's, who then wants no notes here.
        if sum(each.startswith("hydra.output_subdir=") for each in context.overrides.hydra) == 1:
            config.save_job_notes(folder, composed, context)
        run_study(settings, folder, flags, list(context.overrides.task), force=force)


def parse_arguments(words: list[str]) -> argparse.Namespace:
    """What is checked before Hydra starts. It parses again, and explains any other flag."""
    parser = argparse.ArgumentParser(prog="ots-run", add_help=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--force", action="store_true")
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument(*_SWITCHES.split(), action="store_true")
    parser.add_argument(*_FLAGS_WITH_VALUES.split(), nargs="?")
    return parser.parse_known_intermixed_args(words)[0]


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then leaves errors to us, and prints no traceback.
    if sys.version_info >= (3, 14):
        # Its argparse rejects the lazy help object in Hydra's own parser. No public way goes round.
        argparse.ArgumentParser._check_help = lambda *_: None
    with command("key"), config.explained_errors():
        arguments = parse_arguments(sys.argv[1:])
        ours = [config.LEAVE_NOTES_TO_US]
        if arguments.force:
            ours.append(config.FORCING)
        words = [word for word in sys.argv[1:] if word != "--force"]
        # Hydra would refuse overrides on both sides of a flag.
        sys.argv[1:] = [*ours, *sorted(words, key=lambda word: word not in arguments.overrides)]
        sweeping = arguments.multirun or "hydra.mode=MULTIRUN" in arguments.overrides
        quoting.check_overrides(arguments.overrides, sweeping=sweeping)
        if arguments.config_dir:
            config.check_user_configs(Path(arguments.config_dir))
        with sweep.comparing_jobs(force=arguments.force):
            job()


if __name__ == "__main__":
    main()

"""A sweep goes on past a failed job, and ends in one comparison of the rest."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback

from experiments.config import is_forced, save_sweep_notes
from ots.cli.console import ending_quietly, explain, say
from ots.drafts import Outputs, draft_in, is_untouched
from ots.errors import OtsError


class SweepWatcher(Callback):
    """Tells the launching process where the sweep writes, whichever launcher runs the jobs."""

    folder: Path | None = None

    def on_multirun_start(self, config: Any, **kwargs: Any) -> None:
        from ots.results.files import planned_files, run_outputs

        folder = Path(config.hydra.sweep.dir)
        with ending_quietly("key"):  # Hydra would go on after an error.
            outputs = run_outputs(folder, force=is_forced(config.hydra))
            outputs.check(planned_files(folder, "comparison"))
            save_sweep_notes(folder, config)
        SweepWatcher.folder = folder


@contextmanager
def recording_failure(
    folder: Path, overrides: Sequence[str], *, in_sweep: bool, with_text: bool, force: bool
) -> Iterator[None]:
    from ots.results.files import FAILURE_FILE

    failure, outputs = folder / FAILURE_FILE, Outputs(folder, "sweep", force)
    if is_untouched(failure, outputs.writer):
        failure.unlink()
    if in_sweep:
        outputs.check([FAILURE_FILE])
    try:
        yield
    except Exception as error:
        if not in_sweep or isinstance(error, BrokenPipeError):
            raise
        # The comparison shows this, and a message may quote a row.
        cause = explain(error) if with_text else "the cause was printed when it ran."
        with draft_in(folder) as draft:
            (draft / FAILURE_FILE).write_text(f"{' '.join(overrides)}: {cause}", encoding="utf-8")
            outputs.publish(draft)
        if not isinstance(error, OtsError | OSError):
            raise
        say(f"This job failed: {explain(error)}")


@contextmanager
def comparing_jobs(*, force: bool) -> Iterator[None]:
    SweepWatcher.folder, started = None, time.time() - 1
    try:
        yield
    finally:  # Hydra's on_multirun_end does not fire once a job has raised.
        failures = _compare(SweepWatcher.folder, started, force) if SweepWatcher.folder else 0
    if failures:
        raise OtsError(f"{failures} of the sweep's jobs failed. Mend the cause above and rerun it.")


def _compare(folder: Path, started: float, force: bool) -> int:
    from ots.report.comparison import compare
    from ots.report.writing import print_report
    from ots.results.files import find_failures, find_runs

    # The folder may hold the jobs of an earlier sweep.
    runs, failures = find_runs(folder, since=started), find_failures(folder, since=started)
    if runs:
        print_report(compare(runs, failures, folder, force=force), folder)
    return len(failures)

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ots import OtsError
from ots.drafts import RECORD_FILE, replacing
from tests.support import ROOT

WAITING = """
import sys
from pathlib import Path
from ots.drafts import replacing
with replacing(Path(sys.argv[1])) as draft:
    draft.write_text("slow")
    print(flush=True)
    input()
"""


def save(path, text, *writer, **keywords):
    with replacing(path, *writer, **keywords) as draft:
        draft.write_text(text)


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_only_a_writers_own_untouched_file_is_replaced(tmp_path):
    save(path := tmp_path / "a.txt", "one")
    save(path, "two")
    with pytest.raises(OtsError, match="not known as this command's own"):
        save(path, "three", "another")
    path.write_text("TWO")
    with pytest.raises(OtsError, match=r"a\.txt was changed.*force=True"):
        save(path, "three")
    assert path.read_text() == "TWO"
    save(path, "three", force=True)
    save(path, "four")
    assert (path.read_text(), names(tmp_path)) == ("four", {"a.txt", RECORD_FILE})


@pytest.mark.parametrize("before", ["", "same"])
def test_a_file_that_would_lose_nothing_is_not_refused(tmp_path, before):
    (path := tmp_path / "a.txt").write_text(before)
    save(path, "same")
    assert path.read_text() == "same"


def test_a_file_that_appears_while_the_job_runs_is_kept(tmp_path):
    with pytest.raises(OtsError, match="exists"), replacing(path := tmp_path / "a.txt") as draft:
        draft.write_text("ours")
        path.write_text("typed")
    assert (path.read_text(), names(tmp_path)) == ("typed", {"a.txt"})


def test_a_link_stays_a_link(tmp_path):
    save(tmp_path / "a.txt", "one")
    (link := tmp_path / "link.txt").symlink_to("a.txt")
    save(link, "two")
    assert link.is_symlink() and (tmp_path / "a.txt").read_text() == "two"


def test_a_record_that_was_cut_short_still_serves(tmp_path):
    save(tmp_path / "a.txt", "one")
    with (tmp_path / RECORD_FILE).open("ab") as record:
        record.write(b'\n["a.txt", "sa')
    for text in ("two", "three"):
        save(tmp_path / "a.txt", text)
    assert (tmp_path / "a.txt").read_text() == "three"


def test_writers_of_different_files_share_a_folder(tmp_path):
    def rewrite(number):
        for version in range(15):
            save(tmp_path / f"{number}.txt", str(version))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(rewrite, range(6)))
    assert [path.read_text() for path in tmp_path.glob("*.txt")] == ["14"] * 6
    assert not list(tmp_path.glob(".ots-draft*"))


@pytest.mark.slow
def test_a_dead_process_s_draft_is_cleared_and_a_live_one_s_is_not(tmp_path):
    def start(name):
        command = [sys.executable, "-c", WAITING, tmp_path / name]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT)

    with start("live.txt") as live, start("dead.txt") as dead:
        assert live.stdout.readline() and dead.stdout.readline()
        dead.kill()
        dead.wait()
        assert len(list(tmp_path.glob(".ots-draft*/*"))) == 2
        save(tmp_path / "a.txt", "one")
        assert [path.name for path in tmp_path.glob(".ots-draft*/*")] == ["live.txt"]
        live.communicate(b"\n")
    assert names(tmp_path) == {"a.txt", "live.txt", RECORD_FILE}

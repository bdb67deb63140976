import pytest


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    """The default store is in the working folder, and remembers what a test picked."""
    monkeypatch.chdir(tmp_path)

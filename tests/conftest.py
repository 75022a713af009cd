import os
import sys
from dataclasses import dataclass

import pytest
from hypothesis import settings

from pipeline.cli.program import main
from pipeline.host.cache import Cache
from pipeline.host.mirrors import Mirrors
from pipeline.host.workspace import open_workspace
from tests.support.server import Server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=150, database=None
)
settings.load_profile("seeded")


@dataclass
class Run:
    code: int
    out: str
    err: str


class Notes(list):
    """A Progress that remembers."""

    def note(self, text):
        self.append(text)

    def started(self, name):
        self.append(name)

    def finished(self, name, seconds, succeeded):
        pass


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty current folder with a cache of its own, and none of the user's settings."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    for name in list(os.environ):
        if name.startswith("GPUBAKE_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GPUBAKE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Mirrors, "apt_proxies", {})
    return folder


@pytest.fixture
def gpubake(here, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gpubake", *map(str, arguments)])
        code = 0
        try:
            main()
        except SystemExit as stop:
            code = stop.code
        return Run(code, *capsys.readouterr())

    return run


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture
def workspace(here, cache):
    with open_workspace(cache, Mirrors({}, {}), 2, Notes()) as opened:
        yield opened


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "served") as running:
        yield running

"""Debian's Chromium, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support.tools import debian

_QUIET = ("--disable-gpu", "--disable-quic", "--disable-background-networking", "--no-proxy-server")


@contextmanager
def chromium():
    unpacked = debian("chromium")
    # The program on PATH is a script that looks for an installed copy.
    script = Path(shutil.which("chromium", path=unpacked["PATH"]))
    program = script.parents[1] / "lib/chromium/chromium"
    libraries = unpacked["LD_LIBRARY_PATH"].split(":")
    paths = ":".join([*libraries, *(f"{folder}/pulseaudio" for folder in libraries)])
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=_QUIET, env={**os.environ, "LD_LIBRARY_PATH": paths}
        )
        yield browser
        browser.close()

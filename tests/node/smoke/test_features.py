"""A feature's own check, as the guest runs it."""

import pytest

from pipeline.node.smoke.features import own_check
from pipeline.node.smoke.report import CheckError


@pytest.fixture
def script(tmp_path):
    def write(text):
        path = tmp_path / "check"
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return path

    return write


def test_its_output_is_the_detail(script):
    assert own_check(script(r"echo up; printf '\377' >&2")) == "up\n\ufffd"


@pytest.mark.parametrize(
    ("text", "detail"),
    [
        ("echo no agent >&2; exit 3", "no agent (it exited with status 3)"),
        ("read answer", "it exited with status 1"),
        ("echo waiting; exec sleep 60", "waiting (it did not end within 2 s)"),
    ],
)
def test_any_other_end_fails(script, text, detail):
    with pytest.raises(CheckError) as failure:
        own_check(script(text), seconds=2 if "sleep" in text else 60)
    assert str(failure.value) == detail

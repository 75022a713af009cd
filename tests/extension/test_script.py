"""The provisioning script, run by a real shell."""

import stat
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.extension.os_config import script as scripts
from pipeline.extension.os_config.script import NodeFile, provisioning_script

HOSTILE = "a'b\"c $(touch hacked) `d` \\ \nEOF\n%s"


def run_in(folder, files, units=(), **replacements):
    """Run the script with the folder as its root, and return what it has asked of systemctl."""
    text = provisioning_script(files, units, ["early.service"])
    for path in (scripts._UNITS, scripts._MARKER):
        text = text.replace(path, f".{path}")
    for old, new in replacements.items():
        text = text.replace(old, new)
    systemctl = 'systemctl() { echo "$*"; }\n'
    done = subprocess.run(
        ["bash"], input=systemctl + text, cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@settings(max_examples=15)
@given(st.binary(), st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_any_content_arrives_as_it_is(tmp_path_factory, binary, text):
    folder = tmp_path_factory.mktemp("node")
    literal = (text + HOSTILE).encode()
    files = [NodeFile(f"./a/{HOSTILE}", binary, 0o600), NodeFile("./b", literal, is_literal=True)]
    run_in(folder, files)
    assert (folder / "a" / HOSTILE).read_bytes() == binary
    assert stat.S_IMODE((folder / "a" / HOSTILE).stat().st_mode) == 0o600
    assert (folder / "b").read_bytes() == literal
    assert not (folder / "hacked").exists()


def test_units_are_written_and_started_once(tmp_path):
    units = [
        {
            "name": "init.service",
            "content": "[Unit]",
            "dropIns": [{"name": "a.conf", "content": "x"}],
        },
        {"name": "off.service", "enable": False, "command": "stop"},
    ]
    token = NodeFile("./token", b"PLACEHOLDER", is_literal=True)
    assert run_in(tmp_path, [token], units, PLACEHOLDER="abc.def") == [
        "daemon-reload",
        "restart containerd.service",
        "restart --no-block early.service",
        "enable -- init.service",
        "restart --no-block -- init.service",
        "stop --no-block -- off.service",
    ]
    assert (tmp_path / "token").read_text() == "abc.def"
    assert (tmp_path / "etc/systemd/system/init.service.d/a.conf").read_text() == "x"
    assert run_in(tmp_path, [token], units) == []

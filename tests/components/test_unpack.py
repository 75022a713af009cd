"""What becomes of the entries of a downloaded archive. GNU tar judges where they land."""

import io
import os
import subprocess
import tarfile
import zipfile
from pathlib import PurePosixPath

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.components import unpack
from pipeline.components.unpack import ArchiveError, placed_below, tar_members, zip_members
from pipeline.steps.tars import write_tar
from tests.support.feature_inputs import hardlink, symlink, tar_of

FOLDER = {"type": tarfile.DIRTYPE, "mode": 0o777}
RELEASE = {
    "./": FOLDER,
    "./v1/": FOLDER,
    "./v1/bin/": FOLDER,
    "./v1/bin/agent": {"content": b"program", "mode": 0o6777, "uid": 1000},
    "./v1/bin/alias": hardlink("./v1/bin/agent"),
    "./v1/lib/agent": symlink("../bin/agent"),
    "./v1/Änderungen": {"content": b"text", "mode": 0o600},
}


def repacked(folder, content, read=tar_members, strip=0):
    (folder / "download").write_bytes(content)
    members = placed_below(PurePosixPath("/opt/agent"), read(folder / "download"), strip)
    return write_tar(folder / "files.tar", members)


def extracted(folder, archive):
    (folder / "root").mkdir()
    options = ["--keep-directory-symlink", "--no-overwrite-dir", "--same-permissions"]
    subprocess.run(["tar", "-xf", archive, "-C", folder / "root", *options], capture_output=True)
    return folder / "root/opt/agent"


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz", "w:bz2", "zstd"])
def test_a_tar_file_keeps_its_links_and_loses_its_owners_and_odd_modes(tmp_path, mode):
    content = zstandard.compress(tar_of(RELEASE)) if mode == "zstd" else tar_of(RELEASE, mode)
    archive = repacked(tmp_path, content, strip=1)
    with tarfile.open(archive) as listing:
        assert {entry.uid for entry in listing} == {0}
    agent = extracted(tmp_path, archive)
    modes = {name: (agent / name).stat().st_mode & 0o7777 for name in ("bin/alias", "Änderungen")}
    assert modes == {"bin/alias": 0o755, "Änderungen": 0o644}
    assert (agent / "lib/agent").read_text() == "program"
    assert (agent / "bin/alias").samefile(agent / "bin/agent")


def zip_of(entries):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, (mode, content) in entries.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = mode << 16
            archive.writestr(entry, content)
    return stream.getvalue()


def test_a_zip_file_is_held_to_the_same_rules(tmp_path):
    entries = {"bin/": (0, ""), "bin\\agent": (0o100700, "program"), "run": (0o120777, "bin/agent")}
    agent = extracted(tmp_path, repacked(tmp_path, zip_of(entries), zip_members))
    assert (agent / "run").read_text() == "program"
    assert (agent / "bin/agent").stat().st_mode & 0o777 == 0o755
    with pytest.raises(ArchiveError, match="would be written outside"):
        repacked(tmp_path, zip_of({"..\\x": (0, "")}), zip_members)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"/etc/motd": b""}, "would be written outside /opt/agent"),
        ({"a/../../x": b""}, "would be written outside"),
        ({"a": symlink("/etc")}, "is a link out of it, to '/etc'"),
        ({"a/b": symlink("../..")}, "is a link out of it"),
        ({"here": symlink("."), "up": symlink("here/..")}, "is a link out of it"),
        ({"a": symlink("b"), "a/x": b""}, "would be written through a link"),
        ({"a": hardlink("etc/motd")}, "is a hard link to no file of it"),
        ({"null": {"type": tarfile.CHRTYPE}}, "is not a file, folder or link"),
        ({"a/": FOLDER}, "it has no file"),
    ],
)
def test_what_could_reach_outside_is_refused(tmp_path, entries, cause):
    with pytest.raises(ArchiveError, match=cause):
        repacked(tmp_path, tar_of(entries))


def test_too_much_and_too_little_are_refused(tmp_path, monkeypatch):
    with pytest.raises(ArchiveError, match="`strip: 3` leaves no file"):
        repacked(tmp_path, tar_of(RELEASE), strip=3)
    monkeypatch.setattr(unpack, "MAX_UNPACKED_BYTES", 10)
    with pytest.raises(ArchiveError, match="more than the limit"):
        repacked(tmp_path, tar_of(RELEASE))


PARTS = st.sampled_from(["a", "a", "b", "b", ".", ".."])
PATHS = st.lists(PARTS, min_size=1, max_size=3).map("/".join)
KINDS = st.one_of(st.just(b"x"), st.just(FOLDER), PATHS.map(symlink), PATHS.map(hardlink))


@settings(max_examples=100)
@given(st.lists(st.tuples(PATHS, KINDS), max_size=4))
def test_nothing_that_is_accepted_lies_or_leads_outside(tmp_path_factory, entries):
    folder = tmp_path_factory.mktemp("unpack")
    try:
        archive = repacked(folder, tar_of([("file", b"x"), *entries]))
    except ArchiveError:
        return
    agent = extracted(folder, archive)
    for path in set((folder / "root").rglob("*")) - {agent.parent}:
        assert PurePosixPath(os.path.realpath(path)).is_relative_to(agent)

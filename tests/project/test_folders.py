"""Feature and patch folders beside a matrix."""

import os

import pytest

from pipeline.model.errors import InputError
from pipeline.model.features import packages_of
from pipeline.project.features import stage
from tests.support.files import MATRIX, project_of, write

SITE = MATRIX + "flavors: [aws-siteTools]"
FOLDER = "features/siteTools"


def site(here, files):
    files = {"info.yaml": "type: element", **files}
    project = project_of(here, SITE, {f"{FOLDER}/{name}": text for name, text in files.items()})
    return next(f for f in project.flavors["aws-sitetools"] if f.name == "siteTools")


def test_the_shipped_order(here):
    names = [feature.name for feature in project_of(here).flavors["aws-gardener"]]
    assert names == ["base", "server", "cloud", "aws", "containerd", "gardener", "nvidia"]


def test_a_feature_saved_on_windows(here, tmp_path):
    files = {"pkg.include": "htop\njq\n", "exec.config": "#!/bin/sh\necho hi\n"}
    clean = site(here, files)
    saved = site(
        here, {n: b"\xef\xbb\xbf" + t.replace("\n", "\r\n").encode() for n, t in files.items()}
    )
    assert packages_of([saved], "amd64") == ["htop", "jq"]
    assert saved.files["exec.config"] == clean.files["exec.config"]
    stage(saved, tmp_path)
    assert (tmp_path / "siteTools/exec.config").read_bytes() == b"#!/bin/sh\necho hi\n"


def test_staged_modes_do_not_depend_on_the_umask(here, tmp_path):
    previous = os.umask(0o077)
    try:
        write(here / FOLDER, {"file.include/bin/tool": "x", "file.include/conf": "y"})
        (here / FOLDER / "file.include/bin/tool").chmod(0o700)
        (here / FOLDER / "file.include/link").symlink_to("/etc/passwd")
        stage(site(here, {}), tmp_path)
    finally:
        os.umask(previous)
    tree = tmp_path / "siteTools/file.include"
    assert [(tree / n).stat().st_mode & 0o7777 for n in ("bin", "bin/tool", "conf")] == [
        0o755,
        0o755,
        0o644,
    ]
    assert str((tree / "link").readlink()) == "/etc/passwd"


def test_an_edit_during_the_build_cannot_enter_under_the_old_key(here, tmp_path):
    feature = site(here, {"file.include/motd": "before"})
    write(here / FOLDER, {"file.include/motd": "after"})
    with pytest.raises(InputError, match="changed during the build"):
        stage(feature, tmp_path)


def test_a_users_feature_replaces_its_namesake(here):
    project = project_of(here, MATRIX, {"features/gardener/info.yaml": "type: element"})
    assert "socat" not in packages_of(project.flavors["aws-gardener"], "amd64")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"info.yaml": "type: elemnt"}, r"info\.yaml:1: `type`"),
        (
            {"info.yaml": "type: flag\nfeatures:\n  include: [sever]"},
            r":3: unknown feature.*'server'",
        ),
        ({"info.yaml": "type: flag\ninclude: [server]"}, ":2: `include` has no effect"),
        ({"files.include/x": ""}, "Did you mean 'file.include'"),
        ({"pkg.includes": "jq"}, "Did you mean 'pkg.include'"),
        ({"Exec.Config": "#!/bin/sh"}, "Did you mean 'exec.config'"),
        ({"exec.config": "echo hi"}, "no interpreter line"),
        ({"convert.qcow2": "#!/bin/sh"}, "own disk format"),
        ({"pkg.include": "jq".encode("utf-16")}, "not UTF-8"),
        ({"file.include": "not a folder"}, "must be a folder"),
        ({"file.include.stat": "root 0600 /x"}, r"file\.include\.stat:1"),
    ],
)
def test_a_faulty_feature(here, files, message):
    with pytest.raises(InputError, match=f"(?s){FOLDER}/.*{message}"):
        site(here, files)


def test_patches_are_chosen_by_driver_kernel_and_module_type(here):
    index = "patches: [{file: mine.patch, driver: '>=535', kernel: '>=6.12.110'}]"
    project = project_of(here, MATRIX, {"patches/patches.yaml": index, "patches/mine.patch": "x"})

    def chosen(*arguments):
        return [p.rule.file for p in project.patches_for(project.matrix.drivers[1], *arguments)]

    shipped = "open-550-pci-resize-resource.patch"
    assert chosen("550.163.01", "6.12.117+deb13", "open") == [shipped, "mine.patch"]
    assert chosen("550.163.01", "6.12.107+deb13", "open") == [shipped]
    assert chosen("550.163.01", "6.12.107+deb13", "proprietary") == []
    assert chosen("470.256.02", "6.12.117+deb13", "proprietary") == []


def test_a_patch_that_would_be_passed_over_is_an_error(here):
    with pytest.raises(InputError, match=r"patches/mine\.patch is not listed"):
        project_of(here, MATRIX, {"patches/mine.patch": "x"})

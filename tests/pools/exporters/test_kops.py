"""What kOps's nodeup makes of an InstanceGroup, judged by a real containerd."""

import csv
import json
import subprocess
import tomllib

import pytest

from pipeline.errors import GpubakeError
from pipeline.formats.pools import PoolsFile
from pipeline.formats.user_file.document import parse_document
from pipeline.host import shipped
from tests.support import tools
from tests.support.clusters import T4_POOL, Output, manifest_of, source_of
from tests.support.fleets import NEW, Release

OLD_PLUGIN, NEW_PLUGIN = "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"
SUITE_OF = {1: "trixie", 2: "sid"}


def additions_for(kops, **settings):
    group = Output("kops", T4_POOL, kops=kops, **settings).one("instancegroups.yaml")
    return group["spec"]["containerd"]["configAdditions"]


def nodeup_config(kops, containerd, additions):
    """Return the config.toml that nodeup writes. A stand-in: kOps itself is not run.

    It follows buildContainerdConfig in nodeup/pkg/model/containerd.go of kOps 1.35.2 and 1.36.2.
    """
    version, plugin = (3, NEW_PLUGIN) if (kops, containerd) == ("1.36", 2) else (2, OLD_PLUGIN)
    handlers = ("plugins", plugin, "containerd")
    values = {
        ("version",): version,
        (*handlers, "default_runtime_name"): "runc",
        (*handlers, "runtimes", "runc", "runtime_type"): "io.containerd.runc.v2",
        (*handlers, "runtimes", "runc", "options", "SystemdCgroup"): True,
    }
    for key, value in additions.items():
        (path,) = csv.reader([key], delimiter=".")
        values[tuple(path)] = {"true": True, "false": False}.get(value, value)
    lines = (f"{'.'.join(map(json.dumps, path))} = {json.dumps(v)}\n" for path, v in values.items())
    return "".join(lines)


def in_effect(folder, kops, containerd, additions):
    """Return the CRI settings as containerd has them, after it has merged and migrated the file."""
    path = folder / "config.toml"
    path.write_text(nodeup_config(kops, containerd, additions))
    command = [tools.containerd(SUITE_OF[containerd]) / "containerd", "-c", path, "config", "dump"]
    plugins = tomllib.loads(subprocess.check_output(command, text=True))["plugins"]
    return plugins[OLD_PLUGIN if containerd == 1 else NEW_PLUGIN]


@pytest.mark.slow
@pytest.mark.tools
@pytest.mark.parametrize(
    ("kops", "containerd", "settings"),
    [
        ("1.35", 2, {"version": "1.35"}),
        ("1.36", 2, {"version": "1.36"}),
        ("1.35", 1, {"version": "1.35"}),
        ("1.36", 1, {"version": "1.36", "containerd": "1.7"}),
        # Pools files that name no version.
        ("1.35", 2, {}),
        ("1.36", 2, {}),
        ("1.35", 1, {}),
        ("1.35", 2, {"containerd": "2.1"}),
        ("1.35", 2, {"containerd": "1.7"}),
    ],
)
def test_a_node_has_both_handlers_on_systemds_cgroups(tmp_path, kops, containerd, settings):
    cri = in_effect(tmp_path, kops, containerd, additions_for(settings))
    runc, nvidia = (cri["containerd"]["runtimes"][name] for name in ("runc", "nvidia"))
    assert cri["enable_cdi"] is True
    assert cri["containerd"]["default_runtime_name"] == "runc"
    assert runc["options"]["SystemdCgroup"] is True

    path = shipped.IMAGES / "features/nvidia/file.include/etc/containerd/config.toml"
    baked = tomllib.loads(path.read_text())["plugins"][OLD_PLUGIN]["containerd"]["runtimes"]
    assert runc["runtime_type"] == baked["runc"]["runtime_type"]
    assert {key: nvidia[key] for key in baked["nvidia"]} == baked["nvidia"]


@pytest.mark.slow
@pytest.mark.tools
def test_the_new_names_alone_would_take_runc_off_systemds_cgroups_on_1_35(tmp_path):
    cri = in_effect(tmp_path, "1.35", 2, additions_for({"version": "1.36"}))
    assert cri["containerd"]["runtimes"]["runc"]["options"]["SystemdCgroup"] is False


def test_an_old_kubernetes_gets_containerd_1_and_so_the_old_names():
    for kubernetes, plugin in (("1.31", OLD_PLUGIN), ("1.32", NEW_PLUGIN)):
        additions = additions_for({"version": "1.36"}, kubernetes=kubernetes)
        assert {key.split('"')[1] for key in additions} == {plugin}


@pytest.mark.parametrize(
    ("typed", "read"),
    [("1.40", "1.40"), ("V1.36.2", "1.36.2"), ("' 1.36.0-beta.1'", "1.36.0-beta.1")],
)
def test_a_version_is_read_as_it_is_typed(typed, read):
    text = f"schema: 1\npools: [{json.dumps(T4_POOL)}]\nkops:\n  version: {typed}\n"
    assert parse_document("pools.yaml", text.encode()).validate(PoolsFile).kops.version == read


@pytest.mark.parametrize(
    ("kops", "kubernetes", "message"),
    [
        ({"version": "1.34.3"}, None, "kOps 1.34.3 would not start the kubelet"),
        ({"version": "latest"}, None, "is not a version of kOps"),
        ({"version": "1.35"}, "1.36", "does not support Kubernetes 1.36"),
        ({"containerd": "1.7"}, "1.36", "containerd 1.7 does not support Kubernetes 1.36"),
    ],
)
def test_versions_with_which_no_node_would_work_are_refused(kops, kubernetes, message):
    with pytest.raises(GpubakeError, match=message):
        additions_for(kops, kubernetes=kubernetes)


def test_only_a_missing_version_is_warned_of():
    assert "set `kops.version`" in Output("kops", T4_POOL).warnings
    assert "kops.version" not in Output("kops", T4_POOL, kops={"version": "1.35"}).warnings


@pytest.mark.parametrize(
    ("kops", "kubernetes", "warning"),
    [
        ({"containerd": "1.7"}, "1.34", "supports Kubernetes 1.34 only from 1.7.28 on"),
        ({"containerd": "2.3"}, "1.34", "is taken to support Kubernetes 1.34"),
        ({"version": "1.36"}, None, "set `kubernetes`: before 1.32, kOps installs containerd 1"),
        ({"containerd": "2.3"}, "1.36", None),
        ({"version": "1.36"}, "1.36", None),
        ({"version": "1.35"}, None, None),
    ],
)
def test_a_doubt_about_kops_s_containerd_is_a_warning(kops, kubernetes, warning):
    warnings = Output("kops", T4_POOL, kops=kops, kubernetes=kubernetes).warnings
    assert warning in warnings if warning else "containerd" not in warnings


def test_a_system_that_nodeup_does_not_know():
    def written_for(os_tag):
        release = Release().built("13.3.0", NEW, flavor="aws-kops")
        release.installer("13.3.0", NEW, os_tag=os_tag)
        return Output("kops", T4_POOL, source=source_of(manifest_of(release)))

    with pytest.raises(GpubakeError, match=r"pool infer: .* is Garden Linux"):
        written_for("gardenlinux0")
    assert "whether kOps's nodeup runs on debian14" in written_for("debian14").warnings
    assert "nodeup" not in written_for("debian13").warnings

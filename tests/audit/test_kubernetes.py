"""How `audit` holds a cluster to the Kubernetes versions that its images serve."""

import json
from datetime import date

import pytest

from pipeline.audit.fleet import groups_of
from pipeline.audit.kubectl import parse_node_list
from pipeline.audit.run import AuditOptions, audit
from pipeline.formats.tables import ExtraTables
from tests.support.files import write
from tests.support.fleets import NEW, Release, node, node_list, on_t4, stock_node, told

NO_GARDENER = {"worker.gardener.cloud/pool": None, "gpubake/pool": "train"}


def release():
    """Make 13.2.0 with Debian's containerd, and 13.3.0 with containerd 2.3."""
    made = Release().built("13.2.0", NEW, on_t4()).built("13.3.0", NEW, on_t4())
    made.image("13.3.0", containerd="2.3.4", components={"containerd": "2.3.4"})
    return made


def with_kubelets(feature, *minors, **fields):
    made = Release()
    for minor in minors:
        flavor = f"aws-{feature}-k8s1{minor}"
        names = ("kubelet", "kubeadm") if feature == "kubeadm" else ("kubelet",)
        components = {"containerd": "2.3.4"} | dict.fromkeys(names, f"1.{minor}.2")
        made.built("13.2.0", NEW, on_t4(), flavor=flavor, **({} if minor == 34 else fields))
        made.image("13.2.0", flavor, containerd="2.3.4", components=components)
    return made


def running(kubelet, containerd="1.7.24~ds1", name="a", make=node, **traits):
    made = make(name, **traits)
    runtime = containerd if "://" in containerd else f"containerd://{containerd}"
    made["status"]["nodeInfo"] |= {
        "kubeletVersion": f"v{kubelet}.2-eks-99d6cc0",
        "containerRuntimeVersion": runtime,
    }
    return made


def without_gpu(kubelet):
    return running(kubelet, name="cpu", machine="m5.large", os_version=None, driver=None)


def audited(*nodes, made=None, today=date(2026, 6, 1), **options):
    groups = groups_of(parse_node_list("nodes", node_list(*nodes).encode()))
    return audit((made or release()).manifest(), None, groups, AuditOptions(**options), today)


def asked(minor, *nodes, **options):
    report = audited(*nodes, kubernetes=minor, **options)
    (pool,) = report.kubernetes.pools
    assert report.ok == (pool.status == "yes")
    return pool.status, "\n".join((*pool.reasons, *pool.warnings))


@pytest.mark.parametrize(
    ("kubelet", "containerd", "status", "reason"),
    [
        ("1.33", "1.7.24~ds1", "covered", ""),
        ("1.34", "1.7.24~ds1", "impossible", "containerd 1.7.24 does not support Kubernetes 1.34"),
        ("1.36", "2.3.4", "covered", ""),
        ("1.37", "2.3.4", "untested", "does not say which containerd Kubernetes 1.37 needs"),
        ("1.36", "2.4.0", "untested", "the end of life of containerd 2.4 is unknown"),
        ("1.36", "cri-o://1.36.1", "untested", "the version of its containerd is not known"),
    ],
)
def test_a_node_s_containerd_is_held_to_its_kubelet(kubelet, containerd, status, reason):
    found = told(audited(running(kubelet, containerd)))
    assert found[0] == status
    assert reason in found[1]


def test_support_that_is_only_inferred_is_a_warning():
    warning = "containerd 2.3.4 is taken to support Kubernetes 1.34"
    now = audited(running("1.34", "2.3.4", os_version="13.3.0"), strict=True)
    after = audited(running("1.34"), upgrade_to="13.3.0", strict=True)
    for report, (pool,) in ((now, now.pools), (after, after.upgrade.pools)):
        assert report.ok
        assert any(warning in text for text in pool.groups[0].warnings)


def test_a_user_s_row_makes_a_new_version_known():
    tables = ExtraTables(extra_kubernetes=[{"kubernetes": "1.37", "containerd": "2.3.0"}])
    assert told(audited(running("1.37", "2.3.4"), tables=tables))[0] == "covered"


def test_a_containerd_past_its_end_is_a_warning():
    assert "end of life" not in told(audited(running("1.33")))[1]
    report = audited(running("1.33"), today=date(2026, 10, 1))
    assert report.ok
    (group,) = report.pools[0].groups
    assert "containerd 1.7 reached its end of life on 2026-09-30" in group.warnings


def test_the_newest_kubelet_shows_how_new_the_cluster_is_at_least():
    assert told(audited(running("1.33"), without_gpu("1.36")))[0] == "covered"
    status, reasons = told(audited(running("1.32"), without_gpu("1.36")))
    assert status == "impossible"
    assert "kubelet 1.32 is more than 3 versions behind Kubernetes 1.36" in reasons


def test_a_node_s_kubelet_tells_its_flavor_and_kubeadm_must_be_the_cluster_s():
    made = with_kubelets("kubeadm", 34, 35)
    one = running("1.34", "2.3.4", labels=NO_GARDENER)
    for flavor in (None, "aws-kubeadm"):
        (group,) = audited(one, made=made, flavor=flavor).pools[0].groups
        assert (group.status, group.image) == (
            "covered",
            "gpu-node-aws-kubeadm-k8s134-amd64-13.2.0",
        )
    status, reasons = told(audited(one, without_gpu("1.35"), made=made))
    assert status == "impossible"
    assert "its kubeadm 1.34 joins only a cluster of that version" in reasons
    other = running("1.36", "2.3.4", labels=NO_GARDENER)
    status, reasons = told(audited(other, made=with_kubelets("eks", 34)))
    assert status == "unknown"
    assert "it runs kubelet 1.36" in reasons


def test_a_node_of_another_image_is_judged_by_the_image_that_it_would_get():
    foreign = {"os_version": None, "driver": None}
    only_old = Release().built("13.2.0", NEW, on_t4())
    assert told(audited(running("1.36", "2.2.0", **foreign), made=only_old))[0] == "impossible"
    assert told(audited(running("1.36", "2.2.0", **foreign)))[0] == "covered"
    too_new = with_kubelets("eks", 36)
    assert told(audited(running("1.35", "2.2.0", **foreign), made=too_new))[0] == "untested"


def test_an_os_upgrade_may_keep_an_unsupported_containerd_but_not_bring_one():
    keeps = audited(running("1.34"), upgrade_to="13.2.0")
    assert keeps.ok
    assert "does not support Kubernetes 1.34" in keeps.upgrade.pools[0].groups[0].warnings[-1]
    assert audited(running("1.34"), upgrade_to="13.3.0", strict=True).ok
    assert not audited(running("1.34", "2.3.4", os_version="13.3.0"), upgrade_to="13.2.0").ok


@pytest.mark.parametrize(
    ("minor", "os_version", "status", "reason"),
    [
        ("1.33", None, "yes", "containerd 1.7.24 supports Kubernetes 1.33"),
        ("1.34", None, "no", "gpu-node-aws-gardener-amd64-13.3.0 would serve it"),
        ("1.34", "13.3.0", "yes", "containerd lists 2.3 for Kubernetes 1.36, not 1.34"),
        ("1.36", "13.3.0", "no", "kubelet 1.32 is more than 3 versions behind"),
        ("1.31", None, "no", "kubelet 1.32 is newer than Kubernetes 1.31"),
    ],
)
def test_the_question_before_an_upgrade_of_kubernetes(minor, os_version, status, reason):
    found = asked(minor, running("1.32"), upgrade_to=os_version)
    assert found[0] == status
    assert reason in found[1]


def test_what_is_not_known_is_not_safe():
    assert asked("1.37", running("1.36", "2.3.4", os_version="13.3.0"))[0] == "unknown"
    assert asked("1.33", node("a"))[0] == "unknown"
    kops = Release().built("13.2.0", NEW, flavor="aws-kops")
    assert asked("1.35", running("1.34", "2.1.5"), made=kops)[0] == "yes"
    assert asked("1.36", running("1.34", "2.1.5"), made=kops)[0] == "unknown"
    stock = Release().stock("1877.23", NEW)
    one = running("1.34", "2.1.5", make=stock_node)
    assert asked("1.35", one, made=stock)[0] == "yes"
    assert asked("1.35", one, made=stock, upgrade_to="1877.23")[0] == "unknown"


def test_a_kubeadm_pool_needs_the_flavor_of_the_new_version_in_service():
    one = running("1.34", "2.3.4", labels=NO_GARDENER)
    assert asked("1.35", one, made=with_kubelets("eks", 34))[0] == "yes"
    assert asked("1.35", one, made=with_kubelets("kubeadm", 34))[0] == "no"
    assert asked("1.35", one, made=with_kubelets("kubeadm", 34, 35, channel="preview"))[0] == "no"
    status, text = asked("1.35", one, made=with_kubelets("kubeadm", 34, 35))
    assert status == "yes"
    assert "so move the pool to aws-kubeadm-k8s135" in text


@pytest.mark.parametrize(("level", "field"), [("vm", "evidence"), ("cluster", "cluster_evidence")])
def test_a_flavor_that_failed_a_test_does_not_make_an_upgrade_safe(level, field):
    made = with_kubelets("kubeadm", 34, 35)
    pair = made.pairs[-1]
    failed = {"level": level, "result": "failed"}
    pair[field] = [run | failed for run in pair["evidence"] if run["level"] == "vm"]
    assert asked("1.35", running("1.34", "2.3.4", labels=NO_GARDENER), made=made)[0] == "no"


def test_the_flag(gpubake, here):
    release().save(here / "dist")
    write(here, {"nodes.json": node_list(running("1.33"))})
    call = ("audit", "--nodes", "nodes.json", "--kubernetes")
    refused = gpubake(*call, "v1.34.2")
    assert refused.code == 1
    assert "Kubernetes 1.34: not safe for train." in refused.out
    both = gpubake(*call, "1.34", "--upgrade-to", "13.3.0", "--json")
    assert both.code == 0
    assert json.loads(both.out)["kubernetes"]["pools"][0]["status"] == "yes"
    for text in ("134", "newest"):
        bad = gpubake(*call, text)
        assert bad.code == 2
        assert "is not a Kubernetes version" in bad.err

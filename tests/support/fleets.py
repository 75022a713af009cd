"""Made-up manifests and node lists, for `report` and `audit`."""

import hashlib
import json
from datetime import date

from pipeline.audit.fleet import groups_of
from pipeline.audit.kubectl import parse_node_list
from pipeline.audit.run import AuditOptions, audit
from pipeline.formats.manifest import Manifest
from pipeline.formats.naming import fallback_tag, image_id, installer_tag, kernel_label

TIME = "2026-03-01T12:00:00Z"
BOTH = ["open", "proprietary"]
PROPRIETARY = ["proprietary"]
K80 = ("10de:102d", "Tesla K80")
V100 = ("10de:1db5", "Tesla V100-SXM2-32GB")
T4 = ("10de:1eb8", "Tesla T4")
A10G = ("10de:2237", "NVIDIA A10G")
A100 = ("10de:20b0", "NVIDIA A100-SXM4-40GB")
H100 = ("10de:2330", "NVIDIA H100 80GB HBM3")
B200 = ("10de:2901", "NVIDIA B200")
T4G = ("10de:1eb4", "NVIDIA T4G")
GH200 = ("10de:2342", "NVIDIA GH200 480GB")
GB200 = ("10de:2941", "NVIDIA GB200")
MARKUP = """</script><img src=x onerror="console.log(1)"> *a* [b](c) &amp; {{ 1 }} | `d`"""
OLD = "470.256.02"
NEW = "550.163.01"
GATE = {"fail_on": "high", "ignore_unfixed": False, "max_scan_days": 3}
KERNELS = {"13.1.0": "6.12.107", "13.2.0": "6.12.117", "13.3.0": "6.12.122"}


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def kernel_of(os_version, arch="amd64"):
    return f"{KERNELS.get(os_version, f'6.{os_version}')}+deb13-cloud-{arch}"


def _driver(version, has_arm64):
    if version == OLD:
        gpus = dict.fromkeys((K80, V100, T4, A10G, A100), PROPRIETARY)
    else:
        gpus = {V100: PROPRIETARY} | dict.fromkeys((T4, A10G, A100, H100), BOTH)
    if version >= "570":
        gpus[B200] = ["open"]
    if has_arm64 and version != OLD:
        gpus |= dict.fromkeys((T4G, GH200), BOTH)
    if has_arm64 and version >= "570":
        gpus[GB200] = ["open"]
    return {
        "version": version,
        "branch": version[:3],
        "max_cuda": "11.4" if version == OLD else "12.4",
        "end_of_life": "2024-07-20" if version == OLD else "2099-01-01",
        "gpus": [{"pci_id": i, "name": n, "module_types": kinds} for (i, n), kinds in gpus.items()],
    }


def run(level, kind="proprietary", result="passed", **more):
    return {"level": level, "module_type": kind, "result": result, **more}


def on_t4(kind="proprietary", result="passed", **more):
    return run("gpu", kind, result, gpu_model="T4", instance_type="g4dn.xlarge", **more)


def withdrawn(reason="CVE in the toolkit", successor=None):
    note = {"reason": reason, "successor": successor, "time": TIME}
    return {"channel": "deprecated", "withdrawal": note}


class Release:
    """A published manifest, put together a pair at a time."""

    def __init__(self, **fields):
        published = {"serial": 7, "time": TIME, "registry": "registry.example/gpu/nvidia-driver"}
        self.fields = {"schema": 1, "name": "gpu-node"} | published | fields
        self.images = {}
        self.installers = {}
        self.pairs = []
        self.fallbacks = []
        self.arch = "amd64"

    def on(self, arch):
        """Make what is added from here on for this architecture."""
        self.arch = arch
        return self

    def image(self, os_version, flavor="aws-gardener", **fields):
        name = image_id("gpu-node", flavor, self.arch, os_version)
        default = self._row(os_version, flavor) | {
            "id": name,
            "toolkit": "1.20.2",
            "containerd": "1.7.24",
            "file": f"images/{name}.raw",
            "sha256": sha256(name),
            "size": 1,
            "amis": {"eu-west-1": f"ami-{sha256(name)[:17]}"},
            "download": {"file": f"images/{name}.raw.zst", "sha256": sha256(name), "size": 1},
        }
        self.images.setdefault(name, default).update(fields)
        return self.images[name]

    def installer(self, os_version, driver, revision=1, **fields):
        kernel = kernel_of(os_version, self.arch)
        tag = installer_tag(driver, revision, kernel, "debian13")
        default = {"id": tag, "tag": tag, "driver": driver, "revision": revision, "arch": self.arch}
        default |= {"kernel": kernel, "os_tag": "debian13"}
        default |= {"module_types": PROPRIETARY if driver == OLD else BOTH}
        self.installers.setdefault(tag, default | {"digest": f"sha256:{sha256(tag)}"})
        self.installers[tag].update(fields)
        return self.installers[tag]

    def built(
        self, os_version, driver, *runs, up_to="vm", flavor="aws-gardener", revision=1, **fields
    ):
        image = self.image(os_version, flavor)
        installer = self.installer(os_version, driver, revision)
        levels = ("static", "vm") if up_to == "vm" else ("static",)
        usual = [run(level, kind) for level in levels for kind in installer["module_types"]]
        subject = {
            "image_digest": f"sha256:{image['sha256']}",
            "installer_digest": installer["digest"],
            "checks_version": 1,
            "checks": [{"name": "tag", "result": "passed", "detail": ""}],
            "time": TIME,
        }
        pair = self._row(os_version, flavor) | {"driver": driver, "status": "built"}
        pair |= {"image": image["id"], "installer": installer["id"]}
        pair |= {"evidence": [subject | entry for entry in (*usual, *runs)]}
        self.pairs.append(
            pair | {"channel": "supported" if self.fields["serial"] else None} | fields
        )
        return self

    def stock(self, os_version, driver, *runs, like="13.2.0", os_tag="gardenlinux0", **fields):
        """Add a pair with no image, on the kernel of `like`."""
        other = Release().on(self.arch).built(like, driver, *runs, **fields)
        (installer,) = other.installers.values()
        (pair,) = other.pairs
        if (flavor := fields.get("flavor", "cloud")) == "metal":
            pair["kernel"] = installer["kernel"] = installer["kernel"].replace("-cloud", "")
        tag = installer_tag(driver, installer["revision"], installer["kernel"], os_tag)
        self.installers.setdefault(tag, installer | {"id": tag, "tag": tag, "os_tag": os_tag})
        own = {"os_version": os_version, "flavor": flavor, "image": None, "installer": tag}
        self.pairs.append(pair | own | {"kernel_digest": pair["evidence"][0]["image_digest"]})
        return self

    def gap(self, os_version, driver, status, reason, flavor="aws-gardener"):
        pair = {"driver": driver, "status": status, "reason": reason}
        self.pairs.append(self._row(os_version, flavor) | pair)
        return self

    def fallback(self, driver, os_tag="debian13", revision=1, **fields):
        tag = fallback_tag(driver, revision, self.arch, os_tag)
        entry = {"id": tag, "tag": tag, "digest": f"sha256:{sha256(tag)}", "checks": ["versions"]}
        entry |= {"driver": driver, "revision": revision, "os_tag": os_tag, "arch": self.arch}
        entry |= {"module_types": PROPRIETARY if driver == OLD else BOTH}
        entry |= {"driver_entry": _driver(driver, has_arm64=self.arch == "arm64")}
        self.fallbacks.append(entry | fields)
        return self

    def manifest(self):
        versions = sorted({installer["driver"] for installer in self.installers.values()})
        lists = {"images": [*self.images.values()], "installers": [*self.installers.values()]}
        has_arm64 = any(pair["arch"] == "arm64" for pair in self.pairs)
        lists |= {"drivers": [_driver(each, has_arm64) for each in versions], "pairs": self.pairs}
        return Manifest.model_validate(self.fields | lists | {"fallbacks": self.fallbacks})

    def save(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "manifest.json").write_text(self.manifest().render())
        return folder

    def _row(self, os_version, flavor):
        kernel = kernel_of(os_version, self.arch)
        return {"os_version": os_version, "flavor": flavor, "arch": self.arch, "kernel": kernel}


def eventful(reason="does not compile: implicit declaration of function 'follow_pfn'"):
    """Make a release with every state of a cell, and `reason` wherever people can write one."""
    override = {"channel": "supported", "reason": reason, "lacking": "a GPU run", "time": TIME}
    return (
        Release()
        .built("13.1.0", OLD, overrides=[override])
        .built("13.1.0", "535.261.03", on_t4("open", "failed", reason=reason), channel="preview")
        .built("13.1.0", NEW, **withdrawn(reason, successor="13.3.0"))
        .gap("13.2.0", OLD, "failed", reason)
        .built("13.2.0", NEW, on_t4())
        .built("13.2.0", NEW, revision=2, channel="preview")
        .gap("13.3.0", OLD, "excluded", reason)
        .built("13.3.0", "535.261.03", up_to="static", channel="preview")
        .built("13.3.0", NEW, on_t4(), on_t4("open"))
        .built("13.3.0", NEW, flavor="kvm", channel="preview")
    )


def large():
    release = Release()
    for minor in range(40):
        for branch in range(530, 610, 10):
            runs = [on_t4()] if minor % 3 == 0 else []
            release.built(f"13.{minor}.0", f"{branch}.10.01", *runs)
    return release


def node(name, pool="train", machine="g4dn.xlarge", os_version="13.2.0", driver=NEW, labels=None):
    """Return a node with the labels of the kubelet, Gardener, Node Feature Discovery and `pools`.

    A value of None in `labels` drops that label.
    """
    kernel = kernel_of(os_version) if os_version else "6.8.0-1021-aws"
    every = {
        "kubernetes.io/arch": "amd64",
        "worker.gardener.cloud/pool": pool,
        "node.kubernetes.io/instance-type": machine,
        "feature.node.kubernetes.io/kernel-version.full": kernel_label(kernel),
        "gpubake/image": os_version and "gpu-node",
        "gpubake/os-version": os_version,
        "gpubake/driver": driver,
    } | (labels or {})
    system = "Debian GNU/Linux 13 (trixie)" if os_version else "Ubuntu 24.04.1 LTS"
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {k: v for k, v in every.items() if v is not None}},
        "status": {
            "capacity": {"cpu": "4"},
            "nodeInfo": {"architecture": "amd64", "kernelVersion": kernel, "osImage": system},
        },
    }


def on_arm64(made):
    """Return a node of `node` or `stock_node`, with an Arm processor and its kernel."""
    return json.loads(json.dumps(made).replace("amd64", "arm64"))


def stock_node(name, system="Garden Linux 1877.23", like="13.2.0", labels=None, **traits):
    own = dict.fromkeys(("gpubake/image", "gpubake/os-version")) | (labels or {})
    made = node(name, os_version=like, labels=own, **traits)
    made["status"]["nodeInfo"]["osImage"] = system
    return made


def self_picking(name, os_version, labels=None):
    """Return a self-picking node, as `pools --for device-plugin` labels it.

    Its cluster has no Node Feature Discovery.
    """
    absent = ("gpubake/image", "gpubake/os-version", "worker.gardener.cloud/pool")
    own = dict.fromkeys(absent) | {"gpubake/pool": "picking"} | (labels or {})
    return node(name, os_version=os_version, driver=None, labels=own)


def node_list(*nodes):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes}, indent=4)


def without_gpu(manifest, gpu):
    """Return the manifest as it would be if no driver listed this GPU."""
    drivers = tuple(
        driver.model_copy(update={"gpus": tuple(g for g in driver.gpus if g.pci_id != gpu[0])})
        for driver in manifest.drivers
    )
    return manifest.model_copy(update={"drivers": drivers})


def audited(manifest, one, **questions):
    groups = groups_of(parse_node_list("nodes", node_list(one).encode()))
    return audit(manifest, None, groups, AuditOptions(**questions), date(2026, 6, 1))


def told(report):
    """Return the status and the reasons of the only pool of an audit, or of its upgrade."""
    (pool,) = report.pools
    return pool.status, "\n".join(reason for group in pool.groups for reason in group.reasons)

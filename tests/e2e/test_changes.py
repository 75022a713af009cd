"""What users do to the quick start."""

import subprocess

import pytest

from pipeline.host.cache import Cache
from tests.support.builds import build

FEATURE = {
    "info.yaml": "type: element\nfeatures: {include: [nvidia]}",
    "pkg.include": "tree\r\n",
    "file.include/etc/site/a b": "mine",
    "file.include/etc/site/unwanted": "x",
    "file.include/etc/kernel/cmdline.d/90-site.cfg": 'CMDLINE_LINUX="$CMDLINE_LINUX site=a;b\'c"',
    "file.include/usr/bin/nvidia-smi": "x",
    "file.include.stat": "root adm 0640 /etc/site/a*",
    "file.exclude": "/etc/site/unw*",
    "exec.config": "#!/bin/sh\r\ncd /etc/site; echo config $BUILDER_CNAME $(stat -c %G:%a a*) >log",
    "exec.late": "#!/bin/sh\necho late $(tree -iN --noreport /etc/site) >>/etc/site/log",
    "exec.post": '#!/bin/sh\ncd "$1/etc/site"; cat log; echo post $(ls)',
    "fstab.mod": "#!/bin/sh\nsed /USR/d; echo 'LABEL=DATA /var/data ext4 rw size=128MiB'",
}


def test_a_users_feature_applies_and_its_faults_are_caught(quickstart, shared_cache, tmp_path):
    files = quickstart.inputs() | {f"features/site/{name}": text for name, text in FEATURE.items()}
    files["matrix.yaml"] = files["matrix.yaml"].replace("aws-gardener", "kvm-site")
    # A file that no earlier run had, so that the step runs and leaves a log.
    files["features/site/README"] = str(quickstart.folder.stat().st_ctime_ns)
    assert build(tmp_path, shared_cache, files).code == 2
    assert build(tmp_path, shared_cache, task="lock").code == 0
    built = build(tmp_path, shared_cache)

    (pair,) = built.manifest["pairs"]
    (image,) = built.manifest["images"]
    assert built.code == 1
    assert pair["status"] == "failed"
    assert pair["reason"].startswith("check image-content: /usr/bin/nvidia-smi would make")
    assert not [
        step
        for step in built.steps
        if step.startswith(("modules", "installer", "toolkit", "compile"))
    ]
    assert (
        "config kvm-site-amd64-13.0.0 adm:640\nlate /etc/site a b log unwanted\npost a b log\n"
        in (built.dist / f"logs/image-{image['id']}.log").read_text()
    )
    with (built.dist / image["file"]).open("rb") as disk:
        table = disk.read(17408).decode("utf-16-le", errors="replace")
    assert "DATA" in table
    assert "USR" not in table


@pytest.mark.full
def test_without_the_patch_open_550_fails_alone(quickstart, shared_cache, tmp_path):
    files = quickstart.inputs()
    files["matrix.yaml"] = files["matrix.yaml"].replace(
        "proprietary]}",
        "proprietary], skip_patches: [open-550-pci-resize-resource.patch]}\n"
        "  - {version: 535, source: debian-13}",
    )
    assert build(tmp_path, shared_cache, files, task="lock").code == 0
    built = build(tmp_path, shared_cache)

    failed, other = built.manifest["pairs"]
    assert built.code == 1, built.output
    assert failed["status"] == "failed", built.output
    assert other["status"] == "built", built.output
    assert "error: too few arguments to function 'pci_resize_resource'" in failed["reason"]
    assert "pci_resize_resource" in (built.dist / failed["log"]).read_text()
    assert failed["installer"] is None
    assert failed["evidence"] == []
    assert not [step for step in built.steps if step.startswith("image")]


def test_rot_in_the_cache_is_mended(quickstart, shared_cache, tmp_path):
    """Damage that keeps a blob's size, times and inode is found when the blob is used."""
    cache = Cache(tmp_path / "cache")
    cache.folder.mkdir()
    subprocess.run(
        ["cp", "-rs", shared_cache / "blobs", shared_cache / "steps", cache.folder], check=True
    )
    sha256 = quickstart.manifest["installers"][0]["digest"].removeprefix("sha256:")
    cache.blob_path(sha256).unlink()
    cache.blob_path(sha256).write_text("rot")
    cache.stamp(cache.blob_path(sha256), sha256)

    built = build(tmp_path, cache.folder, quickstart.inputs())
    assert built.code == 0, built.output
    assert built.digests == quickstart.digests, built.output
    assert [step.split()[0] for step in built.steps] == ["installer"]

import ctypes
import json
import re
import subprocess
import sys
import sysconfig
import tomllib
from array import array
from pathlib import Path
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.node.smoke import cuda_probe, protobuf, report, system
from tests.support.files import REPOSITORY

PTXAS = Path(sysconfig.get_path("purelib"), "nvidia/cuda_nvcc/bin/ptxas")


@pytest.mark.parametrize("pick", [min, max], ids=["oldest", "newest"])
def test_the_ptx_assembles(tmp_path, pick):
    accepted = re.findall(r"'sm_(\d+)'", subprocess.check_output([PTXAS, "--help"], text=True))
    (tmp_path / "in.ptx").write_text(cuda_probe.PTX)
    command = [PTXAS, f"--gpu-name=sm_{pick(map(int, accepted))}", "in.ptx", "-o", "out"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert b"scale" in (tmp_path / "out").read_bytes()


def test_the_probe_runs_alone(tmp_path):
    (tmp_path / "probe.py").write_text(Path(cuda_probe.__file__).read_text())
    done = subprocess.run(
        [sys.executable, "-I", "-S", "probe.py"], cwd=tmp_path, capture_output=True
    )
    assert list(json.loads(done.stdout)) == ["error" if done.returncode else "devices"]
    assert done.stderr == b""


@pytest.mark.parametrize("error", [0, 1])
def test_the_probe_notices_one_wrong_number(monkeypatch, error):
    def cuda(function, *arguments):
        if function == "cuDeviceGetCount":
            ctypes.cast(arguments[0], ctypes.POINTER(ctypes.c_int))[0] = 1

    def compute(cuda, device, numbers):
        answer = array("I", ((3 * number + index) % 2**32 for index, number in enumerate(numbers)))
        answer[-1] ^= error
        return answer

    monkeypatch.setattr(cuda_probe, "COUNT", 512)
    monkeypatch.setattr(cuda_probe, "compute", compute)
    if error:
        with pytest.raises(cuda_probe.CudaError, match="wrong numbers"):
            cuda_probe.probe(cuda)
    else:
        assert cuda_probe.probe(cuda) == [{"name": "", "values": 512}]


@given(
    st.dictionaries(
        st.integers(1, 5000), st.lists(st.integers(0, 2**64 - 1) | st.binary(), min_size=1)
    )
)
def test_protobuf_fields_read_back(fields):
    message = b"".join(protobuf.field(n, value) for n, values in fields.items() for value in values)
    assert protobuf.parse(message) == fields


def test_the_containerd_configuration_is_written_back_whole():
    path = REPOSITORY / "images/features/nvidia/file.include/etc/containerd/config.toml"
    config = tomllib.loads(path.read_text())
    assert tomllib.loads(f"all = {system._toml(config)}")["all"] == config


def test_a_long_wait_keeps_the_console_alive_and_ends_at_its_limit(monkeypatch, capsys):
    clock = iter(range(0, 10_000, 30))
    monkeypatch.setattr(report, "time", Mock(monotonic=lambda: next(clock)))
    with pytest.raises(report.CheckError, match="too late"):
        report.wait_for(lambda: None, "too late", seconds=1200)
    assert capsys.readouterr().out.count("still waiting") == 19


@pytest.mark.parametrize(
    ("file_version", "release", "section", "key"),
    [
        (2, (1, 7), "io.containerd.grpc.v1.cri", "bin_dir"),
        (2, (2, 3), "io.containerd.grpc.v1.cri", "bin_dir"),
        (3, (2, 1), "io.containerd.cri.v1.runtime", "bin_dir"),
        (3, (2, 3), "io.containerd.cri.v1.runtime", "bin_dirs"),
    ],
)
def test_gardeners_keys_follow_the_file_and_the_release(file_version, release, section, key):
    paths = [setting[:-1] for setting in system.gardener_settings(file_version, release)]
    assert ("plugins", section, "cni", key) in paths

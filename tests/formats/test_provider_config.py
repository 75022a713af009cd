from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.errors import InputError
from pipeline.formats.extension.provider_config import (
    GpuConfig,
    PoolConfig,
    parse_gpu_config,
    parse_node_config,
)
from tests.support.shoots import gpu_config, node_config

AMD = {"apiVersion": "amd.com/v1alpha1", "kind": "DeviceConfig", "metadata": {"name": "amd"}}
GSP_OFF = {"nvidia": "NVreg_EnableGpuFirmware=0"}


def pool(**settings):
    return gpu_config({"name": "a"}, {"name": "b", **settings})


def nested(depth):
    return [nested(depth - 1)] if depth else []


def test_as_people_type_it():
    clean = {"driver": "550", "cuda": "12.2", "timeSlices": 4, "modules": "open"}
    clean["moduleParameters"] = {"nvidia-uvm": ["uvm_disable_hmm=1"]}
    typed = {"Driver": 550, "CUDA": 12.2, "time_slices": "4", "modules": "Open", "gpu": None}
    typed["module-parameters"] = {"NVIDIA_uvm": "uvm_disable_hmm=1"}
    assert parse_gpu_config(gpu_config(None, {"name": "A", **typed}, Channel="Preview")) == (
        parse_gpu_config(gpu_config({"name": "a", **clean}, channel="preview"))
    )
    assert parse_gpu_config(None) == parse_gpu_config({}) == parse_gpu_config(gpu_config())


@pytest.mark.parametrize(
    ("data", "start", "words"),
    [
        (gpu_config(apiVersion="v1"), ".apiVersion", "gpubake.extensions.gardener.cloud/v1alpha1"),
        ({"pools": []}, ".apiVersion", "is missing"),
        (gpu_config(chanel="preview"), ".chanel", "Did you mean 'channel'?"),
        (pool(driver=550.9), ".pools[1].driver", "put it in quotes"),
        (pool(driver=None), ".pools[1].driver", "is empty"),
        (pool(driver=True), ".pools[1].driver", "single value"),
        (pool(timeSlices=0), ".pools[1].timeSlices", "1 or more"),
        (pool(timeSlices=2, time_slices=4), ".pools[1]", "given twice"),
        (pool(name="a"), ".pools[1].name", "two entries"),
        (pool(moduleParameters={"nouveau": []}), ".pools[1].moduleParameters", "nvidia-uvm"),
        (pool(moduleParameters={"nvidia": "a=1\nb"}), ".pools[1].moduleParameters", "Name=value"),
        (pool(moduleParameters=GSP_OFF), ".pools[1]", "modules: proprietary"),
        (gpu_config(objects=[AMD]), ".objects[0]", "must be kube-system"),
        (gpu_config(objects=[AMD | {"apiVersion": "v1"}]), ".objects[0]", "not of amd.com"),
        (gpu_config(objects=nested(30)), ":", "limit of 20 levels"),
        (gpu_config(channel="x" * 200_000), ":", "limit of 128 KiB"),
    ],
)
def test_a_fault_names_its_field(data, start, words):
    with pytest.raises(InputError) as refused:
        parse_gpu_config(data)
    assert str(refused.value).startswith(f"providerConfig{start}")
    assert words in str(refused.value)


def test_a_driver_in_an_images_settings_needs_nodes_that_pick():
    with pytest.raises(InputError, match=r"^machine\.image\.providerConfig: .*pickDriver"):
        parse_node_config(node_config(driver=550))


_SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
_JSON = st.recursive(
    _SCALARS,
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=8), inner),
    max_leaves=4,
)


@given(
    st.dictionaries(st.sampled_from(list(GpuConfig.model_fields)[2:]), _JSON, max_size=1),
    st.dictionaries(st.sampled_from(list(PoolConfig.model_fields)), _JSON, max_size=2),
)
def test_any_json_is_taken_or_refused_with_a_message(top, entry):
    with suppress(InputError):
        assert isinstance(parse_gpu_config(gpu_config({"name": "a"} | entry) | top), GpuConfig)

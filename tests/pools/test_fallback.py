"""Pools whose nodes compile their driver, and what that must never get round."""

import pytest
import yaml

from pipeline.errors import InputError
from pipeline.formats.extension.provider_config import parse_gpu_config
from pipeline.formats.naming import FALLBACK_ONLY
from pipeline.pools.cluster import UnservedError
from tests.support.clusters import CURRENT, MIDDLE, T4_POOL, Output, manifest_of, source_of
from tests.support.files import write
from tests.support.fleets import GATE, NEW, OLD, Release, on_t4, withdrawn
from tests.support.other_vendors import V520_POOL, published_for

IF_NEEDED = T4_POOL | {"fallback": "if-needed"}
ALWAYS = T4_POOL | {"fallback": "always"}
SHARED = {"cache": "s3://acme/modules", "region": "eu-west-1", "secret": "gpubake-fallback"}
DEBIAN = {"os_tag": "debian13"}


def stock(*runs, **pair):
    """Stock Debian 13.2.0 has a pair with NEW, which also has a fallback installer."""
    return Release().stock("13.2.0", NEW, *runs, **DEBIAN, **pair).fallback(NEW)


def output(release, *pools, consumers="gpu-operator", **settings):
    return Output(consumers, *pools, source=source_of(manifest_of(release)), **settings)


def refusal(release, pool, **settings):
    with pytest.raises(UnservedError) as refused:
        output(release, pool, **settings)
    return "\n".join(refused.value.lines())


def test_a_pair_goes_first_and_an_unlisted_os_version_needs_the_opt_in():
    assert output(stock(), IF_NEEDED).one("drivers.yaml")["spec"]["usePrecompiled"]
    assert "Add 13.9.0 to the matrix" in refusal(stock(), T4_POOL | {"os": "13.9.0"})

    made = output(stock(), IF_NEEDED | {"os": ["13.2.0", "13.9.0"]}, fallback=SHARED)
    driver = made.one("drivers.yaml")
    assert driver["metadata"]["name"] == "gpubake-fallback-infer"
    spec = driver["spec"]
    assert (spec["usePrecompiled"], spec["version"]) == (False, NEW)
    assert spec["secretEnv"] == "gpubake-fallback"
    assert {each["name"]: each["value"] for each in spec["env"]} == {
        "GPUBAKE_FALLBACK_CACHE": "s3://acme/modules",
        "AWS_REGION": "eu-west-1",
    }
    assert made.nodes["infer"]["installer"] == f"{NEW}-debian13"
    assert f"nvidia-driver:{NEW}-debian13" in made.files["images.txt"]
    assert "No test has run those modules" in made.warnings


@pytest.mark.parametrize("consumers", ["gpu-operator terraform", "gpu-operator gardener"])
def test_other_consumers_take_an_unlisted_os_version(consumers):
    release = Release().stock("1877.23", CURRENT).fallback(CURRENT, "gardenlinux0")
    made = output(release, IF_NEEDED | {"os": "1877.24"}, consumers=consumers, kubernetes="1.34")
    assert made.nodes["infer"]["kernel"] is None
    assert made.all("drivers.yaml")[-1]["spec"]["usePrecompiled"] is False


def test_each_kind_and_architecture_has_an_object_that_selects_only_its_nodes():
    release = stock().on("arm64").stock("13.2.0", NEW, **DEBIAN).fallback(NEW)
    arm = ALWAYS | {"name": "arm", "machine": "g5g.xlarge"}
    made = output(release, ALWAYS, arm, T4_POOL | {"name": "plain"}, gpu_operator=None)
    specs = [each["spec"] for each in made.all("drivers.yaml")]
    assert {spec["nodeSelector"]["gpubake/driver"]: spec["version"] for spec in specs} == {
        NEW: NEW,
        f"{NEW}_fallback": NEW,
        f"{NEW}_fallback-arm64": f"{NEW}-arm64",
    }


def test_an_image_with_open_modules_alone_compiles_the_proprietary_ones_for_a_v100():
    release = Release().built("13.2.0", NEW).fallback(NEW)
    release.installer("13.2.0", NEW, module_types=["open"])
    old_gpus = IF_NEEDED | {"name": "volta", "machine": "p3dn.24xlarge"}
    nodes = output(release, IF_NEEDED, old_gpus, consumers="gpu-operator gardener").nodes
    assert "fallback" not in nodes["infer"]
    assert (nodes["volta"]["fallback"], nodes["volta"]["module_type"]) == (True, "proprietary")


KNOWN_BAD = {"name": "own", "driver": NEW, "problem": "it hangs", "source": "our ticket"}
OF_DRIVER = {"withdrawal": withdrawn("Xid 79")["withdrawal"] | {"covers": ["driver"]}}


@pytest.mark.parametrize("pool", [ALWAYS, IF_NEEDED | {"os": "13.9.0"}, ALWAYS | {"os": "13.1.0"}])
@pytest.mark.parametrize(
    ("release", "more", "cause"),
    [
        (stock(**withdrawn("bad on this kernel")), {}, "is withdrawn: bad on this kernel"),
        (Release().stock("13.2.0", OLD, **DEBIAN).fallback(NEW, **OF_DRIVER), {}, "Xid 79"),
        (stock(on_t4(result="failed", reason="Xid 119")), {}, "Xid 119"),
        (stock(channel="preview"), {}, "only in the preview channel"),
        (stock().gap("13.3.0", NEW, "failed", "no follow_pfn", "cloud"), {}, "no follow_pfn"),
        (stock().gap("13.3.0", NEW, "excluded", "too old", "cloud"), {}, "too old"),
        (stock(), {"machine": "p2.xlarge"}, "does not support Tesla K80"),
    ],
)
def test_what_it_never_gets_round(pool, release, more, cause):
    assert cause in refusal(release, pool | more)


def test_nor_does_it_get_round_a_known_bad_driver():
    assert "it hangs" in refusal(stock(), ALWAYS, extra_bad_drivers=[KNOWN_BAD])


def test_nor_a_withdrawn_image():
    gone = withdrawn("a CVE")
    gone["withdrawal"]["covers"] = ["os"]
    release = Release().built("13.2.0", MIDDLE, **gone).fallback(NEW)
    assert f"{NEW} as a fallback fits, and is withdrawn: a CVE" in refusal(release, IF_NEEDED)


def test_a_manifest_without_one_says_how_to_build_it():
    assert "set `fallback: true` on a driver" in refusal(Release().built("13.2.0", NEW), ALWAYS)


@pytest.mark.parametrize(
    ("pool", "settings", "message"),
    [
        (T4_POOL, SHARED, "no pool uses these settings"),
        (ALWAYS, {"cache": "/mnt/modules"}, "with a key from a Secret"),
        (ALWAYS, {"cache": "s3://acme", "secret": "a"}, "needs its `region`"),
        (ALWAYS, {"cache": "modules"}, "is not s3://BUCKET/PREFIX"),
        (ALWAYS, {"mirrors": {"debian": "https://me:pw@mirror.example"}}, "password"),
        (ALWAYS, {"os_family": "debian12"}, "no fallback installer for debian12"),
        (ALWAYS | {"os": "14.0"}, {}, "may be of debian13 or gardenlinux0"),
    ],
)
def test_settings_that_cannot_work_are_refused(pool, settings, message):
    with pytest.raises(InputError, match=message):
        output(stock().fallback(NEW, "gardenlinux0"), pool, fallback=settings)


def test_a_self_picking_node_gets_the_secrets_in_a_file_of_its_own(tmp_path):
    write(tmp_path, {"secret/GPUBAKE_FALLBACK_KEY": b"\xef\xbb\xbf-----BEGIN\r\nkey\r\n"})
    release = Release().built("13.2.0", MIDDLE, flavor="aws-autodriver").fallback(NEW)
    settings = {"cache": "/mnt/modules", "secret_folder": "secret"}
    pool = IF_NEEDED | {"driver": 550}
    made = output(release, pool, consumers="device-plugin", folder=tmp_path, fallback=settings)
    own, _ = yaml.safe_load(made.files["user-data-infer.cfg"])["write_files"]
    assert (own["path"], own["permissions"]) == ("/etc/gpubake/fallback.env", "0600")
    assert own["content"].splitlines() == [
        "GPUBAKE_FALLBACK_CACHE=/mnt/modules",
        r"GPUBAKE_FALLBACK_KEY=-----BEGIN\nkey",
    ]


def test_the_extension_takes_what_pools_writes_for_it():
    release = Release().stock("1877.23", NEW).fallback(NEW, "gardenlinux0")
    how = {"consumers": "gardener", "gardener": {"extension": "gpubake"}, "gpu_operator": None}
    made = output(release, ALWAYS | {"os": "1877.24"}, fallback=SHARED, **how)
    shoot = next(made.one(name) for name, text in made.files.items() if "GPUConfig" in text)
    config = parse_gpu_config(shoot["spec"]["extensions"][0]["providerConfig"])
    assert (config.pool("infer").fallback, config.fallback.secret) == ("always", "gpubake-fallback")


@pytest.mark.parametrize(
    ("files", "missing"),
    [
        (["GPUBAKE_FALLBACK_KEY", "AWS_ACCESS_KEY_ID"], "lacks AWS_SECRET_ACCESS_KEY,"),
        (["GPUBAKE_FALLBACK_KEY.pem", "AWS_ACCESS_KEY_ID"], "lacks GPUBAKE_FALLBACK_KEY and"),
        (
            ["GPUBAKE_MODULE_KEY", "GPUBAKE_MODULE_CERTIFICATE.crt"],
            "and GPUBAKE_MODULE_CERTIFICATE",
        ),
    ],
)
def test_secrets_with_which_no_node_could_compile_are_refused(tmp_path, files, missing):
    write(tmp_path, {f"secret/{name}": "text" for name in files})
    release = Release().built("13.2.0", MIDDLE, flavor="aws-autodriver").fallback(NEW)
    settings = {"cache": "s3://acme", "region": "eu-west-1", "secret_folder": "secret"}
    with pytest.raises(InputError, match=missing):
        output(release, IF_NEEDED, consumers="device-plugin", folder=tmp_path, fallback=settings)


def test_its_settings_may_stand_beside_another_vendors_pools():
    nvidia = manifest_of(Release().built("13.2.0", NEW).fallback(NEW))
    how = {"source": source_of(nvidia, other_manifests=(published_for("amd"),)), "fallback": SHARED}
    assert Output("gpu-operator amd-gpu-operator", V520_POOL, ALWAYS, **how).nodes["infer"][
        "fallback"
    ]
    with pytest.raises(InputError, match="no pool uses these settings"):
        Output("gpu-operator amd-gpu-operator", V520_POOL, T4_POOL, **how)


@pytest.mark.parametrize("typed", [True, "yes", "On", "If needed", "if_needed"])
def test_the_opt_in_as_people_type_it(typed):
    assert output(stock(), T4_POOL | {"os": "13.9.0", "fallback": typed}).nodes["infer"]["fallback"]


def test_a_driver_that_is_only_a_fallback_is_not_said_to_need_mending():
    release = Release().gap("13.2.0", NEW, "excluded", FALLBACK_ONLY, "cloud").fallback(NEW)
    assert "give a pool `fallback: if-needed`" in refusal(release, T4_POOL)


@pytest.mark.parametrize(
    ("archives", "name", "hint"),
    [
        (["debian", "debian-security"], "Debain", "Did you mean 'debian'?"),
        (["debian", "debian-security"], "gardenlinux", "Choose from: debian, debian-security."),
        (["debian", "debian-security"], "debian.security", None),
        (["acme"], "acme", None),
        ([], "debian-securty", "Did you mean 'debian-security'?"),
        ([], "debian", None),
    ],
)
def test_a_mirror_that_nodes_would_ignore_is_a_warning(archives, name, hint):
    release = Release().stock("13.2.0", NEW, **DEBIAN).fallback(NEW, archives=archives)
    warnings = output(release, ALWAYS, fallback={"mirrors": {name: "https://m.example"}}).warnings
    assert f"ignore that mirror. {hint}" in warnings if hint else "mirror" not in warnings


def test_so_is_such_a_mirror_among_the_secrets(tmp_path):
    names = ("GPUBAKE_MIRROR_DEBAIN", "GPUBAKE_MIRROR_DEBIAN_SECURITY")
    write(tmp_path, {f"secret/{name}": "https://me:pw@m.example" for name in names})
    release = Release().built("13.2.0", MIDDLE, flavor="aws-autodriver").fallback(NEW)
    how = {"consumers": "device-plugin", "folder": tmp_path}
    warnings = output(release, IF_NEEDED, fallback={"secret_folder": "secret"}, **how).warnings
    assert "names a mirror of 'debain'" in warnings
    assert warnings.count("ignore that mirror") == 1


def test_a_pool_that_may_compile_is_told_that_the_gate_does_not_vouch_for_that():
    gated = Release(gate=GATE).stock("13.2.0", NEW, **DEBIAN).fallback(NEW)
    assert "no scan has seen" in output(gated, ALWAYS).warnings
    assert "no scan has seen" in output(gated, IF_NEEDED).warnings
    assert "no scan has seen" not in output(gated, T4_POOL).warnings
    assert "no scan has seen" not in output(stock(), ALWAYS).warnings

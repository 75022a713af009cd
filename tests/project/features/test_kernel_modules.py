"""The key `kernel_modules` of info.yaml, and the steps that it leads to."""

import pytest

from pipeline.build.graph import Graph
from pipeline.errors import InputError
from pipeline.project.plan import make_plan
from pipeline.steps.scheduler import with_needs
from tests.support.feature_inputs import write_feature
from tests.support.files import MATRIX, project_of, stand_in_lock
from tests.support.releases import new_certificate

SOURCE = {"version": "2.6", "url": "https://example.com/v$version.tar.gz", "sha256": "ab" * 32}
OWN = {"name": "hello", "files": "src"}
FILES = {"src/Kbuild": "obj-m := hello.o\n", "src/hello.c": ""}


def load(here, flavor="aws-acme", more=""):
    return project_of(here, f"{MATRIX}flavors: [{flavor}]\n{more}")


def steps_of(project):
    lock = stand_in_lock(project)
    plan = make_plan(project, lock)
    return with_needs(Graph(project, lock, plan).goals(plan))


def compiles_of(project):
    return {step.identity for step in steps_of(project) if step.kind == "kernel-module"}


def test_an_entry_as_people_type_it(here):
    text = f"""\ufefftype: element
Kernel_Modules:
  -
  - Name: gdr_drv.ko
    download: {{Version: 2.10, url: "{SOURCE["url"]}", sha256: {SOURCE["sha256"]}, strip: 1}}
    folder: ./src/gdrdrv/
    make: HAVE_PROC_OPS=y
    needs_driver: yes
    files:
""".replace("\n", "\r\n")
    write_feature(here, files={"info.yaml": text.encode()})
    (acme,) = [each for each in load(here).flavors["aws-acme"] if each.name == "acme"]
    (build,) = acme.inputs.kernel_modules
    assert (build.module_names, build.folder) == (("gdr_drv",), "src/gdrdrv")
    assert (build.make, build.needs_driver) == (("HAVE_PROC_OPS=y",), True)
    assert [(each.name, each.version) for each in acme.inputs.downloads] == [("gdr-drv", "2.10")]
    # The source is pinned, and stays out of the image.
    assert acme.inputs.files == []


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"name": "a"}, "a needs a source"),
        ({"name": "a; rm", "files": "src"}, "is not a kernel module's name"),
        ({"name": "a", "kernel_source": "../etc"}, "is not a relative path"),
        ({"name": "a", "kernel_source": "fs", "download": SOURCE}, "has both"),
        ({"name": "a", "files": "src", "folder": "b"}, "`folder` is a folder of a `download`"),
        ({"name": "a", "files": "absent"}, "features/acme/absent is not a folder"),
        (OWN | {"make": ["--eval=x"]}, "is not a variable for make"),
        ({"name": "a", "download": SOURCE | {"to": "/opt"}}, "remove `to`"),
        ({"name": "a", "download": SOURCE | {"format": "file"}}, "is no archive"),
        ({"name": "runc", "download": SOURCE}, "the name runc is taken"),
        (OWN | {"modules": ["efa"]}, "the kernel module efa is built twice"),
    ],
)
def test_a_fault_is_named(here, entry, message):
    write_feature(here, files=FILES, kernel_modules=[entry])
    with pytest.raises(InputError) as error:
        load(here, "aws-acme-efa")
    assert message in str(error.value)


def test_a_module_is_compiled_once_for_each_kernel_and_again_only_for_its_own_files(here):
    write_feature(here, files=FILES, kernel_modules=[OWN])
    project = load(here, "aws-acme, kvm-acme")
    assert project.notes == ()
    before = compiles_of(project)
    assert len(before) == len(project.matrix.os)

    write_feature(here, files={"file.include/etc/motd": "hello"}, kernel_modules=[OWN])
    assert compiles_of(load(here)) == before
    write_feature(here, kernel_modules=[OWN | {"make": ["DEBUG=y"]}])
    assert compiles_of(load(here)).isdisjoint(before)
    write_feature(here, files={"src/hello.c": "int a;"}, kernel_modules=[OWN])
    assert compiles_of(load(here)).isdisjoint(before)


def test_secure_boot_signs_the_modules_and_compiles_none_again(here):
    plain = load(here, "aws-efa")
    new_certificate(here / "keys")
    signed = load(here, "aws-efa", "secure_boot: {certificate: keys/secure-boot.crt}\n")
    assert compiles_of(signed) == compiles_of(plain)
    placed = [step for step in steps_of(signed) if step.kind == "place-module"]
    assert {step.needs["modules"].kind for step in placed} == {"sign"}

"""A step's key covers the code and the constants that reach its output, and no comment."""

import ast
import inspect
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest

from pipeline.build.checks.steps import check_step
from pipeline.build.fallback.contents import FallbackSpec
from pipeline.build.graph import Graph
from pipeline.build.installer import InstallerSpec
from pipeline.build.published import PublishedArtifacts
from pipeline.build.secure_boot.steps import SigningSteps
from pipeline.errors import BuildError
from pipeline.extension.gpus.operator_bundle import OperatorBundle
from pipeline.extension.packaging.image import image_step as extension_step
from pipeline.formats import manifest
from pipeline.formats.architecture import Architecture
from pipeline.formats.digests import Blob, sha256_of_bytes
from pipeline.formats.lock import RUNFILE, Pin
from pipeline.host import architectures, shipped
from pipeline.host.files import sha256_of_file
from pipeline.host.interrupt import check
from pipeline.host.process import CommandError
from pipeline.host.sandbox import Sandbox
from pipeline.host.user_files import read_bytes
from pipeline.node.driver.errors import DriverError
from pipeline.node.gpus import Gpu
from pipeline.project.features.model import Feature
from pipeline.project.features.partitions import parse_fstab
from pipeline.project.load import load_project
from pipeline.project.plan import make_plan
from pipeline.signing.boot_certificate import Certificate
from pipeline.signing.private_keys import load_private_key
from pipeline.steps.code_hash import hash_of_source
from pipeline.steps.emulator import emulator_step
from pipeline.steps.scheduler import with_needs
from pipeline.steps.step import Step, recipe_files, recipe_script
from pipeline.vendors.nvidia.patches import Patch
from pipeline.vendors.nvidia.steps.driver_files import source_step, userspace_layer_step
from pipeline.vendors.nvidia.steps.graphics import graphics_layer_step
from pipeline.vendors.nvidia.steps.toolkit import toolkit_step
from pipeline.vendors.nvidia.toolkit import mode_problem
from tests.support.feature_inputs import write_feature
from tests.support.files import MATRIX, REPOSITORY, project_of, stand_in_lock
from tests.support.reach import modules_used_by
from tests.support.releases import new_certificate

# Each of these stands for its module, which a step may use without having it in its key.
ALLOWED = {
    Step: "`STEP_FORMAT` stands for it and for the sandbox, and its constants are in each key",
    Sandbox: "`STEP_FORMAT` stands for it",
    CommandError: "runs a program, and `SYSTEM_PATH` is in each key",
    BuildError: "a step that fails has no output",
    Blob: "SHA-256 does not change",
    sha256_of_file: "reads and copies files as they are",
    read_bytes: "reads a file as it is",
    check: "only stops a step",
    Pin: "data, and the hash of each pin is in the key",
    Architecture: "data, and what a step reads of it is among its inputs or variables",
    Gpu: "names the module types. The one step that reads the list of GPUs has it in its key",
}
ALLOWED_BY_KIND = {
    "packages": {Feature: "data, and a feature's files are among the inputs"},
    "image": {Feature: "data, and a feature's files are among the inputs"},
    "kernel-module": {Feature: "data, and the files that it reads are among the inputs"},
    "preload": {manifest: "only the pattern of a digest"},
    "toolkit": {mode_problem: "`GO_MODULE` and `PROGRAMS` are among the inputs"},
    "conftest": {Patch: "data, and each patch's hash is among the inputs"},
    "modules": {Patch: "data, and each patch's hash is among the inputs"},
    "sign": {
        Certificate: "data, and its hash is the input",
        load_private_key: "the key must be the certificate's",
    },
    "inspect-installer": {InstallerSpec: "only the name of a layer's file"},
    "fallback": {
        FallbackSpec: "data, and all that is read of it is among the inputs",
        InstallerSpec: "only the name of a layer's file",
    },
    "check-fallback": {
        FallbackSpec: "data, and all that is read of it is among the inputs",
        InstallerSpec: "only the name of a layer's file",
        check_step: "only the name of the inventory's file",
    },
    "check": {
        InstallerSpec: "data, and what is read of it is among the inputs",
        manifest: "a format, which never changes",
    },
}

SOURCE = '''\
"""Of the module."""
SIZE = 1
def run(job, *, more=None):
    """Of the function."""
    job.write("disk", f"{SIZE:03} MiB" " of " f"{job!r:>{SIZE}}{more=}", **{})
'''


def steps_of(project, lock):
    plan = make_plan(project, lock)
    return with_needs(Graph(project, lock, plan).goals(plan))


@pytest.fixture
def all_steps(here):
    """Makes every step that builds or checks something, in each of its variants."""
    download = {"name": "a", "version": "1", "url": "https://example.com/a", "to": "/opt/a"}
    sha256 = "0" * 64
    write_feature(
        here,
        downloads=[download | {"sha256": sha256}],
        preload=f"a@sha256:{sha256}",
        kernel_modules=[{"name": "a", "kernel_source": "drivers/a"}],
    )
    matrix = MATRIX.replace("550,", "550, fallback: true,")
    project = project_of(here, matrix + "containerd: 2.3\nflavors: [aws-gardener-acme]\n")
    lock = stand_in_lock(project)

    for_amd = load_project(shipped.MATRICES / "amd.yaml")
    certificate = new_certificate(here / "keys")

    def make():
        steps = steps_of(project, lock)
        tools = lock.tools["amd64"].packages
        driver = next(iter(lock.drivers.values()))
        runfile = driver.documentation.model_copy(update={"name": RUNFILE})
        from_runfile = driver.model_copy(
            update={"documentation": runfile, "modules": {"open": runfile}}
        )
        toolkit = next(iter(lock.toolkits.values())).model_copy(update={"packages": tools})
        signer = SigningSteps(certificate, None)
        with_extension = SimpleNamespace(
            tools=dict.fromkeys(("amd64", "extension/amd64"), lock.tools["amd64"])
        )
        return [
            *steps,
            *steps_of(for_amd, stand_in_lock(for_amd)),
            source_step(from_runfile, "open", tools),
            userspace_layer_step(from_runfile, tools),
            graphics_layer_step(driver, steps[0], tools),
            toolkit_step("1.20.2", "debian-13", toolkit, tools),
            signer.disk_step(steps[0], architectures.architecture_of("amd64"), tools),
            signer.modules_step(steps[0]),
            emulator_step("amd64", tools, tools),
            extension_step(with_extension, OperatorBundle(version="1", policy={}, objects=())),
        ]

    return make


def test_each_module_that_a_step_uses_is_in_its_key_or_allowed(all_steps):
    missing = {}
    for step in all_steps():
        exceptions = [*ALLOWED, *ALLOWED_BY_KIND.get(step.kind, ())]
        in_key = {code.__module__ for code in (step.run, *step.uses)}
        allowed = {inspect.getmodule(thing).__name__ for thing in exceptions} - in_key
        if outside := modules_used_by(step.run, stop_at=allowed) - in_key - allowed:
            missing[step.name] = sorted(outside)
    assert not missing, f"name something of each module in the step's `uses`: {missing}"


def test_a_module_that_is_left_out_of_a_key_is_found(all_steps):
    image = next(step for step in all_steps() if step.kind == "image")
    assert parse_fstab.__module__ in modules_used_by(image.run, stop_at={Step.__module__})


def test_the_steps_here_are_all_that_there_are(all_steps):
    """But for those that fetch a published artifact, whose hash is their input."""
    codes = [step.run.__code__ for step in all_steps()]
    made = {(Path(code.co_filename), code.co_firstlineno) for code in codes}
    defined = set()
    for path in set((REPOSITORY / "pipeline").rglob("*.py")) - {
        Path(inspect.getfile(PublishedArtifacts))
    }:
        for node in ast.walk(ast.parse(path.read_bytes())):
            takes_job = (
                isinstance(node, ast.FunctionDef) and ast.unparse(node.args) == "job: StepRun"
            )
            # A step's function is nested in the one that makes the step.
            if takes_job and node.col_offset > 0:
                defined.add((path, node.lineno))
    assert made == defined


@pytest.mark.parametrize(("name", "value"), [("SOURCE_DATE_EPOCH", 1), ("SYSTEM_PATH", "/bin")])
def test_a_constant_that_every_recipe_gets_is_in_every_key(all_steps, monkeypatch, name, value):
    before = {step.identity for step in all_steps()}
    monkeypatch.setattr(inspect.getmodule(Step), name, value)
    assert before.isdisjoint(step.identity for step in all_steps())


@pytest.mark.parametrize(
    ("field", "kinds"),
    [
        ("elf_machine", {"inspect-image", "inspect-installer", "check-fallback"}),
        (
            "library_dir",
            {
                "base-layer",
                "userspace-layer",
                "graphics-layer",
                "toolkit",
                "inspect-image",
                "inspect-installer",
                "check-fallback",
            },
        ),
        ("loader", {"base-layer"}),
        ("efi_program", {"image", "sign", "inspect-image"}),
        ("stray_elf_machines", {"inspect-image", "inspect-installer", "check-fallback"}),
        ("efi_arch", {"sign"}),
        ("cmdline_fragment", {"image"}),
        ("grub_efi_modules", {"image"}),
        ("grub_efi_target", {"image"}),
        ("grub_bios_target", {"image"}),
        ("root_type", {"image"}),
        ("usr_type", {"image"}),
        ("usr_verity_type", {"image"}),
        ("qemu", set()),
    ],
)
def test_an_architectures_fact_is_in_the_keys_of_the_steps_that_read_it(
    all_steps, monkeypatch, field, kinds
):
    def own_keys():
        return {(step.kind, replace(step, needs={}).identity) for step in all_steps()}

    before = own_keys()
    changed = architectures.architecture_of("amd64").model_copy(update={field: "other"})
    monkeypatch.setattr(architectures, "all_architectures", lambda: {"amd64": changed})
    assert {kind for kind, _ in own_keys() - before} == kinds


def test_a_step_sets_each_variable_of_the_table_that_its_recipes_read(all_steps):
    known = {field.upper() for field in Architecture.model_fields}
    for step in all_steps():
        scripts = [text for name in step.recipes for text in recipe_files(name).values()]
        read = set(re.findall(r"\$\{?(\w+)", b"".join(scripts).decode()))
        assert read & known <= step.variables.keys(), step.name


def test_a_recipe_sees_its_variables_and_the_programs_that_it_starts_do_not(tmp_path):
    (tmp_path / "prelude.sh").write_text("")
    (tmp_path / "own.sh").write_text('echo "$LOADER"; printenv LOADER || echo unset')
    script = recipe_script({"LOADER": "a 'b' $c"}).replace("/recipes", str(tmp_path))
    output = subprocess.check_output(["bash", "-c", script, "own.sh"], text=True)
    assert output.splitlines() == ["a 'b' $c", "unset"]


@pytest.mark.parametrize(("name", "value"), [("GO_MODULE", "a/fork"), ("PROGRAMS", ("one",))])
def test_the_toolkits_constants_are_in_its_key(all_steps, monkeypatch, name, value):
    def toolkits():
        return {step.identity for step in all_steps() if step.kind == "toolkit"}

    before = toolkits()
    monkeypatch.setattr(inspect.getmodule(toolkit_step), name, value)
    assert toolkits() != before


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("def run", "# Why.\ndef run", True),
        ("Of the module.", "Other words.", True),
        ('"""Of the module."""', "", True),
        ("Of the function.", "Other words.", True),
        ('"disk"', "(\n'disk'\n)", True),
        ("SIZE = 1", "SIZE = 2", False),
        ("SIZE = 1", "SIZE = '1'", False),
        ("SIZE = 1", "SIZE = True", False),
        ('"disk"', '"other"', False),
        ("{SIZE:03}", "{SIZE:04}", False),
        ("MiB", "GiB", False),
    ],
)
def test_only_a_change_of_code_changes_a_key(tmp_path, monkeypatch, old, new, is_same):
    def key_of(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        module = ModuleType(name)
        module.__file__ = str(tmp_path / f"{name}.py")
        exec(source, vars(module))
        monkeypatch.setitem(sys.modules, name, module)
        return Step("test", "test", module.run).key({})

    assert old in SOURCE
    before = key_of(f"{tmp_path.name}_before", SOURCE)
    after = key_of(f"{tmp_path.name}_after", SOURCE.replace(old, new))
    assert (before == after) == is_same


def test_every_python_gives_the_same_hash():
    """The value is what 3.11, 3.12, 3.13 and 3.14 give. Machines with each may share a cache."""
    assert (
        hash_of_source(SOURCE) == "f27137d8a73ef27aa350e8fd34605b3ede0dfc043b030ccedb89f6f12233a050"
    )


def test_source_that_an_installer_holds_counts_with_its_comments(all_steps):
    base_layer = next(step for step in all_steps() if step.kind == "base-layer")
    source = Path(inspect.getfile(DriverError)).read_bytes()
    assert sha256_of_bytes(source) in base_layer.inputs.values()

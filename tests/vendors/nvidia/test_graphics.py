"""`graphics: true` on a driver row."""

import pytest

from pipeline.build.graph import Graph
from pipeline.errors import InputError
from pipeline.project.lock_requests import stale_sections
from pipeline.project.plan import make_plan
from pipeline.steps.scheduler import with_needs
from pipeline.vendors.nvidia.runfile_layout import parse_listing
from pipeline.vendors.nvidia.steps.graphics import graphics_places
from tests.support.files import MATRIX, project_of, stand_in_lock
from tests.support.nvidia import manifest_of

WITH_GRAPHICS = MATRIX.replace("550, source: debian-13", "550, source: debian-13, graphics: true")
# In the form of the .manifest of 550.163.01.
ENTRIES = """\
nvidia_icd.json 0444 VULKAN_ICD_JSON icd.d/ MODULE:opengl
10_nvidia.json 0444 GLVND_EGL_ICD_JSON MODULE:opengl
libGLX_nvidia.so.$V 0755 OPENGL_LIB NATIVE MODULE:opengl
libGLX_nvidia.so.0 0000 OPENGL_SYMLINK NATIVE libGLX_nvidia.so.$V MODULE:opengl
libnvidia-tls.so.$V 0755 TLS_LIB NATIVE / MODULE:opengl
./32/libnvidia-glcore.so.$V 0755 OPENGL_LIB COMPAT32 MODULE:opengl
libEGL_nvidia.so.0 0000 OPENGL_SYMLINK NATIVE ../../../etc/shadow MODULE:egl
libEGL.so.1.1.0 0755 EGL_CLIENT_LIB NATIVE MODULE:egl
libnvidia-egl-wayland.so.1.1.13 0755 OPENGL_LIB NATIVE MODULE:egl
10_nvidia_wayland.json 0444 EGL_EXTERNAL_PLATFORM_JSON MODULE:egl
"""


def test_a_runfile_gives_the_drivers_libraries_and_icd_files_and_no_loader():
    assert set(graphics_places(parse_listing(manifest_of("550.1", ENTRIES)), "lib")) == {
        "usr/share/vulkan/icd.d/nvidia_icd.json",
        "usr/share/glvnd/egl_vendor.d/10_nvidia.json",
        "lib/libGLX_nvidia.so.550.1",
        "lib/libGLX_nvidia.so.0",
        "lib/libnvidia-tls.so.550.1",
    }


def test_only_that_drivers_section_goes_stale(here):
    lock = stand_in_lock(project_of(here))
    assert "graphics" not in lock.render()
    (stale,) = stale_sections(project_of(here, WITH_GRAPHICS), lock)
    assert stale.startswith("drivers 550/r1/amd64: ")
    assert "graphics gained libegl-nvidia0" in stale


def test_it_adds_one_step_and_compiles_nothing_again(here):
    project = project_of(here)
    plain = stand_in_lock(project)
    section = plain.drivers["550/r1/amd64"]
    drivers = plain.drivers | {
        "550/r1/amd64": section.model_copy(update={"graphics": section.base})
    }

    def kinds_by_identity(lock):
        plan = make_plan(project, lock)
        steps = with_needs(Graph(project, lock, plan).goals(plan))
        return {step.identity: step.kind for step in steps}

    before = kinds_by_identity(plain)
    after = kinds_by_identity(plain.model_copy(update={"drivers": drivers}))
    new = {after[identity] for identity in after.keys() - before.keys()}
    assert new == {"graphics-layer", "installer", "inspect-installer", "check"}


def test_a_source_without_the_packages_is_refused(here):
    matrix = MATRIX + "  - {version: 470, source: debian-sid, graphics: true}\n"
    with pytest.raises(InputError, match="debian-sid names no graphics packages for driver 470"):
        project_of(here, matrix)

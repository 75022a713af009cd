"""Go's own client, run from a locked root with the user's Go settings."""

import os
import re
import ssl
from collections.abc import Mapping
from pathlib import Path

import platformdirs

from pipeline.archives.apt import AptIndex
from pipeline.errors import HostError, InputError
from pipeline.formats.lock import GO_ARCHIVE, Pin, Pins, parse_listed_pin
from pipeline.formats.versions import numbers_of
from pipeline.host import process
from pipeline.host.mirrors import without_credentials
from pipeline.host.sandbox import Sandbox
from pipeline.host.workspace import Workspace

_SETTINGS = ("GOPROXY", "GOSUMDB", "GONOSUMDB", "GOINSECURE")


def newest_go(index: AptIndex) -> str:
    """Return the name of the package with the newest Go."""
    names = [name for name in index.names("golang-1.") if re.fullmatch(r"golang-[\d.]+-go", name)]
    if not names:
        raise InputError("the base has no Go", "Add a suite that has Go to its `go_repositories`.")
    return max(names, key=lambda name: numbers_of(name.removeprefix("golang-")))


def go_sandbox(root: Path, write: Mapping[str, Path], *, network: bool) -> Sandbox:
    """Return a sandbox that runs the Go in `root` with the user's proxy settings."""
    go_root = next((root / "usr/lib").glob("go-*"), None)
    if not go_root:
        raise HostError(
            "the base's Go packages have no /usr/lib/go-*",
            "Name a suite with Debian's Go in its `go_repositories`.",
        )
    env = {
        "PATH": f"/{go_root.relative_to(root)}/bin:/usr/bin",
        "GOENV": "/go.env",
        "GOFLAGS": "-modcacherw",
        "GOPATH": "/work/go",
        "GOMODCACHE": "/work/go/pkg/mod",
        "GOCACHE": "/work/cache",
        "GOTOOLCHAIN": "local",
        **process.network_environment(),
        **{key: os.environ[key] for key in _SETTINGS if key in os.environ},
    }
    settings = Path(os.environ.get("GOENV") or platformdirs.user_config_path("go") / "env")
    read = {"/go.env": settings} if settings.is_file() else {}
    # Trust the host's certificate authorities, or those in SSL_CERT_FILE, as all downloads do.
    if certificates := ssl.get_default_verify_paths().cafile:
        read["/certificates.pem"] = Path(certificates)
        env["SSL_CERT_FILE"] = "/certificates.pem"
    return Sandbox(root, read=read, write=write, env=env, network=network)


def module_proxies(root: Path) -> list[str]:
    """Return the proxies that Go would ask: the user's, or else its own default."""
    setting = go_sandbox(root, {}, network=False).run(["go", "env", "GOPROXY"])
    return [url.rstrip("/") for url in re.findall(r"https?://[^,|\s]+", setting)]


def module_versions(workspace: Workspace, go_root: Path, module: str) -> list[str]:
    """Return the releases of a module. Go leaves out those that were retracted."""
    with workspace.folder() as work:
        go = go_sandbox(go_root, {"/work": work}, network=True)
        try:
            listing = go.run(["go", "list", "-m", "-versions", module])
        except process.CommandError as error:
            raise HostError(
                f"cannot list the versions of {module}: {without_credentials(error.message)}",
                "Check the network and GOPROXY.",
            ) from None
    return [word[1:] for word in listing.split() if re.fullmatch(r"v[0-9.]+", word)]


def pin_downloads(workspace: Workspace, work: Path) -> Pins:
    """Pin and cache all that Go has downloaded in a sandbox whose /work was `work`."""
    proxy = work / "go/pkg/mod/cache/download"
    files = sorted(path for path in proxy.glob("**/@v/*") if path.suffix in (".mod", ".zip"))
    return tuple(_pin(workspace, proxy, file) for file in files)


def _pin(workspace: Workspace, proxy: Path, file: Path) -> Pin:
    path = file.relative_to(proxy)
    blob = workspace.cache.add(file)
    # A proxy spells a capital letter as "!" and the small one.
    name = re.sub(r"!([a-z])", lambda match: match[1].upper(), str(path.parents[1]))
    return parse_listed_pin(
        name=name, version=path.stem, archive=GO_ARCHIVE, path=str(path), **blob.model_dump()
    )

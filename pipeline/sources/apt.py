"""Asks apt, with settings and state of its own, what to install. Indexes must be signed."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from urllib.parse import unquote

from debian.debian_support import Version

from pipeline.host import process
from pipeline.host.mirrors import variable_for, without_credentials
from pipeline.host.progress import activity
from pipeline.host.workspace import Workspace
from pipeline.model.catalog import Keys, Repository
from pipeline.model.digests import digest_of
from pipeline.model.errors import HostError, InputError, suggest
from pipeline.model.lock import Pin, Pins
from pipeline.sources.keyrings import fetch_keyring

# The image's initrd is ours, so the kernel package must not bring a generator.
_INSTALLED = """\
Package: gpubake-initrd
Status: install ok installed
Version: 1
Architecture: all
Provides: linux-initramfs-tool
"""
_URI_LINE = re.compile(r"^'(\S+)' ([^_\s]+)_([^_\s]+)_\S+ (\d+) ?(\S*)$", re.M)


class AptIndex:
    """One set of repositories, with nothing installed."""

    def __init__(self, folder: Path, mirrors: Mapping[str, str], description: str) -> None:
        self._env = {"APT_CONFIG": str(folder / "apt.conf"), **process.network_environment()}
        self._log = folder / "apt.log"
        self._mirrors = mirrors
        self._description = description

    def update(self) -> None:
        try:
            process.run(["apt-get", "update", "--error-on=any"], env=self._env, log=self._log)
        except process.CommandError as error:
            # apt gives the cause, such as an unknown key, in a warning before the error.
            causes = re.findall(r"^W: (.*)", self._log.read_text(errors="replace"), re.M)[:1]
            variables = " or ".join(map(variable_for, self._mirrors))
            raise HostError(
                without_credentials(
                    f"cannot get a signed index of {self._description}: "
                    + " ".join([*causes, error.message.removeprefix("E: ")])
                ),
                f"Check the network and the clock, or name another mirror in {variables}.",
            ) from None

    def names(self, prefix: str) -> list[str]:
        return process.run(["apt-cache", "pkgnames", "--", prefix], env=self._env).split()

    def versions(self, package: str) -> list[str]:
        return [version for name, version in self.offers([package]) if name == package]

    def offers(self, packages: Sequence[str]) -> list[tuple[str, str]]:
        """Each version of these packages, as a name and a version."""
        table = process.run(["apt-cache", "madison", "--", *packages], env=self._env)
        rows = ([cell.strip() for cell in row.split("|")] for row in table.splitlines())
        return list(dict.fromkeys((row[0], row[1]) for row in rows if len(row) > 1))

    def upstream_versions(self, package: str) -> dict[str, str]:
        """For each upstream version, the newest package of it."""
        ordered = sorted(self.versions(package), key=Version)
        return {str(Version(text).upstream_version): text for text in ordered}

    def closure(self, packages: Sequence[str]) -> Pins:
        """The packages and all that they depend on."""
        return self._pins(["install"], packages)

    def exactly(self, packages: Sequence[str]) -> Pins:
        return self._pins(["download"], packages)

    def _pins(self, command: list[str], packages: Sequence[str]) -> Pins:
        self._log.write_bytes(b"")
        argv = ["apt-get", *command, "--print-uris", "--yes", "--", *packages]
        try:
            process.run(argv, env=self._env, log=self._log)
        except process.CommandError as error:
            raise self._unresolvable(error.message.removeprefix("E: ")) from None
        lines = _URI_LINE.findall(self._log.read_text(errors="replace"))
        return tuple(sorted((self._pin(*line) for line in lines), key=lambda pin: pin.name))

    def _pin(self, uri: str, name: str, version: str, size: str, checksum: str) -> Pin:
        if not checksum.startswith("SHA256:"):
            raise HostError(f"the index of {self._description} has no SHA-256 for {name}")
        uri = unquote(without_credentials(uri))
        bases = {unquote(without_credentials(url)) + "/": a for a, url in self._mirrors.items()}
        base = max((base for base in bases if uri.startswith(base)), key=len)
        return Pin(
            name=name,
            version=unquote(version),
            archive=bases[base],
            path=posixpath.normpath(uri.removeprefix(base)),
            size=int(size),
            sha256=checksum.removeprefix("SHA256:"),
        )

    def _unresolvable(self, cause: str) -> InputError:
        if unknown := re.match(r"Unable to locate package (\S+)", cause):
            hint = suggest(unknown[1], self.names(unknown[1][:2]))
            return InputError(
                f"no package {unknown[1]!r} in {self._description}",
                hint if hint.startswith("Did") else "Correct the name where it is listed.",
            )
        unmet = re.findall(r"^ \S+ : .*", self._log.read_text(errors="replace"), re.M)[:3]
        return InputError(
            f"apt cannot resolve the packages in {self._description}: {cause}{';'.join(unmet)}",
            "Change the package lists of the features.",
        )


class Apt:
    """Opens each set of repositories once. The sets share their downloaded indexes."""

    def __init__(self, workspace: Workspace, folder: Path, now: datetime) -> None:
        self._workspace = workspace
        self._folder = folder
        self._now = now
        self._indexes: dict[Path, AptIndex] = {}
        self._failures: dict[Path, HostError] = {}
        (folder / "lists" / "partial").mkdir(parents=True)
        (folder / "empty").mkdir()
        (folder / "status").write_text(_INSTALLED)

    def index(self, repositories: Iterable[Repository], arch: str) -> AptIndex:
        repositories = tuple(repositories)
        folder = self._folder / digest_of([arch, *map(str, repositories)])[:16]
        if folder in self._failures:
            raise self._failures[folder]
        if folder not in self._indexes:
            suites = ", ".join(r.archive if r.suite == "./" else r.suite for r in repositories)
            with activity(self._workspace.progress, f"read the indexes of {suites}"):
                try:
                    self._indexes[folder] = self._open(folder, repositories, arch, suites)
                except HostError as error:
                    self._failures[folder] = error
                    raise
        return self._indexes[folder]

    def _open(
        self, folder: Path, repositories: Sequence[Repository], arch: str, suites: str
    ) -> AptIndex:
        mirrors = self._workspace.mirrors
        urls = {r.archive: mirrors.for_locking(r.archive, self._now) for r in repositories}
        (folder / "archives" / "partial").mkdir(parents=True, exist_ok=True)
        stanzas = [self._stanza(r, urls[r.archive], arch) for r in repositories]
        (folder / "locked.sources").write_text("\n".join(stanzas))
        settings = {
            "APT::Architecture": arch,
            "APT::Architectures": arch,
            "APT::Cmd::Pattern-Only": "true",
            "APT::Get::List-Cleanup": "false",
            "APT::Install-Recommends": "false",
            # Scratch space is closed to the _apt user.
            "APT::Sandbox::User": "root",
            "Acquire::ForceHash": "SHA256",
            "Acquire::Languages": "none",
            "Acquire::Retries": "2",
            "Debug::NoLocking": "true",
            "Dir::Cache": folder,
            "Dir::Etc": self._folder / "empty",
            "Dir::Etc::Parts": self._folder / "empty",
            "Dir::Etc::PreferencesParts": self._folder / "empty",
            "Dir::Etc::SourceParts": folder,
            "Dir::State": self._folder,
            "Dir::State::status": self._folder / "status",
            **{f"Acquire::{scheme}::Proxy": url for scheme, url in mirrors.apt_proxies.items()},
        }
        (folder / "apt.conf").write_text("".join(f'{k} "{v}";\n' for k, v in settings.items()))
        index = AptIndex(folder, urls, suites)
        index.update()
        return index

    def _stanza(self, repository: Repository, url: str, arch: str) -> str:
        keys = self._workspace.mirrors.archives[repository.archive].keys
        assert keys, "checked when the project is loaded"
        is_flat = repository.suite.endswith("/")
        components = "" if is_flat else f"Components: {' '.join(repository.components)}\n"
        return (
            f"Types: deb\nURIs: {url}\nSuites: {repository.suite}\n{components}"
            f"Check-Valid-Until: {'yes' if repository.check_valid_until else 'no'}\n"
            f"Signed-By: {self._keyring(keys, arch)} {' '.join(keys.fingerprints)}\n"
        )

    def _keyring(self, keys: Keys, arch: str) -> Path:
        stem = digest_of(keys.model_dump(exclude={"fingerprints"}))[:16]
        for path in self._folder.glob(f"{stem}.*"):
            return path
        content = fetch_keyring(keys, self._workspace, arch, self._now)
        # apt goes by the file name.
        path = self._folder / (stem + (".asc" if content.startswith(b"-----") else ".gpg"))
        path.write_bytes(content)
        return path

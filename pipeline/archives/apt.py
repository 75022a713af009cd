"""Asks apt which files to install, with settings and state apart from the host's.

Every index must be signed by one of its archive's pinned keys.
"""

import hashlib
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from debian.debian_support import Version

from pipeline.archives.apt_update import update_indexes
from pipeline.archives.keyrings import fetch_keyring
from pipeline.errors import HostError, InputError, suggest
from pipeline.formats.catalog import AptRepository, Keys
from pipeline.formats.digests import digest_of
from pipeline.formats.lock import Pin, Pins, parse_listed_pin
from pipeline.host import process
from pipeline.host.downloads import DownloadError, url_of
from pipeline.host.mirrors import variable_for, without_credentials
from pipeline.host.progress import activity
from pipeline.host.workspace import Workspace

# Priorities of apt_preferences(5), for `pin_with_dependencies`. A suite's packages have 500.
PREFERRED = 990
REFUSED = -1

# The dpkg status that apt starts from. gpubake makes the image's initrd itself, so this made-up
# package keeps the kernel package from bringing in a generator.
_INSTALLED = """\
Package: gpubake-initrd
Status: install ok installed
Version: 1
Architecture: all
Provides: linux-initramfs-tool
"""
_URI_LINE = re.compile(r"'(\S+)' ([^_\s]+)_([^_\s]+)_\S+ (\d+) ?(?:\w+:(\w*))?")
_NO_SUCH_PACKAGE = re.compile(
    r"^E: (?:Unable to locate package (\S+)|Package '(\S+)' has no installation candidate)", re.M
)
_NO_SUCH_VERSION = re.compile(r"^E: Version '(\S+)' for '(\S+)' was not found", re.M)
_PREFERENCES = "preferences"
_UNKNOWN_SHA256 = "0" * 64


class UnknownPackagesError(InputError):
    """Some packages or versions do not exist.

    `errors` has each one's error by the package's name, so that a caller can add where it is
    listed.
    """

    def __init__(self, errors: Mapping[str, InputError]) -> None:
        first = next(iter(errors.values()))
        super().__init__(first.message, first.hint or "Correct the name where it is listed.")
        self.errors = errors


class _ListedFile(NamedTuple):
    """A line of `apt-get --print-uris`."""

    uri: str
    name: str
    version: str
    size: str
    checksum: str


class AptIndex:
    """The packages of one set of repositories, as apt sees them with nothing installed."""

    def __init__(
        self, workspace: Workspace, folder: Path, mirrors: Mapping[str, str], description: str
    ) -> None:
        self._workspace = workspace
        self._env = {"APT_CONFIG": str(folder / "apt.conf"), **process.network_environment()}
        self._folder = folder
        self._log = folder / "apt.log"
        self._mirrors = mirrors
        self._description = description

    def update(self) -> None:
        downloader = self._workspace.downloader
        update_indexes(downloader, self._env, self._log, self._mirrors, self._description)

    def names(self, prefix: str) -> list[str]:
        """Return the names of the packages that start with `prefix`."""
        return process.run(["apt-cache", "pkgnames", "--", prefix], env=self._env).split()

    def versions(self, package: str) -> list[str]:
        return [version for name, version in self.offers([package]) if name == package]

    def offers(self, packages: Sequence[str]) -> list[tuple[str, str]]:
        """Return each version of these packages, as a name and a version."""
        table = process.run(["apt-cache", "madison", "--", *packages], env=self._env)
        rows = ([cell.strip() for cell in row.split("|")] for row in table.splitlines())
        return list(dict.fromkeys((row[0], row[1]) for row in rows if len(row) > 1))

    def newest_versions(self, packages: Sequence[str]) -> dict[str, str]:
        """Map each of these packages that exists to its newest version, in whichever suite."""
        offers = self.offers(packages) if packages else []
        # apt lists the newest first.
        return dict(reversed(offers))

    def upstream_versions(self, package: str) -> dict[str, str]:
        """Map each upstream version of a package to the newest package version that has it."""
        versions = []
        for text in self.versions(package):
            # apt lists a malformed version too, which dpkg would not install.
            with suppress(ValueError):
                versions.append(Version(text))
        return {str(version.upstream_version): str(version) for version in sorted(versions)}

    def pin_with_dependencies(
        self,
        packages: Sequence[str],
        *,
        files: Sequence[Path] = (),
        preferences: Sequence[tuple[str, str, int]] = (),
    ) -> Pins:
        """Pin these packages and all that they depend on. A package may be `name=version`.

        Of the .deb `files`, only what they depend on is pinned.
        `preferences` gives versions a priority, each as a name, a version and the priority.
        """
        arguments = list(packages)
        for file in files:
            # apt knows a file from a package's name by its suffix.
            link = self._folder / f"{file.name}.deb"
            link.unlink(missing_ok=True)
            link.symlink_to(file)
            arguments.append(str(link))
        stanzas = (
            f"Package: {name}\nPin: version {version}\nPin-Priority: {priority}\n"
            for name, version, priority in preferences
        )
        (self._folder / _PREFERENCES).write_text("\n".join(stanzas))
        try:
            return self._pin_files("install", arguments)
        finally:
            (self._folder / _PREFERENCES).unlink()

    def pin_exactly(self, packages: Sequence[str]) -> Pins:
        """Pin these packages without their dependencies."""
        return self._pin_files("download", packages)

    def pin_on_top_of(self, installed: Iterable[str], packages: Sequence[str]) -> Pins:
        """Pin what apt would add or upgrade to install these packages, without removing any.

        `installed` has the control file of each package that is there already.
        """
        stanzas = (f"Status: install ok installed\n{control.strip()}\n" for control in installed)
        status = self._folder / "status"
        status.write_text("\n".join([_INSTALLED, *stanzas]))
        # apt's cache on disk has the usual status in it, and must stay so.
        options = (f"--option=Dir::State::status={status}", "--option=Dir::Cache::pkgcache=")
        return self._pin_files("install", packages, "--no-remove", *options)

    def _pin_files(self, command: str, packages: Sequence[str], *options: str) -> Pins:
        files = self._list_files([command, *options], packages, "SHA256")
        pins = [self._pin(file, file.checksum) for file in files if file.checksum]
        without_sha256 = {file.uri for file in files if not file.checksum}
        if without_sha256:
            files = self._list_files([command, *options], packages, "SHA512")
            pins += [self._pin_by_sha512(file) for file in files if file.uri in without_sha256]
        return tuple(sorted(pins, key=lambda pin: pin.name))

    def _list_files(
        self, command: Sequence[str], packages: Sequence[str], algorithm: str
    ) -> list[_ListedFile]:
        """Return the files that `apt-get COMMAND` would fetch, with their hashes of one kind."""
        self._log.write_bytes(b"")
        # This is not in apt.conf, because `apt-get update` would then skip each index whose
        # Release file lacks this hash.
        forced = f"--option=Acquire::ForceHash={algorithm}"
        argv = ["apt-get", *command, "--print-uris", forced, "--yes", "--", *packages]
        try:
            process.run(argv, env=self._env, log=self._log)
        except process.CommandError as error:
            raise self._resolution_error(error.message.removeprefix("E: ")) from None
        files = []
        # apt also lists the files that it was given, which are in no archive.
        for line in re.findall(r"^'(?!file:).*", self._log.read_text(errors="replace"), re.M):
            if not (match := _URI_LINE.fullmatch(line.rstrip())):
                raise self._bad_index_error(f"lists a file as {without_credentials(line)!r:.200}")
            files.append(_ListedFile(*match.groups("")))
        return files

    def _pin(self, file: _ListedFile, sha256: str) -> Pin:
        uri = unquote(without_credentials(file.uri))
        # Of two archives at one address, the first counts.
        archives_by_mirror = {
            unquote(without_credentials(url)) + "/": archive
            for archive, url in reversed(list(self._mirrors.items()))
        }
        # One mirror may lie inside another, so the longest match counts.
        mirror = max(filter(uri.startswith, archives_by_mirror), key=len, default=None)
        if mirror is None:
            raise self._bad_index_error(f"puts {file.name} outside its mirror, at {uri!r:.200}")
        version = unquote(file.version)
        try:
            Version(version)
        except ValueError:
            raise self._bad_index_error(
                f"gives {file.name} the malformed version {version!r}"
            ) from None
        return parse_listed_pin(
            name=file.name,
            version=version,
            archive=archives_by_mirror[mirror],
            path=posixpath.normpath(uri.removeprefix(mirror)),
            size=int(file.size),
            sha256=sha256.lower(),
        )

    def _pin_by_sha512(self, file: _ListedFile) -> Pin:
        """Pin a file for which the index has only a SHA-512.

        A lock holds SHA-256. So the file is fetched, checked against the signed SHA-512, and
        hashed.
        """
        if not file.checksum:
            raise self._bad_index_error(f"has neither SHA-256 nor SHA-512 for {file.name}")
        pin = self._pin(file, _UNKNOWN_SHA256)
        hint = f"Check the network, or name another mirror in {variable_for(pin.archive)}."
        url = url_of(self._mirrors[pin.archive], pin.path)
        try:
            download = self._workspace.downloader.download(url, pin.size)
        except DownloadError as error:
            raise HostError(f"cannot download {pin.name}: {error.message}", hint) from None
        with download.open("rb") as content:
            if hashlib.file_digest(content, "sha512").hexdigest() != file.checksum.lower():
                raise HostError(f"{pin.path} does not have the SHA-512 that its index lists", hint)
        return pin.model_copy(update=self._workspace.cache.add(download).model_dump())

    def _bad_index_error(self, fault: str) -> HostError:
        return HostError(
            f"the index of {self._description} {fault}",
            "Check the mirror's address, or tell the archive's maintainers.",
        )

    def _resolution_error(self, cause: str) -> InputError:
        """Return an error that says, from apt's log, why the packages cannot be installed."""
        output = self._log.read_text(errors="replace")
        errors = {}
        for unknown, virtual in _NO_SUCH_PACKAGE.findall(output):
            name = unknown or virtual
            hint = suggest(name, self.names(name[:2])) if unknown else ""
            # Only a close match helps. A list of all names with the same start would not.
            if not hint.startswith("Did you mean"):
                hint = ""
            errors[name] = InputError(f"no package {name!r} in {self._description}", hint)
        for version, name in _NO_SUCH_VERSION.findall(output):
            errors[name] = InputError(
                f"no version {version} of package {name!r} in {self._description}",
                f"It has: {', '.join(self.versions(name)) or 'none'}.",
            )
        if errors:
            return UnknownPackagesError(errors)
        unmet = re.findall(r"^ \S+ : .*", output, re.M)[:3]
        return InputError(
            f"apt cannot resolve the packages in {self._description}: {cause}{';'.join(unmet)}",
            "Change the package lists of the features.",
        )


def _short_name(repository: AptRepository) -> str:
    """Return the suite, for messages. A flat repository has none, so it goes by its archive."""
    return repository.archive if repository.suite == "./" else repository.suite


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

    def index(self, repositories: Iterable[AptRepository], arch: str) -> AptIndex:
        """Return the index of these repositories. It is read once, and a failure is remembered."""
        repositories = tuple(repositories)
        folder = self._folder / digest_of([arch, *map(str, repositories)])[:16]
        if folder in self._failures:
            raise self._failures[folder]
        if folder not in self._indexes:
            suites = ", ".join(_short_name(repository) for repository in repositories)
            with activity(self._workspace.progress, f"read the indexes of {suites}"):
                try:
                    self._indexes[folder] = self._open(folder, repositories, arch, suites)
                except HostError as error:
                    self._failures[folder] = error
                    raise
        return self._indexes[folder]

    def _open(
        self, folder: Path, repositories: Sequence[AptRepository], arch: str, suites: str
    ) -> AptIndex:
        mirrors = self._workspace.mirrors
        urls = {each.archive: mirrors.for_locking(each.archive, self._now) for each in repositories}
        (folder / "archives" / "partial").mkdir(parents=True, exist_ok=True)
        stanzas = [self._stanza(each, urls[each.archive], arch) for each in repositories]
        (folder / "locked.sources").write_text("\n".join(stanzas))
        settings = {
            "APT::Architecture": arch,
            "APT::Architectures": arch,
            "APT::Cmd::Pattern-Only": "true",
            "APT::Get::List-Cleanup": "false",
            "APT::Install-Recommends": "false",
            # Scratch space is closed to the _apt user.
            "APT::Sandbox::User": "root",
            "Acquire::Languages": "none",
            # apt's own retries ignore Retry-After, so `update_indexes` retries instead.
            "Acquire::Retries": "0",
            "Debug::NoLocking": "true",
            "Dir::Cache": folder,
            "Dir::Etc": self._folder / "empty",
            "Dir::Etc::Parts": self._folder / "empty",
            "Dir::Etc::Preferences": folder / _PREFERENCES,
            "Dir::Etc::PreferencesParts": self._folder / "empty",
            "Dir::Etc::SourceParts": folder,
            "Dir::State": self._folder,
            "Dir::State::status": self._folder / "status",
            **{f"Acquire::{scheme}::Proxy": url for scheme, url in mirrors.apt_proxies.items()},
        }
        (folder / "apt.conf").write_text(
            "".join(f'{key} "{value}";\n' for key, value in settings.items())
        )
        index = AptIndex(self._workspace, folder, urls, suites)
        index.update()
        return index

    def _stanza(self, repository: AptRepository, url: str, arch: str) -> str:
        """Return the repository's entry for apt's sources file."""
        keys = self._workspace.mirrors.archives[repository.archive].keys
        assert keys, "checked when the project is loaded"
        is_flat = repository.suite.endswith("/")
        components = "" if is_flat else f"Components: {' '.join(repository.components)}\n"
        return (
            f"Types: deb\nURIs: {url}\nSuites: {repository.suite}\n{components}"
            f"Check-Valid-Until: {'yes' if repository.check_valid_until else 'no'}\n"
            f"Signed-By: {self.keyring_file(keys, arch)} {' '.join(keys.fingerprints)}\n"
        )

    def keyring_file(self, keys: Keys, arch: str) -> Path:
        """Return the path of a keyring, which is fetched on first use."""
        stem = digest_of(keys.model_dump(exclude={"fingerprints"}))[:16]
        fetched = list(self._folder.glob(f"{stem}.*"))
        if fetched:
            return fetched[0]
        content = fetch_keyring(keys, self._workspace, arch, self._now)
        # apt tells an armoured keyring from a binary one by the file's suffix.
        is_armoured = b"-----BEGIN PGP PUBLIC KEY BLOCK-----" in content
        path = self._folder / (stem + (".asc" if is_armoured else ".gpg"))
        path.write_bytes(content)
        return path

"""Reads a pools file, and makes errors that point at its lines."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.errors import InputError, raise_all
from pipeline.formats.manifest import Manifest
from pipeline.formats.pools import VERBATIM_KEYS, Pool, PoolsFile
from pipeline.formats.tables import join_tables, parse_tables
from pipeline.formats.user_file.document import Document, Place
from pipeline.host import shipped
from pipeline.host.user_files import display_path, read_document, read_text
from pipeline.project.tables import table_faults
from pipeline.resolve.hardware import Hardware

_EXAMPLE = shipped.MATRICES / "pools.yaml"


@dataclass(frozen=True)
class LoadedPoolsFile:
    """A pools file, with the means to point at its lines."""

    path: Path
    document: Document
    file: PoolsFile
    # Set if `file` has only some of the document's pools.
    all_pools: tuple[Pool, ...] = ()

    @classmethod
    def read(cls, path: Path) -> "LoadedPoolsFile":
        """Read and validate a pools file. The default path falls back to the example."""
        if not path.exists() and path.parts == ("matrices", _EXAMPLE.name):
            path = _EXAMPLE
        elif not path.exists() and path.with_suffix(".yml").is_file():
            path = path.with_suffix(".yml")
        elif not path.exists():
            raise InputError(
                f"there is no pools file at {display_path(path)}",
                f"Name one with --pools, or start from {display_path(_EXAMPLE)}.",
            )
        document = read_document(path, VERBATIM_KEYS)
        return cls(path, document, document.validate(PoolsFile))

    def with_only(self, pools: Sequence[Pool]) -> "LoadedPoolsFile":
        """Return a copy with only these pools, whose errors still point at their lines."""
        file = self.file.model_copy(update={"pools": tuple(pools)})
        return replace(self, file=file, all_pools=self.file.pools)

    def hardware(self, manifest: Manifest) -> Hardware:
        """Return the shipped tables, with the manifest's rows and then this file's."""
        together = parse_tables(join_tables(manifest.tables, self.file.rows()))
        raise_all(self.error(*fault) for fault in table_faults(self.file, together))
        return Hardware(manifest, self.file)

    def error(self, place: Place, message: str, hint: str = "") -> InputError:
        return self.document.error(place, message, hint)

    def read_beside(self, place: Place, name: str) -> str:
        """Return the text of the file that is named at `place`, with Unix line ends.

        A name that leads to no file is not quoted: it may be the token or the password itself.
        """
        path = self.path.parent / name
        if not os.path.lexists(path):
            hint = "Give the file's path, relative to this file, and not its content."
            raise self.error(place, f"cannot find the file that `{place[-1]}` names", hint)
        try:
            return read_text(path).replace("\r\n", "\n")
        except InputError as error:
            raise self.error(place, str(error)) from None

    def pool_error(self, pool: Pool, key: str, message: str, hint: str = "") -> InputError:
        index = next(
            i for i, entry in enumerate(self.all_pools or self.file.pools) if entry is pool
        )
        return self.error(("pools", index, key), f"pool {pool.name}: {message}", hint)

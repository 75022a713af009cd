"""Reads extension.yaml, and the keys that it names."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import InputError
from pipeline.formats.extension.settings import ExtensionSettings
from pipeline.formats.user_file.document import Document, Place
from pipeline.host.files import expand_user
from pipeline.host.user_files import display_path, read_document
from pipeline.signing.envelopes import PublicKey
from pipeline.stores.locations import is_address
from pipeline.stores.manifest_source import read_public_keys


@dataclass(frozen=True)
class LoadedSettings:
    """The landscape's settings, with the means to point at their lines."""

    path: Path
    document: Document
    file: ExtensionSettings
    keys: tuple[PublicKey, ...]

    @classmethod
    def read(cls, path: Path) -> "LoadedSettings":
        if not path.exists():
            raise InputError(
                f"there are no settings at {display_path(path)}",
                "Name them with --settings. See docs/how-to/clusters/gardener-landscape.md.",
            )
        document = read_document(path)
        file = document.validate(ExtensionSettings)
        key_files = [str(path.parent / expand_user(name)) for name in file.public_keys]
        return cls(path, document, file, tuple(read_public_keys(key_files)))

    @property
    def store(self) -> str:
        """The store's address, or its folder."""
        return self._located(self.file.manifest)

    @property
    def vendor_stores(self) -> dict[str, str]:
        """Those of the other vendors."""
        return {name: self._located(given) for name, given in self.file.vendor_manifests.items()}

    @property
    def store_for_nodes(self) -> str | None:
        """The store's address for self-picking nodes. A password is not passed on unasked."""
        given = self.file.manifest
        is_public = given.lower().startswith(("http://", "https://")) and "@" not in given
        return self.file.node_manifest or (given if is_public else None)

    @property
    def has_password(self) -> bool:
        """Whether the address of any store holds one."""
        addresses = (self.store, *self.vendor_stores.values(), self.file.node_manifest or "")
        return any("@" in address for address in addresses)

    @property
    def mirror(self) -> str | None:
        """Where the operator's images are, if not at their makers'."""
        return self.file.gpu_operator.mirror if self.file.gpu_operator else None

    def beside(self, name: str) -> Path:
        return (self.path.parent / expand_user(name)).absolute()

    def _located(self, store: str) -> str:
        return store if is_address(store) else str(self.beside(store))

    def error(self, place: Place, message: str, hint: str = "") -> InputError:
        return self.document.error(place, message, hint)

"""What a node remembers across reboots: the last manifest that it accepted, and its choice."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from pipeline.node.autodriver.choice import Kept
from pipeline.node.autodriver.errors import PickError
from pipeline.node.autodriver.release import Image, Release

MEMORY = "var/lib/gpubake-autodriver"
_MANIFEST, _CHOICE = "manifest.json", "choice.json"


@dataclass(frozen=True)
class Memory:
    folder: Path

    def release(self, image: Image) -> Release | None:
        """It was verified on its way in, so it outlasts a change of keys."""
        path = self.folder / _MANIFEST
        if not path.exists():
            return None
        try:
            return Release.parse(str(path), path.read_bytes(), image)
        except PickError:
            # To pass over it would be to forget the serial.
            raise PickError(f"{path} is damaged; remove it to start afresh") from None

    def kept(self) -> Kept | None:
        path = self.folder / _CHOICE
        try:
            return Kept(**json.loads(path.read_bytes())) if path.exists() else None
        except (ValueError, TypeError):
            raise PickError(f"{path} is damaged; remove it to choose afresh") from None

    def accept(self, payload: bytes) -> None:
        self._write(_MANIFEST, payload)

    def keep(self, kept: Kept) -> None:
        self._write(_CHOICE, json.dumps(asdict(kept)).encode())

    def _write(self, name: str, content: bytes) -> None:
        """Whole or not at all, also if the power fails."""
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = self.folder / f"{name}.partial"
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.folder / name)
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

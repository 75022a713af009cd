"""An unpacked file system, seen as it would be from inside."""

import os
from collections.abc import Iterator
from pathlib import Path

_MAX_LINKS = 40


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = root

    def resolve(self, name: str) -> Path | None:
        """The real path behind `name`, if there is one. No link leads out of the tree."""
        done: list[str] = []
        pending = name.split("/")[::-1]
        links = 0
        while pending:
            part = pending.pop()
            if part == "..":
                del done[-1:]
            elif part not in ("", "."):
                path = self.root.joinpath(*done, part)
                if not path.is_symlink():
                    done.append(part)
                elif (links := links + 1) > _MAX_LINKS:
                    return None
                else:
                    target = os.fspath(path.readlink())
                    done = [] if target.startswith("/") else done
                    pending += target.split("/")[::-1]
        path = self.root.joinpath(*done)
        return path if path.exists() else None

    def text(self, name: str) -> str:
        """A file's text, or nothing if it is absent."""
        path = self.resolve(name)
        return path.read_text(errors="replace") if path and path.is_file() else ""

    def glob(self, folder: str, pattern: str) -> list[str]:
        path = self.resolve(folder)
        return sorted(self.name(found) for found in path.glob(pattern)) if path else []

    def name(self, path: Path) -> str:
        return f"/{path.relative_to(self.root)}"

    def paths(self) -> Iterator[Path]:
        for parent, folders, files in os.walk(self.root):
            folders.sort()
            yield from (Path(parent, name) for name in sorted(folders + files))

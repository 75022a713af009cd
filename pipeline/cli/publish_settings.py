"""The matrix's `publish:` section, as defaults for flags."""

import os

from pipeline.cli.session import Session
from pipeline.model.publish import PublishSettings


def defaults_of(session: Session) -> PublishSettings:
    """Its paths are relative to the matrix, wherever the task is run."""
    written, folder = session.project.matrix.publish, session.project.path.parent

    def placed(text: str) -> str:
        return text if "://" in text else str(folder / os.path.expanduser(text))  # noqa: PTH111

    return written.model_copy(
        update={
            "to": written.to and placed(written.to),
            "key": tuple(map(placed, written.key)),
            "public_key": tuple(map(placed, written.public_key)),
        }
    )

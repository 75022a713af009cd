"""The matrix's `publish:` section, as defaults for flags."""

from collections.abc import Mapping

from pipeline.cli.session import Session, with_flags
from pipeline.host.files import expanded
from pipeline.model.publish_settings import PublishSettings


def settings_of(session: Session, flags: Mapping[str, object]) -> PublishSettings:
    """The matrix's `private` speaks for the matrix's targets, and not for others in their place."""
    defaults = defaults_of(session)
    settings = with_flags(defaults, flags)
    own, used = ((each.to, each.registry) for each in (defaults, settings))
    if any(own) and own != used and not flags.get("private"):
        return settings.model_copy(update={"private": False})
    return settings


def defaults_of(session: Session) -> PublishSettings:
    """Its paths are relative to the matrix, wherever the task is run."""
    written, folder = session.matrix.publish, session.path.parent

    def placed(text: str) -> str:
        return text if "://" in text else str(folder / expanded(text))

    return written.model_copy(
        update={
            "to": written.to and placed(written.to),
            "key": tuple(map(placed, written.key)),
            "public_key": tuple(map(placed, written.public_key)),
        }
    )

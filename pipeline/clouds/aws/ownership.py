"""The tags that everything temporary gets as it is created. Nothing without them is removed."""

import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, Protocol

from pipeline.errors import InputError

OWNER = "gpubake:owner"
RUN = "gpubake:run"
EXPIRES = "gpubake:expires"
_TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"

# In the order in which they can be removed.
Kind = Literal["instance", "ami", "snapshot", "object"]
KINDS: tuple[Kind, ...] = ("instance", "ami", "snapshot", "object")


def as_tag_list(tags: Mapping[str, str]) -> list[Any]:
    """Return tags in the form that AWS takes."""
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def tags_of(entry: Any) -> dict[str, str]:
    """Return the tags in AWS's description of a resource."""
    return {tag["Key"]: tag["Value"] for tag in entry.get("Tags", ())}


def parse_run_name(text: str) -> str:
    """Check and normalise a run's name, which becomes part of tags, object keys and AMI names."""
    name = text.strip().lower()
    if not re.fullmatch(r"[a-z0-9_-]{0,64}", name):
        raise InputError(
            f"--run-name: {text!r:.80} is not a run's name",
            "Use up to 64 letters, digits, dashes and underscores.",
        )
    return name


def new_run(name: str) -> str:
    """Return a new run id. It is unique even if a name is reused: a run removes all with its id."""
    unique = uuid.uuid4().hex[:12]
    return f"{name}.{unique}" if name else unique


@dataclass(frozen=True)
class Resource:
    """Something in AWS that a test run has made."""

    kind: Kind
    id: str
    owner: str
    run: str
    expires: datetime

    @property
    def run_name(self) -> str:
        return self.run.rpartition(".")[0]

    @classmethod
    def if_ours(cls, kind: Kind, name: str, tags: Mapping[str, str]) -> "Resource | None":
        """Return the resource if it has all the tags of a test run, else None."""
        try:
            expires = datetime.strptime(tags[EXPIRES], _TIME_FORMAT).replace(tzinfo=UTC)
            return cls(kind, name, tags[OWNER], tags[RUN], expires)
        except (KeyError, ValueError):
            return None


class ResourceOwner(Protocol):
    """Whoever a snapshot or an AMI is made for: a test run, or a release."""

    @property
    def run(self) -> str: ...

    def tags(self) -> dict[str, str]: ...

    def remember(self, kind: Kind, name: str) -> str:
        """Note that this resource has been made, and return its id."""


@dataclass
class SmokeRun:
    """One test run. It remembers what it made, since a search by tag may not find that yet."""

    arn: str
    run: str
    expires: datetime
    made: list[Resource] = field(default_factory=list)
    # Whether anything may have been made. Each call that makes something asks for the tags first.
    attempted: bool = False

    def tags(self, expires: datetime | None = None) -> dict[str, str]:
        self.attempted = True
        # S3 allows fewer characters in a tag than an ARN may have, and EBS only 255 of them.
        owner = re.sub(r"[^\w+=.:/@-]", "_", self.arn)[:255]
        return {OWNER: owner, RUN: self.run, EXPIRES: f"{expires or self.expires:{_TIME_FORMAT}}"}

    def remember(self, kind: Kind, name: str) -> str:
        self.made.append(Resource(kind, name, self.arn, self.run, self.expires))
        return name

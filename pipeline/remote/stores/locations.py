"""Opens a store by its location."""

import re

from pipeline.host.files import expanded
from pipeline.model.errors import InputError
from pipeline.model.repository import Repository
from pipeline.remote.stores.base import Store, WritableStore
from pipeline.remote.stores.folder import FolderStore
from pipeline.remote.stores.web import WebStore


def open_store(location: str) -> Store:
    scheme, separator, rest = location.partition("://")
    match scheme.lower() if separator else None:
        case None:
            return _folder(location)
        case "file":
            return _folder(rest)
        case "http" | "https" if re.fullmatch(r"[^\s/?#]+[^\s?#@]*", rest):
            return WebStore(location.rstrip("/"))
        case "oci":
            from pipeline.remote.stores.artifact import ArtifactStore

            return ArtifactStore(Repository.parse(rest))
        case "s3" if re.match(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/|$)", rest):
            # Imported here: boto3 takes half a second to load.
            from pipeline.remote.stores.bucket import BucketStore

            bucket, *prefix = filter(None, rest.split("/"))
            return BucketStore(bucket, "/".join(prefix))
    without_secrets = re.sub(r"(?<=://).*@|\?.*", "", location, flags=re.S)
    raise InputError(
        f"{without_secrets!r:.120} is not a store",
        "Name a folder, s3://BUCKET/PREFIX, oci://HOST/REPOSITORY, or https://HOST/PATH with no "
        "query and any password percent-encoded.",
    )


def open_writable(location: str) -> WritableStore:
    if not isinstance(store := open_store(location), WritableStore):
        raise InputError(f"{store.location} can only be read", "Name a folder or s3://BUCKET.")
    return store


def _folder(text: str) -> FolderStore:
    path = expanded(text)
    if not text or (path.exists() and not path.is_dir()):
        raise InputError(f"{text!r} is not a folder")
    return FolderStore(path)

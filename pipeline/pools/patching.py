"""Merges a pool's `patch` into an object, as a JSON merge patch (RFC 7386)."""

from typing import Any

from pipeline.errors import raise_all
from pipeline.formats.pools import Pool
from pipeline.formats.settings.patch import PROTECTED
from pipeline.pools.pools_file import LoadedPoolsFile

# Other objects refer to an object by these.
_IDENTITY = dict.fromkeys(("apiVersion", "kind", "metadata.name", "Type"))
# A patch may write these only where gpubake has not. It would replace a list as a whole.
_IF_WRITTEN = (
    "spec.template.spec.files",
    "spec.template.spec.preKubeadmCommands",
    "spec.additionalUserData",
    "spec.networkInterfaces",
    "spec.guestAccelerators",
    "spec.kubelet.taints",
    "providerConfig.networkInterfaces",
    "providerConfig.gpu",
    "Properties.LaunchTemplateData.NetworkInterfaces",
)


def patched(
    pools_file: LoadedPoolsFile, pool: Pool, consumer: str, kind: str, content: dict[str, Any]
) -> dict[str, Any]:
    """Return the object with the pool's patch for it. Raises if that touches a protected field."""
    if not (patch := pool.patch.get(consumer, {}).get(kind)):
        return content
    protected = {**_IDENTITY, **PROTECTED[consumer][kind]}
    protected |= {path: None for path in _IF_WRITTEN if _values_at(content, path)}
    result: dict[str, Any] = merged_values(content, patch)
    raise_all(
        pools_file.pool_error(
            pool,
            "patch",
            f"its patch changes {path} of the {kind}, which gpubake has chosen to fit",
            f"Use the pool's `{key}` for that." if key else "Remove that from the patch.",
        )
        for path, key in protected.items()
        if _values_at(result, path) != _values_at(content, path)
    )
    own_labels = content.get("metadata", {}).get("labels", {})
    labels: Any = next(iter(_values_at(result, "metadata.labels")), {})
    if not isinstance(labels, dict) or not own_labels.items() <= labels.items():
        message = f"its patch changes a label of the {kind}, which gpubake has chosen to fit"
        raise pools_file.pool_error(pool, "patch", message, "Only add labels.")
    return result


def _values_at(content: dict[str, Any], path: str) -> list[Any]:
    """Return the field under each spelling, since some of Go's decoders ignore letter case."""
    found: list[Any] = [content]
    for name in path.lower().split("."):
        mappings = [value for value in found if isinstance(value, dict)]
        found = [value for each in mappings for key, value in each.items() if key.lower() == name]
    return found


def merged_values(values: Any, more: Any) -> Any:
    """Merge as Helm does with values, and as a JSON merge patch does: None removes a key."""
    if not isinstance(more, dict):
        return more
    result = dict(values) if isinstance(values, dict) else {}
    for key, value in more.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged_values(result.get(key), value)
    return result

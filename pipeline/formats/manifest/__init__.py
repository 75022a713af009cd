"""The manifest: what was built, what each pair was seen to do, and what is published.

`document.py` has the whole, and each other module one kind of entry. Import them from here.
"""

from pipeline.formats.manifest.artifacts import (
    Artifact,
    Driver,
    Guest,
    Image,
    ImageGpu,
    Installer,
    Partition,
    SupportedGpu,
)
from pipeline.formats.manifest.channels import (
    CHANNELS,
    AcceptedRisk,
    Channel,
    Gate,
    Ground,
    Override,
    Shortfall,
    Withdrawal,
)
from pipeline.formats.manifest.cloud_images import CLOUD_WORD, KMS_KEY_ARN, CloudImage
from pipeline.formats.manifest.document import (
    Manifest,
    Pruned,
    Pruning,
    RecordedScan,
    ReleaseNotes,
    json_schema,
)
from pipeline.formats.manifest.entry import Digest, File, ManifestEntry, Subject
from pipeline.formats.manifest.evidence import CLUSTER, LEVELS, Check, Evidence
from pipeline.formats.manifest.fallbacks import Fallback, WithdrawnFallback
from pipeline.formats.manifest.pairs import Pair, WithdrawnPair

__all__ = [
    "CHANNELS",
    "CLOUD_WORD",
    "CLUSTER",
    "KMS_KEY_ARN",
    "LEVELS",
    "AcceptedRisk",
    "Artifact",
    "Channel",
    "Check",
    "CloudImage",
    "Digest",
    "Driver",
    "Evidence",
    "Fallback",
    "File",
    "Gate",
    "Ground",
    "Guest",
    "Image",
    "ImageGpu",
    "Installer",
    "Manifest",
    "ManifestEntry",
    "Override",
    "Pair",
    "Partition",
    "Pruned",
    "Pruning",
    "RecordedScan",
    "ReleaseNotes",
    "Shortfall",
    "Subject",
    "SupportedGpu",
    "Withdrawal",
    "WithdrawnFallback",
    "WithdrawnPair",
    "json_schema",
]

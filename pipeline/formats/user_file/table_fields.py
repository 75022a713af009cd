"""Values that the tables of GPUs, drivers and Kubernetes versions have in common."""

import re
from datetime import date
from typing import Annotated, Any

from pydantic import BeforeValidator

from pipeline.formats.user_file.fields import TextOrNumber, matching
from pipeline.formats.vendors import PCI_VENDOR_IDS
from pipeline.node.gpus import NVIDIA_VENDOR_ID


def pci_id_in(text: str) -> str | None:
    """Return the PCI id that `text` spells, as `10de:1eb8`, or None if it spells none.

    `[10DE:1EB8]` and `0x1EB8` work too. The vendor is NVIDIA unless the text names another.
    """
    match = re.fullmatch(
        r"(?:(?:0x)?([0-9a-f]{4})[:_ ])?(?:0x)?([0-9a-f]{4})", text.strip().lower().strip("[]")
    )
    if not match:
        return None
    vendor, device = match.groups()
    return f"{vendor or NVIDIA_VENDOR_ID}:{device}"


def _check_day(value: Any) -> Any:
    """Refuse anything but YYYY-MM-DD. Pydantic would read a bare number as seconds since 1970."""
    if isinstance(value, str) and not re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", value):
        raise ValueError(f"{value!r:.80} is not a day, such as 2028-08-04")
    return value


Day = Annotated[date, BeforeValidator(_check_day)]
PciId = Annotated[
    str,
    matching(
        r"10de:[0-9a-f]{4}",
        "the PCI id of an NVIDIA GPU, such as 10de:1eb8",
        lambda text: pci_id_in(text) or text,
    ),
]
AnyPciId = Annotated[
    str,
    matching(
        f"({'|'.join(PCI_VENDOR_IDS.values())}):[0-9a-f]{{4}}",
        "the PCI id of an NVIDIA GPU, or of one of AMD's or Intel's, such as 10de:1eb8",
        lambda text: pci_id_in(text) or text,
    ),
]
CudaLevel = Annotated[
    str, matching(r"[0-9]{1,2}(\.[0-9]{1,2})?", "a CUDA level, such as 12.2"), TextOrNumber
]
# Free text, folded into one line.
Line = Annotated[
    str,
    matching(
        r"[^\x00-\x1f\x7f-\x9f]{1,400}",
        "a text of up to 400 characters",
        lambda text: " ".join(text.split()),
    ),
]

"""Turns a raw disk into a private AMI, through the EBS direct APIs."""

import base64
import hashlib
import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.clouds.aws import client
from pipeline.clouds.aws.client import Aws, AwsError, retry_not_found, translate_aws_errors
from pipeline.clouds.aws.constants import EC2_ARCHITECTURES, ROOT_DEVICE
from pipeline.clouds.aws.ownership import ResourceOwner, as_tag_list
from pipeline.errors import BuildError
from pipeline.formats.manifest import Image
from pipeline.host import interrupt
from pipeline.host.architectures import architecture_of
from pipeline.host.retries import poll_until
from pipeline.signing.boot_certificate import uefi_data

BLOCK_BYTES = 512 << 10
BLOCKS_PER_GIB = 2048
# A snapshot that gets no block for this long is cancelled by AWS.
_IDLE_MINUTES = 10
_READY_SECONDS = 3600
_BLOCKS_AT_ONCE = 64


def upload(
    cloud: Aws,
    disk: Path,
    sha256: str,
    owner: ResourceOwner,
    advance: Callable[[int], None],
    kms_key: str | None = None,
) -> str:
    """Make an EBS snapshot of a disk, and return its id. `kms_key` is the ARN of a key for it.

    Blocks of zeros are sent too: on an encrypted volume, one that was never written reads as noise.
    """
    gibibytes = math.ceil(disk.stat().st_size / (BLOCK_BYTES * BLOCKS_PER_GIB))
    count = gibibytes * BLOCKS_PER_GIB
    encryption: dict[str, Any] = {"Encrypted": True, "KmsKeyArn": kms_key} if kms_key else {}
    with translate_aws_errors():
        started = cloud.ebs.start_snapshot(
            **encryption,
            VolumeSize=gibibytes,
            Timeout=_IDLE_MINUTES,
            ClientToken=f"{owner.run}-{sha256}",
            Tags=as_tag_list(owner.tags()),
        )
    snapshot = owner.remember("snapshot", started["SnapshotId"])

    disk_sha256, checksum = _put_blocks(cloud, snapshot, disk, count, advance)
    if disk_sha256 != sha256:
        raise BuildError(f"{disk} changed during its upload", "Run `gpubake build` to restore it.")

    with translate_aws_errors():
        cloud.ebs.complete_snapshot(
            SnapshotId=snapshot,
            ChangedBlocksCount=count,
            Checksum=checksum,
            ChecksumAlgorithm="SHA256",
            ChecksumAggregationMethod="LINEAR",
        )
    describe = partial(cloud.ec2.describe_snapshots, SnapshotIds=[snapshot])
    _wait_for_state(
        snapshot, "completed", lambda: [entry["State"] for entry in describe()["Snapshots"]]
    )
    return snapshot


def register(cloud: Aws, snapshot: str, name: str, owner: ResourceOwner, image: Image) -> str:
    """Register the snapshot of an image as an AMI, wait for it, and return its id."""
    tags = as_tag_list(owner.tags())
    boot = _boot_settings(image)
    answer = retry_not_found(
        lambda: cloud.ec2.register_image(
            Name=ami_name(name),
            VirtualizationType="hvm",
            **boot,
            EnaSupport=True,
            ImdsSupport="v2.0",
            RootDeviceName=ROOT_DEVICE,
            BlockDeviceMappings=[
                {
                    "DeviceName": ROOT_DEVICE,
                    "Ebs": {
                        "SnapshotId": snapshot,
                        "VolumeType": "gp3",
                        "DeleteOnTermination": True,
                    },
                }
            ],
            TagSpecifications=[{"ResourceType": "image", "Tags": tags}],
        )
    )
    return wait_until_available(cloud, owner.remember("ami", answer["ImageId"]))


def _boot_settings(image: Image) -> dict[str, Any]:
    """With a certificate in the image, the firmware trusts only that one for Secure Boot."""
    has_bios = bool(architecture_of(image.arch).grub_bios_target)
    settings = {"Architecture": EC2_ARCHITECTURES[image.arch]}
    if image.certificate:
        # With uefi-preferred, a type that has only a BIOS would go without Secure Boot.
        return settings | {"BootMode": "uefi", "UefiData": uefi_data(image.certificate)}
    return settings | {"BootMode": "uefi-preferred" if has_bios else "uefi"}


def ami_name(text: str) -> str:
    """Return the text with only the characters and the length that an AMI's name may have."""
    return re.sub(r"[^\w.-]", "-", text)[:128]


def wait_until_available(cloud: Aws, ami: str) -> str:
    """Wait until the AMI can be launched, and return its id."""
    describe = partial(cloud.ec2.describe_images, ImageIds=[ami])
    _wait_for_state(ami, "available", lambda: [entry["State"] for entry in describe()["Images"]])
    return ami


def _put_blocks(
    cloud: Aws, snapshot: str, disk: Path, count: int, advance: Callable[[int], None]
) -> tuple[str, str]:
    """Send `count` blocks. Returns the SHA-256 of what was read, and EBS's checksum of it."""
    disk_hash = hashlib.sha256()
    hash_of_block_hashes = hashlib.sha256()
    with disk.open("rb") as file, interrupt.thread_pool(client.UPLOAD_THREADS) as pool:
        for first in range(0, count, _BLOCKS_AT_ONCE):
            indexes = range(first, min(first + _BLOCKS_AT_ONCE, count))
            blocks = [file.read(BLOCK_BYTES) for _ in indexes]
            for block in blocks:
                disk_hash.update(block)
            for digest in pool.map(partial(_put_block, cloud, snapshot), indexes, blocks):
                hash_of_block_hashes.update(digest)
            advance(sum(map(len, blocks)))
    return disk_hash.hexdigest(), base64.b64encode(hash_of_block_hashes.digest()).decode()


def _put_block(cloud: Aws, snapshot: str, index: int, data: bytes) -> bytes:
    """Send one block, padded with zeros, and return its SHA-256."""
    block = data.ljust(BLOCK_BYTES, b"\0")
    digest = hashlib.sha256(block).digest()
    retry_not_found(
        lambda: cloud.ebs.put_snapshot_block(
            SnapshotId=snapshot,
            BlockIndex=index,
            BlockData=block,
            DataLength=BLOCK_BYTES,
            Checksum=base64.b64encode(digest).decode(),
            ChecksumAlgorithm="SHA256",
        )
    )
    return digest


def _wait_for_state(name: str, final_state: str, read_states: Callable[[], list[str]]) -> None:
    """Wait for a snapshot or an AMI. `read_states` lists its state, or nothing if it is unknown."""
    states = poll_until(
        lambda: retry_not_found(read_states),
        is_done=lambda states: states not in ([], ["pending"], ["transient"]),
        pause_seconds=client.POLL_SECONDS,
        timeout_seconds=_READY_SECONDS,
    )
    if states != [final_state]:
        raise AwsError(f"{name} is {''.join(states) or 'absent'} and not {final_state}")

"""Makes the AMIs of a node image: one upload, and a copy of it in each other region."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from pipeline.clouds.aws import amis, released_amis
from pipeline.clouds.aws.client import Aws
from pipeline.clouds.aws.preflight import Preflight
from pipeline.errors import InputError
from pipeline.formats.manifest import Image
from pipeline.formats.settings.publish import PublishSettings
from pipeline.host.progress import activity, transfer
from pipeline.publish.clock import now
from pipeline.publish.transfer.uploader import Uploader, in_parallel
from pipeline.stores.base import WritableStore

# Stands for the id of an AMI that a dry run would make.
_PLANNED = "ami-planned"


class AmiPublisher:
    """Makes, shares and deprecates the AMIs of one store's images."""

    def __init__(self, uploader: Uploader, store: WritableStore) -> None:
        self._uploader = uploader
        self._store = store
        self._cloud = cache(Aws)

    def preflight(self, images: Sequence[Image], settings: PublishSettings) -> None:
        """Check the credentials and the encryption, so that a fault shows before any upload."""
        keys = _keys_by_region(settings)
        owners = [
            released_amis.ReleaseOwner(image, self._store.identity)
            for image in images
            if _is_for_aws(image)
        ]
        is_source_encrypted = any(image.ami_keys for image in images)
        for region in dict.fromkeys(settings.ami_region):
            cloud = self._cloud(region)
            cloud.identity()
            if all(self._find(owner, region) for owner in owners):
                continue
            preflight = Preflight(cloud)
            is_encrypted = preflight.check_encryption(
                keys.get(region),
                is_shared=bool(settings.ami_share),
                is_encrypted_copy=is_source_encrypted,
            )
            # The other regions get copies of the first one's AMI.
            if region == settings.ami_region[0] and is_encrypted:
                is_source_encrypted = True
            for note in preflight.notes:
                self._uploader.progress.note(f"note: {note}")

    def publish(self, image: Image, disk: Path, settings: PublishSettings) -> Image:
        """Give the image an AMI in each region, share them, and return it with their ids."""
        regions, receivers = settings.ami_region, settings.ami_share
        if regions and not _is_for_aws(image):
            self._uploader.progress.note(f"note: {image.id} gets no AMI, as its flavor has no aws")
            return image
        owner = released_amis.ReleaseOwner(image, self._store.identity, _keys_by_region(settings))
        ids = dict(image.amis)
        missing = []
        for region in dict.fromkeys(regions):
            if ami := self._find(owner, region):
                ids[region] = ami
            else:
                missing.append(region)
        if missing:
            source = self._region_to_copy_from(ids, regions, missing)
            if not source:
                source = missing.pop(0)
                ids[source] = self._register(owner, disk, source)
            ids |= self._copy(owner, source, ids[source], missing)

        keys = self._keys_of(owner, ids, is_shared=bool(receivers))
        image = image.model_copy(update={"amis": dict(sorted(ids.items())), "ami_keys": keys})
        if receivers:
            for region, ami in ids.items():
                self._share(region, ami, receivers)
        self.deprecate(image)
        return image

    def deprecate(self, image: Image) -> None:
        """Set the AMIs' deprecation date to the image's last day."""
        # AWS refuses a date that has passed.
        if not image.expires or image.expires <= now().date():
            return
        for region, ami in image.amis.items():
            cloud = self._cloud(region)
            if ami != _PLANNED and released_amis.is_deprecated_on(cloud, ami, image.expires):
                continue
            self._uploader.record("deprecate", f"{ami} on {image.expires}", region)
            if not self._uploader.dry_run:
                released_amis.deprecate(cloud, ami, image.expires)

    def _find(self, owner: released_amis.ReleaseOwner, region: str) -> str | None:
        """Return the region's AMI: the one in the manifest, or one that an earlier run made."""
        cloud = self._cloud(region)
        published = owner.image.amis.get(region)
        if published and released_amis.describe(cloud, published):
            return published
        ami = released_amis.find(cloud, owner)
        if ami and not self._uploader.dry_run:
            return amis.wait_until_available(cloud, ami)
        return ami

    def _keys_of(
        self, owner: released_amis.ReleaseOwner, ids: Mapping[str, str], *, is_shared: bool
    ) -> dict[str, str]:
        """Return the keys that the AMIs really have. An AMI cannot be given another one."""
        keys = {}
        for region, ami in sorted(ids.items()):
            key = wanted = owner.keys.get(region)
            is_of_interest = wanted or is_shared or region in owner.image.ami_keys
            if is_of_interest and ami != _PLANNED:
                key = released_amis.kms_key_of(self._cloud(region), ami)
            if wanted and key != wanted:
                state = f"is encrypted with {key}" if key else "is not encrypted"
                self._uploader.progress.note(
                    f"warning: {ami} in {region} {state}, as it was made before. "
                    "Only new AMIs get the key of --ami-key"
                )
            if key:
                keys[region] = key
        return keys

    def _region_to_copy_from(
        self, ids: Mapping[str, str], regions: Sequence[str], missing: Sequence[str]
    ) -> str | None:
        """Return a region that has the AMI: a requested one, or else one of an earlier run."""
        for region in regions:
            if region not in missing:
                return region
        for region, ami in ids.items():
            if released_amis.describe(self._cloud(region), ami):
                return region
        return None

    def _register(self, owner: released_amis.ReleaseOwner, disk: Path, region: str) -> str:
        image = owner.image
        self._uploader.record("register", f"an AMI of {image.id}", region, image.size)
        if self._uploader.dry_run:
            return _PLANNED
        name = f"register {image.id} in {region}"
        with transfer(self._uploader.progress, name, image.size) as advance:
            return released_amis.make(self._cloud(region), owner, disk, advance)

    def _copy(
        self, owner: released_amis.ReleaseOwner, source: str, ami: str, regions: Sequence[str]
    ) -> dict[str, str]:
        """Copy an AMI from the region `source`, and return the copies' ids by region."""
        copies = dict.fromkeys(regions, _PLANNED)

        def copy(region: str) -> None:
            self._uploader.record("copy", f"the AMI of {owner.image.id}", region)
            if not self._uploader.dry_run:
                with activity(self._uploader.progress, f"copy {owner.image.id} to {region}"):
                    copies[region] = released_amis.copy(self._cloud(region), owner, source, ami)

        in_parallel(copy, regions)
        return copies

    def _share(self, region: str, ami: str, receivers: Sequence[str]) -> None:
        cloud = self._cloud(region)
        granted = set() if ami == _PLANNED else released_amis.receivers_of(cloud, ami)
        new = [receiver for receiver in receivers if receiver not in granted]
        if not new:
            return
        self._uploader.record("share", f"{ami} with {', '.join(new)}", region)
        if not self._uploader.dry_run:
            released_amis.share(cloud, ami, new)


def _is_for_aws(image: Image) -> bool:
    return "aws" in re.split("[-_]", image.flavor)


def _keys_by_region(settings: PublishSettings) -> dict[str, str]:
    """With any key, each region needs one. Otherwise its AMI would go without, unnoticed."""
    hint = "A KMS key is in one region. Give each --ami-region one --ami-key."
    keys: dict[str, str] = {}
    for arn in settings.ami_key:
        region = arn.split(":")[3]
        if keys.setdefault(region, arn) != arn:
            raise InputError(f"--ami-key names two keys in {region}", hint)
    if keys and (lacking := [region for region in settings.ami_region if region not in keys]):
        raise InputError(f"--ami-key names no key in {', '.join(lacking)}", hint)
    return keys

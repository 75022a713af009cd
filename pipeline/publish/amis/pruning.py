"""Decides which AMIs `prune` may delete. Deleting one cannot be undone, so in doubt it stays."""

from collections.abc import Iterable
from datetime import datetime
from functools import cache

from pipeline.clouds.aws import ami_users, released_amis, strays
from pipeline.clouds.aws.client import Aws, AwsError
from pipeline.clouds.aws.strays import Stray
from pipeline.formats.manifest import Image, Manifest
from pipeline.host.progress import activity
from pipeline.publish.clock import now
from pipeline.publish.transfer.uploader import Uploader
from pipeline.stores.base import WritableStore
from pipeline.text.lists import first_few
from pipeline.text.plurals import count_of


class AmiPruner:
    """Judges and deletes the AMIs of one store."""

    def __init__(self, uploader: Uploader, store: WritableStore) -> None:
        self._uploader = uploader
        self._progress = uploader.progress
        self._store = store
        self._cloud = cache(Aws)
        # An image has several pairs, and EC2 is asked once.
        self._need_of = cache(self._find_need)

    def reason_to_keep(self, image: Image, withdrawn: datetime) -> str | None:
        """Return who may need one of the image's AMIs, if anybody may."""
        for region, ami in image.amis.items():
            if reason := self._need_of(region, ami, is_recent=now() - withdrawn < ami_users.LAG):
                return reason
        return None

    def strays_to_remove(self, manifest: Manifest, regions: Iterable[str]) -> list[Stray]:
        """Return what a killed `publish` has left, in these regions and in the manifest's."""
        named = {entry for image in manifest.images for entry in image.amis.items()}
        named.update(manifest.pruning.amis if manifest.pruning else ())
        store = strays.StoreName(self._store.identity, manifest.name)
        found = []
        for region in sorted({*regions, *(region for region, _ in named)}):
            try:
                in_region = strays.find(self._cloud(region), store, {ami for _, ami in named})
                found += [stray for stray in in_region if self._may_remove(stray)]
            except AwsError as error:
                self._progress.note(
                    f"warning: {region} was not searched for what a killed publish has left: "
                    f"{error.message}"
                )
        return found

    def remove(self, region: str, ami: str) -> None:
        released_amis.remove(self._cloud(region), ami)

    def remove_stray(self, stray: Stray) -> None:
        strays.remove(self._cloud(stray.region), stray)

    def _may_remove(self, stray: Stray) -> bool:
        reason = None
        if stray.may_be_in_the_making:
            reason = "it is less than a day old, so a publish may still be running"
        elif stray.kind == "ami":
            is_recent = now() - stray.made < ami_users.LAG
            reason = self._need_of(stray.region, stray.id, is_recent=is_recent)
        if reason:
            self._progress.note(
                f"note: no manifest names {stray.id} in {stray.region}. It is kept: {reason}"
            )
        return not reason

    def _find_need(self, region: str, ami: str, *, is_recent: bool) -> str | None:
        """`is_recent`: the AMI was on offer until so lately that a report may miss a use of it."""
        cloud = self._cloud(region)
        # Every role may make these two calls. If they fail, the run fails.
        if count := ami_users.instances_on(cloud, ami):
            verb = "uses" if count == 1 else "use"
            return f"{count_of(count, 'instance')} in {region} {verb} {ami}"
        description = released_amis.describe(cloud, ami)
        if not description:
            return None
        name = f"{ami} in {region}"
        if description.get("DeregistrationProtection", "").startswith("enabled"):
            return f"{name} is protected from deregistration"
        try:
            if references := ami_users.references_to(cloud, ami):
                return f"{name} is named by {first_few(references)}"
            if launched := ami_users.recent_launch(description):
                return f"{name} was launched on {launched:%Y-%m-%d}"
            if not released_amis.receivers_of(cloud, ami):
                return None
            if is_recent:
                lag = count_of(ami_users.LAG.days, "day")
                return f"{name} is shared, and EC2 may take {lag} to report other accounts' use"
            return self._use_by_others(cloud, ami, description["OwnerId"])
        except AwsError as error:
            reason = f"cannot tell who needs {name}: {error.message}"
            self._progress.note(f"warning: {reason}")
            return reason

    def _use_by_others(self, cloud: Aws, ami: str, owner: str) -> str | None:
        name = f"{ami} in {cloud.region}"
        if self._uploader.dry_run:
            self._progress.note(
                f"note: {name} is shared. --apply has EC2 make a usage report, "
                "and keeps the AMI if another account uses it"
            )
            return None
        with activity(self._progress, f"ask which accounts use {name}"):
            uses = ami_users.use_by_others(cloud, ami, owner)
        return f"{name} is used by {uses}" if uses else None

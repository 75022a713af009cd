"""The tasks of a published store. Their work is imported late, as boto3 is slow to load."""

import re

from pipeline.cli.declare import task
from pipeline.cli.help import DRIVER_OR_REVISION
from pipeline.cli.output import TERMINAL, finish
from pipeline.errors import InputError
from pipeline.host.paths import local_path
from pipeline.project.opened import open_project
from pipeline.project.selection import PairSelection
from pipeline.stores.manifest_source import ManifestSource

_WRITER = {
    "to": "LOCATION: The store, a folder or s3://BUCKET/PREFIX. "
    "Default: the matrix's `publish.to`.",
    "key": "KEY: The key that signs the manifest: a private key's file, or awskms:///KEY. "
    "Default: the matrix's `publish.key`.",
    "public_key": "FILE: Also accept a store that this other key has signed.",
}
_READER = {
    "from_": "LOCATION: The store to read: a folder, s3://, https:// or oci://. "
    "Default: the matrix's `publish.to`."
}
_PRIVATE = "Confirm that only your organisation can read the targets. Proprietary modules need it."
_EXPIRES = "YYYY-MM-DD: The images' last day of service. Their AMIs are deprecated on that day."
_OPENSTACK_ENTRY = (
    "NAME: Reach the images in Glance with this entry of clouds.yaml. Default: the matrix's "
    "`publish.openstack_cloud`, then the entry that uploaded them."
)
_OVERRIDE = "REASON: Go ahead although required tests have not passed. The manifest shows why."


@task(
    "gpubake keygen --to keys",
    to="FOLDER: Where to write signing.key and signing.pub. Required.",
    secure_boot="Make a Secure Boot key instead: secure-boot.key and secure-boot.crt.",
    key="KEY: Make no key, and write only the signing.pub of this one: awskms:///KEY or a file.",
)
def keygen(to: str = "", secure_boot: bool = False, key: str = "") -> None:
    """Make the key pair that signs manifests and installers."""
    from pipeline.publish.tasks.keygen import KeygenArgs, run_keygen, run_public_key

    if not to:
        raise InputError("--to is missing", "Name a folder outside the store and version control.")
    if key and secure_boot:
        raise InputError("--key and --secure-boot do not go together", "Pass one of them.")
    folder = local_path("--to", to)
    if key:
        finish(run_public_key(key, folder))
    else:
        finish(run_keygen(KeygenArgs(folder, secure_boot=secure_boot), TERMINAL))


@task(
    "gpubake publish --to s3://acme/gpu --key signing.key --private",
    **_WRITER,
    registry="REPOSITORY: Also push the installers here, such as ghcr.io/acme/nvidia-driver.",
    ami_region="REGION: Register each AWS node image as an AMI in this region.",
    ami_share="ID: Share the AMIs with this AWS account, or with an organization or unit by ARN.",
    ami_key="ARN: Encrypt the AMIs of this KMS key's region with it. Each region needs one.",
    cloud_image="CLOUD[/REGION]=ID: Record this id of an image that you have imported, as "
    "`convert` prints it. Add @IMAGE if the id does not tell which image it is.",
    openstack_cloud="NAME[/REGION]: Upload each OpenStack node image to the Glance of this entry "
    "of clouds.yaml.",
    expires=_EXPIRES,
    private=_PRIVATE,
    override=_OVERRIDE,
)
def publish(
    to: str = "",
    key: list[str] | None = None,
    public_key: list[str] | None = None,
    registry: str = "",
    ami_region: list[str] | None = None,
    ami_share: list[str] | None = None,
    expires: str = "",
    private: bool = False,
    override: str | None = None,
    os: list[str] | None = None,
    driver: list[str] | None = None,
    matrix: str = "",
    out: str = "dist",
    cache: str = "",
    dry_run: bool = False,
    json: bool = False,
    ami_key: list[str] | None = None,
    cloud_image: list[str] | None = None,
    openstack_cloud: list[str] | None = None,
) -> None:
    """Release tested pairs in channel preview, or add test results to released ones."""
    from pipeline.publish.tasks.publish import PublishArgs, run_publish
    from pipeline.publish.tasks.store_access import StoreAccess

    opened = open_project(matrix, out, cache)
    flags = {"to": to, "key": key, "public_key": public_key, "registry": registry}
    for_amis = {"ami_region": ami_region, "ami_share": ami_share, "ami_key": ami_key}
    more = {"openstack_cloud": openstack_cloud, "private": private}
    store = StoreAccess.for_project(opened, {**flags, **for_amis, **more})
    selection = PairSelection(os or (), driver or ())
    args = PublishArgs(store, opened.out, selection, override, expires, dry_run, cloud_image or ())
    finish(run_publish(args, TERMINAL), as_json=json)


@task(
    "gpubake promote --to s3://acme/gpu --key signing.key --os 13.2.0",
    **_WRITER,
    driver=DRIVER_OR_REVISION,
    override="REASON: Go ahead although required tests have not passed, or the gate objects. The "
    "manifest shows why.",
    restore="Instead, return withdrawn pairs to channel preview.",
)
def promote(
    to: str = "",
    key: list[str] | None = None,
    public_key: list[str] | None = None,
    os: list[str] | None = None,
    driver: list[str] | None = None,
    override: str | None = None,
    restore: bool = False,
    matrix: str = "",
    cache: str = "",
    dry_run: bool = False,
    json: bool = False,
) -> None:
    """Move pairs that have passed on a GPU from channel preview to supported."""
    from pipeline.publish.tasks.promote import PromoteArgs, run_promote
    from pipeline.publish.tasks.store_access import StoreAccess

    flags = {"to": to, "key": key, "public_key": public_key}
    store = StoreAccess.despite_faults(matrix, cache, flags, TERMINAL)
    selection = PairSelection(os or (), driver or ())
    args = PromoteArgs(store, selection, override, restore=restore, dry_run=dry_run)
    finish(run_promote(args, TERMINAL), as_json=json)


@task("gpubake renew --to s3://acme/gpu --key signing.key", **_WRITER)
def renew(
    to: str = "",
    key: list[str] | None = None,
    public_key: list[str] | None = None,
    matrix: str = "",
    cache: str = "",
    dry_run: bool = False,
    json: bool = False,
) -> None:
    """Sign a store's manifest again, so that it does not expire."""
    from pipeline.publish.tasks.renew import RenewArgs, run_renew
    from pipeline.publish.tasks.store_access import StoreAccess

    flags = {"to": to, "key": key, "public_key": public_key}
    store = StoreAccess.despite_faults(matrix, cache, flags, TERMINAL)
    finish(run_renew(RenewArgs(store, dry_run=dry_run), TERMINAL), as_json=json)


@task(
    "gpubake withdraw --to s3://acme/gpu --key signing.key --os 13.1.0 --reason superseded",
    **_WRITER,
    driver=DRIVER_OR_REVISION,
    expires=_EXPIRES,
    reason="TEXT: Why the pairs are withdrawn, for the people who run them. Required.",
    successor="VERSION: The OS version or driver that nodes should move to.",
)
def withdraw(
    to: str = "",
    key: list[str] | None = None,
    public_key: list[str] | None = None,
    os: list[str] | None = None,
    driver: list[str] | None = None,
    reason: str = "",
    successor: str = "",
    expires: str = "",
    matrix: str = "",
    cache: str = "",
    dry_run: bool = False,
    json: bool = False,
) -> None:
    """Take published pairs out of service. Their files stay until `prune`."""
    from pipeline.publish.tasks.store_access import StoreAccess
    from pipeline.publish.tasks.withdraw import WithdrawArgs, run_withdraw

    flags = {"to": to, "key": key, "public_key": public_key}
    store = StoreAccess.despite_faults(matrix, cache, flags, TERMINAL)
    selection = PairSelection(os or (), driver or ())
    args = WithdrawArgs(store, selection, reason, successor, expires, dry_run=dry_run)
    finish(run_withdraw(args, TERMINAL), as_json=json)


@task(
    "gpubake prune --to s3://acme/gpu --key signing.key --keep 535 --apply",
    **_WRITER,
    keep="NAME: Keep the pairs of this OS version, driver, image id or installer tag.",
    older_than="DAYS: Delete only pairs withdrawn at least this many days ago. Default: 30.",
    apply="Really delete. Without this flag, `prune` only lists what it would do.",
    nodes="FILE: Keep the pairs that these nodes may run, from `kubectl get nodes -o json`.",
    ami_region="REGION: Also search here for the AMIs of a killed `publish`. Default: the "
    "matrix's `publish.ami_region`.",
    openstack_cloud=_OPENSTACK_ENTRY,
)
def prune(
    to: str = "",
    key: list[str] | None = None,
    public_key: list[str] | None = None,
    keep: list[str] | None = None,
    older_than: str = "",
    apply: bool = False,
    matrix: str = "",
    cache: str = "",
    dry_run: bool = False,
    json: bool = False,
    nodes: list[str] | None = None,
    ami_region: list[str] | None = None,
    openstack_cloud: list[str] | None = None,
) -> None:
    """Delete withdrawn pairs from a store, and retire old ones by `retention`."""
    from pipeline.audit.running_pairs import NodeLists
    from pipeline.publish.tasks.prune import PruneArgs, run_prune
    from pipeline.publish.tasks.store_access import StoreAccess

    opened = open_project(matrix, cache=cache)
    flags = {"to": to, "key": key, "public_key": public_key, "keep": keep, "older_than": older_than}
    places = {"ami_region": ami_region, "openstack_cloud": openstack_cloud}
    store = StoreAccess.for_project(opened, {**flags, **places})
    lists = NodeLists([local_path("--nodes", file) for file in nodes or ()])
    args = PruneArgs(store, opened.matrix, dry_run or not apply, lists.running_pairs)
    finish(run_prune(args, TERMINAL), as_json=json)


@task(
    "gpubake repair --to s3://acme/gpu --key signing.key --dry-run",
    **_WRITER,
    serial="N: Give up later manifests that are lost, and go on from this serial number.",
)
def repair(
    to: str = "",
    key: list[str] | None = None,
    public_key: list[str] | None = None,
    serial: str = "",
    matrix: str = "",
    cache: str = "",
    dry_run: bool = False,
    json: bool = False,
) -> None:
    """Restore a damaged store from the newest signed manifest that it holds."""
    from pipeline.publish.tasks.repair import RepairArgs, run_repair
    from pipeline.publish.tasks.store_access import StoreAccess

    flags = {"to": to, "key": key, "public_key": public_key}
    store = StoreAccess.despite_faults(matrix, cache, flags, TERMINAL)
    if serial and not re.fullmatch(r"[1-9][0-9]{0,8}", serial):
        raise InputError(f"--serial takes a number from 1 to 999999999, not {serial!r:.40}")
    args = RepairArgs(store, int(serial) if serial else None, dry_run=dry_run)
    finish(run_repair(args, TERMINAL), as_json=json)


@task(
    "gpubake verify --from s3://acme/gpu --public-key signing.pub",
    **_READER,
    registry="REPOSITORY: Check the installers here. Default: where the store says they are.",
    channel="CHANNEL: Check only this channel and the more trusted ones. Default: all that the "
    "store should hold.",
    skip="PART: Do not check this part: amis, cloud-images or registry.",
    openstack_cloud=_OPENSTACK_ENTRY,
    quick="Hash only the files of the last two days, and check that the others exist.",
)
def verify(
    from_: str = "",
    public_key: list[str] | None = None,
    registry: str = "",
    channel: str = "",
    skip: list[str] | None = None,
    quick: bool = False,
    allow_expired: bool = False,
    matrix: str = "",
    json: bool = False,
    openstack_cloud: list[str] | None = None,
) -> None:
    """Check a store's signature, and every file, tag and cloud image that it lists."""
    from pipeline.publish.tasks.verify import VerifyArgs, run_verify

    source = ManifestSource(from_, public_key or (), allow_expired)
    args = VerifyArgs(source, matrix, registry, channel, skip or (), quick, openstack_cloud or ())
    finish(run_verify(args, TERMINAL), as_json=json)


@task(
    "gpubake mirror --from s3://acme/gpu --public-key signing.pub --to /media/gpu --private",
    **_READER,
    to="LOCATION: Where to put the copy: a folder or s3://BUCKET/PREFIX.",
    registry="REPOSITORY: Push the installers here. Without --to, push the whole copy here.",
    channel="CHANNEL: Copy this channel and the more trusted ones. Default: supported.",
    private=_PRIVATE,
)
def mirror(
    from_: str = "",
    to: str = "",
    registry: str = "",
    channel: str = "supported",
    public_key: list[str] | None = None,
    allow_expired: bool = False,
    private: bool = False,
    matrix: str = "",
    cache: str = "",
    dry_run: bool = False,
    json: bool = False,
) -> None:
    """Copy a store's released pairs to another place, such as an air gap."""
    from pipeline.publish.tasks.mirror import MirrorArgs, run_mirror

    source = ManifestSource(from_, public_key or (), allow_expired)
    args = MirrorArgs(
        source, to, registry, channel, matrix, cache, private=private, dry_run=dry_run
    )
    finish(run_mirror(args, TERMINAL), as_json=json)

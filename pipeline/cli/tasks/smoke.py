"""The tasks that test pairs. Their work is imported late, as boto3 is slow to load."""

from pipeline.cli.declare import task
from pipeline.cli.output import TERMINAL, finish
from pipeline.formats.user_file.overrides import with_overrides
from pipeline.project.opened import open_project
from pipeline.project.selection import PairSelection

_EC2 = {
    "bucket": "BUCKET: The S3 bucket through which EC2 tests get installers and return results.",
    "region": "REGION: The AWS region of the tests. Default: the one in your AWS settings.",
}


@task(
    "gpubake smoke --on ec2 --region us-east-1 --bucket my-staging",
    **_EC2,
    on="PLACE: Where to test: vm (a virtual machine on this host), cluster (such a machine as a "
    "node of a Kubernetes cluster on this host), ec2, or node (a GPU node of your own cluster). "
    "Default: vm.",
    flavor="FLAVOR: Only this flavor, such as kvm-kubeadm.",
    keep="With --on cluster, leave the cluster of one image up for kubectl, until Ctrl-C.",
    again="Also run the tests that have passed already.",
    subnet="ID: Launch in this subnet, which needs a route to S3. Default: the default VPC's.",
    instance_type="TYPE: Test on this EC2 instance type. Default: the smallest that fits.",
    spot="Launch spot instances instead of on-demand ones.",
    max_instances="N: Refuse a run that would launch more instances than this. Default: 16.",
    max_minutes="N: End an instance or a Job after this many minutes. Default: 30.",
    jobs="N: How many VMs or instances to run at once. Default: one for each processor.",
    run_name="NAME: Mark what this run creates on AWS, so that `sweep --run-name` can remove it.",
    pool="NAME: Test on a node of this pool, or with --on ec2 on its instance types.",
    pools="FILE: The pools file. With --on ec2, test on the instance types of its pools, in their "
    "reservations. Default: pools.yaml, for --pool and --on node.",
    reservation="ID: Launch in this capacity reservation or block, on its instance type.",
    node="NAME: With --on node, test on this node.",
    kubeconfig="FILE: The cluster of --on node. Default: as kubectl finds it.",
    namespace="NAME: Where --on node runs its Job. Default: the pools file's, else gpu-operator.",
    test_image="IMAGE: The Job's container image. Default: the pools file's, else Python's own.",
)
def smoke(
    matrix: str = "",
    out: str = "dist",
    cache: str = "",
    os: list[str] | None = None,
    driver: list[str] | None = None,
    shard: str = "",
    on: str = "",
    again: bool = False,
    region: str = "",
    bucket: str = "",
    subnet: list[str] | None = None,
    instance_type: list[str] | None = None,
    spot: bool = False,
    max_instances: str = "",
    max_minutes: str = "",
    dry_run: bool = False,
    jobs: str = "",
    json: bool = False,
    run_name: str = "",
    flavor: list[str] | None = None,
    keep: bool = False,
    pool: list[str] | None = None,
    pools: str = "",
    node: str = "",
    kubeconfig: str = "",
    namespace: str = "",
    test_image: str = "",
    reservation: str = "",
) -> None:
    """Test each built pair in a VM, in a cluster or on real GPUs, and record the results."""
    from pipeline.smoke.tasks.places import NodeFlags, PoolFlags
    from pipeline.smoke.tasks.smoke import SmokeArgs, run_smoke

    opened = open_project(matrix, out, cache)
    place = {"on": on, "region": region, "bucket": bucket, "subnet": subnet}
    instances = {"instance_type": instance_type, "spot": spot, "reservation": reservation}
    limits = {"max_instances": max_instances, "max_minutes": max_minutes}
    settings = with_overrides(opened.matrix.smoke, {**place, **instances, **limits})
    job = {"node": node, "kubeconfig": kubeconfig, "namespace": namespace, "test_image": test_image}
    pairs = PairSelection(os or (), driver or ())
    args = SmokeArgs(
        opened,
        settings,
        pairs,
        shard,
        run_name,
        jobs,
        again=again,
        dry_run=dry_run,
        flavors=flavor or (),
        keep=keep,
        pools=with_overrides(PoolFlags(), {"pools": pools, "pool": pool}),
        node=with_overrides(NodeFlags(), job),
    )
    finish(run_smoke(args, TERMINAL), as_json=json)


@task(
    "gpubake sweep --region us-east-1 --bucket my-staging --dry-run",
    **_EC2,
    all="Also remove what has not expired. This ends any test that is still running.",
    run_name="NAME: Remove only what `smoke` created under this name, expired or not.",
)
def sweep(
    matrix: str = "",
    region: str = "",
    bucket: str = "",
    all: bool = False,
    dry_run: bool = False,
    json: bool = False,
    run_name: str = "",
) -> None:
    """Remove the expired instances, AMIs, snapshots and files of EC2 tests."""
    from pipeline.smoke.tasks.sweep import SweepArgs, run_sweep

    defaults = open_project(matrix).matrix.smoke
    settings = with_overrides(defaults, {"region": region, "bucket": bucket})
    args = SweepArgs(settings, run_name, everything=all, dry_run=dry_run)
    finish(run_sweep(args, TERMINAL), as_json=json)

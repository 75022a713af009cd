"""A pools file that one release took means the same in every later one."""

from pathlib import Path

from pipeline.pools.cluster import ConsumerRequirements
from pipeline.pools.planning import plan_cluster
from pipeline.pools.pools_file import LoadedPoolsFile
from tests.support.clusters import source_of


def test_schema_1():
    cluster = plan_cluster(
        LoadedPoolsFile.read(Path(__file__).parent / "1/pools.yaml"),
        source_of(),
        ConsumerRequirements(),
    )
    chosen = [
        (pool.name, pool.built_pair.image.os_version, pool.built_pair.driver.branch)
        for pool in cluster.pools
    ]
    offers = [
        {name.removeprefix("nvidia.com/"): count for name, count in pool.resources.items()}
        for pool in cluster.pools
    ]
    assert chosen[:3] == [
        ("legacy", "13.3.0", "470"),
        ("infer", "13.2.0", "535"),
        ("shared", "13.3.0", "550"),
    ]
    assert offers[2:] == [
        {"gpu.shared": 4},
        {"mig-1g.10gb": 7},
        {"mig-1g.5gb": 4, "mig-3g.20gb": 2},
        {"gpu": 4, "mig-1g.5gb": 4, "mig-2g.10gb": 2, "mig-3g.20gb": 2, "mig-4g.20gb": 2},
    ]
    # A layout with another name changes a label, for which some consumers replace nodes.
    assert cluster.pools[4].labels["nvidia.com/mig.config"] == "gpubake-6ed96b4b12"
    assert cluster.pools[0].zones == ("us-east-1b",)
    assert cluster.file.kops.containerd == "1.7"

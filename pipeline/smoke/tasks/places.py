"""The flags of `smoke` that name pools and nodes. They hold for one run, so no matrix has them."""

import re
from pathlib import Path
from typing import Annotated

from pipeline.errors import InputError, suggest
from pipeline.formats.kubernetes_names import DnsLabel, DnsName
from pipeline.formats.pools import Pool, PoolName
from pipeline.formats.user_file.fields import Many, UserFileModel, matching
from pipeline.host.files import expand_user
from pipeline.pools.pools_file import LoadedPoolsFile

_DEFAULT_POOLS = Path("pools.yaml")
_EC2_TYPE = re.compile(r"[a-z0-9-]+\.[a-z0-9-]+")


class PoolFlags(UserFileModel):
    # The pools file.
    pools: str = ""
    pool: Many[PoolName] = ()

    def read(self) -> LoadedPoolsFile:
        return LoadedPoolsFile.read(expand_user(self.pools) if self.pools else _DEFAULT_POOLS)

    def on_ec2(self) -> tuple[list[Pool], list[str]]:
        """Return the pools whose machines to test on, and a note for each that is not on AWS."""
        if not (self.pools or self.pool):
            return [], []
        file = self.read().file
        by_name = {pool.name: pool for pool in file.pools}
        for name in self.pool:
            if name not in by_name:
                raise InputError(f"the pools file has no pool {name}", suggest(name, by_name))
        selected = [by_name[name] for name in dict.fromkeys(self.pool or by_name)]
        on_aws = [pool for pool in selected if _EC2_TYPE.fullmatch(pool.machine.lower())]
        # An OpenStack site may name its machines as EC2 does.
        if not on_aws or file.cloud not in (None, "aws"):
            raise InputError(
                "no selected pool has an EC2 instance type", "Test such a pool with --on node."
            )
        others = [pool.name for pool in selected if pool not in on_aws]
        return on_aws, [f"left out pool {name}, which is not on EC2" for name in others]

    def read_if_present(self) -> LoadedPoolsFile | None:
        """A file that the user has named must be there."""
        return self.read() if self.pools or _DEFAULT_POOLS.exists() else None


class NodeFlags(UserFileModel):
    kubeconfig: str = ""
    node: DnsName | None = None
    namespace: DnsLabel | None = None
    test_image: Annotated[str, matching(r"\w[\w./:@-]{0,400}", "an image", tidy=str)] | None = None

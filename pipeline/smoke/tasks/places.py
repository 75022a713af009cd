"""The flags of `smoke` that name pools and nodes. They hold for one run, so no matrix has them."""

from pathlib import Path
from typing import Annotated

from pipeline.formats.kubernetes_names import DnsLabel, DnsName
from pipeline.formats.pools import PoolName
from pipeline.formats.user_file.fields import Many, UserFileModel, matching
from pipeline.host.files import expand_user
from pipeline.pools.node_hardware import LoadedPoolsFile

_DEFAULT_POOLS = Path("pools.yaml")


class PoolFlags(UserFileModel):
    # The pools file.
    pools: str = ""
    pool: Many[PoolName] = ()

    def read(self) -> LoadedPoolsFile:
        return LoadedPoolsFile.read(expand_user(self.pools) if self.pools else _DEFAULT_POOLS)

    def read_if_present(self) -> LoadedPoolsFile | None:
        """A file that the user has named must be there."""
        return self.read() if self.pools or _DEFAULT_POOLS.exists() else None


class NodeFlags(UserFileModel):
    kubeconfig: str = ""
    node: DnsName | None = None
    namespace: DnsLabel | None = None
    test_image: Annotated[str, matching(r"\w[\w./:@-]{0,400}", "an image", tidy=str)] | None = None

"""Runs pods in the test cluster, and says why one does not run."""

from collections.abc import Sequence

from pipeline.pools import labels
from pipeline.smoke.cluster.api import Object
from pipeline.smoke.cluster.guest import CheckError
from pipeline.smoke.cluster.local_cluster import LocalCluster

_NAMESPACE = "/api/v1/namespaces/default"
# The kubelet tries again without end. A fault that it has met this often is not a passing one.
_TRIES = 3
_FAULTS = ("FailedCreatePodSandBox", "Failed", "InspectFailed")


class Pod:
    """A pod with one container. The scheduler finds the node by the pool's labels."""

    def __init__(
        self,
        cluster: LocalCluster,
        name: str,
        image: str,
        command: Sequence[str],
        runtime_class: str | None = None,
    ) -> None:
        self._cluster = cluster
        self._api = cluster.control_plane.api
        self._name = name
        container = {
            "name": "main",
            "image": image,
            "command": list(command),
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        spec = {
            "containers": [container],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "nodeSelector": dict(cluster.pool.labels),
            "tolerations": [labels.TOLERATION],
            "runtimeClassName": runtime_class,
        }
        self._api.apply(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        )

    def wait_until(self, phase: str) -> Object:
        """Wait for `Running` or `Succeeded`, and return the status of the container."""

        def container_status() -> Object | None:
            status = self._status()
            if status["phase"] == phase:
                container: Object = status["containerStatuses"][0]
                return container
            has_ended = status["phase"] in ("Succeeded", "Failed")
            if has_ended or any(_is_lasting(event) for event in self._warnings()):
                raise CheckError(self._describe())
            return None

        return self._cluster.wait_for(container_status, self._describe)

    def delete(self) -> None:
        self._api.delete(f"{_NAMESPACE}/pods/{self._name}")

    def _status(self) -> Object:
        if pod := self._api.get(f"{_NAMESPACE}/pods/{self._name}"):
            status: Object = pod["status"]
            return status
        raise CheckError(f"pod {self._name} was deleted")

    def _warnings(self) -> list[Object]:
        selector = f"involvedObject.name={self._name},type=Warning"
        return self._api.list(f"{_NAMESPACE}/events", fieldSelector=selector)

    def _describe(self) -> str:
        status = self._status()
        causes = [status.get("message", "")]
        for container in status.get("containerStatuses", ()):
            if ended := container["state"].get("terminated"):
                causes.append(f"it ended with {ended['exitCode']}: {ended.get('message', '')}")
        # The longest warning has the cause. Others say only that the kubelet backs off.
        causes.append(max((event["message"] for event in self._warnings()), key=len, default=""))
        cause = "; ".join(filter(None, causes)) or "the kubelet gives no reason"
        return f"pod {self._name} is {status['phase']}: {cause}"


def _is_lasting(event: Object) -> bool:
    return event["reason"] in _FAULTS and event.get("count", 1) >= _TRIES

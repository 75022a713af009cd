"""Starts the Job, collects what its containers print, and removes it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from pipeline.errors import HostError
from pipeline.host import interrupt
from pipeline.smoke.on_node.client import Object, UserCluster

POLL_SECONDS = 2.0
# The kubelet tries again without end. A fault that it has met this often is not a passing one.
_TRIES = 3
_POD_FAULTS = ("Failed", "FailedCreatePodSandBox", "InspectFailed")


@dataclass(frozen=True)
class JobOutput:
    # The logs of the containers that have ended, in order.
    log: str
    # Why not all of them ran to their end.
    obstacle: str | None


def jobs_path(job: Object) -> str:
    return f"/apis/batch/v1/namespaces/{job['metadata']['namespace']}/jobs"


def run_job(cluster: UserCluster, job: Object, warn: Callable[[str], None]) -> JobOutput:
    """Run the Job to its end. It is removed whatever happens, also on Ctrl-C."""
    name = job["metadata"]["name"]
    try:
        cluster.create(jobs_path(job), job)
        return JobWatcher(cluster, job).wait()
    finally:
        try:
            cluster.delete(f"{jobs_path(job)}/{name}")
        except HostError as error:
            warn(f"Job {name} may be left, until the cluster ends and removes it: {error.message}")


class JobWatcher:
    def __init__(self, cluster: UserCluster, job: Object) -> None:
        self._cluster = cluster
        self._name = job["metadata"]["name"]
        self._namespace = f"/api/v1/namespaces/{job['metadata']['namespace']}"
        self._seconds = job["spec"]["activeDeadlineSeconds"]
        pod = job["spec"]["template"]["spec"]
        self._containers = [each["name"] for each in (*pod["initContainers"], *pod["containers"])]
        self._logs: dict[str, str] = {}
        self._has_seen_pod = False

    def wait(self) -> JobOutput:
        deadline = time.monotonic() + self._seconds
        while not (obstacle := self._look()) and len(self._logs) < len(self._containers):
            if time.monotonic() > deadline:
                obstacle = f"no result within {self._seconds // 60} minutes; see --max-minutes"
                break
            interrupt.sleep(POLL_SECONDS)
        log = "".join(f"== {name}\n{text}\n" for name, text in self._logs.items())
        return JobOutput(log, obstacle)

    def _look(self) -> str | None:
        """Read the logs that are complete by now. Return why there will be no more, if so."""
        pods = self._cluster.list(f"{self._namespace}/pods", labelSelector=f"job-name={self._name}")
        if not pods and self._has_seen_pod:
            return "the Job's pod was deleted, or has reached --max-minutes"
        if not pods:
            refusals = [e for e in self._warnings(self._name) if e.get("reason") == "FailedCreate"]
            return f"the Job gets no pod: {refusals[0]['message']}" if refusals else None
        self._has_seen_pod = True
        name, status = pods[0]["metadata"]["name"], pods[0]["status"]
        if failure := self._read_logs(name, status):
            return failure
        if status.get("phase") == "Failed":
            return f"the Job's pod failed: {status.get('message') or status.get('reason')}"
        faults = [each for each in self._warnings(name) if each.get("reason") in _POD_FAULTS]
        if any(each.get("count", 1) >= _TRIES for each in faults):
            # The longest has the cause. Others say only that the kubelet backs off.
            return f"the Job's pod cannot start: {max((e['message'] for e in faults), key=len)}"
        return None

    def _read_logs(self, pod: str, status: Object) -> str | None:
        """Return how a container has ended, if it has failed."""
        listed = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
        ends = {each["name"]: each["state"].get("terminated") for each in listed}
        for name in self._containers:
            if name in self._logs or not (end := ends.get(name)):
                continue
            log = ""
            # One that never started has no log.
            if end.get("reason") not in ("StartError", "ContainerStatusUnknown"):
                log = self._cluster.text(f"{self._namespace}/pods/{pod}/log", container=name)
            self._logs[name] = log
            if end["exitCode"]:
                cause = end.get("message") or "".join(log.strip().splitlines()[-1:])[-300:]
                return f"the Job's container `{name}` ended with {end['exitCode']}: {cause}"
        return None

    def _warnings(self, name: str) -> list[Object]:
        selector = f"involvedObject.name={name},type=Warning"
        return self._cluster.list(f"{self._namespace}/events", fieldSelector=selector)

"""The limits that a container really gets on a node of the test cluster."""

from pipeline.smoke.cluster.pods import Pod

LIMITS = {
    "locked memory": "unlimited",
    "open files": "1048576",
    "inotify instances": "8192",
    "inotify watches": "524288",
}
_SCRIPT = """{
    ulimit -l
    ulimit -n
    cat /proc/sys/fs/inotify/max_user_instances /proc/sys/fs/inotify/max_user_watches
} >/dev/termination-log"""


def limits_of_a_pod(cluster, workload):
    pod = Pod(cluster, "limits", workload, ("sh", "-c", _SCRIPT))
    seen = pod.wait_until("Succeeded")["state"]["terminated"]["message"]
    pod.delete()
    return dict(zip(LIMITS, seen.split(), strict=True))

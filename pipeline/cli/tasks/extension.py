"""The tasks of the Gardener extension. They import late, so that other tasks start quickly."""

from pipeline.cli.declare import task
from pipeline.cli.output import TERMINAL, finish
from pipeline.host.files import expand_user


@task(
    "gpubake extension-build --push",
    out="FOLDER: The output folder. The files go to extension/ in it. Default: dist.",
    push="Push the image and the chart to the `repository` of the settings.",
    dry_run="Build, and push nothing.",
)
def extension_build(
    settings: str = "extension.yaml",
    out: str = "dist",
    cache: str = "",
    jobs: str = "",
    push: bool = False,
    dry_run: bool = False,
    json: bool = False,
) -> None:
    """Build the Gardener extension's image, Helm chart and registrations."""
    from pipeline.extension.tasks.build import ExtensionBuildArgs, run_extension_build

    args = ExtensionBuildArgs(expand_user(settings), out, cache, jobs, push, dry_run)
    finish(run_extension_build(args, TERMINAL), as_json=json)


@task(
    "gpubake extension-run --kubeconfig seed.kubeconfig --namespace default",
    kubeconfig="FILE: How to reach the seed. Default: as its pod, or else as kubectl does.",
    namespace="NAME: Where it keeps its leases and the manifest. Default: that of the kubeconfig.",
    address="ADDRESS: Where it answers probes and Prometheus. Default: 127.0.0.1.",
    port="PORT: The port for those. Default: 8080.",
    operator="FILE: The gpu-operator.json of `extension-build`. Default: render the chart.",
)
def extension_run(
    settings: str = "extension.yaml",
    kubeconfig: str = "",
    namespace: str = "",
    address: str = "127.0.0.1",
    port: str = "8080",
    operator: str = "",
) -> None:
    """Run the Gardener extension against a seed, until it is stopped."""
    from pipeline.extension.tasks.run import ExtensionRunArgs, run_extension

    args = ExtensionRunArgs(expand_user(settings), kubeconfig, namespace, address, port, operator)
    run_extension(args)

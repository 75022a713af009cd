"""The downloads, container images and repositories of features, as parts of a project."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pipeline.formats.catalog import AptRepository, Archive, Keys
from pipeline.formats.feature_inputs import FeatureRepository, feature_archive
from pipeline.host.user_files import display_path
from pipeline.project.features.info import INFO
from pipeline.project.features.model import PRELOAD, Feature


def info_path(feature: Feature) -> str:
    """Return what messages call the feature's info.yaml."""
    return display_path(feature.folder / INFO)


def feature_archives(features: Iterable[Feature]) -> dict[str, Archive]:
    """Return an archive for each place that the features fetch from, so it can have a mirror."""
    archives = {}
    for feature in features:
        for download in feature.inputs.downloads:
            archives[feature_archive(feature.name, download.name)] = Archive(
                url=download.folder_url
            )
        for repository in feature.inputs.repositories:
            archive = Archive(url=repository.url, keys=_keys_of(repository, feature.folder))
            archives[feature_archive(feature.name, repository.name)] = archive
        for image in feature.inputs.preload:
            registry = image.repository
            archives[image.archive] = Archive(url=f"{registry.scheme}://{registry.host}")
    return archives


def _keys_of(repository: FeatureRepository, folder: Path) -> Keys:
    keys = repository.keys
    url = (folder / keys.file).absolute().as_uri() if keys.file else keys.url
    # Skip validation, because a matrix may not name a file: URL.
    return Keys.model_construct(fingerprints=keys.fingerprints, url=url)


def feature_repositories(features: Iterable[Feature], os_version: str) -> list[AptRepository]:
    return [
        repository.in_archive(feature_archive(feature.name, repository.name), os_version)
        for feature in features
        for repository in feature.inputs.repositories
    ]


def replaced_packages(features: Iterable[Feature]) -> list[str]:
    return sorted({name for feature in features for name in feature.inputs.replaces})


def download_versions(features: Iterable[Feature]) -> dict[str, str]:
    """Return the version of each of the features' downloads, by its name."""
    return {each.name: each.version for feature in features for each in feature.inputs.downloads}


def needs_kernel_source(features: Iterable[Feature]) -> bool:
    return any(each.kernel_source for feature in features for each in feature.inputs.kernel_modules)


def input_problems(
    flavor: str, features: Sequence[Feature], architectures: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Yield each fault that shows only in a flavor or with a matrix, with a hint."""
    has_importer = any(feature.name.lower() == PRELOAD for feature in features)
    yield from _module_clashes(features)
    owners: dict[str, Feature] = {}
    for feature in features:
        where = info_path(feature)
        if feature.inputs.preload and not has_importer:
            problem = f"flavor {flavor} excludes the feature {PRELOAD}, which {where} needs"
            yield problem, "Remove that exclusion, or the key `preload`."
        for download in feature.inputs.downloads:
            owner = owners.setdefault(download.name, feature)
            if owner is not feature:
                problem = f"{info_path(owner)} and {where} both have a download {download.name}"
                yield problem, "Rename one, or move it to a feature that both include."
            for arch in architectures:
                if not download.sha256_for(arch):
                    problem = f"{where}: download {download.name} has no hash for {arch}"
                    yield problem, f"Add it, as in `sha256: {{{arch}: HASH}}`."


def _module_clashes(features: Sequence[Feature]) -> Iterator[tuple[str, str]]:
    """Yield a fault for each kernel module that two entries would build."""
    owners: dict[str, Feature] = {}
    for feature in features:
        for build in feature.inputs.kernel_modules:
            for name in build.module_names:
                # The kernel does not tell a dash from an underscore.
                key = name.replace("-", "_")
                if key in owners:
                    places = " and ".join(dict.fromkeys(map(info_path, (owners[key], feature))))
                    yield f"the kernel module {name} is built twice, by {places}", "Remove one."
                owners[key] = feature

"""Which flavors a cluster's pools may take, and the errors when that is none or several."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from pipeline.errors import InputError
from pipeline.formats.kubernetes import Judgement
from pipeline.formats.manifest import Image, Manifest
from pipeline.formats.naming import flavor_covers, without_kubernetes
from pipeline.formats.pools import Pool
from pipeline.pools.joining import JoinMethod, judge_feature, judge_join, method_of, own_features
from pipeline.pools.pools_file import LoadedPoolsFile
from pipeline.resolve.no_match import NothingFits


@dataclass(frozen=True)
class ImageNeeds:
    """What the consumers need in an image: these features, and one of these ways to join."""

    features: tuple[str, ...]
    methods: tuple[JoinMethod, ...]
    # The platform that advice names.
    platform: str = "aws"

    def judgements(self, image: Image) -> Iterator[Judgement]:
        for feature in self.features:
            yield judge_feature(image, feature)
        if self.methods:
            yield judge_join(image, self.methods)

    def obstacle(self, image: Image) -> str | None:
        """Say why the image is known not to do. The words follow the flavor's name."""
        return next((each.reason for each in self.judgements(image) if each.answer == "no"), None)

    def advice(self) -> str:
        """Say what to build, so that a manifest has an image that will do."""
        features = {"eks": "eks", "kubeadm": "kubeadm", "script": "kubelet"}
        if not self.methods:
            return f"Build a flavor such as {'-'.join((self.platform, *self.features))}."
        flavors = (
            "-".join((self.platform, features[method], *self.features)) for method in self.methods
        )
        return f"Build a flavor such as {' or '.join(flavors)}, with `kubernetes` in the matrix."


def unusable_flavors(
    pools_file: LoadedPoolsFile, manifest: Manifest, needs: ImageNeeds, pool: Pool
) -> frozenset[str]:
    """Return the flavors that the pool may not take. Refuse a `flavor` that is known not to do.

    One that may or may not join is trusted if the file names it. With a join script, one with a
    feature of the user's own is trusted too.
    """
    if named := pool.flavor or pools_file.file.flavor:
        images = [image for image in manifest.images if flavor_covers(named, image.flavor)]
        obstacles = {image.flavor: cause for image in images if (cause := needs.obstacle(image))}
        if images and all(image.flavor in obstacles for image in images):
            message = f"flavor {named} {obstacles[images[0].flavor]}, so its nodes would not work"
            hint = f"{needs.advice()} Name that as `flavor`."
            if pool.flavor:
                raise pools_file.pool_error(pool, "flavor", message, hint)
            raise pools_file.error(("flavor",), message, hint)
        return frozenset(obstacles)
    if not needs.methods:
        return frozenset()
    return frozenset(
        image.flavor
        for image in manifest.images
        if judge_join(image, needs.methods).answer != "yes"
        and not (needs.methods == ("script",) and own_features(image))
    )


def explain_refusal(
    manifest: Manifest, needs: ImageNeeds, unusable: Collection[str], no_match: NothingFits
) -> NothingFits:
    """Return the error for a pool that has no pair, with better advice if no image can join."""
    if not unusable or any(image.flavor not in unusable for image in manifest.images):
        return no_match
    judgements = {image.flavor: judge_join(image, needs.methods) for image in manifest.images}
    causes = "; ".join(f"{flavor} {each.reason}" for flavor, each in sorted(judgements.items()))
    hint = f"No image is known to join the cluster: {causes}. {needs.advice()}"
    if needs.methods == ("script",):
        hint += " If you do bring a kubelet, set `flavor`."
    elif any(each.answer == "unknown" for each in judgements.values()):
        hint += " To use a feature of your own, set `flavor`, or Karpenter's `join_script`."
    return NothingFits(no_match.subject, no_match.reasons, hint)


def ambiguity_errors(pools_file: LoadedPoolsFile, flavors: Collection[str]) -> Iterator[InputError]:
    """Yield an error if the pools file does not decide among the flavors that could serve a pool.

    The flavor decides what else a node has, which no ranking of drivers can weigh.
    """
    families = sorted({without_kubernetes(flavor) for flavor in flavors})
    if len(families) > 1:
        yield _several_flavors_error(pools_file, families)
    elif len(flavors) > 1 and not pools_file.file.kubernetes:
        yield pools_file.error(
            (),
            f"there are images for several Kubernetes versions: {', '.join(sorted(flavors))}",
            "Set `kubernetes` to the cluster's version.",
        )


def common_join_method(
    pools_file: LoadedPoolsFile, images: Sequence[Image], needs: ImageNeeds
) -> JoinMethod | None:
    """Return the method by which all pools join. One cluster is not both EKS and kubeadm."""
    methods = {method_of(image, needs.methods) for image in images}
    if len(methods) > 1:
        flavors = sorted({without_kubernetes(image.flavor) for image in images})
        raise _several_flavors_error(pools_file, flavors)
    return methods.pop() if methods else None


def _several_flavors_error(pools_file: LoadedPoolsFile, flavors: Sequence[str]) -> InputError:
    return pools_file.error(
        (), f"several flavors could serve the pools: {', '.join(flavors)}", "Set `flavor` to one."
    )

"""Whether an image can do what its consumers need of it: yes, no, or unknown.

A manifest names an image's features and its pinned components. What a feature of the user's own
puts into an image is unknown.
"""

from collections.abc import Sequence
from typing import Literal

from pipeline.formats.kubernetes import Judgement
from pipeline.formats.manifest import Image
from pipeline.formats.naming import without_kubernetes
from pipeline.formats.pools import PoolsFile
from pipeline.host import shipped
from pipeline.project.features.model import names_in

# How a node joins, where the cluster's manager brings no kubelet. `script` is the user's own way.
JoinMethod = Literal["eks", "kubeadm", "script"]

# The component that each method runs.
PROGRAM_OF: dict[JoinMethod, str] = {"eks": "nodeadm", "kubeadm": "kubeadm", "script": "kubelet"}
# gpubake's features of these names always bring the component `kubelet`. In an image without it,
# such a name is that of a user's own feature.
_WITH_KUBELET = ("eks", "kubeadm", "kubelet")
# The features for the cluster managers that install a kubelet themselves.
_FOR_ANOTHER_KUBELET = ("gardener", "kops")


def join_methods(file: PoolsFile, possible: Sequence[JoinMethod]) -> tuple[JoinMethod, ...]:
    """Narrow the methods that a consumer knows to those that the pools file asks for."""
    if "script" in possible and file.karpenter.join_script:
        return ("script",)
    shipped_methods = tuple(method for method in possible if method != "script")
    sections = {"eks": file.eks, "kubeadm": file.kubeadm}
    return tuple(method for method in shipped_methods if sections[method]) or shipped_methods


def judge_join(image: Image, methods: Sequence[JoinMethod]) -> Judgement:
    """Whether the image can join by one of the methods. The reason follows the flavor's name."""
    programs = [PROGRAM_OF[method] for method in methods]
    if found := [program for program in programs if program in image.components]:
        return Judgement("yes", f"has {found[0]}")
    if own := own_features(image):
        return Judgement(
            "unknown",
            f"joins only if your feature {' or '.join(own)} brings {' or '.join(programs)}, "
            "which gpubake cannot tell",
        )
    if tuple(methods) == ("script",):
        # The script may install one, and a feature of the user's may have a shipped one's name.
        reason = "has no kubelet of gpubake's, so its nodes join only if you bring one"
        return Judgement("unknown", f"{reason}: with the join script, or in a feature")
    lacking = " or ".join(programs) if "kubelet" in image.components else "kubelet"
    return Judgement("no", f"has no {lacking}")


def judge_feature(image: Image, feature: str) -> Judgement:
    """Whether the image has a shipped feature. The reason follows the flavor's name."""
    if feature in names_in(image.flavor):
        if feature in _FOR_ANOTHER_KUBELET and image.has_kubelet:
            reason = f"has a kubelet, and {feature} installs another"
            return Judgement("unknown", f"{reason}: it is not known whether such nodes join")
        return Judgement("yes", f"has the {feature} feature")
    if own_features(image):
        return Judgement("unknown", f"must include the {feature} feature, and does not name it")
    return Judgement("no", f"lacks the {feature} feature")


def method_of(image: Image, methods: Sequence[JoinMethod]) -> JoinMethod | None:
    """Return the method by which the image joins, or None if nothing decides among several."""
    if len(methods) == 1:
        return methods[0]
    return next((method for method in methods if PROGRAM_OF[method] in image.components), None)


def own_features(image: Image) -> list[str]:
    """Return the features in the image's flavor that are not gpubake's."""
    known = {folder.name.lower() for folder in shipped.FEATURES.iterdir()}
    if "kubelet" in image.components:
        known.update(_WITH_KUBELET)
    else:
        known.difference_update(_WITH_KUBELET)
    return [name for name in names_in(without_kubernetes(image.flavor)) if name not in known]

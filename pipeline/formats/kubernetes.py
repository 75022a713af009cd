"""Which Kubernetes versions an image serves: yes, no, or unknown.

Two sources decide. containerd's table says which kubelets a containerd supports, and Kubernetes'
version skew policy says which API servers a kubelet may talk to. A version that the table does not
reach is unknown.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from pipeline.formats.manifest import Image
from pipeline.formats.user_file.fields import Many, NotEmpty, TextOrNumber, UserFileModel, matching
from pipeline.formats.user_file.table_fields import Day
from pipeline.formats.versions import OR, Numbers, VersionRange, numbers_of
from pipeline.text.plain import trim

Answer = Literal["yes", "no", "unknown"]

# By how many minor versions the API server may be ahead of a kubelet. It was two before 1.25.
_MAX_SKEW = 3
_FIRST_WITH_MAX_SKEW = 25
# containerd lists a new series for the newest Kubernetes, and has at times added it to this many
# older ones.
_OLDER_MINORS_OF_A_SERIES = 3
# All that `parse_minor` accepts.
_ALL_MINORS = tuple(f"1.{number}" for number in range(10, 100))

_KUBERNETES_VERSION = re.compile(
    r"v?1\.(0|[1-9][0-9]?)(\.([0-9]{1,4}|x|\*))?([-+][a-z0-9.+_-]{0,60})?", re.ASCII
)


def parse_minor(text: str) -> str:
    """Return `1.34` for 1.34, v1.34, 1.34.2 or v1.34.2-eks-abc. Raise ValueError for other text."""
    match = _KUBERNETES_VERSION.fullmatch(trim(text).lower())
    if not match:
        raise ValueError(f"{text!r:.80} is not a Kubernetes version, such as 1.34")
    if len(match[1]) == 1:
        # A tool that reads 1.30 as a number writes it back as 1.3.
        hint = f'; if you mean 1.{match[1]}0, write "1.{match[1]}0"' if match[1] in "234" else ""
        raise ValueError(f"Kubernetes 1.{match[1]} is too old{hint}")
    return f"1.{match[1]}"


def minor_in(text: str | None) -> str | None:
    """Return the minor version in what a node or a manifest reports, or None if it has none."""
    try:
        return parse_minor(text or "")
    except ValueError:
        return None


def without_v(text: str) -> str:
    """Return 2.3.9 for v2.3.9, as a release is tagged."""
    return text.lower().removeprefix("v")


KubernetesMinor = Annotated[str, AfterValidator(parse_minor), TextOrNumber]
_ContainerdSeries = Annotated[
    str,
    matching(r"[1-9]\.(0|[1-9][0-9]?)", "a series of containerd, such as 2.3", without_v),
    TextOrNumber,
]
_ContainerdRelease = Annotated[
    str,
    matching(
        r"[1-9]\.[0-9]{1,2}(\.[0-9]{1,3})?",
        "a release of containerd, such as 2.3.0",
        # containerd's own table writes 2.3.0+.
        lambda text: without_v(text).removesuffix("+"),
    ),
    TextOrNumber,
]


class KubernetesRow(UserFileModel):
    """The releases of containerd that support one minor version of Kubernetes."""

    kubernetes: KubernetesMinor = Field(description="The minor version, such as `1.37`.")
    containerd: Annotated[Many[_ContainerdRelease], NotEmpty] = Field(
        description="The oldest release of each series that supports it, such as `[2.2.5, 2.3.0]`."
    )

    @field_validator("containerd")
    @classmethod
    def _check_one_for_each_series(cls, releases: tuple[str, ...]) -> tuple[str, ...]:
        if len({numbers_of(release)[:2] for release in releases}) < len(releases):
            raise ValueError("a series is listed twice; give only its oldest supported release")
        return releases


class ContainerdRow(UserFileModel):
    """The end of life of one series of containerd."""

    series: _ContainerdSeries = Field(description="The series, such as `2.4`.")
    end_of_life: Day = Field(
        description="The day on which containerd's support for it ends, such as `2028-04-30`."
    )


@dataclass(frozen=True)
class Judgement:
    """An answer with its reason. The reason is a clause, which starts in lower case."""

    answer: Answer
    reason: str
    # What a yes rests on, if that is gpubake's inference and not upstream's word.
    caveat: str | None = None


class KubernetesTable(UserFileModel):
    """images/kubernetes.yaml. Of two rows for the same version, the later one counts."""

    kubernetes: tuple[KubernetesRow, ...]
    containerd: tuple[ContainerdRow, ...]

    def end_of_life(self, containerd: str) -> date | None:
        """Return the day on which this containerd's series ends, or None if that is unknown."""
        days = {numbers_of(row.series): row.end_of_life for row in self.containerd}
        return days.get(containerd_numbers(containerd)[:2])

    def end_of_life_warnings(self, containerd: str, today: date) -> list[str]:
        """Return a warning if containerd's series has ended, or if that is not known."""
        series = _dotted(containerd_numbers(containerd)[:2])
        if not series:
            return []
        day = self.end_of_life(containerd)
        if day is None:
            return [f"the end of life of containerd {series} is unknown; see `extra_containerd`"]
        return [f"containerd {series} reached its end of life on {day}"] if day <= today else []

    def judge_containerd(self, containerd: str, minor: str) -> Judgement:
        """Whether a containerd supports the kubelets of a minor version.

        `containerd` is a release, such as 2.3.4 or 1.7.24~ds1-6, or a series, such as 2.3.
        """
        version = containerd_numbers(containerd)
        if len(version) < 2:
            return Judgement("unknown", "the version of its containerd is not known")
        rows = self._oldest_releases()
        if minor not in rows:
            reason = f"gpubake's table does not say which containerd Kubernetes {minor} needs"
            return Judgement("unknown", f"{reason}; see `extra_kubernetes`")
        name, series, oldest = f"containerd {_dotted(version)}", version[:2], rows[minor]
        if series in oldest and (*version, 0) >= oldest[series]:
            return Judgement("yes", f"{name} supports Kubernetes {minor}")
        if series in oldest and version == series:
            first = _dotted(oldest[series])
            return Judgement("unknown", f"{name} supports Kubernetes {minor} only from {first} on")
        if series > max(oldest):
            # containerd's older rows do not always get a new series, though it takes bug reports
            # for every maintained Kubernetes.
            later = (f"1.{_number_of(minor) + n + 1}" for n in range(_OLDER_MINORS_OF_A_SERIES))
            named = next((each for each in later if series in rows.get(each, ())), None)
            if named and series[0] == max(oldest)[0]:
                caveat = f"containerd lists {_dotted(series)} for Kubernetes {named}, not {minor}"
                reason = f"{name} is taken to support Kubernetes {minor}"
                return Judgement("yes", reason, f"{reason}: {caveat}")
            reason = f"gpubake's table does not say whether {name} supports Kubernetes {minor}"
            return Judgement("unknown", f"{reason}; see `extra_kubernetes`")
        needed = " or ".join(f"{_dotted(release)}+" for release in sorted(oldest.values()))
        return Judgement("no", f"{name} does not support Kubernetes {minor}, which needs {needed}")

    def judge(self, image: Image | None, minor: str) -> Judgement:
        """Whether new nodes of an image fit a cluster of this minor version.

        `image` is None for stock nodes.
        """
        if image is None:
            return Judgement("unknown", "gpubake does not know the containerd of a stock node")
        own = self._judge_contents(image.containerd, image.components, image.flavor, minor)
        if own.answer == "unknown" and _is_in_range(minor, image.kubernetes):
            # The release of gpubake that built the image had a longer table.
            return Judgement("yes", f"the manifest says that it serves {image.kubernetes}")
        return own

    def served_range(
        self, containerd: str, components: Mapping[str, str], flavor: str
    ) -> str | None:
        """Return the text for `images[].kubernetes`: the versions that are known to be served."""
        minors = [
            minor
            for minor in _ALL_MINORS
            if self._judge_contents(containerd, components, flavor, minor).answer == "yes"
        ]
        return OR.join(f">={first},<{end}" for first, end in _spans(minors)) or None

    def kubelet_constraint(self, images: Iterable[Image], cluster: str | None = None) -> str | None:
        """Return Gardener's `kubeletVersionConstraint` for the images of one OS version.

        A constraint cannot say "unknown". It admits the versions that all images are known to
        serve, so that Gardener upgrades no pool into an unknown one. It also admits `cluster`, the
        version that the user runs, unless that is known not to work. Returns None if no version is
        known to be served.
        """
        images = list(images)
        answers = {
            minor: {self.judge(image, minor).answer for image in images} for minor in _ALL_MINORS
        }
        minors = [minor for minor in _ALL_MINORS if answers[minor] == {"yes"}]
        if minors and cluster and "no" not in answers[cluster]:
            minors.append(cluster)
        return " || ".join(f">= {first}, < {end}" for first, end in _spans(minors)) or None

    def _judge_contents(
        self, containerd: str, components: Mapping[str, str], flavor: str, minor: str
    ) -> Judgement:
        if replaces_containerd(flavor):
            return Judgement("unknown", "kOps installs its own containerd and kubelet on a node")
        containerd = components.get("containerd", containerd)
        if "kubelet" not in components:
            # The cluster's manager brings a kubelet of the cluster's version.
            return self.judge_containerd(containerd, minor)
        kubelet = minor_in(components["kubelet"])
        if kubelet is None:
            return Judgement("unknown", "the version of its kubelet is not known")
        kubeadm = minor_in(components.get("kubeadm"))
        if kubeadm and kubeadm != minor:
            reason = f"its kubeadm {kubeadm} joins only a cluster of that version, not {minor}"
            return Judgement("no", reason)
        skew = judge_skew(kubelet, minor)
        runtime = self.judge_containerd(containerd, kubelet)
        if skew.answer != "yes":
            return skew
        return replace(skew, caveat=runtime.caveat) if runtime.answer == "yes" else runtime

    def _oldest_releases(self) -> dict[str, dict[Numbers, Numbers]]:
        """Return, for each minor version and each series of containerd, the oldest release."""
        return {
            row.kubernetes: {numbers_of(text)[:2]: numbers_of(text) for text in row.containerd}
            for row in self.kubernetes
        }


def judge_skew(kubelet: str, cluster: str) -> Judgement:
    """Whether a kubelet may talk to an API server. Both are minor versions."""
    ahead = _number_of(cluster) - _number_of(kubelet)
    limit = _MAX_SKEW if _number_of(kubelet) >= _FIRST_WITH_MAX_SKEW else _MAX_SKEW - 1
    if ahead < 0:
        return Judgement("no", f"kubelet {kubelet} is newer than Kubernetes {cluster}")
    if ahead > limit:
        reason = f"kubelet {kubelet} is more than {limit} versions behind Kubernetes {cluster}"
        return Judgement("no", reason)
    return Judgement("yes", f"kubelet {kubelet} works with Kubernetes {cluster}")


def replaces_containerd(flavor: str) -> bool:
    """Whether nodes of this flavor get another containerd than their image has."""
    return "kops" in re.split(r"-|(?=_)", flavor)


def containerd_numbers(version: str) -> Numbers:
    """Return (1, 7, 24) for 1.7.24, v1.7.24 or Debian's 1:1.7.24~ds1-6."""
    return numbers_of(re.sub(r"^([0-9]+:)?v?", "", version.strip()))[:3]


def _is_in_range(minor: str, text: str | None) -> bool:
    try:
        return text is not None and VersionRange.parse(text).contains(minor)
    except ValueError:
        # A later release may write ranges in a form that this one cannot read.
        return False


def _spans(minors: Iterable[str]) -> list[tuple[str, str]]:
    """Return each run of consecutive versions as its first one, and the one after its last."""
    numbers = {_number_of(minor) for minor in minors}
    firsts = sorted(number for number in numbers if number - 1 not in numbers)
    ends = sorted(number + 1 for number in numbers if number + 1 not in numbers)
    return [(f"1.{first}", f"1.{end}") for first, end in zip(firsts, ends, strict=True)]


def _number_of(minor: str) -> int:
    return numbers_of(minor)[1]


def _dotted(numbers: Numbers) -> str:
    return ".".join(map(str, numbers))

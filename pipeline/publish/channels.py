"""The rules of channels: what each needs, and how a pair moves between them."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

from pipeline.model import naming
from pipeline.model.errors import BuildError, InputError, suggest
from pipeline.model.manifest import (
    Channel,
    Installer,
    Manifest,
    Override,
    Pair,
    Subject,
    Withdrawal,
    WithdrawnPair,
)
from pipeline.model.targets import CHANNELS, Target, built_targets
from pipeline.model.versions import branch_of, numbers_of


def lacking(target: Target, channel: Channel) -> str | None:
    """What keeps a pair out of a channel. A failure on one GPU outweighs a pass on another."""
    problems, verdicts = [], [run for run in target.last_runs() if run.result != "not-run"]
    for level in ("vm", "gpu") if channel == "supported" else ("vm",):
        for kind in target.installer.module_types:
            runs = [e for e in verdicts if (e.level, e.module_type) == (level, kind)]
            if failed := next((run for run in runs if run.result == "failed"), None):
                place = f" on {failed.instance_type}" if failed.instance_type else ""
                problems.append(f"the {kind} modules failed their {level} test{place}")
            elif not runs:
                problems.append(f"no {level} evidence for the {kind} modules")
    return "; ".join(problems) or None


def has_fallen_short(target: Target) -> bool:
    """Whether a pair in service has failed a test since it entered its channel."""
    if target.pair.channel not in ("preview", "supported"):
        return False
    excused = {part for override in target.pair.overrides for part in override.lacking.split("; ")}
    problems = lacking(target, target.pair.channel)
    return bool(problems and set(problems.split("; ")) - excused)


def withdrawals(targets: Iterable[Target]) -> list[WithdrawnPair]:
    return [
        WithdrawnPair(
            os_version=target.pair.os_version,
            image=target.pair.image,
            flavor=None if target.image else target.pair.flavor,
            arch=None if target.image else target.pair.arch,
            installer=target.installer.id,
            installer_version=target.installer.version,
            withdrawal=target.pair.withdrawal,
        )
        for target in targets
        if target.pair.withdrawal
    ]


def barred(target: Target, withdrawn: Iterable[WithdrawnPair]) -> str | None:
    """Why a pair that the manifest does not list would bring something withdrawn back."""
    for old in withdrawn:
        covers, reason = old.withdrawal.covers, old.withdrawal.reason
        if "os" in covers and old.os_version == target.pair.os_version:
            return f"OS version {old.os_version} was withdrawn: {reason}"
        if "driver" in covers and old.installer_version == target.installer.version:
            return f"driver {old.installer_version} was withdrawn: {reason}"
        if old.ids == target.ids:
            return f"it was withdrawn: {reason}"
    return None


def admitted(
    target: Target, channel: Channel, problem: str | None, override: str | None, now: datetime
) -> Pair:
    """The pair in that channel. The caller has seen to it that it may enter."""
    overrides = target.pair.overrides
    if problem:
        assert override, "checked by the caller"
        overrides += (Override(channel=channel, reason=override, lacking=problem, time=now),)
    update = {"channel": channel, "overrides": overrides, "withdrawal": None}
    return target.pair.model_copy(update=update)


def promote(
    manifest: Manifest, chosen: Sequence[Target], override: str | None, now: datetime
) -> Manifest:
    """All of them or none. Withdrawn pairs stay as they are."""
    if all(target.pair.channel == "deprecated" for target in chosen):
        raise BuildError(
            "those pairs are withdrawn", "`promote --restore` returns them to preview."
        )
    rising = [target for target in chosen if target.pair.channel == "preview"]
    return _raised(manifest, rising, "supported", override, now)


def restore(
    manifest: Manifest,
    chosen: Sequence[Target],
    lifted: Sequence[Subject],
    override: str | None,
    now: datetime,
) -> Manifest:
    """A pair withdrawn both by its OS version and by its driver returns when both are lifted."""

    def remaining(target: Target) -> tuple[Subject, ...]:
        covers = target.pair.withdrawal.covers if target.pair.withdrawal else ()
        return tuple(set(covers) - set(lifted)) if set(covers) & set(lifted) else ()

    def narrowed(target: Target) -> Pair:
        assert target.pair.withdrawal, "it has a remaining subject"
        withdrawal = target.pair.withdrawal.model_copy(update={"covers": remaining(target)})
        return target.pair.model_copy(update={"withdrawal": withdrawal})

    withdrawn = [target for target in chosen if target.pair.channel == "deprecated"]
    staying = [target for target in withdrawn if remaining(target)]
    after = _changed(manifest, staying, narrowed)
    return _raised(after, [t for t in withdrawn if not remaining(t)], "preview", override, now)


def withdraw(
    manifest: Manifest,
    chosen: Sequence[Target],
    covers: Sequence[Subject],
    reason: str,
    successor: str | None,
    now: datetime,
) -> Manifest:
    new = Withdrawal(reason=reason, successor=successor, time=now, covers=tuple(covers))

    def withdrawn(target: Target) -> Pair:
        old = target.pair.withdrawal
        withdrawal = _withdrawn_again(old, new) if old else new
        return target.pair.model_copy(update={"channel": "deprecated", "withdrawal": withdrawal})

    after = _changed(manifest, chosen, withdrawn)
    serving = [target for target in built_targets(after) if target.is_in("preview")]
    if successor and not any(target.answers_to(successor) for target in serving):
        known = (name for t in serving for name in (t.pair.os_version, t.installer.version))
        raise InputError(
            f"--successor {successor} is no OS version or driver that stays in service",
            suggest(successor, known),
        )
    return after


def nodes_out_of_service(manifest: Manifest) -> set[str]:
    """The images and stock OS versions that have no driver left, as `Pair.node` names them."""
    targets = built_targets(manifest)
    return {t.pair.node for t in targets} - {t.pair.node for t in targets if t.is_in("preview")}


def branch_tags(manifest: Manifest) -> dict[str, Installer]:
    """For each branch and kernel, the newest installer of the highest channel.

    Where all are withdrawn there is no entry, and the tag stays for the nodes that still pull it.
    Images on one kernel share the tag, so what is withdrawn for one of them comes last.
    """
    ended = nodes_out_of_service(manifest)
    disputed = {p.installer for p in manifest.pairs if p.withdrawal and p.node not in ended}

    def rank(target: Target) -> tuple[object, ...]:
        channel = CHANNELS.index(target.pair.channel or "preview")
        installer = target.installer
        is_clear = installer.id not in disputed
        return is_clear, channel, numbers_of(installer.driver), installer.revision

    serving = (target for target in built_targets(manifest) if target.is_in("preview"))
    installers = (target.installer for target in sorted(serving, key=rank))
    return {naming.installer_tag(branch_of(i.driver), 1, i.kernel, i.os_tag): i for i in installers}


def _withdrawn_again(old: Withdrawal, new: Withdrawal) -> Withdrawal:
    """The same withdrawal again is a correction. Another must not hide why the first was made."""
    if old.covers == new.covers and "; " not in old.reason:
        return new.model_copy(update={"time": old.time})
    is_listed = f"; {new.reason}; " in f"; {old.reason}; "
    return Withdrawal(
        reason=old.reason if is_listed else f"{old.reason}; {new.reason}",
        successor=new.successor or old.successor,
        time=old.time,
        covers=tuple(sorted({*old.covers, *new.covers})),
    )


def _raised(
    manifest: Manifest,
    rising: Sequence[Target],
    channel: Channel,
    override: str | None,
    now: datetime,
) -> Manifest:
    refusals = [f"\n    {t}: {why}" for t in rising if (why := lacking(t, channel))]
    if refusals and not override:
        smoke = "smoke --on ec2" if channel == "supported" else "smoke"
        raise BuildError(
            f"nothing was promoted:{''.join(refusals)}",
            f"Run `gpubake {smoke}`, then `gpubake publish` to add its evidence. Or pass "
            "--override REASON, which the manifest will show.",
        )
    return _changed(
        manifest, rising, lambda t: admitted(t, channel, lacking(t, channel), override, now)
    )


def _changed(
    manifest: Manifest, targets: Sequence[Target], change: Callable[[Target], Pair]
) -> Manifest:
    new: dict[tuple[str, str | None], Pair] = {t.ids: change(t) for t in targets}
    pairs = tuple(new.get(pair.ids, pair) for pair in manifest.pairs)
    return manifest.model_copy(update={"pairs": pairs})

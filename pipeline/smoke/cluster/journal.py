"""Finds in a guest's journal why it did not join."""

import re

# A line of `journalctl --output=short-monotonic --no-hostname`.
_LINE = re.compile(r"^\[ *[0-9.]+\] (?P<program>[^\s\[:]+)(?:\[[0-9]+\])?: +(?P<text>.*)$", re.M)
_NODEADM_STOPPED = re.compile(r"\bfatal\b|^error: |^warning: cannot")
# How each program on the way to a Node words what stops it, in the order in which they run. The
# user data's own output appears under cloud-init's name.
_STOPPED = {
    "containerd": re.compile(r"^containerd: |level=fatal|failed to load plugin.*cri"),
    "nodeadm-config": _NODEADM_STOPPED,
    "nodeadm-run": _NODEADM_STOPPED,
    "cloud-init": re.compile(r"\[ERROR |^error[: ]|: not found$"),
    "kubelet": re.compile(
        r'command failed|Failed to start |Unable to register node|"Failed to init'
    ),
}
_LINES_OF_EACH = 2
_LINE_LENGTH = 400


def reasons_for_not_joining(journal: str) -> list[str]:
    """Return the last complaints of each such program, with its name in front."""
    complaints: dict[str, dict[str, None]] = {program: {} for program in _STOPPED}
    for line in _LINE.finditer(journal):
        program = line["program"]
        if program in _STOPPED and _STOPPED[program].search(line["text"]):
            # Without the time and the place in the source, a repeated complaint counts once.
            text = re.sub(r"^[EF][0-9]{4} .*?\] ", "", line["text"])
            complaints[program][f"{program}: {text[:_LINE_LENGTH]}"] = None
    return [text for texts in complaints.values() for text in list(texts)[-_LINES_OF_EACH:]]


def last_words_of(journal: str, program: str) -> str:
    """Return a program's last error in klog's form, or else its last line."""
    lines = [line["text"] for line in _LINE.finditer(journal) if line["program"] == program]
    errors = [line for line in lines if re.match(r"[EF][0-9]{4} ", line)]
    return "".join((errors or lines)[-1:])[-_LINE_LENGTH:]

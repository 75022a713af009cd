"""Keeps a secret that was typed in the wrong place out of a message, and so out of a CI log."""

import re

_HIDDEN = "***"
_BASE64 = "[A-Za-z0-9+/=]"
# Only secrets with a form of their own can be found. A bare password looks like any other word.
_SECRETS = (
    # A private key in PEM, whole or cut short.
    rf"(?<=PRIVATE KEY-----)(.*?(?=-----END)|(\s|\\[rn])*{_BASE64}{{16,}})",
    # PEM in base64.
    rf"LS0tLS1CRUdJT{_BASE64}*",
    # JSON in base64, as in a web token, a password of ECR or Docker's logins.
    r"\beyJ[\w+/=.-]{16,}",
    # A bootstrap token of Kubernetes. Without a digit, it is more likely the name of a host.
    r"\b(?=[a-z.]{0,22}[0-9])[a-z0-9]{6}\.[a-z0-9]{16}\b",
    # The login in an address. Digits and a slash after the colon are a port.
    r"(?<=://)[^\s/:@\[]*:(?![0-9]+/)\S*(?=@)",
)
_ANY_SECRET = re.compile("|".join(_SECRETS), re.DOTALL)
# Enough for any secret that begins in the part that is quoted.
_SEARCHED = 4096


def without_secrets(text: str) -> str:
    return _ANY_SECRET.sub(_HIDDEN, text)


def quoted(text: str, limit: int = 80) -> str:
    """Quote the start of a user's text. Secrets go first: one that is cut may not be found."""
    return repr(without_secrets(text[:_SEARCHED]))[:limit]

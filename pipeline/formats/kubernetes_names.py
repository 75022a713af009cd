"""The forms that Kubernetes allows for the names of objects, and for labels."""

from typing import Annotated

from pipeline.formats.user_file.fields import matching

DNS_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_DOMAIN = rf"(?=[^/]{{1,253}}(/|$)){DNS_LABEL}(\.{DNS_LABEL})*"
_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
LABEL_KEY = rf"({_DOMAIN}/)?{_WORD}"
LABEL_VALUE = _WORD

DnsLabel = Annotated[str, matching(DNS_LABEL, "a name of up to 63 letters, digits and dashes")]
DnsName = Annotated[str, matching(_DOMAIN, "a name of letters, digits, dashes and dots")]
Word = Annotated[
    str,
    matching(_WORD, "a word of up to 63 letters, digits, dashes, dots and underscores", tidy=str),
]
LabelKey = Annotated[str, matching(LABEL_KEY, "the key of a label", tidy=str)]
# Labels are `key=value` texts, because the keys of a YAML mapping would be read in lower case.
Label = Annotated[
    str, matching(rf"({_DOMAIN}/)?{_WORD}={_WORD}", "a label, such as team=ml", tidy=str)
]

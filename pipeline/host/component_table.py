"""Reads images/components.yaml."""

from functools import cache

from pipeline.formats.components import ComponentTable
from pipeline.host import shipped
from pipeline.host.user_files import read_document


@cache
def shipped_components() -> ComponentTable:
    return read_document(shipped.IMAGES / "components.yaml").validate(ComponentTable)

"""Renders a manifest's evidence as JUnit XML, which CI systems show."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from pipeline.formats.manifest import CLUSTER, Evidence, Manifest, Pair


def render_junit(manifest: Manifest) -> str:
    """Return a test suite for each run of each pair, with a test case for each check."""
    root = Element("testsuites", name=manifest.name)
    for pair in manifest.pairs:
        root.extend(_suite(pair, evidence) for evidence in (*pair.evidence, *pair.cluster_evidence))
    indent(root)
    # A console's control characters are not allowed in XML, even escaped.
    text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", " ", tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def _suite(pair: Pair, evidence: Evidence) -> Element:
    parts = (
        evidence.level,
        pair.node,
        pair.driver,
        # A test in a cluster loads no module.
        None if evidence.level == CLUSTER else evidence.module_type,
        evidence.instance_type,
    )
    name = " ".join(part for part in parts if part)
    suite = Element("testsuite", name=name, timestamp=f"{evidence.time:%Y-%m-%dT%H:%M:%S}")

    def add_case(title: str, outcome: str, text: str) -> None:
        testcase = SubElement(suite, "testcase", classname=name, name=title)
        element = SubElement(testcase, outcome)
        element.text = text
        if outcome != "system-out":
            element.set("message", text)

    if evidence.result == "not-run":
        add_case("run", "skipped", evidence.reason or "")
    else:
        for check in evidence.checks:
            add_case(
                check.name, "failure" if check.result == "failed" else "system-out", check.detail
            )
        if evidence.result == "failed" and suite.find("*/failure") is None:
            add_case("run", "failure", evidence.reason or "")
    suite.set("tests", str(len(suite.findall("testcase"))))
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    return suite

"""Components as an SBOM lists them."""


def deb(name, version, qualifiers=""):
    purl = f"pkg:deb/debian/{name}@{version}?arch=amd64{qualifiers}"
    return {"name": name, "version": version, "purl": purl}


def go(name, version):
    return {"name": name, "version": version, "purl": f"pkg:golang/{name}@{version}"}

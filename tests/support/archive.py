"""A signed apt archive of empty packages, shaped like Debian's, for the real apt to resolve."""

import hashlib
import io
import lzma
import subprocess
import tarfile
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime


class Signer:
    def __init__(self, home):
        home.mkdir(mode=0o700, exist_ok=True)
        self._home = home
        self._gpg("--passphrase", "", "--quick-generate-key", "Test Archive", "ed25519", "sign")
        listing = self._gpg("--list-keys", "--with-colons").decode()
        self.fingerprint = next(x.split(":")[9] for x in listing.splitlines() if x[:3] == "fpr")
        self.keyring = self._gpg("--export")

    def sign(self, text):
        return self._gpg("--clearsign", input=text.encode())

    def close(self):
        subprocess.run(["gpgconf", "--homedir", self._home, "--kill", "gpg-agent"], check=True)

    def _gpg(self, *arguments, input=None):
        command = ["gpg", "--homedir", self._home, "--batch", "--quiet", *arguments]
        return subprocess.run(command, input=input, check=True, capture_output=True).stdout


def _tar(files):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(f"./{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return stream.getvalue()


def deb(control, files):
    members = {
        "debian-binary": b"2.0\n",
        "control.tar": _tar({"control": control.encode()}),
        "data.tar": _tar(files),
    }
    return b"!<arch>\n" + b"".join(
        f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(content):<10}`\n".encode() + content
        for name, content in members.items()
    )


class Archive:
    def __init__(self, server, signer):
        self.server, self.signer, self.stanzas = server, signer, {}

    def add(self, name, version="1", files=None, **fields):
        fields = {"Package": name, "Version": version, "Architecture": "amd64", **fields}
        control = "".join(f"{key}: {value}\n" for key, value in fields.items())
        content = deb(control, files or {})
        path = f"pool/main/{name}_{version.rpartition(':')[2]}_amd64.deb"
        self.server.put(f"debian/{path}", content)
        self.stanzas[name, version] = (
            f"{control}Filename: {path}\nSize: {len(content)}\n"
            f"SHA256: {hashlib.sha256(content).hexdigest()}\n"
        )

    def add_kernel(self, number, headers=True):
        release, version = f"{number}+deb13-cloud-amd64", f"{number}-1"
        self.add(f"linux-image-{release}", version, Depends="kmod, linux-initramfs-tool")
        if headers:
            self.add(f"linux-headers-{release}", version, Depends=f"linux-image-{release}, gcc-14")

    def publish(self, signer=None, valid_for=timedelta(days=7)):
        index = "\n".join(self.stanzas.values()).encode()
        files = {"Packages": index, "Packages.xz": lzma.compress(index)}
        now = datetime.now(UTC)
        release = (
            f"Suite: stable\nDate: {format_datetime(now - timedelta(days=9), True)}\n"
            f"Valid-Until: {format_datetime(now + valid_for, True)}\n"
            "Architectures: amd64\nComponents: main\nSHA256:\n"
        )
        for name, content in files.items():
            path = f"main/binary-amd64/{name}"
            self.server.put(f"debian/dists/stable/{path}", content)
            release += f" {hashlib.sha256(content).hexdigest()} {len(content)} {path}\n"
        self.server.put("debian/dists/stable/InRelease", (signer or self.signer).sign(release))

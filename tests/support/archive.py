"""A signed apt archive of empty packages, for the real apt to resolve.

By default it is shaped like Debian's. Garden Linux fills its pool with `apt-get download`, which
spells an epoch in a file's name as `1%3a`. NVIDIA's toolkit repository is flat, its file names
begin with `./` and have four hashes each, and its Release has only SHA-512, a codename that is not
the source's, an old date and no expiry.
"""

import hashlib
import lzma
import subprocess
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

from tests.support.files import plain_tar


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


def deb(control, files):
    members = {
        "debian-binary": b"2.0\n",
        "control.tar": plain_tar({"./control": control.encode()}),
        "data.tar": plain_tar({f"./{name}": content for name, content in files.items()}),
    }
    return b"!<arch>\n" + b"".join(
        f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(content):<10}`\n".encode()
        + content
        + (b"\n" if len(content) % 2 else b"")  # ar pads each member to an even size
        for name, content in members.items()
    )


def _digest(field, content):
    return hashlib.new(field.removesuffix("sum").lower(), content).hexdigest()


class Archive:
    def __init__(self, server, signer, name="debian", arch="amd64"):
        self.server = server
        self.signer = signer
        self.name = name
        self.arch = arch
        self.stanzas = {}
        # The same archive's packages for other architectures, which `publish` writes too.
        self.ports = []
        self.epoch_in_names = False
        self.file_hashes = ["SHA256"]

    @property
    def definition(self):
        """Serve the archive's key, and return its entry for a matrix's `archives`."""
        self.server.put(f"{self.name}.gpg", self.signer.keyring)
        url = f"{self.server.url}/{self.name}"
        return {"url": url, "keys": {"fingerprints": self.signer.fingerprint, "url": f"{url}.gpg"}}

    def add_real(self, pin, file):
        control = subprocess.check_output(["dpkg-deb", "--field", file], text=True)
        name = Path(pin.path).name
        if self.epoch_in_names:
            name = f"{pin.name}_{pin.version.replace(':', '%3a')}_amd64.deb"
        path = self.server.folder / self.name / "pool" / pin.sha256 / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.symlink_to(file)
        self.stanzas[pin.name, pin.version] = (
            f"{control}Filename: pool/{pin.sha256}/{path.name}\n"
            f"Size: {pin.size}\nSHA256: {pin.sha256}\n"
        )

    def add(self, name, version="1", files=None, path=None, **fields):
        fields = {"Package": name, "Version": version, "Architecture": self.arch, **fields}
        control = "".join(f"{key}: {value}\n" for key, value in fields.items())
        content = deb(control, files or {})
        spelled = version.replace(":", "%3a") if self.epoch_in_names else version.split(":")[-1]
        path = path or f"pool/main/{name}_{spelled}_{self.arch}.deb"
        self.server.put(f"{self.name}/{path}", content)
        hashes = "".join(f"{field}: {_digest(field, content)}\n" for field in self.file_hashes)
        self.stanzas[name, version] = f"{control}Filename: {path}\nSize: {len(content)}\n{hashes}"

    def add_port(self, arch):
        self.ports.append(Archive(self.server, self.signer, self.name, arch))
        return self.ports[-1]

    def add_kernel(self, number, headers=True, suffix=None):
        release = f"{number}{suffix or f'+deb13-cloud-{self.arch}'}"
        version = f"{number}-1"
        self.add(f"linux-image-{release}", version, Depends="kmod, linux-initramfs-tool")
        if headers:
            self.add(f"linux-headers-{release}", version, Depends=f"linux-image-{release}, gcc-14")

    def publish(
        self,
        signer=None,
        valid_for=timedelta(days=7),
        suite="stable",
        hashes="SHA256",
        arch="amd64",
    ):
        """Write and sign the indexes.

        With no suite, it is a flat repository. With no `valid_for`, it never expires.
        """
        folder = f"{self.name}/dists/{suite}" if suite else self.name
        files = self._indexes(f"main/binary-{arch.split()[0]}/" if suite else "")
        for port in self.ports:
            files |= port._indexes(f"main/binary-{port.arch}/")
            arch += f" {port.arch}"
        now = datetime.now(UTC)
        release = f"Suite: {suite}\n" if suite else "Codename: stable\nVersion: 1.0\n"
        release += f"Date: {format_datetime(now - timedelta(9), True)}\n"
        if valid_for:
            release += f"Valid-Until: {format_datetime(now + valid_for, True)}\n"
        release += f"Architectures: {arch}\nComponents: main\n{hashes}:\n"
        for path, content in files.items():
            self.server.put(f"{folder}/{path}", content)
            release += f" {_digest(hashes, content)} {len(content):16} {path}\n"
        self.server.put(f"{folder}/InRelease", (signer or self.signer).sign(release))

    def _indexes(self, folder):
        index = "\n".join(self.stanzas.values()).encode()
        return {f"{folder}Packages": index, f"{folder}Packages.xz": lzma.compress(index)}

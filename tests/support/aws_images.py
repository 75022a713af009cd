"""The calls that make, copy and delete snapshots and AMIs, held to the rules of AWS."""

import hashlib
import json
import os
import re
import struct
from datetime import UTC, datetime, timedelta

from moto.ec2.models import ec2_backends
from pyuefivars.aws import AWSUEFIVarStore
from werkzeug.wrappers import Response

from tests.support.aws_requests import (
    ACCOUNT,
    RefusedError,
    backend_of,
    checksum,
    require,
    tags_of,
)

BLOCK = 524288
ZEROS = bytes(BLOCK)


class ImageCalls:
    """A part of `StrictAws`."""

    def __init__(self):
        super().__init__()
        self.blocks_per_gib = 2048
        self.snapshots = {}
        self.amis = {}
        self.deprecations = {}
        # The answer to each CopyImage, by its region and client token.
        self._copies = {}

    def write_disk(self, ami, path):
        """Write an AMI's disk to a file, as an encrypted volume would read.

        That is, it has noise where nothing was written.
        """
        snapshot = self.snapshots[self.amis[ami]["BlockDeviceMapping.1.Ebs.SnapshotId"]]
        with path.open("wb") as disk:
            for index in range(snapshot["size"] * self.blocks_per_gib):
                disk.write(snapshot["blocks"].get(index) or os.urandom(BLOCK))

    def enrolled(self, ami):
        """Return the one certificate in each of an AMI's UEFI variables, by variable."""
        found = {}
        for variable in AWSUEFIVarStore(self.amis[ami]["UefiData"].encode()).vars:
            whole, header, entry = struct.unpack_from("<III", variable.data, 16)
            assert whole == len(variable.data)
            assert header == 0
            assert entry == whole - 28
            found[variable.name] = variable.data[44:]
        return found

    def _on_StartSnapshot(self, request, _):
        asked = request.get_json()
        require(10 <= asked["Timeout"] <= 4320 and asked["ClientToken"], "ValidationException")
        response = self._forward(request)
        name = json.loads(response.data)["SnapshotId"]
        self.snapshots[name] = {"size": asked["VolumeSize"], "blocks": {}, "state": "open"}
        snapshot = backend_of(request).snapshots[name]
        self._encrypt(
            request, snapshot, asked.get("KmsKeyArn"), is_encrypted=asked.get("Encrypted")
        )
        return response

    def _on_PutSnapshotBlock(self, request, _):
        _, _, name, _, index = request.path.split("/")
        snapshot = self.snapshots[name]
        data = request.get_data()
        require(snapshot["state"] == "open", "ValidationException")
        require(int(index) < snapshot["size"] * self.blocks_per_gib, "ValidationException")
        require(
            len(data) == BLOCK == int(request.headers["x-amz-Data-Length"]), "ValidationException"
        )
        require(request.headers["x-amz-Checksum"] == checksum(data), "ValidationException")
        snapshot["blocks"][int(index)] = ZEROS if data == ZEROS else data
        return Response("{}", 201)

    def _on_CompleteSnapshot(self, request, _):
        snapshot = self.snapshots[request.path.rpartition("/")[2]]
        digests = b"".join(
            hashlib.sha256(b).digest() for _, b in sorted(snapshot["blocks"].items())
        )
        require(
            int(request.headers["x-amz-ChangedBlocksCount"]) == len(snapshot["blocks"]),
            "ValidationException",
        )
        require(request.headers["x-amz-Checksum"] == checksum(digests), "ValidationException")
        snapshot["state"] = "pending"
        return Response('{"Status": "pending"}', 202)

    def _on_DescribeSnapshots(self, request, form):
        for name, entry in backend_of(request).snapshots.items():
            state = self.snapshots.get(name, {"state": "completed"})["state"]
            entry.status = "completed" if state == "completed" else "pending"
            if state == "pending":
                self.snapshots[name]["state"] = "completed"
        return self._forward(request)

    def _on_RegisterImage(self, request, form):
        snapshot = self.snapshots[form["BlockDeviceMapping.1.Ebs.SnapshotId"]]
        require(snapshot["state"] == "completed", "IncorrectState")
        require(re.fullmatch(r"[\w()\[\] ./'@-]{3,128}", form["Name"]), "InvalidAMIName.Malformed")
        require(len(form.get("UefiData", "")) <= 64000, "InvalidParameterValue")
        backend = backend_of(request)
        if any(ami.name == form["Name"] for ami in backend.amis.values()):
            # A release may lose the race for its name.
            is_test = form["Name"].startswith("gpubake-smoke")
            raise RefusedError("InvalidAMIName.Duplicate", is_our_fault=is_test)
        require(
            form["RootDeviceName"] == form["BlockDeviceMapping.1.DeviceName"],
            "InvalidBlockDeviceMapping",
        )
        before = set(backend.snapshots)
        response = self._forward(request)
        name = re.search(r"ami-\w+", response.get_data(as_text=True))[0]
        self.amis[name] = form
        # moto invents a snapshot for the image, and drops the tags.
        for invented in set(backend.snapshots) - before:
            del backend.snapshots[invented]
        backend.amis[name].ebs_snapshot = backend.snapshots[
            form["BlockDeviceMapping.1.Ebs.SnapshotId"]
        ]
        backend.create_tags([name], tags_of(form))
        return response

    def _on_CopyImage(self, request, form):
        backend = backend_of(request)
        require(backend.region_name != form["SourceRegion"], "InvalidRequest")
        require(0 < len(form["ClientToken"]) <= 128, "InvalidParameterValue")
        if (token := (backend.region_name, form["ClientToken"])) not in self._copies:
            self._copies[token] = response = self._forward(request)
            name = re.search(r"ami-\w+", response.get_data(as_text=True))[0]
            self.amis[name] = self.amis[form["SourceImageId"]]
            backend.create_tags([name, backend.amis[name].ebs_snapshot.id], tags_of(form))
            source = ec2_backends[ACCOUNT][form["SourceRegion"]].amis[form["SourceImageId"]]
            is_encrypted = form.get("Encrypted") == "true" or source.ebs_snapshot.encrypted
            snapshot = backend.amis[name].ebs_snapshot
            self._encrypt(request, snapshot, form.get("KmsKeyId"), is_encrypted=is_encrypted)
        return self._copies[token]

    def _on_EnableImageDeprecation(self, request, form):
        ahead = datetime.fromisoformat(form["DeprecateAt"]) - datetime.now(UTC)
        require(timedelta() < ahead < timedelta(days=3653), "InvalidParameterValue")
        require(form["ImageId"] in backend_of(request).amis, "InvalidAMIID.NotFound")
        self.deprecations[form["ImageId"]] = form["DeprecateAt"]
        return Response("<Response><return>true</return></Response>")

    def _on_DescribeImages(self, request, _):
        response = self._forward(request)
        deprecated = [(ami, {"deprecationTime": when}) for ami, when in self.deprecations.items()]
        for name, fields in (*deprecated, *self.image_fields.items()):
            own = f"<imageId>{name}</imageId>"
            more = "".join(f"<{key}>{value}</{key}>" for key, value in fields.items())
            response.data = response.data.replace(own.encode(), (own + more).encode())
        return response

    def _on_DeregisterImage(self, request, form):
        backend = backend_of(request)
        ami = backend.amis.get(form["ImageId"])
        response = self._forward(request)
        if ami and form.get("DeleteAssociatedSnapshots") == "true":
            backend.snapshots.pop(ami.ebs_snapshot.id, None)
        return response

    def _on_DeleteSnapshot(self, request, form):
        users = (
            a
            for a in self.backend.amis
            if self.amis.get(a, {}).get("BlockDeviceMapping.1.Ebs.SnapshotId") == form["SnapshotId"]
        )
        require(not any(users), "InvalidSnapshot.InUse")
        return self._forward(request)

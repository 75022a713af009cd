"""The calls that start instances, held to the rules of AWS, and what an instance reports."""

import base64
import json
import re
import threading

import requests
from moto.ec2.models.instance_types import INSTANCE_TYPES
from werkzeug.wrappers import Response

from tests.support.aws_requests import (
    RefusedError,
    require,
)
from tests.support.dists import request_in

_RESERVATION = "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId"


class LaunchCalls:
    """A part of `StrictAws`. `on_launch` is called with each instance's request."""

    def __init__(self):
        super().__init__()
        self.launches = []
        self.on_launch = lambda *_: None
        # By id, the fields of each capacity reservation, as EC2's service model names them.
        self.reservations = {}
        self._seen_ended = set()
        # Each RunInstances and its answer, by its client token.
        self._tokens = {}

    def _on_DescribeCapacityReservations(self, _, form):
        name = form["CapacityReservationId.1"]
        if name not in self.reservations:
            raise RefusedError("InvalidCapacityReservationId.NotFound", is_our_fault=False)
        fields = self.reservations[name] | {"availableInstanceCount": self._room_in(name)}
        # An instance keeps its place for a while after its end: here, until the next look.
        self._seen_ended = {i.id for i in self.backend.all_instances() if i.state == "terminated"}
        item = "".join(f"<{key}>{value}</{key}>" for key, value in fields.items())
        return Response(
            f"<R><capacityReservationSet><item>{item}</item></capacityReservationSet></R>"
        )

    def _room_in(self, name):
        inside = {launch["id"] for launch in self.launches if launch.get(_RESERVATION) == name}
        return self.reservations[name]["totalInstanceCount"] - len(inside - self._seen_ended)

    def _check_reserved_launch(self, form):
        reservation = self.reservations[form[_RESERVATION]]
        is_block = reservation["reservationType"] == "capacity-block"
        zone = self.backend.get_subnet(form["SubnetId"]).availability_zone
        asked = (form["InstanceType"], zone, form.get("InstanceMarketOptions.MarketType"))
        own = (reservation["instanceType"], reservation["availabilityZone"])
        require(asked == (*own, "capacity-block" if is_block else None), "InvalidParameterValue")
        require(self._room_in(form[_RESERVATION]) > 0, "ReservationCapacityExceeded")

    def _on_RunInstances(self, request, form):
        if earlier := self._tokens.get(form["ClientToken"]):
            require(earlier[0] == form, "IdempotentParameterMismatch")
            return earlier[1]
        if "UserData" not in form:
            return self._forward(request)
        if _RESERVATION in form:
            self._check_reserved_launch(form)
        self._check_quota(request, form)
        ami = self.amis[form["ImageId"]]
        user_data = base64.b64decode(form["UserData"]).decode()
        require(len(form["ClientToken"]) <= 64 and len(user_data) <= 16384, "InvalidParameterValue")
        processor = INSTANCE_TYPES[form["InstanceType"]]["ProcessorInfo"]
        require(ami["Architecture"] in processor["SupportedArchitectures"], "InvalidParameterValue")
        needed = {"VirtualizationType": "hvm", "EnaSupport": "true"}
        require(needed.items() <= ami.items(), "InvalidParameterCombination")
        modes = [*INSTANCE_TYPES[form["InstanceType"]]["SupportedBootModes"], "uefi-preferred"]
        require(ami["BootMode"] in modes, "InvalidParameterValue")
        response = self._forward(request)
        self._tokens[form["ClientToken"]] = form, response
        launch = form | {
            "id": re.search(r">(i-\w+)<", response.get_data(as_text=True))[1],
            "script": user_data,
        }
        launch["request"] = request_in(user_data)
        self.launches.append(launch)
        threading.Thread(target=self.on_launch, args=(launch,), daemon=True).start()
        return response


def report(launch, events):
    """Upload a launch's log and events, as the guest does."""
    request = launch["request"]
    lines = "".join(f"{json.dumps(event)}\n" for event in events)
    for key, content in (("log_url", "kernel: the log"), ("result_url", lines)):
        headers = {"Content-Type": "application/octet-stream", **request["put_headers"]}
        requests.put(request[key], content, headers=headers).raise_for_status()

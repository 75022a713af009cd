"""What the parts of the stand-in for AWS share: how a request is read, and how one is refused."""

import base64
import hashlib
import re

from moto.ec2.models import ec2_backends

ACCOUNT = "123456789012"
REGION = "us-east-1"


class RefusedError(Exception):
    def __init__(self, code, status=400, *, is_our_fault=True):
        self.code = code
        self.status = status
        self.is_our_fault = is_our_fault


def require(condition, code):
    if not condition:
        raise RefusedError(code)


def region_of(request):
    return re.search(r"/([\w-]+)/\w+/aws4_request", request.headers["Authorization"])[1]


def backend_of(request):
    return ec2_backends[ACCOUNT][region_of(request)]


def tags_of(form):
    keys = (key for key in form if re.fullmatch(r"TagSpecification\.1\.Tag\.\d+\.Key", key))
    return {form[key]: form[key.replace("Key", "Value")] for key in keys}


def checksum(data):
    return base64.b64encode(hashlib.sha256(data).digest()).decode()

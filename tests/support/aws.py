"""moto on loopback, behind a layer that enforces what AWS does and moto does not."""

import base64
import hashlib
import hmac
import json
import logging
import os
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, quote

import boto3
import botocore.handlers
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.hazmat.primitives.hashes import SHA256
from moto import settings
from moto.ec2.models import ec2_backends
from moto.kms.models import kms_backends
from moto.moto_api._internal.models import moto_api_backend
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from tests.support import aws_model
from tests.support.aws_accounts import AccountCalls
from tests.support.aws_images import ImageCalls
from tests.support.aws_launches import LaunchCalls
from tests.support.aws_requests import (
    ACCOUNT,
    REGION,
    RefusedError,
    checksum,
    region_of,
    require,
)


class StrictAws(AccountCalls, ImageCalls, LaunchCalls):
    """`faults[action]` lists the errors that its next calls get. `after` is called with each
    action once it has taken effect. `gate` is given each action with the function that carries it
    out."""

    def __init__(self):
        super().__init__()
        self.calls = []
        self.violations = []
        self.faults = defaultdict(list)
        self.after = lambda *_: None
        self.gate = lambda action, work: work()
        self.honours_conditions = True
        self._moto = DomainDispatcherApplication(create_backend_app)
        self.one_at_a_time = threading.Lock()
        self._http = make_server("127.0.0.1", 0, Request.application(self._serve), threaded=True)
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"
        assert not settings.ec2_load_default_amis()
        moto_api_backend.reset()
        botocore.handlers.BUILTIN_HANDLERS.append(("provide-client-params", self._check_call))
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        botocore.handlers.BUILTIN_HANDLERS.remove(("provide-client-params", self._check_call))
        self._http.shutdown()
        self._http.server_close()

    @contextmanager
    def over_tls(self, certificate_file, key_file):
        """Serve on a second port as well, over TLS, and yield its HOST:PORT."""
        application = Request.application(self._serve)
        files = (str(certificate_file), str(key_file))
        server = make_server("127.0.0.1", 0, application, threaded=True, ssl_context=files)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            server.server_close()

    @property
    def backend(self):
        return ec2_backends[ACCOUNT][REGION]

    def client(self, service, region=REGION):
        return boto3.Session().client(service, endpoint_url=self.url, region_name=region)

    def remaining(self):
        """Return everything that still costs money, whatever its tags."""
        objects = self.client("s3").list_objects_v2(Bucket="staging").get("Contents", ())
        return sorted(
            [i.id for i in self.backend.all_instances() if i.state != "terminated"]
            + [*self.backend.amis, *self.backend.snapshots]
            + [entry["Key"] for entry in objects]
        )

    def _check_call(self, params, model, **_):
        """Record what AWS would refuse in a call. Every later client of this process runs it."""
        self.violations += aws_model.breaches(params, model)

    def _serve(self, request):
        body = request.get_data()
        service = re.search(
            r"/(\w+)/aws4_request", request.headers.get("Authorization", "/s3/aws4_request")
        )[1]
        form = dict(parse_qsl(body.decode())) if service in ("ec2", "sts") else {}
        action = form.get("Action") or _rest_action(service, request)
        self.calls.append(f"{service}:{action}")

        def work():
            with self.one_at_a_time:
                if self.faults[action] and (fault := self.faults[action].pop(0)):
                    raise RefusedError(*fault, is_our_fault=False)
                if "Authorization" not in request.headers:
                    _check_signed_link(request)
                handler = getattr(self, f"_on_{action}", lambda *_: self._forward(request))
                return handler(request, form)

        try:
            response = self.gate(action, work)
        except RefusedError as refusal:
            if refusal.is_our_fault:
                self.violations.append(f"{action}: {refusal.code}")
            if service == "ebs":
                known = aws_model.statuses_of_errors(service, action)
                if known.get(refusal.code) != refusal.status:
                    self.violations.append(f"{action} never gives {refusal.status} {refusal.code}")
            return _error(service, refusal)
        self.after(action)
        return response

    def _forward(self, request):
        dropped = () if self.honours_conditions else ("If-Match", "If-None-Match")
        fields = {
            "method": request.method,
            "headers": [header for header in request.headers if header[0] not in dropped],
            "data": request.get_data(),
        }
        copy = Request.from_values(request.path, self.url, request.query_string.decode(), **fields)
        return Response.from_app(self._moto, copy.environ, buffered=True)

    def _on_GetPublicKey(self, request, _):
        """moto makes up a public key for a symmetric key, which has none."""
        response = self._forward(request)
        if response.status_code != 200:
            return response
        key = kms_backends[ACCOUNT][region_of(request)].keys[json.loads(response.data)["KeyId"]]
        if key.key_spec == "SYMMETRIC_DEFAULT":
            raise RefusedError("UnsupportedOperationException", is_our_fault=False)
        answer = json.loads(response.data) | {"KeyId": key.arn, "KeySpec": key.key_spec}
        return Response(json.dumps(answer))

    def _on_Sign(self, request, _):
        """moto hashes a digest again. By the API's model, KMS then "skips the hashing step"."""
        asked = json.loads(request.get_data())
        message = base64.b64decode(asked["Message"])
        require(len(message) <= 4096, "ValidationException")
        response = self._forward(request)
        if response.status_code != 200 or asked.get("MessageType") != "DIGEST":
            return response
        require(len(message) == SHA256.digest_size, "ValidationException")
        answer = json.loads(response.data)
        key = kms_backends[ACCOUNT][region_of(request)].describe_key(answer["KeyId"])
        signature = key.private_key.private_key.sign(message, ec.ECDSA(utils.Prehashed(SHA256())))
        return Response(json.dumps(answer | {"Signature": base64.b64encode(signature).decode()}))

    def _on_PutObject(self, request, _):
        claimed = request.headers.get("x-amz-checksum-sha256")
        require(claimed in (None, checksum(request.get_data())), "BadDigest")
        return self._forward(request)


def _rest_action(service, request):
    if service in ("ecr", "kms", "servicequotas"):
        return request.headers["X-Amz-Target"].rpartition(".")[2]
    if service == "ebs":
        if request.method == "PUT":
            return "PutSnapshotBlock"
        if "completion" in request.path:
            return "CompleteSnapshot"
        return "StartSnapshot"
    if "tagging" in request.args:
        return "GetObjectTagging"
    return "ListBucket" if request.path.count("/") == 1 else f"{request.method.title()}Object"


def _check_signed_link(request):
    query = dict(request.args)
    require(query.get("X-Amz-Algorithm") == "AWS4-HMAC-SHA256", "InvalidRequest")
    made = datetime.strptime(query["X-Amz-Date"], "%Y%m%dT%H%M%S%z")
    require(
        datetime.now(UTC) < made + timedelta(seconds=int(query["X-Amz-Expires"])), "AccessDenied"
    )
    signature = query.pop("X-Amz-Signature")
    names = query["X-Amz-SignedHeaders"].split(";")
    require(
        {h.lower() for h, _ in request.headers if h.lower().startswith("x-amz-")} <= set(names),
        "AccessDenied",
    )
    canonical = (
        request.method,
        quote(request.path),
        "&".join(f"{key}={quote(value, safe='')}" for key, value in sorted(query.items())),
        "".join(f"{name}:{request.headers.get(name)}\n" for name in names),
        ";".join(names),
        "UNSIGNED-PAYLOAD",
    )
    scope = query["X-Amz-Credential"].split("/")[1:]
    key = b"AWS4testing"
    for part in scope:
        key = hmac.digest(key, part.encode(), "sha256")
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    text = "\n".join(("AWS4-HMAC-SHA256", query["X-Amz-Date"], "/".join(scope), digest))
    require(hmac.digest(key, text.encode(), "sha256").hex() == signature, "SignatureDoesNotMatch")


def _error(service, refusal):
    if service in ("kms", "servicequotas"):
        return Response(json.dumps({"__type": refusal.code, "message": "refused"}), refusal.status)
    if service in ("ebs", "ecr"):
        return Response(
            '{"Message": "refused"}', refusal.status, {"x-amzn-ErrorType": refusal.code}
        )
    error = f"<Error><Code>{refusal.code}</Code><Message>refused</Message></Error>"
    wrappers = {
        "ec2": "<Response><Errors>{}</Errors></Response>",
        "sts": "<ErrorResponse>{}</ErrorResponse>",
    }
    return Response(wrappers.get(service, "{}").format(error), refusal.status)

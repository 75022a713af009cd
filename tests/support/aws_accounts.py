"""The calls about quotas, encryption and the users of an AMI, which moto lacks.

The answers are written out by botocore's service models. Defaults and limits are from those
models' prose, and from the EC2 user guide's pages on usage reports and on default VPCs.
"""

import json
import re
from collections import defaultdict

from moto.ec2.models.instance_types import INSTANCE_TYPES
from werkzeug.wrappers import Response

from tests.support.aws_model import ec2_answer
from tests.support.aws_requests import ACCOUNT, RefusedError, backend_of, region_of, require

G_ON_DEMAND = "L-DB2E81BA"
G_SPOT = "L-3819A6DF"
AWS_OWN_KEY = "alias/aws/ebs"


class AccountCalls:
    """A part of `StrictAws`."""

    def __init__(self):
        super().__init__()
        # In processors, by the quota's code. Launches are held to G_ON_DEMAND.
        self.quotas = defaultdict(lambda: 10_000)
        # The default key of each region in which EBS encrypts by default.
        self.default_keys = {}
        # By AMI: what other accounts have of it, as (account, resource type, count).
        self.foreign_uses = defaultdict(list)
        # By AMI: the fields of DescribeImages that moto lacks, by their names in the answer.
        self.image_fields = defaultdict(dict)
        # The states that a usage report goes through, one at each look. The last one stays.
        self.report_states = ["pending", "available"]
        self._reports = {}

    def _on_GetServiceQuota(self, request, _):
        asked = json.loads(request.get_data())
        require(asked["ServiceCode"] == "ec2", "NoSuchResourceException")
        return Response(json.dumps({"Quota": asked | {"Value": self.quotas[asked["QuotaCode"]]}}))

    def _check_quota(self, request, form):
        alive = (i for i in backend_of(request).all_instances() if i.state != "terminated")
        types = [form["InstanceType"], *(instance.instance_type for instance in alive)]
        used = sum(INSTANCE_TYPES[t]["VCpuInfo"]["DefaultVCpus"] for t in types if t[0] == "g")
        if used > self.quotas[G_ON_DEMAND]:
            raise RefusedError("VcpuLimitExceeded", is_our_fault=False)

    def _on_DescribeRouteTables(self, request, _):
        """A default VPC has an internet gateway, which moto's lacks."""
        backend = backend_of(request)
        if not backend.internet_gateways:
            gateway = backend.create_internet_gateway()
            (table,) = backend.describe_route_tables(filters={"vpc-id": [backend.default_vpc.id]})
            backend.create_route(table.id, "0.0.0.0/0", gateway_id=gateway.id)
        return self._forward(request)

    def _on_GetEbsEncryptionByDefault(self, request, _):
        is_on = region_of(request) in self.default_keys
        return Response(ec2_answer("GetEbsEncryptionByDefault", EbsEncryptionByDefault=is_on))

    def _on_GetEbsDefaultKmsKeyId(self, request, _):
        key = self.default_keys.get(region_of(request), AWS_OWN_KEY)
        return Response(ec2_answer("GetEbsDefaultKmsKeyId", KmsKeyId=key))

    def _encrypt(self, request, snapshot, key, *, is_encrypted):
        """Give a new snapshot the key that was asked for, or else the one that EBS would take."""
        region = region_of(request)
        require(not key or (is_encrypted and f":{region}:" in key), "ValidationException")
        if is_encrypted or region in self.default_keys:
            key = key or self.default_keys.get(region, AWS_OWN_KEY)
            own = f"arn:aws:kms:{region}:{ACCOUNT}:key/aws-own"
            snapshot.encrypted, snapshot.kms_key_id = True, own if key == AWS_OWN_KEY else key

    def _on_ModifyImageAttribute(self, request, form):
        key = backend_of(request).amis[form["ImageId"]].ebs_snapshot.kms_key_id
        require(not str(key).endswith("aws-own"), "InvalidParameter")
        return self._forward(request)

    def _on_DescribeImageReferences(self, request, form):
        """Only launch templates are searched, each from its newest version back."""
        ami = form["ImageId.1"]
        require(
            form["ResourceType.1.ResourceType"] == "ec2:LaunchTemplate", "InvalidParameterValue"
        )
        depth = int(form.get("ResourceType.1.ResourceTypeOption.1.OptionValue.1", 10))
        require(1 <= depth <= 10_000, "InvalidParameterValue")
        references = [
            {
                "ImageId": ami,
                "ResourceType": "ec2:LaunchTemplate",
                "Arn": f"arn:aws:ec2:{region_of(request)}:{ACCOUNT}:launch-template/{template.id}",
            }
            for template in backend_of(request).launch_templates.values()
            if any(version.image_id == ami for version in template.versions[-depth:])
        ]
        return Response(ec2_answer("DescribeImageReferences", ImageReferences=references))

    def _on_CreateImageUsageReport(self, request, form):
        require(form["ImageId"] in backend_of(request).amis, "InvalidAMIID.NotFound")
        require(len(form["ClientToken"]) <= 64, "InvalidParameterValue")
        kinds = {v for k, v in form.items() if re.fullmatch(r"ResourceType\.\d+\.ResourceType", k)}
        uses = [use for use in self.foreign_uses[form["ImageId"]] if use[1] in kinds]
        name = f"amiur-{len(self._reports):017x}"
        self._reports[name] = {"uses": uses, "states": list(self.report_states)}
        return Response(ec2_answer("CreateImageUsageReport", ReportId=name))

    def _on_DescribeImageUsageReports(self, _, form):
        states = self._reports[form["ReportId.1"]]["states"]
        state = states.pop(0) if len(states) > 1 else states[0]
        reports = [{"ReportId": form["ReportId.1"], "State": state}]
        return Response(ec2_answer("DescribeImageUsageReports", ImageUsageReports=reports))

    def _on_DescribeImageUsageReportEntries(self, _, form):
        """A report that is not available has no entries."""
        report = self._reports[form["ReportId.1"]]
        entries = [
            {"AccountId": account, "ResourceType": kind, "UsageCount": count}
            for account, kind, count in report["uses"]
            if report["states"] == ["available"]
        ]
        action = "DescribeImageUsageReportEntries"
        return Response(ec2_answer(action, ImageUsageReportEntries=entries))

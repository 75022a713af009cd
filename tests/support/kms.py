"""Keys in the stand-in for AWS KMS."""

from tests.support.aws_requests import REGION

ALIAS = "awskms:///alias/release"


def create_key(cloud, spec="ECC_NIST_P256", usage="SIGN_VERIFY", alias="release", region=REGION):
    """Make a key with an alias, and return the key's ARN."""
    kms = cloud.client("kms", region)
    arn = kms.create_key(KeySpec=spec, KeyUsage=usage)["KeyMetadata"]["Arn"]
    kms.create_alias(AliasName=f"alias/{alias}", TargetKeyId=arn)
    return arn

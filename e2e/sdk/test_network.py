"""Credentials through the official SDK, against servers that demand them."""

import json
import os

import httpx
import pytest
from langsmith.sandbox import (
    SandboxClient,
    SandboxTokenVerifier,
    aws_auth,
    gcp_auth,
    opaque_secret,
    proxy_config,
    workspace_secret,
)

SERVERS = json.loads(os.environ.get("TEST_SERVERS", "{}"))


def login(name, secret):
    return {
        "name": name,
        "match_hosts": [SERVERS[name]],
        "basic_auth": {"username": "x-access-token", "password": workspace_secret(secret)},
    }


def run(sb, command):
    result = sb.run(command, timeout=1800)
    assert result.exit_code == 0, result.stdout + result.stderr
    return result.stdout.strip()


def sandbox(config):
    """Leave the sandbox for the caller of these tests to search."""
    sb = SandboxClient().create_sandbox(proxy_config=config)
    run(sb, f"printf 'index-url = https://{SERVERS['index']}/simple\\n' >>/etc/pip.conf")
    return sb


@pytest.fixture(scope="module")
def sb():
    rules = [
        login("index", "INDEX_TOKEN"),
        login("git", "GIT_TOKEN"),
        gcp_auth(service_account_json=workspace_secret("GCP_KEY"), scopes=["read"]),
    ]
    callback = {"match_hosts": [SERVERS["called"]], "url": SERVERS["callback"], "ttl_seconds": 60}
    return sandbox({**proxy_config(rules=rules), "callbacks": [callback]})


def test_quick_pip(sb):
    assert run(sb, "pip install -q --disable-pip-version-check tiny && python -m tiny") == "installed"


def test_quick_git(sb):
    run(sb, f"git clone -q https://{SERVERS['git']}/team/app.git && cd app && echo work >file && git add .")
    run(sb, "cd app && git -c user.name=a -c user.email=a@example.test commit -qm pushed && git push -q")


def test_quick_gcp(sb):
    command = 'curl -fsS -H "Authorization: Bearer $CLOUDSDK_AUTH_ACCESS_TOKEN" https://' + SERVERS["gcp"]
    assert run(sb, command) == "the bucket"


def test_quick_callback(sb):
    assert "[****" in run(sb, "curl -fsS https://" + SERVERS["called"])
    heard = httpx.get(SERVERS["heard"]).json()
    callback = SandboxTokenVerifier().verify_callback(
        **heard, aud=SERVERS["callback"], issuer=os.environ["LANGSMITH_ENDPOINT"]
    )
    assert (callback.host, callback.port, callback.identity.sandbox_id) == (SERVERS["called"], 443, sb.id)


ANALYSIS = """
import pandas
print(pandas.DataFrame({"region": ["north", "north"], "units": [12, 30]}).groupby("region").units.sum()["north"])
"""

STORAGE = """
import io, os, sys, urllib.request
import boto3, botocore.config
s3 = boto3.client("s3", "eu-west-1", endpoint_url=sys.argv[1], config=botocore.config.Config(signature_version="s3v4"))
s3.create_bucket(Bucket="results", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
key, large = "a b/c+d%é.txt", os.urandom(9 << 20)
s3.put_object(Bucket="results", Key=key, Body=b"small", Metadata={"by": "agent"})
s3.upload_fileobj(io.BytesIO(large), "results", "in parts")
assert s3.get_object(Bucket="results", Key="in parts")["Body"].read() == large
assert [o["Key"] for o in s3.list_objects_v2(Bucket="results", Prefix="a b/")["Contents"]] == [key]
print(urllib.request.urlopen(s3.generate_presigned_url("get_object", {"Bucket": "results", "Key": key})).read())
"""


def test_slow_pandas_and_s3():
    aws = aws_auth(
        access_key_id=opaque_secret(SERVERS["key_id"]), secret_access_key=workspace_secret("S3_KEY")
    )
    config = proxy_config(rules=[login("index", "INDEX_TOKEN"), {**aws, "match_hosts": [SERVERS["s3"]]}])
    sb = sandbox(config)
    sb.write("/analysis.py", ANALYSIS)
    sb.write("/storage.py", STORAGE)
    run(sb, "printf 'compile = no\\n' >>/etc/pip.conf")
    assert run(sb, "pip install pandas && python analysis.py").endswith("\n42")
    assert run(sb, f"pip install -q boto3 && python storage.py https://{SERVERS['s3']}") == "b'small'"

    # The server does check.
    config["rules"][1]["aws"]["secret_access_key"] = opaque_secret("not the right key")
    SandboxClient().update_sandbox(sb.name, proxy_config=config)
    assert "SignatureDoesNotMatch" in run(
        sb, f"curl -sS --aws-sigv4 aws:amz:eu-west-1:s3 -u $AWS_ACCESS_KEY_ID:unused https://{SERVERS['s3']}"
    )

"""Sends 20 MiB to the URL that it is given, and to a create. Each client must be told why it is refused."""

import os
import sys
import urllib.error
import urllib.request

import httpx
import pytest
from langsmith.sandbox import SandboxClient, SandboxClientError

url = sys.argv[1]
headers = {"X-Api-Key": os.environ["LANGSMITH_API_KEY"]}
mebibyte = b" " * (1 << 20)

for content in (mebibyte * 20, iter([mebibyte] * 20)):
    response = httpx.post(url, content=content, headers=headers, timeout=60)
    assert response.status_code == 413, response
    assert "over 1 MiB" in response.text

with pytest.raises(urllib.error.HTTPError, match="413"):
    urllib.request.urlopen(urllib.request.Request(url, mebibyte * 20, headers))

with pytest.raises(SandboxClientError, match="over 1 MiB"):
    SandboxClient().create_sandbox(name="x" * (20 << 20))

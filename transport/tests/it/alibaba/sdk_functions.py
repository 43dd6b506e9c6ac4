"""Prints the official Function Compute SDK's signature for a call of ours, and makes the same call itself."""

import hashlib
import io
import json
import sys
from types import SimpleNamespace
from urllib.parse import parse_qsl

job = json.loads(sys.argv[1])
call, qualifier = job["call"], job["qualifier"]
key_id, secret, token = job["key"]
path, _, query = call["target"].partition("?")
body = call["body"].encode()

if job["service"]:
    import fc2

    client = fc2.Client(endpoint=job["url"], accessKeyID=key_id, accessKeySecret=secret, securityToken=token or "")
    print(client.auth.sign_request(call["method"], path, call["headers"]))
    client.invoke_function(job["service"], "add", body, {"x-fc-invocation-type": "Async"}, qualifier)
else:
    from alibabacloud_fc20230330 import models
    from alibabacloud_fc20230330.client import Client
    from alibabacloud_tea_openapi.utils import Utils
    from alibabacloud_tea_openapi.utils_models import Config
    from darabonba.runtime import RuntimeOptions

    unsigned = ("authorization", "accept", "content-length", "user-agent")
    headers = {name: value for name, value in call["headers"].items() if name not in unsigned}
    request = SimpleNamespace(method=call["method"], pathname=path, query=dict(parse_qsl(query)), headers=headers)
    print(Utils.get_authorization(request, "ACS3-HMAC-SHA256", hashlib.sha256(body).hexdigest(), key_id, secret))

    host = job["url"].removeprefix("http://")
    config = Config(access_key_id=key_id, access_key_secret=secret, security_token=token, endpoint=host)
    config.protocol = "http"
    Client(config).invoke_function_with_options(
        "add",
        models.InvokeFunctionRequest(body=io.BytesIO(body), qualifier=qualifier),
        models.InvokeFunctionHeaders(x_fc_invocation_type="Async"),
        RuntimeOptions(),
    )

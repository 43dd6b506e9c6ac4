"""Prints the official OSS SDK's signature for a call of ours."""

import json
import sys
from datetime import datetime

from alibabacloud_oss_v2.signer import SignerV4
from alibabacloud_oss_v2.types import Credentials, HttpRequest, SigningContext

job = json.loads(sys.argv[1])
call = job["call"]
request = HttpRequest(call["method"], job["url"] + call["target"], headers=call["headers"])
time = datetime.strptime(call["headers"]["x-oss-date"], "%Y%m%dT%H%M%S%z")
SignerV4().sign(SigningContext("oss", *job["object"], request, Credentials(*job["key"]), time))
print(request.headers["Authorization"])

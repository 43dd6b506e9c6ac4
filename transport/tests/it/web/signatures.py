"""Prints the web signature of a request in each reading of ROS's description, the plainest first."""

import base64
import hashlib
import hmac
import json
import sys

job = json.loads(sys.argv[1])
request, config = json.loads(job["body"]), job["config"]
date = request.pop("Signature")["Date"]
lines = [f"{name}:{value}" for name, value in sorted(config.get("Headers", {}).items())]
content_type = config.get("ContentType", "application/json")

values = []
for separators in (None, (",", ":")):
    md5 = hashlib.md5(json.dumps(request, sort_keys=True, ensure_ascii=True, separators=separators).encode())
    for digest in (md5.hexdigest(), md5.hexdigest().upper(), base64.b64encode(md5.digest()).decode()):
        for headers in (lines, lines or [""]):
            text = "\n".join(["POST", content_type, digest, date, *headers, job["url"]])
            values.append(hmac.digest(config["SignKey"].encode(), text.encode(), "sha1").hex())
json.dump(values, sys.stdout)

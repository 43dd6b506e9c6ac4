"""The work, for the contenders that are written in Python."""

import http.client
import json
import threading
from urllib.parse import urlsplit

kept = threading.local()


def handler(request):
    properties = request["ResourceProperties"]
    return {"Data": {"Sum": properties["A"] + properties["B"]}}


def answer(request):
    """Also sends the reply, on a connection that the thread keeps. No HTTP library is quicker than this one."""
    url = urlsplit(request["ResponseURL"])
    if not hasattr(kept, "connection"):
        kept.connection = http.client.HTTPConnection(url.netloc)
    ids = {name: request[name] for name in ("RequestId", "StackId", "LogicalResourceId")}
    reply = {"Status": "SUCCESS", "PhysicalResourceId": request["RequestId"], **ids, **handler(request)}
    headers = {"Content-Type": "application/json"}
    kept.connection.request("POST", f"{url.path}?{url.query}", json.dumps(reply).encode(), headers)
    response = kept.connection.getresponse()
    response.read()
    if response.status != 200:
        raise RuntimeError(f"the reply was answered {response.status}")

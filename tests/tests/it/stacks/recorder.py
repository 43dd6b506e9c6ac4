"""A Lambda handler that writes each request to the file `Journal`, and does as the properties say."""

import json
import os
import time
import urllib.request


def handler(event, context):
    kind, new = event["RequestType"], event["ResourceProperties"]
    old = event.get("OldResourceProperties", {})
    line = [kind, event["LogicalResourceId"], event.get("PhysicalResourceId"), old.get("V"), new.get("V")]
    with open(new["Journal"], "a") as journal:
        journal.write(json.dumps(line) + "\n")
    while "Gate" in new and not os.path.exists(new["Gate"]):
        time.sleep(0.02)
    reply = {key: event[key] for key in ("RequestId", "StackId", "LogicalResourceId")}
    reply["Status"] = "FAILED" if kind != "Delete" and new.get("V") == "bad" else "SUCCESS"
    reply["Reason"] = "as asked"
    reply["PhysicalResourceId"] = event["LogicalResourceId"] + new.get("Name", "")
    reply["Data"] = {"V": new.get("V", "")}
    body = json.dumps(reply).encode()
    urllib.request.urlopen(urllib.request.Request(event["ResponseURL"], body, {"Content-Type": ""}, method="PUT"))

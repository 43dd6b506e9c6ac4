"""What `Test::Puppet` does in the chaos run, as a function for a pool and as a program for `exec`."""

import json
import os
import sys
import time


def write_line(request, event):
    line = {key: request.get(key) for key in ("RequestId", "Attempt", "PhysicalResourceId")}
    line |= {"Event": event, "Micros": time.time_ns() // 1000, "Pid": os.getpid()}
    # One write, so that the lines of several processes do not mix.
    with open(request["ResourceProperties"]["Journal"], "ab", buffering=0) as journal:
        journal.write(json.dumps(line).encode() + b"\n")


def handle(request):
    script = request["ResourceProperties"]
    write_line(request, "start")
    left, step = script["SleepMs"], script["StepMs"]
    while left > step:
        time.sleep(step / 1000)
        write_line(request, "step")
        left -= step
    time.sleep(left / 1000)
    write_line(request, "end")

    polled = request.get("CallbackContext", {}).get("Polled", 0)
    if polled < script.get("Polls", 0):
        return {"Status": "IN_PROGRESS", "CallbackContext": {"Polled": polled + 1}, "CallbackDelaySeconds": 0.1}
    if results := script.get("Results"):
        return results[min(request["Attempt"], len(results)) - 1]
    return {"Data": {"Sum": script["A"] + script["B"], "Polled": polled, "Pid": os.getpid()}}


if __name__ == "__main__":
    json.dump(handle(json.load(sys.stdin)), sys.stdout)

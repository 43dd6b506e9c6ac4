from typing import Any


def handler(request: dict[str, Any]) -> dict[str, Any]:
    """Raise to fail. A request may come twice, so make each branch safe to repeat."""
    if request["RequestType"] == "Delete":
        # Remove request["PhysicalResourceId"] here. If it is gone already, that is success.
        return {}
    name = request["ResourceProperties"].get("Name", "world")
    # A new id on Update is a replacement: CloudFormation then sends a Delete for the old one.
    physical_id = request.get("PhysicalResourceId", f"greeting-{request['RequestId']}")
    return {"PhysicalResourceId": physical_id, "Data": {"Greeting": f"Hello, {name}"}}

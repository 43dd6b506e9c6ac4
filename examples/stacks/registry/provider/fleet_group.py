"""The provider of Example::Fleet::Group. A file stands in for the vendor's API."""

import json
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def handler(request: Json, _context: object) -> Json:
    action, model = request["action"], request["requestData"]["resourceProperties"]
    path = Path(model.get("Path") or f"{model['Folder']}/{model['Name']}.json")
    if action == "CREATE" and path.exists():
        return {"status": "FAILED", "errorCode": "AlreadyExists", "message": f"{path} exists"}
    if action != "CREATE" and not path.exists():
        return {"status": "FAILED", "errorCode": "NotFound", "message": f"{path} is gone"}
    if action == "DELETE":
        path.unlink()
        return {"status": "SUCCESS"}
    if action != "READ":
        model.get("Credentials", {}).pop("Token", None)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({**model, "Path": str(path)}, indent=2))
    return {"status": "SUCCESS", "resourceModel": json.loads(path.read_text())}

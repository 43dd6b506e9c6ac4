"""Makes a new password on each Create and Update, written as a template's inline code would be."""

import secrets
from typing import Any

import cfnresponse


def handler(event: dict[str, Any], context: Any) -> None:
    data = {} if event["RequestType"] == "Delete" else {"Password": secrets.token_urlsafe(24)}
    cfnresponse.send(event, context, cfnresponse.SUCCESS, data, noEcho=True)

"""Splits a network into equal subnets. The schema makes Count a number again."""

import ipaddress
from itertools import islice
from typing import Any


def handler(request: dict[str, Any]) -> dict[str, Any]:
    if request["RequestType"] == "Delete":
        return {}
    properties = request["ResourceProperties"]
    count = properties["Count"]
    subnets = ipaddress.ip_network(properties["Cidr"]).subnets((count - 1).bit_length())
    return {"Data": {"Cidrs": ",".join(map(str, islice(subnets, count)))}}

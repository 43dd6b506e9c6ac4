#!/bin/sh
# The request is JSON on stdin, and the result is JSON on stdout. Log to stderr; exit non-zero to fail.
# A request may come twice, so make this safe to repeat.
set -eu

request=$(cat)
# With jq, a property is: printf '%s' "$request" | jq -r .ResourceProperties.Name
echo "got a request of ${#request} characters" >&2

# Without a PhysicalResourceId, the resource gets a stable one.
echo '{"Data": {"Greeting": "Hello, world"}}'

#!/bin/sh
# Takes a Custom::Note through Create, Update and Delete on the embedded fleet.
# STACKHAND is the binary of examples/rust-worker: the stackhand program with that one handler added.
set -eu

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

send() {
  printf '\n$ stackhand send %s\n' "$*"
  "$STACKHAND" send "$@" --token queue:resources --type Custom::Note >result || { cat result; exit 1; }
  cat result
  printf 'On disk: %s\n' "$(cat notes/* 2>/dev/null || echo nothing)"
}

send create --properties '{"Text": "Hello"}'
id=$(awk '$1 == "PhysicalResourceId" { print $2 }' result)
send update --physical-id "$id" --properties '{"Text": "Hello once more"}'
send delete --physical-id "$id"

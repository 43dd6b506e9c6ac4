#!/bin/sh
# Runs in a pod. Each lane sends one operation after another until /tmp/stop exists, and behaves as a
# client should: after a call that brought no outcome, it repeats the call with the same RequestId.

send() {
  stackhand send create --json --token queue:resources --type Custom::Slow --timeout 3m \
    --request-id "$1" --properties "{\"Mark\": \"$1\"}" 2>"/tmp/$1" | tr -d '\n'
}

lane() {
  count=0
  until [ -e /tmp/stop ]; do
    count=$((count + 1))
    id=load-$1-$count
    echo "sent $id"
    while :; do
      answer=$(send "$id")
      case $answer in *'"Status"'*) break ;; esac
      echo "error $id $answer $(tail -n 1 "/tmp/$id")"
      sleep 1
    done
    echo "answer $answer"
  done
}

for number in $(seq 12); do
  lane "$number" &
done
wait

#!/bin/sh
# Runs in a pod. Each lane sends one operation after another until /tmp/stop exists, and behaves as a
# client should: after an error, or an answer that is not final, it repeats the call with the same RequestId.

lane() {
  count=0
  until [ -e /tmp/stop ]; do
    count=$((count + 1))
    id=load-$1-$count
    body=$(printf '{"ServiceToken": "queue:resources", "RequestType": "Create", "ResourceType": "Custom::Slow",
      "RequestId": "%s", "LogicalResourceId": "L%sN%s", "ResourceProperties": {"Mark": "%s"}, "Timeout": 180}' \
      "$id" "$1" "$count" "$id")
    echo "sent $id"
    while :; do
      answer=$(wget -q -T 30 -O - --header "Authorization: Bearer $API_TOKEN" --header 'Content-Type: application/json' \
        --post-data "$body" "$URL/v1/operations?wait=20s" 2>&1) || {
        echo "error $id $answer"
        sleep 1
        continue
      }
      case $answer in *'"Status":"PENDING"'*) ;; *) break ;; esac
    done
    echo "answer $answer"
  done
}

for number in $(seq 12); do
  lane "$number" &
done
wait

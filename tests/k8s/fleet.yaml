# The fleet that cluster.py disturbs. Its handlers come from values, from a ConfigMap and from a sidecar.
mode: fleet

store: {existingSecret: servers, existingSecretKey: postgres}
amqp: {existingSecret: servers, existingSecretKey: rabbitmq}

podDefaults:
  resources:
    requests: {cpu: 10m, memory: 32Mi}

pools:
  main:
    replicas: 3
    handlers:
      - {type: Custom::Slow, kind: exec, code: ., command: [sh, slow.sh], env: {EDITION: first}}
    files:
      slow.sh: |
        request=$(cat)
        mark=$(echo "$request" | sed 's/.*"Mark":"\([^"]*\)".*/\1/')
        attempt=$(echo "$request" | sed 's/.*"Attempt":\([0-9]*\).*/\1/')
        if [ "$mark $attempt" = "held 1" ]; then sleep 600; else sleep 4; fi
        echo "{\"Data\": {\"Mark\": \"$mark\", \"Attempt\": \"$attempt\", \"Edition\": \"$EDITION\"}}"

  side:
    replicas: 1
    queues: ["queue:side"]
    handlers:
      - {type: Custom::Mounted, kind: exec, command: [/handlers/code/mounted]}
      - {type: Custom::Sidecar, kind: http, url: "http://127.0.0.1:7000/cgi-bin/served"}
    configMaps: [code]
    secrets: [password]
    volumes:
      - {name: served, configMap: {name: code, defaultMode: 0555}}
    sidecars:
      - name: server
        image: the test's own
        command: [tini, --, httpd, -f, -p, "127.0.0.1:7000", -h, /www]
        volumeMounts: [{name: served, mountPath: /www/cgi-bin}]

networkPolicy:
  enabled: true
  apiFrom: [{podSelector: {}}]

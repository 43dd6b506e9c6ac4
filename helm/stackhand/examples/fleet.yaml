# Dispatchers and two pools, on a PostgreSQL and a RabbitMQ whose URLs are in Secrets.
mode: fleet

store: {existingSecret: stackhand-postgres}
amqp: {existingSecret: stackhand-rabbitmq}

dispatcher:
  autoscaling: {kind: hpa, maxReplicas: 4}

pools:
  general:
    queues: ["queue:resources"]
    image: {variant: runtimes}
    handlers:
      - {type: Custom::Add, kind: python, code: ., entry: add.handler}
    files:
      add.py: |
        def handler(request):
            properties = request["ResourceProperties"]
            return {"Data": {"Sum": int(properties["A"]) + int(properties["B"])}}
    autoscaling: {kind: keda, maxReplicas: 20}

  databases:
    queues:
      - {queue: "queue:databases", topic: "topic:resources", types: [Custom::Database], deadline: 30m}
    concurrency: 8
    drain: 10m
    handlers:
      - {type: Custom::Database, kind: http, url: "http://127.0.0.1:7000/", timeout: 10m}
    sidecars:
      - name: databases
        image: registry.example.com/database-handler:1.4.0
        envFrom: [{secretRef: {name: database-admin}}]

keda:
  rabbitmq: {existingSecret: stackhand-rabbitmq, existingSecretKey: management-url}

ingress: {enabled: true, className: nginx, host: stackhand.example.com, tlsSecret: stackhand-tls}

networkPolicy:
  enabled: true
  apiFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress-nginx}}
  metricsFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  egress:
    - ports: [{port: 5432}, {port: 5672}, {port: 443}]

monitoring: {serviceMonitor: true, prometheusRule: true, dashboard: true}

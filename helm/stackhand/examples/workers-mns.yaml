# Workers for ROS stacks that send to an MNS queue. ACK's pod identity webhook gives them a RAM role.
mode: workers

store: {existingSecret: stackhand-postgres}

config:
  alibaba: {network: internal}
  worker: {reply_to: inner}

pools:
  default:
    queues:
      # ROS does not tell a worker its Timeout, so this repeats the templates' value.
      - {queue: "acs:mns:cn-hangzhou:1234567890123456:/queues/custom-resources", deadline: 10m}
    serviceAccount:
      annotations: {pod-identity.alibabacloud.com/role-name: stackhand-worker}
    podLabels: {pod-identity.alibabacloud.com/injection: "on"}
    autoscaling: {kind: keda}

keda:
  mns: {prometheusUrl: "http://prometheus-operated.monitoring:9090"}

monitoring: {serviceMonitor: true, prometheusRule: true}

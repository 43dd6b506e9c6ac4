# Workers for CloudFormation stacks, whose SNS topic feeds an SQS queue. An IAM role gives access.
mode: workers

store: {existingSecret: stackhand-postgres}

pools:
  default:
    queues: ["arn:aws:sqs:eu-west-1:123456789012:custom-resources"]
    serviceAccount:
      annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::123456789012:role/stackhand-worker"}
    autoscaling: {kind: keda, minReplicas: 0}

monitoring: {serviceMonitor: true, prometheusRule: true}

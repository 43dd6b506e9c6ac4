apiVersion: v2
name: stackhand
description: A fleet that answers the custom resources of CloudFormation and ROS stacks
type: application
version: 0.1.0
appVersion: 0.1.0
# Sidecar containers and the sleep hook are on by default from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [cloudformation, ros, custom-resources, rabbitmq, sqs]

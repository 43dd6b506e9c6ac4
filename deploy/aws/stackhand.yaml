AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  The topic that stacks name as their ServiceToken, the queue that Stackhand's workers read,
  its dead-letter queue, and the permissions of each side.

Resources:
  Topic:
    Type: AWS::SNS::Topic

  Queue:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 345600 # 4 days
      # Workers renew this for as long as they hold a message.
      VisibilityTimeout: 30
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        # A last resort. Workers count attempts themselves, and answer FAILED before they give up on a
        # message. SQS counts every restart and hand-back too, and answers nobody.
        maxReceiveCount: 1000

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600 # 14 days, the most that SQS allows

  Subscription:
    Type: AWS::SNS::Subscription
    DependsOn: QueuePolicy
    Properties:
      TopicArn: !Ref Topic
      Protocol: sqs
      Endpoint: !GetAtt Queue.Arn
      # The envelope names the topic, which a worker can then check.
      RawMessageDelivery: false

  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Queue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: DeliverFromTopic
            Effect: Allow
            Principal:
              Service: sns.amazonaws.com
            Action: sqs:SendMessage
            Resource: !GetAtt Queue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn: !Ref Topic

  WorkerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Lets a Stackhand worker take requests and set dead letters aside
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: TakeRequests
            Effect: Allow
            Action:
              - sqs:ChangeMessageVisibility
              - sqs:DeleteMessage
              - sqs:GetQueueAttributes
              - sqs:GetQueueUrl
              - sqs:ReceiveMessage
            Resource: !GetAtt Queue.Arn
          - Sid: SendDeadLetters
            Effect: Allow
            Action:
              - sqs:GetQueueUrl
              - sqs:SendMessage
            Resource: !GetAtt DeadLetterQueue.Arn

  PublisherPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Lets whoever deploys stacks, or a Stackhand dispatcher, send requests
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: SendRequests
            Effect: Allow
            Action: sns:Publish
            Resource: !Ref Topic

Outputs:
  ServiceToken:
    Description: The ServiceToken of a custom resource, and the worker's topic
    Value: !Ref Topic
    Export:
      Name: !Sub ${AWS::StackName}-ServiceToken
  QueueArn:
    Description: The worker's queue
    Value: !GetAtt Queue.Arn
  DeadLetterQueueArn:
    Description: Where messages go that cannot be answered
    Value: !GetAtt DeadLetterQueue.Arn
  WorkerPolicyArn:
    Description: Attach this to the workers' role
    Value: !Ref WorkerPolicy
  PublisherPolicyArn:
    Description: Attach this to each role that deploys stacks with custom resources
    Value: !Ref PublisherPolicy

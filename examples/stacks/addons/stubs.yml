AWS::IAM::ManagedPolicy:
  Ref: arn:aws:iam::123456789012:policy/orders
AWS::EC2::SecurityGroup:
  Ref: sg-0123
AWS::SecretsManager::Secret:
  Ref: arn:aws:secretsmanager:us-east-1:123456789012:secret:orders

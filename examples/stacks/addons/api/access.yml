Parameters:
  App: {Type: String}
  Env: {Type: String}
  Name: {Type: String}

Resources:
  OrdersPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: 2012-10-17
        Statement:
          - Effect: Allow
            Action: dynamodb:GetItem
            Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Orders.Table}
  OrdersGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: !Sub Clients of ${App}-${Env}-${Name}
  OrdersKey:
    Type: AWS::SecretsManager::Secret

Outputs:
  OrdersPolicyArn:
    Value: !Ref OrdersPolicy
  OrdersGroupId:
    Value: !Ref OrdersGroup
  OrdersApiKey:
    Value: !Ref OrdersKey

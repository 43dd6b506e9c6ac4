Parameters:
  App: {Type: String}
  Env: {Type: String}
  Name: {Type: String}
  ServiceHost: {Type: String}

Mappings:
  Sizes:
    test: {Shards: 1}
    prod: {Shards: 8}

Resources:
  Orders:
    Type: Custom::Echo
    Properties:
      ServiceToken: queue:resources
      Table: !Sub ${App}-${Env}-${Name}-orders
      Shards: !FindInMap [Sizes, !Ref Env, Shards]

Outputs:
  OrdersTable:
    Value: !GetAtt Orders.Table
  Greeting:
    Value: !Sub It's ${ServiceHost}, with ${Orders.Shards} shard(s)

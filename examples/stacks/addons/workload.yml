# A workload's own stack, and then its addons.
#   stackhand stack apply workload.yml --name shop-test-api
#   stackhand stack apply api --app shop --env test --name api --stubs stubs.yml
#   stackhand stack outputs --app shop --env test --name api --format env
Resources:
  Service:
    Type: Custom::Echo
    Properties:
      ServiceToken: queue:resources
      Host: api.shop.internal

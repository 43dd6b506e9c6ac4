Parameters:
  ServiceHost: !GetAtt Service.Host

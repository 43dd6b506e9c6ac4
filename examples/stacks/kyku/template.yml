# A Kyku-style resource with a secret output.
#   stackhand stack apply template.yml --name login -c stackhand.toml
#   stackhand stack outputs --name login -c stackhand.toml --format secret
Parameters:
  User: {Type: String, Default: app}

Resources:
  Login:
    Type: Custom::Kyku
    Properties:
      handlerId: login
      tags: {team: storage}
      properties: {user: !Ref User, bytes: 16}

Outputs:
  DBUser:
    Value: !GetAtt Login.user
  DBPassword:
    Value: !GetAtt Login.password

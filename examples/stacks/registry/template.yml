# A registered type, which needs no ServiceToken.
#   python3 -m zipfile -c group.zip provider/.rpdk-config provider/schema.json provider/fleet_group.py
#   stackhand type register group.zip
#   stackhand stack apply template.yml --name fleet -p Folder="$PWD/groups"
AWSTemplateFormatVersion: 2010-09-09

Parameters:
  Folder: {Type: String}
  Name: {Type: String, Default: web}
  Size: {Type: Number, Default: 2}
  Token: {Type: String, Default: not-a-real-token, NoEcho: true}

Resources:
  Group:
    Type: Example::Fleet::Group
    Properties:
      Folder: !Ref Folder
      Name: !Ref Name
      Capacity: {Target: !Ref Size, Spot: true}
      Zones:
        - {Name: north, Subnets: [subnet-1, subnet-2]}
      Credentials: {Account: 012345678901, Token: !Ref Token}

Outputs:
  Path:
    Value: !GetAtt Group.Path
  Size:
    Value: !GetAtt Group.Capacity.Target

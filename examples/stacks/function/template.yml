# A function, and a custom resource that it provides.
#   stackhand stack apply template.yml --name slug -p Title="Hello, World"
ROSTemplateFormatVersion: 2015-09-01

Parameters:
  Title: {Type: String, MinLength: 1}

Resources:
  Service:
    Type: ALIYUN::FC::Service
    Properties:
      ServiceName: text

  Slugger:
    Type: ALIYUN::FC::Function
    Properties:
      ServiceName: !GetAtt Service.ServiceName
      FunctionName: slugger
      Runtime: python3.10
      Handler: index.handler
      Timeout: 20
      EnvironmentVariables:
        SEPARATOR: "-"
      Code:
        SourceCode: |
          import json, os, re, urllib.request

          def handler(event, context):
              request = json.loads(event)
              words = re.findall(r"\w+", request["ResourceProperties"]["Text"].lower())
              reply = {key: request[key] for key in ("RequestId", "StackId", "LogicalResourceId")}
              reply["Status"] = "SUCCESS"
              reply["PhysicalResourceId"] = "slug"
              reply["Data"] = {"Slug": os.environ["SEPARATOR"].join(words), "Words": len(words)}
              urllib.request.urlopen(request["ResponseURL"], json.dumps(reply).encode())

  Page:
    Type: Custom::Slug
    Properties:
      ServiceToken: !GetAtt Slugger.ARN
      Parameters:
        Text: !Ref Title

Outputs:
  Path:
    Value: !Sub /pages/${Page.Slug}
  Everything:
    Value: !GetAtt Page.Outputs

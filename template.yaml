AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Farebox, a serverless LLM gateway with prepaid credit

Parameters:
  AlarmEmail:
    Description: An address to subscribe to the alarm topic. Empty for none.
    Type: String
    Default: ""
    AllowedPattern: ^([^@\s]+@[^@\s]+)?$
  Uploads:
    Description: Whether bodies over a function URL's 6 MB may come by way of S3.
    Type: String
    Default: enabled
    AllowedValues: [enabled, disabled]
  GatewayMemoryMb:
    Description: The main cost of a request. 256 needs uploads disabled.
    Type: String
    Default: "512"
    AllowedValues: ["256", "384", "512", "768", "1024", "1769"]
  GatewayConcurrency:
    Description: Reserved concurrency, which is also the most requests at once. Empty for none; a new AWS account cannot reserve.
    Type: String
    Default: ""
    AllowedPattern: ^[0-9]*$
  CorsOrigins:
    Description: Web origins that may call the gateway, with commas between. Empty for none.
    Type: CommaDelimitedList
    Default: ""
  DomainName:
    Description: A host name of your own for the gateway, such as llm.example.com. Empty for none.
    Type: String
    Default: ""
    AllowedPattern: ^([a-z0-9-]+(\.[a-z0-9-]+)+)?$
  CertificateArn:
    Description: An ACM certificate for DomainName, in the stack's region.
    Type: String
    Default: ""
    AllowedPattern: ^(arn:[a-z-]+:acm:.+)?$
  WebAclArn:
    Description: A regional WAF web ACL to put in front of DomainName. It closes the gateway's function URL. Empty for none.
    Type: String
    Default: ""
    AllowedPattern: ^(arn:[a-z-]+:wafv2:.+:regional/webacl/.+)?$
  ExtraSecretArns:
    Description: ARNs of other parameters and secrets that the catalog names, and of their KMS keys, with commas between.
    Type: CommaDelimitedList
    Default: ""
  Bedrock:
    Description: Whether the gateway's role may call Bedrock's models, for providers with auth = "aws".
    Type: String
    Default: disabled
    AllowedValues: [enabled, disabled]
  LogRetentionDays:
    Type: Number
    Default: 30
    AllowedValues: [3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653]
  Dashboard:
    Description: An AWS account's first three dashboards are free, and further ones are not.
    Type: String
    Default: enabled
    AllowedValues: [enabled, disabled]
  Architecture:
    Description: One build runs on either.
    Type: String
    Default: arm64
    AllowedValues: [arm64, x86_64]
  GatewayAdapter:
    Description: web-adapter streams. mangum sends each reply whole, and needs no layer.
    Type: String
    Default: web-adapter
    AllowedValues: [web-adapter, mangum]

Rules:
  RegionHasFunctionUrls:
    Assertions:
      - Assert: !Not
          - Fn::Contains:
              - [ap-east-2, ap-south-2, ap-southeast-4, ap-southeast-5, ap-southeast-6, ap-southeast-7, ca-west-1,
                 cn-northwest-1, eu-central-2, il-central-1, me-central-1, mx-central-1, us-gov-east-1, us-gov-west-1]
              - !Ref AWS::Region
        AssertDescription: This region has no Lambda function URLs. Deploy to another.
  DomainIsComplete:
    RuleCondition: !Not [!Equals [!Ref DomainName, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref CertificateArn, ""]]
        AssertDescription: DomainName needs a CertificateArn.
      - Assert: !Equals [!Ref GatewayAdapter, web-adapter]
        AssertDescription: DomainName needs GatewayAdapter=web-adapter, since API Gateway gives up on a buffered reply after 29 s.
  FirewallHasDomain:
    RuleCondition: !Not [!Equals [!Ref WebAclArn, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref DomainName, ""]]
        AssertDescription: WebAclArn needs a DomainName, since a function URL cannot have a WAF.
  UploadsFitInMemory:
    RuleCondition: !Equals [!Ref Uploads, enabled]
    Assertions:
      - Assert: !Not [!Equals [!Ref GatewayMemoryMb, "256"]]
        AssertDescription: A 50 MiB upload does not fit in 256 MB. Raise GatewayMemoryMb, or disable Uploads.

Conditions:
  Streams: !Equals [!Ref GatewayAdapter, web-adapter]
  IsArm: !Equals [!Ref Architecture, arm64]
  HasUploads: !Equals [!Ref Uploads, enabled]
  HasBedrock: !Equals [!Ref Bedrock, enabled]
  HasDashboard: !Equals [!Ref Dashboard, enabled]
  HasAlarmEmail: !Not [!Equals [!Ref AlarmEmail, ""]]
  HasConcurrency: !Not [!Equals [!Ref GatewayConcurrency, ""]]
  HasCors: !Not [!Equals [!Join ["", !Ref CorsOrigins], ""]]
  HasDomain: !Not [!Equals [!Ref DomainName, ""]]
  UrlIsPublic: !Equals [!Ref WebAclArn, ""]
  HasFirewall: !And [!Condition HasDomain, !Not [!Condition UrlIsPublic]]
  UrlAnswersCors: !And [!Condition HasCors, !Not [!Condition HasDomain]]
  HasExtraSecrets: !Not [!Equals [!Join ["", !Ref ExtraSecretArns], ""]]

Globals:
  Function:
    Runtime: python3.14
    MemorySize: 256
    Environment:
      Variables:
        FAREBOX_STACK: !Ref AWS::StackName
        FAREBOX_LEDGER_TABLE: !Ref LedgerTable
        FAREBOX_STATE_TABLE: !Ref StateTable
        # `sam local invoke` can set only what is declared. On AWS this one stays empty, which means unset.
        AWS_ENDPOINT_URL: ""

Resources:
  # Data

  LedgerTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      DeletionProtectionEnabled: true
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      StreamSpecification: {StreamViewType: NEW_IMAGE}
      AttributeDefinitions:
        - {AttributeName: account, AttributeType: S}
        - {AttributeName: entry, AttributeType: S}
      KeySchema:
        - {AttributeName: account, KeyType: HASH}
        - {AttributeName: entry, KeyType: RANGE}

  StateTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      DeletionProtectionEnabled: true
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      StreamSpecification: {StreamViewType: NEW_AND_OLD_IMAGES}
      TimeToLiveSpecification: {AttributeName: expires_at_s, Enabled: true}
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
        - {AttributeName: sweep, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      GlobalSecondaryIndexes:
        - IndexName: to_sweep
          KeySchema:
            - {AttributeName: sweep, KeyType: HASH}
          Projection: {ProjectionType: KEYS_ONLY}

  UploadBucket:
    Type: AWS::S3::Bucket
    Condition: HasUploads
    Properties:
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      BucketEncryption:
        ServerSideEncryptionConfiguration: [{ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}}]
      LifecycleConfiguration:
        Rules: [{Status: Enabled, ExpirationInDays: 1}]  # A backstop: the gateway and the sweeper delete sooner.
      CorsConfiguration: !If
        - HasCors
        - CorsRules: [{AllowedOrigins: !Ref CorsOrigins, AllowedMethods: [PUT], AllowedHeaders: ["*"]}]
        - !Ref AWS::NoValue

  UploadBucketPolicy:
    Type: AWS::S3::BucketPolicy
    Condition: HasUploads
    Properties:
      Bucket: !Ref UploadBucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt UploadBucket.Arn, !Sub "${UploadBucket.Arn}/*"]
            Condition: {Bool: {aws:SecureTransport: "false"}}

  FailedBatchBucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      BucketEncryption:
        ServerSideEncryptionConfiguration: [{ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}}]
      LifecycleConfiguration:
        Rules: [{Status: Enabled, ExpirationInDays: 90}]
      NotificationConfiguration:
        EventBridgeConfiguration: {EventBridgeEnabled: true}

  FailedBatchRule:  # The alarm watches how often it runs, a metric that costs nothing.
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.s3]
        detail-type: [Object Created]
        detail: {bucket: {name: [!Ref FailedBatchBucket]}}
      Targets: [{Id: unheard, Arn: !Ref FailedBatchTopic}]

  FailedBatchTopic:  # It has no subscriber. It is here so that the rule has something to run.
    Type: AWS::SNS::Topic

  FailedBatchTopicPolicy:
    Type: AWS::SNS::TopicPolicy
    Properties:
      Topics: [!Ref FailedBatchTopic]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: events.amazonaws.com}, Action: sns:Publish, Resource: !Ref FailedBatchTopic}

  FailedBatchBucketPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref FailedBatchBucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt FailedBatchBucket.Arn, !Sub "${FailedBatchBucket.Arn}/*"]
            Condition: {Bool: {aws:SecureTransport: "false"}}

  EventBus:
    Type: AWS::Events::EventBus
    Properties:
      Name: !Sub farebox-${AWS::StackName}

  # Functions. Their logs are Text, which leaves each line as written, and so its embedded metrics.
  # Their roles are spelled out, because the ones that SAM makes reach every log group and stream.

  GatewayFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: ., WorkingDirectory: .}
    Properties:
      Description: Admits, forwards and records each request
      CodeUri: functions/gateway
      Architectures: [!Ref Architecture]
      Role: !GetAtt GatewayRole.Arn
      LoggingConfig: {LogFormat: Text, LogGroup: !Ref GatewayLogGroup}
      Handler: !If [Streams, run.sh, functions.gateway.buffered.handler]
      Layers: !If
        - Streams
        - - !If
            - IsArm
            - !Sub arn:aws:lambda:${AWS::Region}:753240598075:layer:LambdaAdapterLayerArm64:30
            - !Sub arn:aws:lambda:${AWS::Region}:753240598075:layer:LambdaAdapterLayerX86:30
        - []
      MemorySize: !Ref GatewayMemoryMb
      Timeout: 900
      ReservedConcurrentExecutions: !If [HasConcurrency, !Ref GatewayConcurrency, !Ref AWS::NoValue]
      Environment:
        Variables:
          FAREBOX_CATALOG: catalog.toml
          FAREBOX_UPLOAD_BUCKET: !If [HasUploads, !Ref UploadBucket, ""]
          # A REST API does not answer CORS, and if both the URL and the app did, browsers would refuse the pair.
          FAREBOX_CORS_ORIGINS: !If [HasDomain, !Join [",", !Ref CorsOrigins], ""]
          # A REST API hangs up after 300 s of silence, with a 504 that the SDKs send again. Farebox must answer first.
          FAREBOX_PROVIDER_SILENCE_SECONDS: !If [HasDomain, "285", ""]
          AWS_LAMBDA_EXEC_WRAPPER: !If [Streams, /opt/bootstrap, ""]
          AWS_LWA_INVOKE_MODE: response_stream
          AWS_LWA_PORT: "8000"
          AWS_LWA_READINESS_CHECK_PATH: /health
          # For `sam local invoke`.
          FAREBOX_CATALOG_TEXT: ""
          FAREBOX_DEMO_API_KEY: ""

  # The URL is spelled out because SAM cannot make its permissions conditional. A new logical id would change its address.
  GatewayFunctionUrl:
    Type: AWS::Lambda::Url
    Properties:
      TargetFunctionArn: !Ref GatewayFunction
      AuthType: !If [UrlIsPublic, NONE, AWS_IAM]  # Callers have Farebox keys. A public URL would be a way round the WAF.
      InvokeMode: !If [Streams, RESPONSE_STREAM, BUFFERED]
      Cors: !If
        - UrlAnswersCors
        - AllowOrigins: !Ref CorsOrigins
          AllowMethods: [GET, POST, DELETE]
          AllowHeaders: ["*"]
          ExposeHeaders: ["*"]
          MaxAge: 7200
        - !Ref AWS::NoValue

  GatewayFunctionUrlPublicPermissions:
    Type: AWS::Lambda::Permission
    Condition: UrlIsPublic
    Properties:
      {FunctionName: !Ref GatewayFunction, Action: lambda:InvokeFunctionUrl, Principal: "*", FunctionUrlAuthType: NONE}

  GatewayFunctionURLInvokeAllowPublicAccess:
    Type: AWS::Lambda::Permission
    Condition: UrlIsPublic
    Properties:
      {FunctionName: !Ref GatewayFunction, Action: lambda:InvokeFunction, Principal: "*", InvokedViaFunctionUrl: true}

  GatewayLogGroup:
    Type: AWS::Logs::LogGroup
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain  # It may hold the only copy of an end event.
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  GatewayRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      Policies:
        - PolicyName: gateway
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt GatewayLogGroup.Arn
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:Query, dynamodb:PutItem]
                Resource: !GetAtt LedgerTable.Arn
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:Query, dynamodb:PutItem, dynamodb:UpdateItem]
                Resource: !GetAtt StateTable.Arn
              - Effect: Allow
                Action: [dynamodb:BatchWriteItem]  # It can also delete, so it must not reach a purse.
                Resource: !GetAtt StateTable.Arn
                Condition: {"ForAllValues:StringLike": {dynamodb:LeadingKeys: ["issued#*", "cancel#*"]}}
              - Effect: Allow
                Action: [ssm:GetParameter]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/farebox/${AWS::StackName}/*
              - Effect: Allow
                Action: [secretsmanager:GetSecretValue]
                Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:farebox/${AWS::StackName}/*
              - !If
                - HasBedrock
                - Effect: Allow
                  Action: [bedrock:InvokeModel, bedrock:InvokeModelWithResponseStream, bedrock-mantle:CreateInference]
                  Resource:  # In every region, since an inference profile spreads its calls over several.
                    - !Sub arn:${AWS::Partition}:bedrock:*::foundation-model/*
                    - !Sub arn:${AWS::Partition}:bedrock:*:${AWS::AccountId}:inference-profile/*
                    - !Sub arn:${AWS::Partition}:bedrock:*:${AWS::AccountId}:application-inference-profile/*
                    - !Sub arn:${AWS::Partition}:bedrock:*:${AWS::AccountId}:project/*
                    - !Sub arn:${AWS::Partition}:bedrock-mantle:*:${AWS::AccountId}:project/*
                - !Ref AWS::NoValue
              - !If
                - HasExtraSecrets
                - Effect: Allow
                  Action: [ssm:GetParameter, secretsmanager:GetSecretValue, kms:Decrypt]
                  Resource: !Ref ExtraSecretArns
                - !Ref AWS::NoValue
              - !If
                - HasUploads
                - Effect: Allow
                  Action: [s3:PutObject, s3:GetObject, s3:DeleteObject]
                  Resource: !Sub "${UploadBucket.Arn}/uploads/*"
                - !Ref AWS::NoValue

  SettlementFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: ., WorkingDirectory: .}
    Properties:
      Description: Applies both tables' streams to balances, usage and notifications
      CodeUri: functions/settlement
      Architectures: [!Ref Architecture]
      Role: !GetAtt SettlementRole.Arn
      LoggingConfig: {LogFormat: Text, LogGroup: !Ref SettlementLogGroup}
      Handler: functions.settlement.app.handler
      Timeout: 120
      Environment:
        Variables:
          FAREBOX_EVENT_BUS: !Ref EventBus
      Events:
        LedgerStream:
          Type: DynamoDB
          Properties:
            Stream: !GetAtt LedgerTable.StreamArn
            StartingPosition: TRIM_HORIZON
            BatchSize: 100
            FunctionResponseTypes: [ReportBatchItemFailures]
            BisectBatchOnFunctionError: true
            MaximumRetryAttempts: 30
            MaximumRecordAgeInSeconds: 72000  # Short of the stream's 24 hours, so that a record is set aside, not lost.
            DestinationConfig:
              OnFailure: {Type: S3, Destination: !GetAtt FailedBatchBucket.Arn}
            FilterCriteria:
              Filters:
                - Pattern: '{"eventName": ["INSERT"], "dynamodb": {"NewImage": {"type": {"S": ["generation.settled", "generation.settled_late", "hold.released", "hold.expired"]}}}}'
                - Pattern: '{"eventName": ["MODIFY", "REMOVE"]}'
        StateStream:
          Type: DynamoDB
          Properties:
            Stream: !GetAtt StateTable.StreamArn
            StartingPosition: TRIM_HORIZON
            BatchSize: 100
            FunctionResponseTypes: [ReportBatchItemFailures]
            BisectBatchOnFunctionError: true
            MaximumRetryAttempts: 30
            MaximumRecordAgeInSeconds: 72000  # Short of the stream's 24 hours, so that a record is set aside, not lost.
            DestinationConfig:
              OnFailure: {Type: S3, Destination: !GetAtt FailedBatchBucket.Arn}
            FilterCriteria:
              Filters:
                - Pattern: '{"dynamodb": {"Keys": {"pk": {"S": [{"prefix": "account#"}]}, "sk": {"S": [{"prefix": "purse#"}, {"prefix": "resource#"}]}}}}'

  SettlementLogGroup:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  SettlementRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      Policies:
        - PolicyName: settlement
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt SettlementLogGroup.Arn
              - Effect: Allow
                Action: [dynamodb:PutItem]
                Resource: !GetAtt LedgerTable.Arn
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:Query, dynamodb:PutItem, dynamodb:UpdateItem]
                Resource: !GetAtt StateTable.Arn
              - Effect: Allow
                Action: [events:PutEvents]
                Resource: !GetAtt EventBus.Arn
              # Lambda itself uses the rest, to read the streams and to set a failed batch aside.
              - Effect: Allow
                Action: [dynamodb:DescribeStream, dynamodb:GetRecords, dynamodb:GetShardIterator]
                Resource: [!GetAtt LedgerTable.StreamArn, !GetAtt StateTable.StreamArn]
              - Effect: Allow
                Action: [dynamodb:ListStreams]
                Resource: "*"  # This action takes no resource.
              - Effect: Allow
                Action: [s3:ListBucket]
                Resource: !GetAtt FailedBatchBucket.Arn
                Condition: {StringEquals: {s3:ResourceAccount: !Ref AWS::AccountId}}
              - Effect: Allow
                Action: [s3:PutObject]
                Resource: !Sub ${FailedBatchBucket.Arn}/*
                Condition: {StringEquals: {s3:ResourceAccount: !Ref AWS::AccountId}}

  SweeperFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: ., WorkingDirectory: .}
    Properties:
      Description: Expires abandoned holds and uploads, and applies what the stream has not
      CodeUri: functions/sweeper
      Architectures: [!Ref Architecture]
      Role: !GetAtt SweeperRole.Arn
      LoggingConfig: {LogFormat: Text, LogGroup: !Ref SweeperLogGroup}
      Handler: functions.sweeper.app.handler
      Timeout: 240
      Environment:
        Variables:
          FAREBOX_UPLOAD_BUCKET: !If [HasUploads, !Ref UploadBucket, ""]
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 300}  # The next run is the retry.
      Events:
        Schedule:
          Type: Schedule
          Properties: {Schedule: rate(5 minutes)}

  SweeperLogGroup:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  SweeperRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      Policies:
        - PolicyName: sweeper
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt SweeperLogGroup.Arn
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:Query, dynamodb:PutItem]
                Resource: !GetAtt LedgerTable.Arn
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:Query, dynamodb:PutItem, dynamodb:UpdateItem, dynamodb:BatchWriteItem]
                Resource: !GetAtt StateTable.Arn
              - Effect: Allow
                Action: [dynamodb:Scan]
                Resource: !Sub ${StateTable.Arn}/index/to_sweep
              - Effect: Allow
                Action: [dynamodb:Query, dynamodb:DeleteItem]  # To move format 1's usage rows.
                Resource: !GetAtt StateTable.Arn
                Condition: {"ForAllValues:StringLike": {dynamodb:LeadingKeys: ["usage#*", accounts]}}
              - !If
                - HasUploads
                - Effect: Allow
                  Action: [s3:DeleteObject]
                  Resource: !Sub "${UploadBucket.Arn}/uploads/*"
                - !Ref AWS::NoValue

  AdminFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: ., WorkingDirectory: .}
    Properties:
      Description: Accounts, keys, credit and usage, for callers with IAM credentials
      CodeUri: functions/admin
      Architectures: [!Ref Architecture]
      Role: !GetAtt AdminRole.Arn
      LoggingConfig: {LogFormat: Text, LogGroup: !Ref AdminLogGroup}
      Handler: functions.admin.app.handler
      MemorySize: 512
      Timeout: 60
      FunctionUrlConfig: {AuthType: AWS_IAM}
      Environment:
        Variables:
          FAREBOX_CATALOG: catalog.toml  # To warn of model patterns that match nothing.

  AdminLogGroup:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  AdminRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      Policies:
        - PolicyName: admin
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt AdminLogGroup.Arn
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:Query, dynamodb:PutItem]
                Resource: !GetAtt LedgerTable.Arn
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:Query, dynamodb:PutItem, dynamodb:UpdateItem]
                Resource: !GetAtt StateTable.Arn

  AdminCallerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Lets its holder call Farebox's admin API, and so grant credit
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: lambda:InvokeFunctionUrl
            Resource: !GetAtt AdminFunction.Arn
            Condition: {StringEquals: {lambda:FunctionUrlAuthType: AWS_IAM}}
          - Effect: Allow
            Action: lambda:InvokeFunction
            Resource: !GetAtt AdminFunction.Arn
            Condition: {Bool: {lambda:InvokedViaFunctionUrl: "true"}}

  # The custom domain

  DomainApi:
    Type: AWS::Serverless::Api
    Condition: HasDomain
    Properties:
      Name: !Sub farebox-${AWS::StackName}
      StageName: gateway
      OpenApiVersion: 3.0.1  # Without it, SAM adds a second stage, which the WAF would not cover.
      EndpointConfiguration: {Type: REGIONAL}  # An edge-optimized one allows only 30 s of silence.
      DisableExecuteApiEndpoint: true
      BinaryMediaTypes: ["*~1*"]  # Every body reaches the gateway byte for byte.
      DefinitionBody:
        openapi: 3.0.1
        info: {title: !Sub "farebox-${AWS::StackName}", version: "1"}
        paths:
          /{proxy+}:
            x-amazon-apigateway-any-method:
              parameters: [{name: proxy, in: path, required: true, schema: {type: string}}]
              responses: {}
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2021-11-15/functions/${GatewayFunction.Arn}/response-streaming-invocations
                responseTransferMode: STREAM
                timeoutInMillis: 900000

  DomainPermission:
    Type: AWS::Lambda::Permission
    Condition: HasDomain
    Properties:
      FunctionName: !Ref GatewayFunction
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${DomainApi}/gateway/*

  Domain:
    Type: AWS::ApiGateway::DomainName
    Condition: HasDomain
    Properties:
      DomainName: !Ref DomainName
      RegionalCertificateArn: !Ref CertificateArn
      EndpointConfiguration: {Types: [REGIONAL]}
      SecurityPolicy: TLS_1_2

  DomainMapping:
    Type: AWS::ApiGateway::BasePathMapping
    Condition: HasDomain
    Properties: {DomainName: !Ref Domain, RestApiId: !Ref DomainApi, Stage: !Ref DomainApi.Stage}

  DomainFirewall:
    Type: AWS::WAFv2::WebACLAssociation
    Condition: HasFirewall
    Properties:
      WebACLArn: !Ref WebAclArn
      ResourceArn: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}::/restapis/${DomainApi}/stages/${DomainApi.Stage}

  # Alarms. Each has its entry in docs/runbook.md.

  AlarmTopic:
    Type: AWS::SNS::Topic

  AlarmTopicPolicy:
    Type: AWS::SNS::TopicPolicy
    Properties:
      Topics: [!Ref AlarmTopic]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: cloudwatch.amazonaws.com}
            Action: sns:Publish
            Resource: !Ref AlarmTopic
            Condition: {StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}}

  AlarmSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasAlarmEmail
    Properties: {TopicArn: !Ref AlarmTopic, Protocol: email, Endpoint: !Ref AlarmEmail}

  UnrecordedEventsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A charge is in the gateway's log but not in the Ledger. See docs/runbook.md#unrecordedevents.
      Namespace: Farebox
      MetricName: UnrecordedEvents
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  LedgerChangesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A Ledger item was changed or removed. See docs/runbook.md#ledgerchanges.
      Namespace: Farebox
      MetricName: LedgerChanges
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  PoisonRecordsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Settlement skipped a record that it cannot read. See docs/runbook.md#poisonrecords.
      Namespace: Farebox
      MetricName: PoisonRecords
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  SettlementBehindAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Settlement is five minutes behind a stream. See docs/runbook.md#settlementbehind.
      Namespace: AWS/Lambda
      MetricName: IteratorAge
      Dimensions: [{Name: FunctionName, Value: !Ref SettlementFunction}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 300000
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  FailedBatchesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Lambda gave up on stream records, and set them aside. See docs/runbook.md#failedbatches.
      Namespace: AWS/Events
      MetricName: TriggeredRules
      Dimensions: [{Name: RuleName, Value: !Ref FailedBatchRule}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 12  # It stays raised for an hour, so that batches which fail minutes apart are one alarm.
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  SweeperFailingAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The sweeper failed three times in a row. See docs/runbook.md#sweeperfailing.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref SweeperFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  GatewayFailingAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The gateway is answering 5xx. See docs/runbook.md#gatewayfailing.
      Namespace: AWS/Lambda
      MetricName: Url5xxCount
      Dimensions: [{Name: FunctionName, Value: !Ref GatewayFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 5
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  DomainFailingAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasDomain
    Properties:
      AlarmDescription: The gateway is answering 5xx at its domain. See docs/runbook.md#gatewayfailing.
      Namespace: AWS/ApiGateway
      MetricName: 5XXError
      Dimensions: [{Name: ApiName, Value: !Sub "farebox-${AWS::StackName}"}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 5
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  GatewayThrottledAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Lambda is refusing requests for want of concurrency. See docs/runbook.md#gatewaythrottled.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref GatewayFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  ExpiriesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A request never ended, and its hold was returned uncharged. See docs/runbook.md#expiries.
      Namespace: Farebox
      MetricName: Expiries
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  UnbilledCallsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A provider may have billed a call that no caller paid for. See docs/runbook.md#unbilledcalls.
      Namespace: Farebox
      MetricName: UnbilledCalls
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  ZeroUsageAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A provider sent output, and reported no usage for it. See docs/runbook.md#zerousage.
      Namespace: Farebox
      MetricName: ZeroUsage
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  UnpricedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A provider reported usage that the catalog has no price for. See docs/runbook.md#unpriced.
      Namespace: Farebox
      MetricName: Unpriced
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  OverviewDashboard:
    Type: AWS::CloudWatch::Dashboard
    Condition: HasDashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}  # Dashboards' names span regions.
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Admissions", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
              ["Farebox", "Admissions", "Stack", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Refusals by code", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
              [{"id": "refusals", "expression": "SEARCH('{Farebox,Code,Stack} MetricName=\"Refusals\" Stack=\"${AWS::StackName}\"', 'Sum', 300)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Charged, in dollars", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
              ["Farebox", "ChargedUsd", "Stack", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Time to first byte: p50 and p99", "region": "${AWS::Region}", "stat": "p50", "metrics": [
              ["Farebox", "TimeToFirstByte", "Stack", "${AWS::StackName}"],
              ["Farebox", "TimeToFirstByte", "Stack", "${AWS::StackName}", {"stat": "p99"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Settlement lag", "region": "${AWS::Region}", "stat": "Maximum", "metrics": [
              ["Farebox", "SettlementLag", "Stack", "${AWS::StackName}"],
              ["AWS/Lambda", "IteratorAge", "FunctionName", "${SettlementFunction}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Open holds", "region": "${AWS::Region}", "stat": "Maximum", "metrics": [
              ["Farebox", "OpenHolds", "Stack", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Inexact charges", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
              ["Farebox", "Overruns", "Stack", "${AWS::StackName}"],
              ["Farebox", "Estimates", "Stack", "${AWS::StackName}"],
              ["Farebox", "CutCalls", "Stack", "${AWS::StackName}"],
              ["Farebox", "Unpriced", "Stack", "${AWS::StackName}"],
              ["Farebox", "LateSettlements", "Stack", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Uncharged", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
              ["Farebox", "Expiries", "Stack", "${AWS::StackName}"],
              ["Farebox", "UnbilledCalls", "Stack", "${AWS::StackName}"],
              ["Farebox", "ZeroUsage", "Stack", "${AWS::StackName}"],
              ["Farebox", "UnrecordedEvents", "Stack", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Ledger faults", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
              ["Farebox", "LedgerChanges", "Stack", "${AWS::StackName}"],
              ["Farebox", "PoisonRecords", "Stack", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Gateway failures", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
              ["Farebox", "ProviderFailures", "Stack", "${AWS::StackName}"],
              ["Farebox", "GatewayErrors", "Stack", "${AWS::StackName}"],
              ["AWS/Lambda", "Url5xxCount", "FunctionName", "${GatewayFunction}"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${GatewayFunction}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Requests at once", "region": "${AWS::Region}", "stat": "Maximum", "metrics": [
              ["AWS/Lambda", "ConcurrentExecutions", "FunctionName", "${GatewayFunction}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Function errors and table throttling", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
              ["AWS/Lambda", "Errors", "FunctionName", "${GatewayFunction}"],
              ["AWS/Lambda", "Errors", "FunctionName", "${SettlementFunction}"],
              ["AWS/Lambda", "Errors", "FunctionName", "${SweeperFunction}"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AdminFunction}"],
              ["AWS/DynamoDB", "WriteThrottleEvents", "TableName", "${LedgerTable}"],
              ["AWS/DynamoDB", "WriteThrottleEvents", "TableName", "${StateTable}"]]}}
        ]}

Outputs:
  GatewayUrl:
    Description: The Anthropic SDK's base URL. Add v1 for the OpenAI SDK's.
    Value: !If [HasDomain, !Sub "https://${DomainName}/", !GetAtt GatewayFunctionUrl.FunctionUrl]
  DomainTarget:
    Condition: HasDomain
    Description: Point DomainName here, with a CNAME or an alias record.
    Value: !GetAtt Domain.RegionalDomainName
  AdminUrl:
    Description: Takes only requests that are signed with IAM credentials.
    Value: !GetAtt AdminFunctionUrl.FunctionUrl
  AdminCallerPolicy:
    Description: Attach this to the role of a backend that calls the admin API.
    Value: !Ref AdminCallerPolicy
  UploadBucket: {Condition: HasUploads, Value: !Ref UploadBucket}
  LedgerTable: {Value: !Ref LedgerTable}
  StateTable: {Value: !Ref StateTable}
  FailedBatchBucket: {Value: !Ref FailedBatchBucket}
  EventBus: {Value: !Ref EventBus}
  AlarmTopic: {Value: !Ref AlarmTopic}
  GatewayFunction: {Value: !Ref GatewayFunction}
  SettlementFunction: {Value: !Ref SettlementFunction}
  GatewayLogGroup: {Value: !Ref GatewayLogGroup}
  SettlementLogGroup: {Value: !Ref SettlementLogGroup}
  SweeperLogGroup: {Value: !Ref SweeperLogGroup}

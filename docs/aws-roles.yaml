# The two instance profiles that cluster.yaml names, as a CloudFormation template.
AWSTemplateFormatVersion: "2010-09-09"
Description: Roles for the head and the workers of an ecoc-tune cluster
Resources:
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
      ManagedPolicyArns:  # those of the role that Ray would make
        - arn:aws:iam::aws:policy/AmazonEC2FullAccess
        - arn:aws:iam::aws:policy/AmazonS3FullAccess
      Policies:
        - PolicyName: launch-workers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: "ssm:GetParameters"
                Resource: "arn:aws:ssm:*::parameter/aws/service/deeplearning/*"
              - Effect: Allow
                Action: "iam:PassRole"
                Resource: {"Fn::GetAtt": [WorkerRole, Arn]}
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
      ManagedPolicyArns:
        - arn:aws:iam::aws:policy/AmazonS3ReadOnlyAccess
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: ecoc-tune-head
      Roles: [{Ref: HeadRole}]
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: ecoc-tune-worker
      Roles: [{Ref: WorkerRole}]

//! A fleet that always answers ROS and CloudFormation custom resource requests.

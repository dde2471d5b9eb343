# A Ray cluster on AWS: a CPU head, and GPU workers that exist only while there are learners to train.
# From the root of a checkout:
#
#   pip install boto3
#   aws cloudformation deploy --template-file docs/aws-roles.yaml --stack-name ecoc-tune-roles \
#       --capabilities CAPABILITY_NAMED_IAM    # once for each account
#   ray get-auth-token --generate    # once; `ray up` sends the token to the nodes
#   ray up cluster.yaml
#   ray dashboard cluster.yaml    # tunnels the dashboard to http://127.0.0.1:8265
#
# docs/clusters.md has other providers.
cluster_name: ecoc-tune
max_workers: 8
upscaling_speed: 8.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: ray
  # Ray deletes the container whenever it stops. Named volumes lie on the node's disk, and outlive it.
  run_options:
    - --ulimit nofile=65536:65536
    - --volume ecoc-tune-runs:/home/ray/ecoc-tune-runs
    - --volume ecoc-tune-caches:/home/ray/.cache

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver, and no trials
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: ecoc-tune-head}  # Ray's own role may neither look up this image nor give a worker a role
      # AWS's newest GPU image. Ray's default has a driver too old for the CUDA 13 torch that pip installs.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
  gpu_worker:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.xlarge
      IamInstanceProfile: {Name: ecoc-tune-worker}  # to read images at s3:// addresses
      ImageId: *image
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}]

# The package alone: the rest of a checkout may hold data and secrets.
file_mounts:
  ~/ecoc-tune/pyproject.toml: pyproject.toml
  ~/ecoc-tune/cluster-versions.txt: docs/cluster-versions.txt
  ~/ecoc-tune/README.md: README.md
  ~/ecoc-tune/ecoc_tune: ecoc_tune
  ~/ecoc-tune/search_spaces: search_spaces
rsync_exclude: ["**/.*", "**/__pycache__"]

setup_commands:
  - sudo chown ray "$HOME/ecoc-tune-runs" "$HOME/.cache"  # Docker gives a new volume to root
  - pip install --constraint "$HOME/ecoc-tune/cluster-versions.txt" "$HOME/ecoc-tune"

# The dashboard can run any code, so it listens on the head's loopback address alone.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_setup_commands:  # a node whose GPU torch cannot use fails here, before it joins
  - python -c "import torch; torch.ones(1, device='cuda').add(1).item()"
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076

# Generated from gpugate/core/settings by `make generate`.

# How far gpugate may go: observe, block, drain or repair.
mode: block

# Log level of the services.
logLevel: info

# The node's root folder, as the agent and repair Jobs mount it.
hostRoot: /

# The two images that the Dockerfile builds.
images:
  # Image of the webhook, agent and controller.
  services: gpugate:0.1.0
  # Image of the checks.
  checks: gpugate-checks:0.1.0
  # Pull policy of both.
  pullPolicy: IfNotPresent
  # Names of pull secrets. Each must exist in gpugate's namespace and in every opted-in one.
  pullSecrets: []

# Which extended resources are GPUs and RDMA.
resourceNames:
  # Globs for whole GPUs.
  gpu:
  - nvidia.com/gpu
  # Globs for MIG slices.
  mig:
  - nvidia.com/mig-*
  # Globs for time-sliced and MPS replicas.
  shared:
  - nvidia.com/*.shared
  # Globs for RDMA devices.
  rdma:
  - rdma/*
  - nvidia.com/mlnxnics
  - nvidia.com/rdma*
  - nvidia.com/hostdev
  - networking.gke.io.networks/rdma-*
  - vpc.amazonaws.com/efa

# The DCGM hostengine, for the check and for the agent.
dcgm:
  # Hostengine addresses, tried in order. `{nodeIP}` stands for the node's address.
  addresses:
  - nvidia-dcgm.gpu-operator.svc:5555
  - '{nodeIP}:5555'

# The preflight checks.
checks:
  # Whether a pod starts when a check could not tell.
  onInconclusive: allow
  # The `nvml` check.
  nvml:
    # Run this check unless the pod chooses otherwise.
    enabled: true
  # The `dcgm-diag` check.
  dcgmDiag:
    # Run this check unless the pod chooses otherwise.
    enabled: true
    # Diagnostic level in users' pods.
    level: 1
    # Diagnostic level when gpugate verifies a node.
    verifyLevel: 2
  # The `nccl-loopback` check.
  ncclLoopback:
    # Run this check unless the pod chooses otherwise.
    enabled: true
    # Size of the all-reduce, in MiB.
    sizeMib: 256
    # Floor for the bus bandwidth, in GB/s.
    minBusbw: auto
    # Check the sums only, not the speed.
    skipBandwidth: false

# Which pods get which checks.
injection:
  # Whether the checks go after or before the pod's own init containers.
  position: append

# The admission webhook.
webhook:
  # PriorityClass of the pods.
  priorityClassName: system-cluster-critical
  # Node selector of the pods.
  nodeSelector: {}
  # Tolerations of the pods.
  tolerations: []
  # Further annotations for the pods.
  podAnnotations: {}
  # Resources of the container.
  resources:
    limits:
      memory: 512Mi
    requests:
      cpu: 20m
      memory: 128Mi

# The agent on each GPU node.
agent:
  # PriorityClass of the pods.
  priorityClassName: system-cluster-critical
  # Node selector of the pods.
  nodeSelector: {}
  # Tolerations of the pods.
  tolerations: []
  # Further annotations for the pods.
  podAnnotations: {}
  # Resources of the container.
  resources:
    limits:
      memory: 512Mi
    requests:
      cpu: 20m
      memory: 128Mi

# The controller.
controller:
  # PriorityClass of the pods.
  priorityClassName: system-cluster-critical
  # Node selector of the pods.
  nodeSelector: {}
  # Tolerations of the pods.
  tolerations: []
  # Further annotations for the pods.
  podAnnotations: {}
  # Resources of the container.
  resources:
    limits:
      memory: 512Mi
    requests:
      cpu: 20m
      memory: 128Mi

# Set by Helm when this is a subchart; unused.
global: {}

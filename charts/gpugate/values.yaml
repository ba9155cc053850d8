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
  # Globs for RDMA devices. A name that matches here is never a GPU.
  rdma:
  - rdma/*
  - nvidia.com/mlnxnics
  - nvidia.com/rdma*
  - nvidia.com/hostdev
  - networking.gke.io.networks/rdma-*
  - vpc.amazonaws.com/efa
  # Globs for the DRA device classes of whole GPUs.
  gpuClasses:
  - gpu.nvidia.com
  # Globs for the DRA device classes of MIG slices.
  migClasses:
  - mig.nvidia.com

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
  # Checks that a pod cannot opt out of.
  mandatory: []
  # Further checks, each with `name` and `container`; see docs/injection.md for the other keys.
  custom: []
  # By namespace name, overrides of `mode`, `checks`, `dcgm`, `position` and `mandatory`.
  namespaces: {}
  # Fabric settings that `nccl-loopback` takes from the GPU containers.
  inherit:
    # Globs for the names of variables.
    env:
    - NCCL_*
    - FI_*
    - UCX_*
    # Globs for the names of mounted volumes.
    mounts: []
  # A check is left out of a pod whose memory limit is lower.
  minMemory:
    # For `nvml`.
    nvml: 128Mi
    # For `dcgm-diag`.
    dcgmDiag: 128Mi
    # For `nccl-loopback`.
    ncclLoopback: 1Gi
  # When a check whose image cannot be pulled is left out.
  suspension:
    # Suspend when so many pods of a namespace cannot pull a check's image.
    pods: 3
    # Or when one pod has been unable to for this long.
    after: 1m
    # Shortest suspension. It doubles, up to an hour, each time that the failures come back.
    atLeast: 30s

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
  # Number of pods.
  replicas: 2
  # Processes in each pod.
  workers: 2
  # When no replica answers, GPU pods get in unchecked (`Ignore`) or are refused (`Fail`).
  failurePolicy: Ignore
  # How long the API server waits for an answer.
  timeoutSeconds: 5
  # The port in the pod, which the API server must be able to reach.
  port: 8443
  # The serving certificate.
  tls:
    # Who fills the Secret: gpugate itself, cert-manager, or you (`secret`).
    source: gpugate
    # The Secret with tls.crt, tls.key and ca.crt.
    secretName: gpugate-webhook-tls
    # Life of gpugate's own CA and certificate. Both are replaced after two thirds.
    validity: 8760h
    # The cert-manager issuer. When empty, the chart adds a self-signed one.
    issuerRef: {}
  # Resources of the container.
  resources:
    limits:
      memory: 512Mi
    requests:
      cpu: 100m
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

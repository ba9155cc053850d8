# Most sites change only these settings. Each one is explained below, at the top of its group.
#
#   mode                      What happens to a faulty node: observe, block, drain or repair.
#   pools                     Groups of nodes with their own mode, such as a first pool to try drains on.
#   clusterName               The name of this cluster in alerts and notifications.
#   notifications.receivers   Where gpugate reports a fault, such as a Slack channel.
#   budgets.held              How many nodes may be held, and so take no new work, at the same time.
#   budgets.disrupted         How many nodes may be draining or under repair at the same time.
#   images.pullSecrets        The credentials for a private registry.
#   drain.policy              Whether a drain evicts a job or waits for it to finish.
#   metrics.labels            The labels by which your Prometheus finds gpugate's monitors and alerts.
#   tests.idle.enabled        Whether idle GPUs get a deep test.
#   checks.ncclPeers.enabled  Whether the network between the nodes of a job is checked.
#   agent.nodeSelector        Which nodes are GPU nodes.
#
# Put only what you change into your own file, and check it with `gpugate validate --values FILE`.
# A duration is a number of seconds, or text such as `90s`, `5m` or `1h30m`.
# Generated from gpugate/config by `make generate`.

# What gpugate may do about a faulty node. `observe` only reports the fault. `block` also holds the node, so
# that it takes no new work. `drain` also moves running work off the node. `repair` also resets, reboots or
# replaces the node.
mode: block

# Groups of nodes that have settings of their own. Each pool has a `name` and a label `selector`, and may
# set `mode`, `budgets`, `drain` and `repair`. A node belongs to the first pool that selects it.
pools: []

# The name of this cluster in alerts and notifications.
clusterName: ''

# Where gpugate sends a message when a node changes state.
notifications:
  # The HTTP endpoints that get the messages, such as a Slack webhook. Each has a `name`, and a `url` or a
  # `secret`. It may also have a `format` (`cloudevents` or `slack`) and `states`.
  receivers: []

# Limits on how many nodes gpugate may take out of service, in the fleet and in each pool. A budget is a
# number of nodes, or a percentage of the GPU nodes.
budgets:
  # How many nodes may be held at the same time. Write a number, or a percentage of the GPU nodes.
  held: 50%
  # How many nodes may be draining or under repair at the same time.
  disrupted: 10%
  # On how many nodes a drain or a repair may begin within one hour. A percentage always allows at least 3
  # nodes.
  disruptedPerHour: 20%
  # Once this many nodes of one NVLink domain are out of service, no test and no planned drain takes another
  # node of that domain.
  perDomain: 2

# The two images that gpugate runs. A released chart names its own images.
images:
  # The names of image pull secrets. Each Secret must exist in gpugate's namespace and in every namespace
  # that has opted in to checks.
  pullSecrets: []
  # The image of the webhook, the agent and the controller. The init containers that wait for the runner use
  # it too.
  services: gpugate:0.3.0
  # The image of the runner, and of the checks that run inside a pod.
  checks: gpugate-checks:0.3.0
  # The pull policy of both images.
  pullPolicy: IfNotPresent

# How gpugate moves running work off a held node. This applies in the modes `drain` and `repair`.
drain:
  # Whether a drain evicts a pod (`evict`) or waits for the pod to finish (`wait`). This applies to pods
  # that have an owner. The annotation `gpugate.io/drain` on a pod or its namespace overrides it.
  policy: evict
  # Which pods a drain evicts. With `node`, it evicts every GPU pod. With `gpu`, a fault that is confined to
  # some GPUs evicts only the pods on those GPUs. `auto` means `gpu`, unless gpugate is going to repair the
  # node.
  scope: auto
  # How long a transient fault, such as overheating, only holds the node before a drain begins.
  evictAfter: 10m
  # The longest time that a drain waits for a pod to finish.
  waitTimeout: 24h
  # How long a pod's eviction may be refused before the node needs a person.
  timeout: 1h
  # How long a drain waits for a terminating pod after the pod's grace period has ended.
  terminatingTimeout: 5m
  # Delete a pod by force once `terminatingTimeout` has passed, so that its owner replaces it and a repair
  # can start.
  forceDelete: false

# The chart's Prometheus monitors, alert rules and Grafana dashboard.
metrics:
  # The labels by which your Prometheus selects monitors and rules, such as `release: prometheus`.
  labels: {}
  # Whether to create PodMonitors: `true`, `false` or `auto`. `auto` creates them if the cluster has their
  # CRD.
  monitors: auto
  # The time between two scrapes, from 1s to 2m.
  interval: 30s
  # How long a scrape may take, from 1s up to `interval`.
  scrapeTimeout: 10s
  # The alert rules for Prometheus.
  alerts:
    # Create the alert rules along with the monitors.
    enabled: true
    # The names of the alerts to leave out.
    disabled: []
    # Extra labels on every alert, for routing in Alertmanager.
    labels: {}
    # The URL of your copy of the runbook. Alerts and notifications then link to its sections.
    runbookUrl: ''
  # The dashboard for Grafana.
  dashboard:
    # Create a ConfigMap that holds the dashboard.
    enabled: true
    # The labels of the ConfigMap, by which Grafana's sidecar finds it.
    labels:
      grafana_dashboard: '1'
    # The annotations of the ConfigMap, such as the one that names a Grafana folder.
    annotations: {}

# The tests that gpugate runs on nodes with no fault: after a boot, on a new node, and on idle GPUs.
tests:
  # The tests of GPUs that no pod is using.
  idle:
    # Give free GPUs a deep test from time to time. Any job that needs the GPUs preempts the test.
    enabled: false
    # A GPU is due for a test when its last deep test is older than this.
    maxAge: 168h
    # How many nodes may run such a test at the same time. Write a number, or a percentage of the GPU nodes.
    nodes: 2
  # Run the boot test. This is a quick test of a node's free GPUs when gpugate first sees the node, and
  # after each reboot or driver change. The runner does it without allocating any GPU.
  boot: true
  # The level of the test for a new node that registers with the taint `gpugate.io/unverified`: `quick`,
  # `deep` or `burn-in`.
  newNodes: quick
  # Include the `compute` check in the tests of new nodes and of idle GPUs. Every other full test always
  # includes it.
  compute: true
  # Hold a node that has a GPU or an adapter which is slower than the others of its kind.
  holdSlowNodes: false

# The checks, which test a pod's GPUs before the pod starts. gpugate also uses them to test nodes.
checks:
  # The `nccl-peers` check runs an all-reduce between the pods of a gang, which is a job that spans several
  # nodes.
  ncclPeers:
    # Run this check in every checked pod that has RDMA adapters, unless the pod chooses its own checks.
    enabled: false
    # How long a pod waits for the other pods of its gang that are still starting. If a pod would otherwise
    # have no partner, the wait is up to four times as long, but at most half of `timeout`.
    wait: 20s
    # How long the check may take, including its wait and its repeats.
    timeout: 3m
    # The node labels that name a node's nearest switch. gpugate uses the first one that the node has.
    switchLabels:
    - fabric.topograph.run/tier-0
    - network.topology.nvidia.com/leaf
    - topology.k8s.aws/network-node-layer-3
    - cloud.google.com/gce-topology-subblock
    - oci.oraclecloud.com/rdma.local_block_id
  # Where the built-in checks run. With `node`, the node's runner runs them for the pod. With `pod`, they
  # run in the pod's own init containers. `auto` means `node`, unless the pod is just as safe a place, or
  # the runner cannot reach the pod's GPUs, as under Kata, gVisor and HAMi. With `pod`, a kubelet restart
  # can kill a pod whose checks had devices from a device plugin.
  runIn: auto
  # After a check that loads the GPUs has passed on the node, later pods reuse the result for this long. 0
  # turns reuse off.
  reusePassFor: 10m
  # Whether a pod starts (`allow`) or not (`block`) when a check cannot tell if its GPUs are healthy.
  onInconclusive: allow
  # The `nvml` check reads the health of the pod's GPUs from the driver.
  nvml:
    # Run this check in every checked pod, unless the pod chooses its own checks.
    enabled: true
    # How long the check may take. This includes the time that it waits for a slowdown to pass.
    timeout: 15s
  # The `dcgm-diag` check runs NVIDIA's DCGM diagnostic on the pod's GPUs.
  dcgmDiag:
    # Run this check in every checked pod, unless the pod chooses its own checks.
    enabled: true
    # The level of DCGM's diagnostic in users' pods, from 1 to 4.
    level: 1
    # The level of DCGM's diagnostic when gpugate verifies a node, from 1 to 4.
    verifyLevel: 2
    # How long the check may take, including the wait for its turn. `auto` is 50s, 15m, 45m or 3h for levels
    # 1 to 4.
    timeout: auto
  # The `nccl-loopback` check runs an all-reduce among the pod's GPUs, and checks its sums and its speed.
  ncclLoopback:
    # Run this check in every checked pod, unless the pod chooses its own checks.
    enabled: true
    # The size of the all-reduce, in MiB.
    sizeMib: 256
    # The minimum bus bandwidth, in GB/s. `auto` derives it from the model and number of the GPUs, their
    # links and the size of the all-reduce.
    minBusbw: auto
    # Minimum bus bandwidths for some GPU models, which override `minBusbw`. Each key is a glob of the GPU's
    # name, as in `'*L40S*': 4`.
    minBusbwByModel: {}
    # Check only that the sums are right, and ignore the speed.
    skipBandwidth: false
    # The second pass, which repeats the all-reduce through the pod's RDMA adapters.
    rdma:
      # Run the second pass if the pod has RDMA resources.
      enabled: true
      # The minimum bus bandwidth of the second pass, in GB/s. `auto` derives it from the rate of the ports.
      minBusbw: auto
    # How long the check may take, including its repeats.
    timeout: 55s
  # The `compute` check looks for GPUs that calculate wrong answers.
  compute:
    # Run this check in every checked pod, unless the pod chooses its own checks.
    enabled: false
    # The level of the check in users' pods. `quick` takes about 3s, and `deep` about 1m.
    level: quick
    # How long the check runs at the level `burn-in`.
    burnIn: 1h
    # Let a failure of this check start a drain. Such a failure never starts a repair.
    drain: false

# The agent, which watches the hardware of each GPU node and reports faults as NodeConditions.
agent:
  # The labels of your GPU nodes. The agent and the runner run on these nodes. Helm merges maps, so set the
  # default key to null if you want to drop it.
  nodeSelector:
    nvidia.com/gpu.present: 'true'
  # The PriorityClass of the pods.
  priorityClassName: system-node-critical
  # The tolerations of the pods. The agent must keep running on a held node.
  tolerations:
  - operator: Exists
  # Extra annotations for the pods.
  podAnnotations: {}
  # The resource requests and limits of the container.
  resources:
    limits:
      memory: 512Mi
    requests:
      cpu: 20m
      memory: 128Mi
  # Create admission policies that limit gpugate's own rights. Each agent may then write only its own node's
  # conditions and report. The policies also limit what the controller may do to pods and Nodes.
  admissionPolicy: true
  # How often the agent writes its conditions when nothing has changed. Keep this well below
  # `controller.agentTimeout`.
  heartbeat: 3m
  # A warning that repeats for the same part produces only one Event within this time.
  eventInterval: 1h
  # How long GPUs, links and ports get to come up after a boot or after the driver is loaded.
  bootGrace: 5m
  # A watch is reported as unavailable if reading sysfs, the kernel log or DCGM takes longer than this.
  readDeadline: 90s
  # How the agent reads the GPUs through NVML, NVIDIA's management library.
  nvml:
    # The folders of the node in which the driver may be installed. They are tried in order.
    driverRoots:
    - /run/nvidia/driver
    - /home/kubernetes/bin/nvidia
    - /
    # How often the agent reads each GPU's presence, temperature and clocks.
    interval: 1s
    # How often the agent reads the state of each GPU's memory, links and fabric.
    detailInterval: 10s
    # NVML counts as hung if one reading takes longer than this.
    deadline: 1m
    # The time between two attempts to load a driver that does not work yet.
    retry: 5s
  # The watch for lost and missing GPUs. It sets the condition `GpuDeviceFault`.
  device:
    # How long a GPU must be lost, or the driver must ask for a recovery, before this counts as a fault.
    debounce: 2s
    # How long NVML must show fewer GPUs than expected before this counts as a fault.
    missingDebounce: 20s
    # The number of GPUs that every node must have at least. Even with 0, the agent expects the GPUs that
    # are on the PCI bus and those that it has seen before.
    expectedGpus: 0
  # The watch for errors in GPU memory. It sets the condition `GpuMemoryFault`.
  memory:
    # How long the driver must report a memory problem before it counts as a fault.
    debounce: 0s
    # A GPU counts as worn out once it has retired this many memory pages.
    retiredPageLimit: 63
  # The watch for overheating. It sets the condition `GpuThermalFault`.
  thermal:
    # How long a GPU must be too hot before this counts as a fault.
    debounce: 3s
    # How long the GPU must be cool again before the fault clears.
    recovery: 10s
    # A GPU is too hot once it is within this many degrees of the temperature at which it slows down.
    faultMargin: 0
    # The agent writes a warning Event once a GPU is within this many degrees of the temperature at which it
    # slows down.
    warningMargin: 5
  # The watch for power problems that slow a GPU down. It sets the condition `GpuPowerFault`.
  power:
    # How long a power brake or a hardware slowdown must last before it counts as a fault.
    debounce: 10s
    # How long the GPU must run without a slowdown before the fault clears.
    recovery: 30s
  # The watch for NVLink and PCIe problems. It sets the condition `GpuLinkFault`.
  link:
    # How long a link must be down or narrow, or the fabric must have failed, before this counts as a fault.
    debounce: 30s
    # How long the links and the fabric must be healthy before the fault clears.
    recovery: 30s
    # How long a GPU with active links may take to join the NVLink fabric.
    fabricTimeout: 10m
    # The number of PCIe lanes that every GPU must have at least. Even with 0, a GPU must keep the width
    # that it had before.
    minPcieWidth: 0
    # The time over which a link's errors are counted.
    errorWindow: 1m
    # How long an error count must stay above its limit before this counts as a fault. If this is longer
    # than `errorWindow`, a single burst of errors is not a fault.
    errorDebounce: 90s
    # How many CRC or receive errors one NVLink may have within `errorWindow`.
    maxCrcErrors: 6000
    # How many replays one NVLink may have within `errorWindow`.
    maxReplays: 6000
    # How many recoveries one NVLink may have within `errorWindow`.
    maxRecoveries: 0
    # The agent multiplies DCGM's limit on PCIe replays by this factor. That limit is 31 replays a minute
    # for 16 lanes of Gen5.
    pcieReplayFactor: 1.0
  # The watch on the driver's own software. It reports the faults `FabricManagerDown` and `DriverMismatch`.
  driverStack:
    # How long the Fabric Manager must be down before this counts as a fault.
    fabricManagerDebounce: 45s
    # How long the versions of the kernel module and the driver's library must differ before this counts as
    # a fault. Keep it longer than a driver upgrade takes.
    mismatchDebounce: 30m
    # The remedy for both faults: `none` or `reboot`. With `reboot`, the mode `repair` reboots the node once
    # its jobs have ended.
    remedy: none
  # The watch on the kernel log. It sets the condition `GpuXidFault`, and reports the other faults that
  # appear in the log.
  kernelLog:
    # Overrides what an Xid means, by its number. `ignore` produces only an Event. `none`, `wait`, `reset`,
    # `reboot` or `replace` makes the Xid a fault with that remedy.
    xids: {}
    # Overrides what an NVSwitch's SXid means, by its number. The choices are those of `xids`.
    sxids: {}
    # Overrides what the other built-in log lines mean, by their reason. The choices are those of `xids`.
    # Some of these faults only hold the node by default. Give one a remedy, such as `GpuDriverCrash:
    # reboot`, to have the node drained and repaired as well.
    builtin: {}
    # Your own rules for log lines. Each has a `name`, a `pattern`, a `condition` and a `remedy`, and may
    # have a `message`.
    rules: []
    # A fault with the remedy `wait` clears this long after its log line.
    quietPeriod: 10m
    # When the agent starts on a node for the very first time, a fault that was logged longer ago than this
    # only leads to a test. A reset may have fixed the fault since.
    lookback: 15m
    # Also judge the lines that programs have written to the kernel log, and not only the kernel's own. This
    # lets you rehearse a fault.
    acceptUserLines: false
  # The watch on DCGM's health checks. It sets the condition `GpuDcgmFault`. The top-level `dcgm` settings
  # say which failures are faults.
  dcgm:
    # The time between two of DCGM's health checks.
    interval: 30s
    # How long DCGM must report a failure before it counts as a fault.
    debounce: 30s
    # How long DCGM must report no failure before the fault clears.
    recovery: 30s
  # The watch on RDMA ports. It sets the condition `RdmaPortFault`.
  rdma:
    # How often the agent reads the ports.
    interval: 5s
    # How long a port must be down, stuck, slow or missing before this counts as a fault.
    debounce: 30s
    # How long the port must be healthy before the fault clears.
    recovery: 30s
    # The adapters that carry the jobs' data, as patterns of names or PCI addresses, such as `mlx5_[0-7]`.
    # If this is empty, the agent finds them by itself.
    devices: []
    # The adapters that the agent ignores, as patterns like those of `devices`.
    ignoreDevices: []
    # The number of active data ports that every node must have at least.
    minActivePorts: 0
    # The rate that every data port must have at least, in Gb/s.
    minRateGbps: 0.0
    # A port is flapping if it goes down this many times within `flapWindow`.
    flaps: 3
    # The time over which a port's flaps are counted. The fault clears after this long without a flap.
    flapWindow: 30m
    # How much each of a port's error counters may rise within `errorWindow`. The agent reads only the
    # counters that are listed here.
    maxErrors:
      excessive_buffer_overrun_errors: 1
      link_error_recovery: 10
      local_link_integrity_errors: 1
      no_completion_cmds: 0
      port_rcv_errors: 120
      symbol_error: 120
    # The time over which a port's errors are counted. The fault clears once the port has been quiet for
    # this long.
    errorWindow: 1h

# The log level of the services: `debug`, `info`, `warning` or `error`.
logLevel: info

# The folder of the node that the agent and the repair Jobs mount as the node's root.
hostRoot: /

# Which extended resources and DRA device classes are GPUs, and which are RDMA adapters.
resourceNames:
  # Globs for the extended resources that are whole GPUs.
  gpu:
  - nvidia.com/gpu
  - deviceclass.resource.kubernetes.io/gpu.nvidia.com
  # Globs for the extended resources that are MIG slices.
  mig:
  - nvidia.com/mig-*
  - deviceclass.resource.kubernetes.io/mig.nvidia.com
  # Globs for the extended resources that are time-sliced or MPS replicas of a GPU.
  shared:
  - nvidia.com/*.shared
  # Globs for the extended resources that are RDMA devices. A name that matches here never counts as a GPU.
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
  # Globs for the DRA device classes of RDMA adapters.
  rdmaClasses:
  - dranet
  - dranet.net
  - mrdma.google.com
  - efa.networking.k8s.aws
  - rdma.*
  - rdma-*

# How the agent and the `dcgm-diag` check reach NVIDIA's DCGM, and how they judge its errors.
dcgm:
  # The addresses of DCGM's hostengine, which are tried in order. `{nodeIP}` stands for the node's address.
  # `{engineIP}` stands for the address of the pod in which the agent finds `nv-hostengine` running.
  addresses:
  - '{engineIP}:5555'
  - nvidia-dcgm.gpu-operator.svc:5555
  - nvidia-dcgm-dra.gpu-operator.svc:5555
  - '{nodeIP}:5555'
  # How long each address gets to accept a connection.
  connectTimeout: 1500ms
  # Overrides how gpugate judges a DCGM error, by the error's id, as in `"50": {verdict: unhealthy, remedy:
  # reset}`.
  errors: {}
  # Overrides how gpugate judges a failure of one of DCGM's health systems, as in `thermal: {verdict:
  # healthy}`.
  healthSystems: {}
  # How long DCGM's health watches gather samples after they start, before their results count.
  healthWarmUp: 1m

# Which checks the webhook adds to a GPU pod, and how it adds them.
injection:
  # Whether the checks run after (`append`) or before (`prepend`) the pod's own init containers.
  position: append
  # The names of the checks that a pod cannot opt out of.
  mandatory: []
  # Your own checks. Each has a `name` and a `container`. docs/tuning.md lists the other keys.
  custom: []
  # Settings for single namespaces, by the namespace's name. Each may override `mode`, `checks`, `dcgm`,
  # `position` and `mandatory`.
  namespaces: {}
  # The fabric settings that the `nccl-loopback` check copies from the pod's GPU containers.
  inherit:
    # Globs for the names of the environment variables to copy.
    env:
    - NCCL_*
    - FI_*
    - UCX_*
    # Globs for the names of the volumes whose mounts are copied.
    mounts: []
  # The memory that each check needs. A check that would run in the pod is left out if the pod's memory
  # limit is lower. A check that runs on the node may use four times as much.
  minMemory:
    # The memory that the `nvml` check needs.
    nvml: 128Mi
    # The memory that the `dcgm-diag` check needs.
    dcgmDiag: 128Mi
    # The memory that the `nccl-loopback` check needs at least.
    ncclLoopback: 1Gi
    # The memory that the `nccl-loopback` check needs for each GPU. The total applies if it is more than
    # `ncclLoopback`.
    ncclLoopbackPerGpu: 512Mi
  # Give the init containers that wait for the runner as much memory as the application has. The kubelet's
  # Static memory manager needs this when an application spans NUMA nodes. `auto` does it for a large
  # Guaranteed pod. A smaller pod that spans NUMA nodes needs `true`. Under that memory manager, a kubelet
  # restart can end a pod whose memory was copied.
  copyMemory: auto
  # If a check's image cannot be pulled, gpugate suspends the check. New pods then start without it.
  suspension:
    # A check is suspended when this many pods of a namespace, on several nodes, cannot pull its image.
    pods: 3
    # A check is also suspended when one pod has been unable to pull its image for this long. That pod is
    # then evicted.
    after: 1m
    # How long a suspension lasts at least. The time doubles whenever the failures come back, up to one
    # hour.
    atLeast: 30s

# The admission webhook, which adds the checks to GPU pods.
webhook:
  # The PriorityClass of the pods.
  priorityClassName: system-cluster-critical
  # The node selector of the pods.
  nodeSelector: {}
  # The tolerations of the pods.
  tolerations: []
  # Extra annotations for the pods.
  podAnnotations: {}
  # The number of webhook pods.
  replicas: 2
  # The number of worker processes in each pod.
  workers: 2
  # What happens to a new GPU pod when no replica answers. With `Ignore`, it is admitted without checks.
  # With `Fail`, it is refused.
  failurePolicy: Ignore
  # How many seconds the API server waits for the webhook's answer.
  timeoutSeconds: 5
  # The port on which the pods listen. The API server must be able to reach it.
  port: 8443
  # The webhook's serving certificate.
  tls:
    # Who provides the certificate: gpugate itself (`gpugate`), cert-manager (`certManager`) or you
    # (`secret`).
    source: gpugate
    # The name of the Secret that has tls.crt, tls.key and ca.crt.
    secretName: gpugate-webhook-tls
    # How long gpugate's own CA and certificate are valid. Both are renewed after two thirds of this time.
    validity: 8760h
    # The cert-manager issuer of the certificate. If this is empty, the chart adds a self-signed issuer.
    issuerRef: {}
  # The resource requests and limits of the container.
  resources:
    limits:
      memory: 512Mi
    requests:
      cpu: 100m
      memory: 128Mi

# The runner, which runs the checks on each GPU node on behalf of pods.
runner:
  # Run the runner on every node that has an agent. Without the runner, the checks run inside each pod.
  enabled: true
  # The kubelet's root folder. Set this only if it differs from those of kubeadm, k0s and MicroK8s.
  kubeletRoot: ''
  # The resource requests and limits of the runner's pod, which its checks share. Each check also has a
  # memory limit of its own. When the checks compete with Burstable pods, they have the weight of one CPU
  # for each GPU. When they compete with Guaranteed pods, only a larger CPU request helps.
  resources:
    requests:
      cpu: 100m
      memory: 96Mi
  # The path of NCCL's topology file on the nodes. If this is empty or a node lacks the file, the checks use
  # the file that the node's /etc/nccl.conf names, or the file of nvidia-topologyd.
  topologyFile: ''

# The controller, which holds, drains, repairs and verifies faulty nodes.
controller:
  # The PriorityClass of the pods.
  priorityClassName: system-cluster-critical
  # The node selector of the pods.
  nodeSelector: {}
  # The tolerations of the pods.
  tolerations: []
  # Extra annotations for the pods.
  podAnnotations: {}
  # The number of controller pods. One is elected as the leader, and the others stand by.
  replicas: 2
  # How long a standby waits for a silent leader before it takes over.
  leaseDuration: 15s
  # If an agent sends no heartbeat for this long, its node's healthy conditions become Unknown.
  agentTimeout: 15m
  # Run a hook at `helm uninstall` that removes gpugate's holds from the nodes.
  uninstallHook: true
  # The resource requests and limits of the container.
  resources:
    limits:
      memory: 512Mi
    requests:
      cpu: 20m
      memory: 128Mi

# What happens when a check fails in a user's pod. gpugate holds the node as Suspect, and repeats the check
# itself to confirm the failure.
confirm:
  # How long a node may stay Suspect while gpugate's own test gives no answer.
  timeout: 15m
  # How many nodes may be held for failures that only users' pods have reported.
  maxSuspect: 10%
  # How many nodes may be held for failures that only the pods of one namespace have reported.
  maxSuspectPerNamespace: 5%
  # After this many unconfirmed failures within `window`, gpugate ignores the failures that a workload
  # reports.
  workloadStrikes: 2
  # After this many unconfirmed failures within `window`, gpugate ignores the failures that a namespace
  # reports.
  namespaceStrikes: 5
  # How long gpugate remembers a failure that its own test did not confirm.
  window: 6h

# How gpugate holds a faulty node, so that the node takes no new work.
quarantine:
  # Cordon a held node in addition to tainting it.
  cordon: false
  # Evict a GPU pod that has not started yet on a faulty node, if the pod can be replaced without losing any
  # work.
  evictUnstarted: true
  # The NodeConditions of other tools that gpugate should treat as faults. Each has a `type`, and may have
  # `status`, `remedy` and `latched`.
  conditions: []
  # How long a held node waits for its fault to clear, or for a driver upgrade to end.
  timeout: 24h
  # If a node fails again within this time, it is held for longer and its repair escalates further.
  relapseWindow: 24h
  # The circuit breaker. A fault that appears on many nodes at once is more likely a driver, a switch or a
  # setting than each node's hardware. When the breaker trips, gpugate neither drains nor repairs those
  # nodes.
  correlation:
    # The conditions and finding codes whose cause may lie outside the node, such as the cooling or a
    # switch. Write them as in `repair.never`.
    conditions:
    - GpuThermalFault
    - GpuLinkFault
    - RdmaPortFault
    - GpuDcgmFault
    # The circuit breaker trips when one of the faults in `conditions` begins on this many nodes within
    # `window`.
    nodes: 3
    # The time within which the fault must have begun on the number of nodes that `nodes` gives.
    window: 5m
    # How long gpugate only holds a node for one of the faults in `conditions`, before it drains the node
    # for a repair. The delay shows whether other nodes get the same fault.
    delay: 1m
    # The circuit breaker also trips when any one fault begins on this share of the fleet or of a pool
    # within `shareWindow`. However small the share, it takes at least `nodes` nodes.
    share: 2%
    # The time within which the fault must have begun on the share of nodes that `share` gives.
    shareWindow: 1h

# How gpugate repairs a drained node in the mode `repair`. If one step does not fix the fault, it escalates
# to the next step.
repair:
  # The conditions and finding codes that gpugate never repairs, whatever their remedy. Write the reason of
  # another tool's condition, or the code of a custom check, as `Condition/Reason`.
  never: []
  # How long gpugate may spend on saving diagnostic evidence before each repair. With 0, it saves none.
  evidenceTimeout: 2m
  # How long a platform may ignore a `mark`, or your own `job` may take, before the node needs a person.
  takeUpTimeout: 30m
  # The first step resets the faulty GPUs.
  reset:
    # Ask the platform for this repair by setting a label, an annotation or a condition on the Node. This
    # replaces `command`. docs/platforms.md lists the keys.
    mark: null
    # Run your own Job on another node to do this repair. This replaces `command`. docs/platforms.md lists
    # the keys.
    job: null
    # The command that resets the GPUs. A Job runs it in a chroot of the node, and an empty list means no
    # Job. `{gpus}` stands for the UUIDs of the faulty GPUs. To reset all GPUs, gpugate leaves that argument
    # out.
    command:
    - nvidia-smi
    - --gpu-reset
    - --id={gpus}
    # How long this step may take.
    timeout: 5m
    # How often this step may run on one node within `quarantine.relapseWindow`. 0 turns the step off.
    cap: 2
    # The node labels that gpugate turns off during a reset. This stops the pods that keep the GPUs open.
    pauseLabels:
    - nvidia.com/gpu.deploy.device-plugin
    - nvidia.com/gpu.deploy.gpu-feature-discovery
    - nvidia.com/gpu.deploy.dcgm
    - nvidia.com/gpu.deploy.dcgm-exporter
    - nvidia.com/gpu.deploy.operator-validator
    - nvidia.com/gpu.deploy.container-toolkit
    - nvidia.com/gpu.deploy.mig-manager
    - nvidia.com/gpu.deploy.nvsm
    - nvidia.com/gpu.deploy.sandbox-validator
    - nvidia.com/gpu.deploy.sandbox-device-plugin
    - nvidia.com/gpu.deploy.vgpu-device-manager
    - nvidia.com/gpu.deploy.dra-driver
    - nvidia.com/gpu.deploy.dra-validator
    - nvidia.com/gpu.deploy.dcgm-dra
    - nvidia.com/gpu.deploy.dcgm-exporter-dra
    - nvidia.com/gpu.deploy.client
  # The second step reboots the node.
  reboot:
    # Ask the platform for this repair by setting a label, an annotation or a condition on the Node. This
    # replaces `command`. docs/platforms.md lists the keys.
    mark: null
    # Run your own Job on another node to do this repair. This replaces `command`. docs/platforms.md lists
    # the keys.
    job: null
    # Repair the node by deleting its Node object, if the Node has the `finalizer` that you name here. This
    # replaces `command`.
    deleteNode: null
    # Have another operator do this repair, by creating a remediation from its template. Once `kind` is set,
    # this replaces `command`.
    template:
      # The API group and version of the template.
      apiVersion: ''
      # The kind of the template. It must end in `Template`.
      kind: ''
      # The namespace of the template. gpugate creates the remediation there too.
      namespace: ''
      # The name of the template.
      name: ''
      # The resource name of the remediation. If this is empty, it is the remediation's kind in lower case,
      # followed by an s.
      plural: ''
    # The command for this step. A Job runs it in a chroot of the node. An empty list means no Job.
    command:
    - systemctl
    - reboot
    # How long this step may take.
    timeout: 30m
    # How often this step may run on one node within `quarantine.relapseWindow`. 0 turns the step off.
    cap: 2
  # The third step turns the machine off and on. It is skipped until you give it a method, such as `job`.
  powerCycle:
    # Ask the platform for this repair by setting a label, an annotation or a condition on the Node. This
    # replaces `command`. docs/platforms.md lists the keys.
    mark: null
    # Run your own Job on another node to do this repair. This replaces `command`. docs/platforms.md lists
    # the keys.
    job: null
    # Repair the node by deleting its Node object, if the Node has the `finalizer` that you name here. This
    # replaces `command`.
    deleteNode: null
    # Have another operator do this repair, by creating a remediation from its template. Once `kind` is set,
    # this replaces `command`.
    template:
      # The API group and version of the template.
      apiVersion: ''
      # The kind of the template. It must end in `Template`.
      kind: ''
      # The namespace of the template. gpugate creates the remediation there too.
      namespace: ''
      # The name of the template.
      name: ''
      # The resource name of the remediation. If this is empty, it is the remediation's kind in lower case,
      # followed by an s.
      plural: ''
    # The command for this step. A Job runs it in a chroot of the node. An empty list means no Job.
    command: []
    # How long this step may take.
    timeout: 30m
    # How often this step may run on one node within `quarantine.relapseWindow`. 0 turns the step off.
    cap: 2
  # The last step replaces the machine. It is skipped until you give it a method, such as `mark` or
  # `deleteNode`.
  replace:
    # Ask the platform for this repair by setting a label, an annotation or a condition on the Node. This
    # replaces `command`. docs/platforms.md lists the keys.
    mark: null
    # Run your own Job on another node to do this repair. This replaces `command`. docs/platforms.md lists
    # the keys.
    job: null
    # Repair the node by deleting its Node object, if the Node has the `finalizer` that you name here. This
    # replaces `command`.
    deleteNode: null
    # Have another operator do this repair, by creating a remediation from its template. Once `kind` is set,
    # this replaces `command`.
    template:
      # The API group and version of the template.
      apiVersion: ''
      # The kind of the template. It must end in `Template`.
      kind: ''
      # The namespace of the template. gpugate creates the remediation there too.
      namespace: ''
      # The name of the template.
      name: ''
      # The resource name of the remediation. If this is empty, it is the remediation's kind in lower case,
      # followed by an s.
      plural: ''
    # The command for this step. A Job runs it in a chroot of the node. An empty list means no Job.
    command: []
    # How long this step may take.
    timeout: 1h
    # How often this step may run on one node within `quarantine.relapseWindow`. 0 turns the step off.
    cap: 1
    # How many nodes of the whole fleet may be replaced within any one hour.
    perHour: 2
  # What gpugate does about a faulty node whose kubelet no longer answers.
  unresponsive:
    # Repair a faulty node from outside if it stops answering, or if it does not come back from a reboot.
    enabled: false
    # How long the node gets to answer again by itself.
    after: 10m

# How gpugate tests a node before the node returns to service.
verify:
  # How long the node's conditions must stay healthy before the node returns to service. The time doubles
  # whenever the node fails again.
  hold: 2m
  # How long a fault may still be reported after its repair, before the repair counts as failed.
  settle: 3m
  # How long a verification may go without an answer, in addition to the time that its checks take.
  timeout: 30m
  # The pause before gpugate repeats the checks that gave no answer.
  retryAfter: 1m
  # Extra resources that gpugate's test pod requests on the nodes that offer them. The pod finds RDMA
  # resources by itself. Unless you set `cpu` here, the pod requests one CPU for each GPU, up to half of the
  # node's free CPUs.
  resources: {}
  # Annotations for gpugate's test pod, such as network attachments.
  podAnnotations: {}
  # Environment variables for the fabric checks of gpugate's test pod and of the runner, such as
  # NCCL_IB_HCA.
  env: {}
  # The RuntimeClass of gpugate's test pod. If this is empty, the pod uses `nvidia` where the cluster has
  # that class.
  runtimeClassName: ''
  # The ResourceClaimTemplate of gpugate's test pod on nodes that offer GPUs only through DRA. If this is
  # empty, the pod claims all of the node's GPUs.
  resourceClaimTemplate: ''

# How long gpugate remembers incidents, and how it treats nodes that have had some.
history:
  # How long gpugate keeps the history of a node and its GPUs.
  keepFor: 9600h
  # How long a repaired node is on probation. During this time, the scheduler prefers other nodes. 0 turns
  # probation off.
  probation: 24h
  # This many hardware incidents within `offenderWindow` make a repeat offender. 0 turns this rule off.
  offenderIncidents: 2
  # The time over which a repeat offender's incidents are counted.
  offenderWindow: 672h

# How gpugate prepares a node for a maintenance window.
maintenance:
  # Act on the maintenance windows that a cloud provider announces on the Node.
  enabled: false
  # How long before a maintenance window the node stops taking new work.
  holdAhead: 2h
  # How long before a maintenance window the node is drained, if the mode allows drains.
  drainAhead: 30m
  # More labels, annotations, taints or conditions that announce maintenance, in addition to the built-in
  # ones. Each has a `kind` and a `key`, and may have `contains` and `when`.
  signals: []

# The NetworkPolicies, which limit who may connect to gpugate's services.
networkPolicy:
  # Create a NetworkPolicy for each of gpugate's services.
  enabled: true
  # The NetworkPolicy peers that may read the metrics. By default, these are gpugate's own namespace and the
  # usual namespaces of monitoring systems.
  metricsFrom:
  - podSelector: {}
  - namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: In
        values:
        - monitoring
        - prometheus
        - observability
        - kube-prometheus-stack
        - kube-system
        - cattle-monitoring-system
        - gmp-system
        - gke-gmp-system
        - openshift-monitoring
        - openshift-user-workload-monitoring
  # The NetworkPolicy peers that may call the webhook. They must include every API server. If this is empty,
  # anyone may call it.
  webhookFrom: []
  # The egress rules of the services. They must allow the API server, DNS and DCGM. If this is empty, egress
  # is not limited.
  egress: []

# A DaemonSet that pulls the `checks` image in advance, so that no pod has to wait for it.
prepull:
  # Run a DaemonSet that keeps the `checks` image on every node that has an agent. This has an effect only
  # with `runner.enabled: false`, because the runner does the same.
  enabled: false
  # The resource requests and limits of the container, which only sleeps.
  resources:
    limits:
      memory: 32Mi
    requests:
      cpu: 1m
      memory: 8Mi

# Helm sets this when gpugate is a subchart. gpugate does not use it.
global: {}

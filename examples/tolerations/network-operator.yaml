# Values for the NVIDIA Network Operator's chart. They let the Node Feature Discovery that the chart installs
# run on a node that gpugate has tainted.
# The operator's own DaemonSets take their tolerations from the NicClusterPolicy. See nic-cluster-policy-patch.yaml.
node-feature-discovery:
  worker:
    tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - {key: gpugate.io/unhealthy, operator: Exists, effect: NoSchedule}
      - {key: gpugate.io/unverified, operator: Exists, effect: NoSchedule}

# Values for the NVIDIA Network Operator's chart, for the Node Feature Discovery that it brings.
# Its own DaemonSets take their tolerations from the NicClusterPolicy: see nic-cluster-policy-patch.yaml.
node-feature-discovery:
  worker:
    tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - {key: gpugate.io/unhealthy, operator: Exists, effect: NoSchedule}
      - {key: gpugate.io/unverified, operator: Exists, effect: NoSchedule}

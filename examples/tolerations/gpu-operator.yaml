# Values for the NVIDIA GPU Operator's chart, so that its pods can run on a node that gpugate has tainted.
# Helm replaces each list as a whole, so add any tolerations of your own.
daemonsets:
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: gpugate.io/unhealthy, operator: Exists, effect: NoSchedule}
    - {key: gpugate.io/unverified, operator: Exists, effect: NoSchedule}
node-feature-discovery:
  worker:
    tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - {key: gpugate.io/unhealthy, operator: Exists, effect: NoSchedule}
      - {key: gpugate.io/unverified, operator: Exists, effect: NoSchedule}

# Values for Node Feature Discovery's own chart, so that its pods can run on a node that gpugate has tainted.
# Helm replaces the whole list, so add any tolerations of your own.
worker:
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: gpugate.io/unhealthy, operator: Exists, effect: NoSchedule}
    - {key: gpugate.io/unverified, operator: Exists, effect: NoSchedule}

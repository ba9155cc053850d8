# Values for Node Feature Discovery's own chart. Helm replaces a list: add any tolerations of your own.
worker:
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: gpugate.io/unhealthy, operator: Exists, effect: NoSchedule}
    - {key: gpugate.io/unverified, operator: Exists, effect: NoSchedule}

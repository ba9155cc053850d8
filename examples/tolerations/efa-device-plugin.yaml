# Values for the aws-efa-k8s-device-plugin chart. Helm replaces a list: add any tolerations of your own.
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  - {key: gpugate.io/unhealthy, operator: Exists, effect: NoSchedule}
  - {key: gpugate.io/unverified, operator: Exists, effect: NoSchedule}

# Values for the aws-efa-k8s-device-plugin chart, so that its pods can run on a node that gpugate has tainted.
# Helm replaces the whole list, so add any tolerations of your own.
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  - {key: gpugate.io/unhealthy, operator: Exists, effect: NoSchedule}
  - {key: gpugate.io/unverified, operator: Exists, effect: NoSchedule}

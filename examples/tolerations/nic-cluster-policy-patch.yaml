# Lets the NVIDIA Network Operator's DaemonSets run on a node that gpugate has tainted. Apply it with:
#   kubectl patch nicclusterpolicy nic-cluster-policy --type=merge --patch-file=nic-cluster-policy-patch.yaml
# The patch replaces the whole list, so add any tolerations of your own.
spec:
  tolerations:
    - {key: gpugate.io/unhealthy, operator: Exists, effect: NoSchedule}
    - {key: gpugate.io/unverified, operator: Exists, effect: NoSchedule}

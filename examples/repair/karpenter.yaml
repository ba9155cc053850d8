# gpugate values for Karpenter. gpugate resets GPUs and reboots nodes with its own Job. If the fault remains,
# it deletes the Node. See docs/platforms.md.
#
# Karpenter's finalizer terminates the instance, and Karpenter starts a new instance when pods need it.
# To have the new node tested before it takes work, add gpugate.io/unverified to the NodePool's startupTaints.
mode: repair
repair:
  replace:
    deleteNode:
      finalizer: karpenter.sh/termination

# gpugate values for Karpenter: reset and reboot with the built-in Job, then delete the Node.
# Karpenter's finalizer terminates the instance, and Karpenter starts a new one when pods need it.
# To have the new node tested before it takes work, add gpugate.io/unverified to the NodePool's startupTaints.
mode: repair
repair:
  replace:
    deleteNode:
      finalizer: karpenter.sh/termination

# gpugate values for Cluster API. gpugate resets GPUs and reboots nodes with its own Job. If the fault remains,
# it sets a condition on the Node, and Cluster API replaces the machine. See docs/platforms.md.
#
# A MachineHealthCheck in the management cluster must select the GPU Machines, and list the condition:
#   spec:
#     checks:
#       unhealthyNodeConditions:
#         - {type: GpuReplacementRequested, status: "True", timeoutSeconds: 0}
# In the API version v1beta1, use spec.unhealthyConditions instead, with `timeout: 0s`.
mode: repair
repair:
  replace:
    mark:
      kind: condition
      key: GpuReplacementRequested
      value: HardwareFault

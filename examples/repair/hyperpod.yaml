# gpugate values for SageMaker HyperPod on EKS. gpugate resets GPUs with its own Job. If the fault remains,
# it has HyperPod reboot the node, and then replace it. See docs/platforms.md.
#
# The cluster's NodeRecovery must be Automatic, or HyperPod ignores the label.
mode: repair
repair:
  reboot:
    mark:
      key: sagemaker.amazonaws.com/node-health-status
      value: UnschedulablePendingReboot
      # The label belongs to HyperPod. gpugate overwrites it only if it has this value,
      # and restores this value afterwards.
      restingValue: Schedulable
  replace:
    timeout: 4h
    mark:
      key: sagemaker.amazonaws.com/node-health-status
      value: UnschedulablePendingReplacement
      restingValue: Schedulable

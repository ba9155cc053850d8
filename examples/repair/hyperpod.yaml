# gpugate values for SageMaker HyperPod on EKS: reset with the built-in Job, then have HyperPod reboot or replace.
# The cluster's NodeRecovery must be Automatic, or HyperPod ignores the label.
mode: repair
repair:
  reboot:
    mark:
      key: sagemaker.amazonaws.com/node-health-status
      value: UnschedulablePendingReboot
      # The label belongs to HyperPod. gpugate overwrites only this value, and restores it afterwards.
      restingValue: Schedulable
  replace:
    timeout: 4h
    mark:
      key: sagemaker.amazonaws.com/node-health-status
      value: UnschedulablePendingReplacement
      restingValue: Schedulable

# gpugate values for GKE. gpugate resets GPUs and reboots nodes with its own Job. If the fault remains,
# it reports the host to GKE as faulty. See docs/platforms.md.
#
# Only reserved A3 and A4 machines can be reported, and THEIR LOCAL SSDs ARE ERASED.
# If the cluster has other GPU machines too, move the `repair` section into a pool that selects only
# the A3 and A4 nodes.
mode: repair
repair:
  replace:
    # A move to a spare host takes about 12 minutes. Without a spare host, the repair takes 3 to 14 days,
    # and sometimes longer.
    timeout: 15d
    mark:
      key: cloud.google.com/fault-behavior
      value: unspecified
      # For these faults, the label gets a more exact value. SDC stands for silent data corruption.
      byFault:
        GpuXidFault: XID
        WrongAnswer: SDC
        WrongMemory: SDC
        WrongSums: SDC
        BandwidthLow: PERFORMANCE
        SlowPart: PERFORMANCE
      descriptionAnnotation: cloud.google.com/fault-description
      statusLabel: cloud.google.com/report-and-replace-status
      failureStatuses: [Error, ERROR, OperationFAILED]

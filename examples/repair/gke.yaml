# gpugate values for GKE: reset and reboot with the built-in Job, then report the host as faulty.
# Only reserved A3 and A4 machines can be reported, and THEIR LOCAL SSDs ARE ERASED.
# If the cluster has other GPU machines too, put this under `repair` of a pool that selects only the A3 and A4 nodes.
mode: repair
repair:
  replace:
    # A move to a spare host takes about 12 minutes. Without a spare, the repair takes 3 to 14 days, or at times longer.
    timeout: 15d
    mark:
      key: cloud.google.com/fault-behavior
      value: unspecified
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

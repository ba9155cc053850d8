# Values for a cautious first week. gpugate checks pods, watches nodes, and tells workloads about faults.
# It stops no pod, and takes no node out of service. See docs/roll-out.md.
mode: observe
metrics:
  alerts:
    # In this mode every faulty node stays in service, so this alert would fire for each of them.
    # Read `gpugate status` once a day instead.
    disabled: [GpugateFaultyNodeInService]

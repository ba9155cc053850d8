# Values for a cautious first week. gpugate checks pods, watches nodes, and tells workloads about faults.
# It stops no pod, and holds no node.
mode: observe
metrics:
  alerts:
    # In this mode every faulty node stays in service. Read `gpugate status` once a day instead.
    disabled: [GpugateFaultyNodeInService]

# Values for an inference cluster, which has many small pods that must start fast, and little spare capacity.
mode: repair
checks:
  # Skip the DCGM diagnostic, and let pods reuse a node's recent pass, so that pods start sooner.
  dcgmDiag: {enabled: false}
  reusePassFor: 1h
drain:
  # If a fault is confined to some GPUs, evict only the pods on those GPUs.
  scope: gpu
budgets:
  # At most 20% of the GPU nodes may be held, and at most 5% draining or under repair.
  held: 20%
  disrupted: 5%
maintenance:
  # Act on the maintenance windows that the cloud provider announces.
  enabled: true

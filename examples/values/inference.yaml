# Values for an inference cluster, which has many small pods that must start fast, and little spare capacity.
mode: repair
checks:
  dcgmDiag: {enabled: false}
  reusePassFor: 1h
drain:
  scope: gpu
budgets:
  held: 20%
  disrupted: 5%
maintenance:
  enabled: true

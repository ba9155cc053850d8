# A training cluster: one bad GPU or adapter costs a whole job, so test deeply and repair at once.
mode: repair
checks:
  ncclPeers: {enabled: true}
drain:
  # Jobs get this long to save a checkpoint. One that crashes on the fault leaves sooner.
  policy: wait
  waitTimeout: 15m
tests:
  newNodes: deep
  idle: {enabled: true}
maintenance:
  enabled: true

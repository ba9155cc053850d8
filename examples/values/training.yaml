# Values for a training cluster. One bad GPU or adapter fails a whole job, so these test deeply and repair at once.
mode: repair
checks:
  ncclPeers: {enabled: true}
drain:
  # Jobs get this long to save a checkpoint. A job that crashes on the fault leaves sooner.
  policy: wait
  waitTimeout: 15m
tests:
  newNodes: deep
  idle: {enabled: true}
maintenance:
  enabled: true

# Values for a training cluster. One bad GPU or adapter fails a whole job, so these values test
# nodes thoroughly and repair them promptly.
mode: repair
checks:
  # Test the network between a job's nodes before the job starts.
  ncclPeers: {enabled: true}
drain:
  # Jobs get this long to save a checkpoint. A job that crashes on the fault leaves sooner.
  policy: wait
  waitTimeout: 15m
tests:
  # Give a new node the deep test if it registers with the taint gpugate.io/unverified. Also test idle GPUs.
  newNodes: deep
  idle: {enabled: true}
maintenance:
  # Act on the maintenance windows that the cloud provider announces.
  enabled: true

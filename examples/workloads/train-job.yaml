# Runs train.py on two nodes. Supply an image with PyTorch and that script, and a volume that all nodes share.
#
# Delete the Job before its namespace. With `backoffLimitPerIndex`, Kubernetes 1.34 keeps a failed pod until it
# is replaced, so a namespace in which the Job still runs never finishes deleting.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  selector: {app: train}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimitPerIndex: 5         # all ranks exit together, so give each rank its own retries
  maxFailedIndexes: 0
  podFailurePolicy:
    rules:
      - action: Ignore            # the pod was evicted
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      - action: Count             # a check failed before the program began
        onExitCodes: {operator: In, values: [86]}
      - action: Ignore            # a fatal fault hit any rank, or another rank will be evicted
        onPodConditions:
          - {type: gpugate.io/HardwareFault, status: "True"}
          - {type: gpugate.io/PeerDisruption, status: "True"}
  template:
    metadata:
      labels: {app: train}
      annotations:                # a drain leaves the ranks time to save their work
        gpugate.io/drain: wait
        gpugate.io/drain-deadline: 10m
    spec:
      restartPolicy: Never
      subdomain: train
      containers:
        - name: train
          image: your-image
          command: [torchrun, --nnodes=2, --node-rank=$(RANK), --master-addr=$(MASTER), train.py, /checkpoints, "1000000"]
          env:
            - {name: MASTER, value: train-0.train}
            - name: RANK
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: gpugate, mountPath: /etc/gpugate}
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - name: gpugate
          downwardAPI:
            items: [{path: notice, fieldRef: {fieldPath: "metadata.annotations['gpugate.io/notice']"}}]
        - name: checkpoints
          persistentVolumeClaim: {claimName: checkpoints}

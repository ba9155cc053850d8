# A Job for the sandbox. It takes all of a node's GPUs, and exits on any GPU error (Xid), as a CUDA program would.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: gpugate.io/HardwareFault, status: "True"}]
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [h100]}]
      containers:
        - name: train
          image: localhost/gpugate-base:sandbox
          command:
            - sh
            - -c
            - |
              signs() { grep -E '(xid_count|[.]error)=' /usr/local/nvidia/lib64/machine.state; }
              before=$(signs); while [ "$(signs)" = "$before" ]; do sleep 0.1; done; exit 1
          resources:
            limits: {nvidia.com/gpu: 8}

apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gpugate-check
  labels:
    {{- include "gpugate.labels" (list . "controller") | nindent 4 }}
description: The priority of gpugate's test pods and repair Jobs.
value: 1000000
# Any user can make gpugate run a check, so a check must never push another pod off the node.
preemptionPolicy: Never
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gpugate-idle
  labels:
    {{- include "gpugate.labels" (list . "controller") | nindent 4 }}
description: The priority of gpugate's tests of idle GPUs. Any job preempts them.
# This is far below -10. The Cluster Autoscaler neither adds nor keeps a node for a pod below that priority.
value: -1000000000
preemptionPolicy: Never

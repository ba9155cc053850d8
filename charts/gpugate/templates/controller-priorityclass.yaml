apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gpugate-check
  labels:
    {{- include "gpugate.labels" (list . "controller") | nindent 4 }}
description: gpugate's check pods and repair Jobs.
value: 1000000
# Any user can make gpugate run a check, so a check must never push another pod off the node.
preemptionPolicy: Never

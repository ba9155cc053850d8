# GKE refuses pods of these priority classes in a namespace with no quota for them. This quota limits
# nothing. The chart creates it on every cluster, because Argo CD hides the `-gke` in the server's version.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "gpugate.metadata" (list . "critical-pods") | nindent 2 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}

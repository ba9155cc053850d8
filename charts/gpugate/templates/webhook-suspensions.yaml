# The controller writes the data and the webhook reads it. The chart names no key, so upgrades keep them.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpugate.metadata" (list . "suspensions") | nindent 2 }}

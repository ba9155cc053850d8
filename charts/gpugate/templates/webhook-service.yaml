apiVersion: v1
kind: Service
metadata:
  {{- include "gpugate.metadata" (list . "webhook") | nindent 2 }}
spec:
  selector:
    {{- include "gpugate.selector" (list . "webhook") | nindent 4 }}
  ports:
    - name: https
      port: 443
      targetPort: https

apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpugate.metadata" (list . "webhook") | nindent 2 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
  selector:
    matchLabels:
      {{- include "gpugate.selector" (list . "webhook") | nindent 6 }}
  template:
    metadata:
      {{- include "gpugate.podMetadata" (list . "webhook") | nindent 6 }}
    spec:
      {{- include "gpugate.podSpec" (list . "webhook") | nindent 6 }}
      tolerations:
        # The webhook uses no GPU, and must be able to run on a cluster whose nodes are all held.
        - {key: gpugate.io/unhealthy, operator: Exists}
        - {key: gpugate.io/unverified, operator: Exists}
        - {key: startup-taint.cluster-autoscaler.kubernetes.io/gpugate-unverified, operator: Exists}
        {{- with .Values.webhook.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      affinity:
        nodeAffinity:
          {{- include "gpugate.nodeAffinity" . | nindent 10 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "gpugate.selector" (list . "webhook") | nindent 14 }}
      containers:
        - {{ include "gpugate.container" (list . "webhook") | nindent 10 | trim }}
          command: [gpugate, webhook, --values, /etc/gpugate/values.yaml]
          ports:
            - {name: https, containerPort: {{ .Values.webhook.port }}}
            - {name: metrics, containerPort: 9400}
          lifecycle:
            # The pod keeps answering until every API server knows that it is terminating.
            preStop:
              sleep: {seconds: 5}
          securityContext:
            {{- include "gpugate.restricted" . | nindent 12 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/gpugate, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: gpugate-settings}
        - name: scratch
          emptyDir: {medium: Memory, sizeLimit: 32Mi}

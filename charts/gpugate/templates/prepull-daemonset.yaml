{{- /* Where the runner is enabled, it already keeps the same image on every node. */}}
{{- if and .Values.prepull.enabled (not .Values.runner.enabled) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gpugate.metadata" (list . "prepull") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gpugate.selector" (list . "prepull") | nindent 6 }}
  updateStrategy:
    # These pods serve nothing, so only the load on the registry limits the pace of an update.
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels:
        {{- include "gpugate.labels" (list . "prepull") | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 1
      {{- with .Values.agent.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.agent.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.images.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        # The container keeps running, because the kubelet may collect an image that no container uses.
        - name: sleep
          image: {{ .Values.images.checks | quote }}
          imagePullPolicy: {{ .Values.images.pullPolicy }}
          command: [sleep, infinity]
          env:
            # The container gets no GPU, so it needs no driver and does not block a GPU reset.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          resources:
            {{- toYaml .Values.prepull.resources | nindent 12 }}
          securityContext:
            {{- include "gpugate.restricted" . | nindent 12 }}
{{- end }}

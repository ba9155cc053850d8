{{/*
The chart's objects have fixed names. Taints, conditions and GpuNodes are cluster-wide, so a cluster has one gpugate.
A helper that takes a component is called as: include "gpugate.labels" (list . "agent")
*/}}

{{- define "gpugate.selector" -}}
app.kubernetes.io/name: gpugate
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "gpugate.labels" -}}
{{- $root := index . 0 -}}
{{ include "gpugate.selector" . }}
app.kubernetes.io/instance: {{ $root.Release.Name }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* The metadata of a namespaced object that is named after its component. */}}
{{- define "gpugate.metadata" -}}
name: gpugate-{{ index . 1 }}
namespace: {{ (index . 0).Release.Namespace }}
labels:
  {{- include "gpugate.labels" . | nindent 2 }}
{{- end }}

{{- define "gpugate.podMetadata" -}}
{{- $root := index . 0 -}}
labels:
  {{- include "gpugate.labels" . | nindent 2 }}
annotations:
  # The services read their settings once, so a change must replace the pods.
  checksum/settings: {{ toJson (omit $root.Values "global") | sha256sum }}
  {{- with (get $root.Values (last .)).podAnnotations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* The fields that all services' pod specs share. An optional third argument names the service whose placement to use. */}}
{{- define "gpugate.podSpec" -}}
serviceAccountName: gpugate-{{ index . 1 }}
priorityClassName: {{ (get (index . 0).Values (last .)).priorityClassName | quote }}
{{ include "gpugate.placement" . }}
{{- end }}

{{/* The fields of gpugate.podSpec that need no other object of the chart, so that a hook can use them before an install. */}}
{{- define "gpugate.placement" -}}
{{- $root := index . 0 -}}
enableServiceLinks: false
{{- with (get $root.Values (last .)).nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $root.Values.images.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The fields that all services' containers share. Each container must name its port 9400 `metrics`. */}}
{{- define "gpugate.container" -}}
{{- $root := index . 0 -}}
name: {{ index . 1 }}
image: {{ eq (index . 1) "runner" | ternary $root.Values.images.checks $root.Values.images.services | quote }}
imagePullPolicy: {{ $root.Values.images.pullPolicy }}
resources:
  {{- toYaml (get $root.Values (index . 1)).resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 120
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 5
{{- end }}

{{/*
Environment variables that save memory in a service with many threads. glibc would give each thread its own heap
and its own cache of freed blocks. Python's threads take turns, so they can share one heap. The checks do not get
these variables, because the threads of NCCL and CUDA do run in parallel.
*/}}
{{- define "gpugate.oneHeap" -}}
- {name: MALLOC_ARENA_MAX, value: "1"}
- {name: GLIBC_TUNABLES, value: glibc.malloc.tcache_count=0}
{{- end }}

{{/* A container's securityContext at the `restricted` Pod Security level. */}}
{{- define "gpugate.restricted" -}}
runAsNonRoot: true
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/*
The values file that the services read. Every GPU node mounts it, and a receiver's URL is often a credential.
So the file names the Secret gpugate-receivers in place of the URL.
*/}}
{{- define "gpugate.settings" -}}
{{- $values := omit .Values "global" | deepCopy }}
{{- range $receiver := $values.notifications.receivers }}
{{- if $receiver.url }}
{{- $_ := set $receiver "secret" ($receiver.secret | default "gpugate-receivers") }}
{{- $_ = unset $receiver "url" }}
{{- end }}
{{- end }}
{{- toYaml $values }}
{{- end }}

{{/* A JSON list of the modes in use: the fleet's mode, and the modes of the pools. */}}
{{- define "gpugate.modes" -}}
{{- $modes := list .Values.mode }}
{{- range .Values.pools }}
{{- $modes = append $modes (.mode | default $.Values.mode) }}
{{- end }}
{{- toJson (uniq $modes) }}
{{- end }}

{{/* The nodes that the webhook and the controller prefer. */}}
{{- define "gpugate.nodeAffinity" -}}
preferredDuringSchedulingIgnoredDuringExecution:
  # A held node may be about to reboot.
  - weight: 100
    preference:
      matchExpressions: [{key: gpugate.io/held, operator: DoesNotExist}]
  # The agent is privileged, and could read the token of any pod on its node.
  - weight: 100
    preference:
      matchExpressions:
        - {key: nvidia.com/gpu.present, operator: NotIn, values: ["true"]}
        {{- range $key, $value := omit .Values.agent.nodeSelector "nvidia.com/gpu.present" "kubernetes.io/os" }}
        - {key: {{ quote $key }}, operator: NotIn, values: [{{ quote $value }}]}
        {{- end }}
{{- end }}

{{/* A hook must be able to run even when every node is held. */}}
{{- define "gpugate.hookTolerations" -}}
- {key: gpugate.io/unhealthy, operator: Exists}
- {key: gpugate.io/unverified, operator: Exists}
- {key: startup-taint.cluster-autoscaler.kubernetes.io/gpugate-unverified, operator: Exists}
- {key: node.kubernetes.io/unschedulable, operator: Exists}
{{- with .Values.controller.tolerations }}
{{- toYaml . | nindent 0 }}
{{- end }}
{{- end }}

{{/* An error message if an image still has its placeholder name, which `make release` replaces. Otherwise empty. */}}
{{- define "gpugate.unpublishedImages" -}}
{{- $images := .Values.images }}
{{- $left := list }}
{{- range $key, $name := dict "services" "gpugate" "checks" "gpugate-checks" }}
{{- if eq (get $images $key) (print $name ":" $.Chart.AppVersion) }}
{{- $left = append $left (printf "images.%s (%s)" $key (get $images $key)) }}
{{- end }}
{{- end }}
{{- if and $left (ne $images.pullPolicy "Never") -}}
this is the chart from gpugate's source, and no registry has {{ join " or " $left }}.
Run `make release REGISTRY=...`, and install the chart that it pushes.
If you have built the images yourself, name them in your values; if they are on the nodes already, set images.pullPolicy=Never.
{{- end }}
{{- end }}

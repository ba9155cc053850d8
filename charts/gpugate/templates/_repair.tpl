{{/*
Finds every repair step that sets one method, under `repair` and in the pools: (list .Values "mark")
The result is a JSON list of [path, settings] pairs, where a path is like pools.0.repair.reboot.mark.
*/}}
{{- define "gpugate.repairMethods" -}}
{{- $values := index . 0 }}
{{- $method := index . 1 }}
{{- $groups := list (dict "path" "repair" "steps" $values.repair) }}
{{- range $index, $pool := $values.pools }}
{{- $groups = append $groups (dict "path" (printf "pools.%d.repair" $index) "steps" $pool.repair) }}
{{- end }}
{{- $found := list }}
{{- range $group := $groups }}
{{- range $name, $step := $group.steps }}
{{- if and (kindIs "map" $step) (index $step $method) }}
{{- $found = append $found (list (printf "%s.%s.%s" $group.path $name $method) (index $step $method)) }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $found }}
{{- end }}

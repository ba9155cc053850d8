{{- /* Helm installs crds/ only once, so the CRDs that an upgrade must add are templates. Helm never deletes them. */}}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
---
{{ $.Files.Get $path }}
{{- end }}

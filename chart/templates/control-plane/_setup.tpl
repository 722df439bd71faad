{{/* The chart's own objects in the virtual cluster. The syncer applies the files by name, so they are in the order of need. */}}
{{- define "podsyncer.setupFiles" -}}
1-quota.yaml: | {{- .Files.Get "virtual/quota.yaml" | trim | nindent 2 }}
1-syncer.yaml: | {{- .Files.Get "rbac/virtual.yaml" | trim | nindent 2 }}
2-store.yaml: | {{- .Files.Get "virtual/store.yaml" | trim | nindent 2 }}
2-users.yaml: | {{- tpl (.Files.Get "virtual/users.yaml") . | trim | nindent 2 }}
{{- if (.Values.config.sync).customResources }}
2-custom.yaml: | {{- tpl (.Files.Get "virtual/custom.yaml") . | trim | nindent 2 }}
{{- end }}
{{- if .Values.dns.enabled }}
3-dns.yaml: | {{- tpl (.Files.Get "virtual/dns.yaml") . | trim | nindent 2 }}
{{- end }}
{{- end }}

{{/* The operator's objects, as JSON. They are never read as a template. */}}
{{- define "podsyncer.manifests" -}}
{{- $text := .Values.manifests | default list | toRawJson -}}
{{- if gt (len $text) 1000000 }}
{{- fail (printf "manifests takes %d bytes as JSON, and a Secret holds 1000000; apply large objects with kubectl" (len $text)) }}
{{- end -}}
{{ $text }}
{{- end }}

{{- define "podsyncer.setupDigest" -}}
{{ print (include "podsyncer.setupFiles" .) (include "podsyncer.manifests" .) | sha256sum | trunc 16 }}
{{- end }}

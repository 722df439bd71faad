{{/* etcd's quota. See docs/reference/values.md. */}}

{{/* Takes a quantity, and prints it as a whole number. */}}
{{- define "podsyncer.bytes" -}}
{{- $unit := regexFind "[a-zA-Z]+$" (toString .) -}}
{{- $size := trimSuffix $unit (toString .) | float64 -}}
{{- range until (get (dict "k" 1 "K" 1 "M" 2 "G" 3 "T" 4 "P" 5 "E" 6) (trimSuffix "i" $unit) | int) -}}
{{- $size = mulf $size (ternary 1024 1000 (hasSuffix "i" $unit)) -}}
{{- end -}}
{{ divf $size (ternary 1000 1 (eq $unit "m")) | int64 }}
{{- end }}

{{/* The operator's own quota, or else the largest with which each container can start and the volume can be defragmented. */}}
{{- define "podsyncer.etcdQuota" -}}
{{- $plane := .Values.controlPlane -}}
{{- $quota := 8589934592 -}}
{{- range list
  (list (($plane.etcd.resources).limits).memory 8)
  (list (($plane.apiServer.resources).limits).memory 12)
  (list (($plane.controllerManager.resources).limits).memory 4)
  (list $plane.storage.size 4)
-}}
{{- if first . }}{{ $quota = div (include "podsyncer.bytes" (first .)) (last .) | min $quota }}{{ end -}}
{{- end -}}
{{- range $plane.etcd.env -}}
{{- if eq .name "ETCD_QUOTA_BACKEND_BYTES" }}{{ $quota = toString .value }}{{ end -}}
{{- end -}}
{{- range $plane.etcd.extraArgs -}}
{{- if regexMatch "^--?quota-backend-bytes=" . }}{{ $quota = splitList "=" . | last }}{{ end -}}
{{- end -}}
{{- if not (regexMatch "^[1-9][0-9]*$" (toString $quota)) -}}
{{- fail (printf "etcd's quota must be a positive number of bytes, and is %q" (toString $quota)) -}}
{{- end -}}
{{ $quota }}
{{- end }}

{{/* controlPlane.etcd without the operator's quota, which reaches etcd through a ConfigMap like the chart's. */}}
{{- define "podsyncer.etcdValues" -}}
{{- $etcd := .Values.controlPlane.etcd -}}
{{- $args := list -}}
{{- range $etcd.extraArgs -}}
{{- if not (regexMatch "^--?quota-backend-bytes=" .) }}{{ $args = append $args . }}{{ end -}}
{{- end -}}
{{- $env := list -}}
{{- range $etcd.env -}}
{{- if ne .name "ETCD_QUOTA_BACKEND_BYTES" }}{{ $env = append $env . }}{{ end -}}
{{- end -}}
{{ merge (dict "extraArgs" $args "env" $env) (omit $etcd "extraArgs" "env") | toJson }}
{{- end }}

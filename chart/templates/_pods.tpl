{{/* What the chart's pods have in common. All pass the restricted Pod Security Standard. */}}

{{- define "podsyncer.podSecurity" -}}
runAsNonRoot: true
seccompProfile: {type: RuntimeDefault}
{{- range $field, $value := .Values.podSecurityContext }}
{{- if not (kindIs "invalid" $value) }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/*
Takes a capability to keep, or "". Upstream's kube-apiserver and coredns carry NET_BIND_SERVICE as a file capability,
and the kernel refuses to start them without it, whatever port they use.
*/}}
{{- define "podsyncer.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
  {{- with . }}
  add: [{{ . }}]
  {{- end }}
{{- end }}

{{/* Takes the root and the values of a component. */}}
{{- define "podsyncer.podSettings" -}}
{{- $root := first . -}}
# The namespace holds the tenant's Services, whose variables a program could mistake for its settings.
enableServiceLinks: false
securityContext: {{- include "podsyncer.podSecurity" $root | nindent 2 }}
{{- $settings := pick (last .) "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- range $field, $value := set $settings "imagePullSecrets" $root.Values.imagePullSecrets }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes an httpGet. A restart cures no overload, so this waits out over a minute of it. */}}
{{- define "podsyncer.liveness" -}}
httpGet: {{ toJson . }}
periodSeconds: 10
timeoutSeconds: 10
failureThreshold: 8
{{- end }}

{{/* Takes an httpGet. */}}
{{- define "podsyncer.startup" -}}
httpGet: {{ toJson . }}
periodSeconds: 1
timeoutSeconds: 10
failureThreshold: 300
{{- end }}

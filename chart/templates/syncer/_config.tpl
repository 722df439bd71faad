{{/* The syncer's image and its configuration file. */}}

{{- define "podsyncer.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end }}

{{/* `config` over the chart's defaults. The schema refuses the keys that only the chart may set. */}}
{{- define "podsyncer.config" -}}
{{- $config := dict
  "name" (include "podsyncer.cluster" .)
  "hostNamespace" .Release.Namespace
  "virtualKubeconfig" "/etc/podsyncer/virtual/kubeconfig"
  "advertiseAddress" (include "podsyncer.address" (list . "syncer"))
  "kubeletPort" 10250
  "metricsAddress" "0.0.0.0:8080"
  "helperImage" (include "podsyncer.image" .)
-}}
{{- /* Even with one replica, two run during a rollout. */ -}}
{{- $_ := set $config "leaderElect" true -}}
{{- if not .Values.existingCluster.secretName -}}
{{- $_ := set $config "apiEndpoint" (printf "%s:6443" (include "podsyncer.address" (list . "control-plane"))) -}}
{{- end -}}
{{- range $key, $value := .Values.config -}}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $config $key $value }}{{ end -}}
{{- end -}}
{{ toYaml $config }}
{{- end }}

{{- define "podsyncer.kubeletPort" -}}
{{ (include "podsyncer.config" . | fromYaml).kubeletPort }}
{{- end }}

{{- define "podsyncer.metricsPort" -}}
{{ (include "podsyncer.config" . | fromYaml).metricsAddress | splitList ":" | last }}
{{- end }}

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
  "metricsAddress" "[::]:8080"
  "helperImage" (include "podsyncer.image" .)
-}}
{{- $secrets := list -}}
{{- range .Values.imagePullSecrets }}{{ $secrets = append $secrets .name }}{{ end -}}
{{- if $secrets }}{{ $_ := set $config "helperPullSecrets" $secrets }}{{ end -}}
{{- /* Even with one replica, two run during a rollout. */ -}}
{{- $_ := set $config "leaderElect" true -}}
{{- if not .Values.existingCluster.secretName -}}
{{- $_ := set $config "apiEndpoint" (printf "%s:6443" (include "podsyncer.address" (list . "control-plane"))) -}}
{{- if not .Values.config.apiEndpoint -}}
{{- $_ := set $config "apiSelector" (list (print "podsyncer.dev/release=" .Release.Name) "podsyncer.dev/component=control-plane") -}}
{{- end -}}
{{- $_ := set $config "chartPrefix" (include "podsyncer.name" .) -}}
{{- end -}}
{{- with include "podsyncer.afterIdle" . }}{{ $_ := set $config "sleepAfterIdle" . }}{{ end -}}
{{- if include "podsyncer.verifiesSyncer" . -}}
{{- $_ := merge $config (dict "tlsCertFile" "/etc/podsyncer/serving/tls.crt" "tlsKeyFile" "/etc/podsyncer/serving/tls.key") -}}
{{- end -}}
{{- with include "podsyncer.maxHostObjects" . | fromJsonArray }}{{ $_ := set $config "maxHostObjects" . }}{{ end -}}
{{- range $key, $value := .Values.config -}}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $config $key $value }}{{ end -}}
{{- end -}}
{{- if include "podsyncer.syncsPolicies" . -}}
{{- $_ := set $config "sync" (set (deepCopy ($config.sync | default dict)) "networkPolicies" (include "podsyncer.networkPolicies" . | fromJson)) -}}
{{- end -}}
{{ toYaml $config }}
{{- end }}

{{/* Takes a quantity, and prints it as a whole number. Empty for a form other than 500 or 2k. */}}
{{- define "podsyncer.count" -}}
{{- $text := ternary . (int . | toString) (kindIs "string" .) -}}
{{- if regexMatch "^[0-9]+k?$" $text }}{{ replace "k" "000" $text }}{{ end -}}
{{- end }}

{{- define "podsyncer.kubeletPort" -}}
{{ (include "podsyncer.config" . | fromYaml).kubeletPort }}
{{- end }}

{{- define "podsyncer.metricsPort" -}}
{{ (include "podsyncer.config" . | fromYaml).metricsAddress | splitList ":" | last }}
{{- end }}

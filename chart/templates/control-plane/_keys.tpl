{{/* What the values ask of the certificates. The crate `keys` reads this. */}}
{{- define "podsyncer.keys" -}}
{{- $plane := .Values.controlPlane -}}
{{- $api := include "podsyncer.address" (list . "api") -}}
{{- $names := list
  "kubernetes" "kubernetes.default" "kubernetes.default.svc"
  (printf "kubernetes.default.svc.%s" (include "podsyncer.clusterDomain" .))
  $api (trimSuffix ".svc" $api) "localhost" "127.0.0.1" "::1" (urlParse $plane.url).hostname
-}}
{{- $syncer := list (include "podsyncer.config" . | fromYaml).advertiseAddress (include "podsyncer.address" (list . "syncer")) -}}
release: {{ quote .Release.Name }}
cluster: {{ include "podsyncer.cluster" . | quote }}
url: {{ quote $plane.url }}
internalUrl: https://{{ $api }}
serverNames: {{ concat $names $plane.certificates.extraNames | uniq | toJson }}
{{- /* The last is the Service behind the metrics API. */}}
syncerNames: {{ append $syncer "podsyncer-metrics.kube-system.svc" | uniq | toJson }}
lifetime: {{ $plane.certificates.lifetime | default (printf "%dh" (mul $plane.certificates.days 24)) }}
caSecret: {{ $plane.certificates.caSecret | default "" | quote }}
{{- end }}

{{/* Empty unless the syncer's certificate is the chart's, which the API server can check. */}}
{{- define "podsyncer.verifiesSyncer" -}}
{{- if not (or .Values.existingCluster.secretName .Values.config.tlsCertFile) }}true{{ end -}}
{{- end }}

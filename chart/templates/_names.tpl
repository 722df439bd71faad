{{/* Names, labels and addresses. */}}

{{/*
What each object's name begins with: the release's name, unless that would make an invalid Service or too long a
StatefulSet. A hash then keeps releases apart.
*/}}
{{- define "podsyncer.name" -}}
{{- if regexMatch "^[a-z][a-z0-9-]{0,37}$" .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{- $readable := regexReplaceAll "^([0-9])" .Release.Name "v${1}" | replace "." "-" | trunc 29 | trimAll "-" -}}
{{ $readable }}-{{ sha256sum .Release.Name | trunc 8 }}
{{- end -}}
{{- end }}

{{- define "podsyncer.cluster" -}}
{{ .Values.config.name | default (include "podsyncer.name" .) }}
{{- end }}

{{- define "podsyncer.clusterDomain" -}}
{{ .Values.config.clusterDomain | default "cluster.local" }}
{{- end }}

{{/* Takes the root and a Service's suffix. The pod's search path adds the host's domain, whatever it is. */}}
{{- define "podsyncer.address" -}}
{{ include "podsyncer.name" (first .) }}-{{ last . }}.{{ (first .).Release.Namespace }}.svc
{{- end }}

{{/*
Takes the root and a component. A tenant's labels reach the host, except for those under podsyncer.dev/.
podsyncer.dev/cluster must never be among these: the syncer would take the object for its own, and delete it.
*/}}
{{- define "podsyncer.selector" -}}
podsyncer.dev/release: {{ (first .).Release.Name | quote }}
podsyncer.dev/component: {{ last . }}
{{- end }}

{{/* Takes the root and a component. No version is among them, so that a new chart alone restarts no pod. */}}
{{- define "podsyncer.labels" -}}
{{ include "podsyncer.selector" . }}
app.kubernetes.io/name: podsyncer
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root, a component and the name's suffix. */}}
{{- define "podsyncer.metadata" -}}
{{- $root := first . -}}
name: {{ include "podsyncer.name" $root }}-{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "podsyncer.labels" (initial .) | nindent 2 }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The part of a Service's spec that says who can reach it. Takes its values, and their path for an error. */}}
{{- define "podsyncer.exposure" -}}
{{- $service := first . -}}
{{- if and $service.nodePort (eq $service.type "ClusterIP") }}
{{- fail (printf "%s.nodePort needs the type NodePort or LoadBalancer" (last .)) }}
{{- end }}
{{- if and $service.loadBalancerSourceRanges (ne $service.type "LoadBalancer") }}
{{- fail (printf "%s.loadBalancerSourceRanges needs the type LoadBalancer" (last .)) }}
{{- end -}}
type: {{ $service.type }}
{{- with $service.loadBalancerSourceRanges }}
loadBalancerSourceRanges: {{ toJson . }}
{{- end }}
{{- end }}

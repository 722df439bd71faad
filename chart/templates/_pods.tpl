{{/* What the chart's pods have in common. All pass the restricted Pod Security Standard. */}}

{{- define "podsyncer.podSecurity" -}}
runAsNonRoot: true
seccompProfile: {type: RuntimeDefault}
{{- /* OpenShift gives each namespace a range of ids, and fills them in. The default is outside every such range. */}}
{{- $isAssigned := .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
{{- range $field, $value := .Values.podSecurityContext }}
{{- if not (or (kindIs "invalid" $value) (and $isAssigned (eq (int $value) 65532))) }}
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
{{- $_ := set $settings "priorityClassName" ($settings.priorityClassName | default (include "podsyncer.priorityClass" $root)) }}
{{- range $field, $value := set $settings "imagePullSecrets" $root.Values.imagePullSecrets }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* The class that keeps the chart's pods out of the tenant's quota, if the chart creates one. */}}
{{- define "podsyncer.priorityClass" -}}
{{- $choice := .Values.resourceQuota.createPriorityClass -}}
{{- if and (include "podsyncer.limitsContainers" .) (ternary .Values.syncer.readNodes $choice (kindIs "invalid" $choice)) -}}
podsyncer.{{ .Release.Namespace }}.{{ include "podsyncer.name" . }}
{{- end -}}
{{- end }}

{{/* Takes the root and a container's resources. No quota on ephemeral storage can leave out a class of pods. */}}
{{- define "podsyncer.resources" -}}
{{- $resources := deepCopy (last . | default dict) -}}
{{- if include "podsyncer.limitsContainers" (first .) -}}
{{- $_ := merge $resources (dict "requests" (dict "ephemeral-storage" "0")) -}}
{{- end -}}
{{ toJson $resources }}
{{- end }}

{{/* A container of podsyncer's own image. Takes the root and its resources. */}}
{{- define "podsyncer.ownContainer" -}}
image: {{ include "podsyncer.image" (first .) | quote }}
imagePullPolicy: {{ (first .).Values.image.pullPolicy }}
resources: {{ include "podsyncer.resources" . }}
securityContext: {{- include "podsyncer.containerSecurity" "" | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Takes a list, and prints it as further items of another. */}}
{{- define "podsyncer.items" -}}
{{- range . }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "podsyncer.spread" -}}
topologySpreadConstraints:
- topologyKey: kubernetes.io/hostname
  maxSkew: 1
  whenUnsatisfiable: ScheduleAnyway
  labelSelector:
    matchLabels: {{- include "podsyncer.selector" . | nindent 6 }}
{{- end }}

{{/* Takes the root and a component that has several replicas. */}}
{{- define "podsyncer.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "podsyncer.metadata" (append . (last .)) | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- if semverCompare ">=1.27-0" (first .).Capabilities.KubeVersion.Version }}
  # All are unready while the virtual cluster is down, which must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels: {{- include "podsyncer.selector" . | nindent 6 }}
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

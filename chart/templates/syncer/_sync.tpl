{{/* What follows from config.sync. */}}

{{- define "podsyncer.syncsPolicies" -}}
{{- if ne (toString ((.Values.config.sync).networkPolicies).enabled) "false" }}true{{ end -}}
{{- end }}

{{/* The rule by which any pod reaches DNS. */}}
{{- define "podsyncer.dnsRule" -}}
{{- $ports := list -}}
{{- /* A policy applies to a pod's own port, and OpenShift's DNS pods listen on 5353. */ -}}
{{- range ternary (list 53 5353) (list 53) (.Capabilities.APIVersions.Has "security.openshift.io/v1") -}}
{{- $ports = concat $ports (list (dict "port" . "protocol" "UDP") (dict "port" . "protocol" "TCP")) -}}
{{- end -}}
{{ dict "ports" $ports "to" (.Values.networkPolicy.resolvers | default list) | toJson }}
{{- end }}

{{/* config.sync.networkPolicies, with the chart's confinement as its bounds unless it has its own. */}}
{{- define "podsyncer.networkPolicies" -}}
{{- $policies := deepCopy ((.Values.config.sync).networkPolicies | default dict) -}}
{{- if not .Values.existingCluster.secretName -}}
{{- $_ := set $policies "apiServerLabels" (include "podsyncer.selector" (list . "control-plane") | fromYaml) -}}
{{- end -}}
{{- if and .Values.networkPolicy.enabled (not (kindIs "map" $policies.bounds)) -}}
{{- $egress := append (.Values.networkPolicy.egress | default list) (include "podsyncer.dnsRule" . | fromJson) -}}
{{- $_ := set $policies "bounds" (set (pick .Values.networkPolicy "ingress" "exposed") "egress" $egress) -}}
{{- end -}}
{{ toJson $policies }}
{{- end }}

{{/* Takes the root, a list of verbs and a subresource or "". Prints a rule for each custom resource, as a JSON list. */}}
{{- define "podsyncer.customRules" -}}
{{- $rules := list -}}
{{- range ((first .).Values.config.sync).customResources -}}
{{- $parts := splitList "." .resource -}}
{{- $rules = append $rules (dict "apiGroups" (list (join "." (rest $parts))) "resources" (list (print (first $parts) (last $))) "verbs" (index $ 1)) -}}
{{- end -}}
{{ toJson $rules }}
{{- end }}

{{/* The definitions whose schemas the tenant should get, as a JSON list. */}}
{{- define "podsyncer.definitions" -}}
{{- $sync := .Values.config.sync | default dict -}}
{{- $names := list -}}
{{- range $sync.customResources }}{{ $names = append $names .resource }}{{ end -}}
{{- if ($sync.httpRoutes).enabled -}}
{{- range list "gateways" "grpcroutes" "httproutes" "referencegrants" }}{{ $names = append $names (print . ".gateway.networking.k8s.io") }}{{ end -}}
{{- end -}}
{{- if ($sync.volumeSnapshots).enabled }}{{ $names = append $names "volumesnapshots.snapshot.storage.k8s.io" }}{{ end -}}
{{ toJson $names }}
{{- end }}

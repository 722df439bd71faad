{{/* The API server's flags for sign-in through OIDC. The prefixes keep an issuer from naming a user or group that has rights. */}}
{{- define "podsyncer.oidcFlags" -}}
{{- $oidc := .Values.oidc | default dict -}}
{{- if $oidc.issuerURL }}
{{- if regexMatch "(^| )--(oidc-|authentication-config)" (join " " .Values.controlPlane.apiServer.extraArgs) }}
{{- fail "oidc.issuerURL can't be combined with --oidc- flags or --authentication-config in controlPlane.apiServer.extraArgs" }}
{{- end }}
- {{ printf "--oidc-issuer-url=%s" $oidc.issuerURL | quote }}
- {{ required "oidc.issuerURL needs oidc.clientID" $oidc.clientID | printf "--oidc-client-id=%s" | quote }}
- {{ $oidc.usernameClaim | default "sub" | printf "--oidc-username-claim=%s" | quote }}
- {{ $oidc.groupsClaim | default "groups" | printf "--oidc-groups-claim=%s" | quote }}
- "--oidc-username-prefix=oidc:"
- "--oidc-groups-prefix=oidc:"
- --oidc-signing-algs=RS256,RS384,RS512,ES256,ES384,ES512,PS256,PS384,PS512
{{- if $oidc.ca }}
- --oidc-ca-file=/oidc/ca.crt
{{- end }}
{{- else if or $oidc.clientID $oidc.ca (compact (values ($oidc.roles | default dict))) }}
{{- fail "oidc.clientID, oidc.ca and oidc.roles need oidc.issuerURL" }}
{{- end }}
{{- end }}

{{/* Takes the root and a role. Prints the groups that have it, as the subjects of a binding. */}}
{{- define "podsyncer.holders" -}}
{{- $role := index . 1 -}}
{{- $groups := list (printf "podsyncer:%s" $role) -}}
{{- range get (((first .).Values.oidc).roles | default dict) $role | default list -}}
{{- $groups = append $groups (printf "oidc:%s" .) -}}
{{- end -}}
{{- range $groups }}
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ toJson . }}}
{{- end }}
{{- end }}

{{/*
Takes the root, the Role's name and its rules so far. Prints, as a JSON list, the rules by which the syncer withdraws the
copies of a kind that has been switched off. Only a Role that had the kind gets them, since nobody can grant a right that
they lack, and a namespace's administrator may lack these.
*/}}
{{- define "podsyncer.withdrawalRules" -}}
{{- $root := first . -}}
{{- $granted := list -}}
{{- range last . }}{{ $granted = concat $granted .resources }}{{ end -}}
{{- $had := list -}}
{{- range (lookup "rbac.authorization.k8s.io/v1" "Role" $root.Release.Namespace (index . 1)).rules -}}
{{- $had = concat $had (.resources | default list) -}}
{{- end -}}
{{- $rules := list -}}
{{- range $key := list "httpRoutes" "ingresses" "resourceClaims" -}}
{{- range ($root.Files.Get (printf "rbac/host-%s.yaml" $key) | fromYaml).rules -}}
{{- if and (has (first .resources) $had) (not (has (first .resources) $granted)) -}}
{{- $rules = append $rules (set . "verbs" (list "list" "delete")) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{ toJson $rules }}
{{- end }}

{{/*
The virtual cluster's keys. Each is made once and read back from its Secret by every upgrade.

Several templates need them and must see the same ones, so these fill in `.authority` and `.credentials` on the root
and print nothing. Each holds a Secret's `data`, in base64.
*/}}

{{- define "podsyncer.authority" -}}
{{- if not .authority -}}
  {{- $data := (lookup "v1" "Secret" .Release.Namespace (printf "%s-authority" (include "podsyncer.name" .))).data -}}
  {{- if not $data -}}
    {{- $data = dict -}}
    {{- range list "ca" "etcd-ca" "front-proxy-ca" -}}
      {{- $ca := genCA (printf "%s-%s" (include "podsyncer.name" $) .) 3650 -}}
      {{- $_ := set $data (printf "%s.crt" .) (b64enc $ca.Cert) -}}
      {{- $_ := set $data (printf "%s.key" .) (b64enc $ca.Key) -}}
    {{- end -}}
    {{- /* genPrivateKey would give 4096 bits, which makes every token several times as costly to sign. */ -}}
    {{- $_ := set $data "service-accounts.key" (b64enc (genCA "unused" 1).Key) -}}
  {{- end -}}
  {{- $_ := set . "authority" $data -}}
{{- end -}}
{{- end }}

{{/* Also sets `.issued`: the annotations that tell a later upgrade when, and from what, these were made. */}}
{{- define "podsyncer.credentials" -}}
{{- if not .credentials -}}
  {{- include "podsyncer.authority" . -}}
  {{- $days := int .Values.controlPlane.certificates.days -}}
  {{- $inputs := list .authority $days .Values.controlPlane.url (include "podsyncer.serverNames" .) | toJson | sha256sum -}}
  {{- $found := lookup "v1" "Secret" .Release.Namespace (printf "%s-credentials" (include "podsyncer.name" .)) -}}
  {{- $issued := pick (dig "metadata" "annotations" dict $found) "podsyncer.dev/inputs" "podsyncer.dev/renew-after" "podsyncer.dev/expires" -}}
  {{- $format := "2006-01-02T15:04:05Z" -}}
  {{- $isFresh := lt (dateInZone $format now "UTC") (get $issued "podsyncer.dev/renew-after") -}}
  {{- if and $isFresh (eq $inputs (get $issued "podsyncer.dev/inputs")) -}}
    {{- $_ := set . "credentials" $found.data -}}
  {{- else -}}
    {{- include "podsyncer.issue" . -}}
    {{- $issued = dict
      "podsyncer.dev/inputs" $inputs
      "podsyncer.dev/renew-after" (dateInZone $format (now | dateModify (printf "%dh" (mul $days 12))) "UTC")
      "podsyncer.dev/expires" (dateInZone $format (now | dateModify (printf "%dh" (mul $days 24))) "UTC")
    -}}
  {{- end -}}
  {{- $_ := set . "issued" $issued -}}
{{- end -}}
{{- end }}

{{/* The names and addresses on the API server's certificate, between spaces. */}}
{{- define "podsyncer.serverNames" -}}
{{- $plane := .Values.controlPlane -}}
{{- $api := include "podsyncer.address" (list . "api") -}}
{{- $names := list
  "kubernetes" "kubernetes.default" "kubernetes.default.svc"
  (printf "kubernetes.default.svc.%s" (include "podsyncer.clusterDomain" .))
  $api (trimSuffix ".svc" $api) "localhost" "127.0.0.1" "::1" (urlParse $plane.url).hostname
-}}
{{ concat $names $plane.certificates.extraNames | uniq | join " " }}
{{- end }}

{{- define "podsyncer.issue" -}}
{{- $days := int .Values.controlPlane.certificates.days -}}
{{- $ca := buildCustomCert (get .authority "ca.crt") (get .authority "ca.key") -}}
{{- $etcdCA := buildCustomCert (get .authority "etcd-ca.crt") (get .authority "etcd-ca.key") -}}
{{- $proxyCA := buildCustomCert (get .authority "front-proxy-ca.crt") (get .authority "front-proxy-ca.key") -}}
{{- $addresses := list -}}
{{- $names := list -}}
{{- range include "podsyncer.serverNames" . | splitList " " -}}
  {{- if regexMatch "^[0-9.]+$|:" . }}{{ $addresses = append $addresses . }}{{ else }}{{ $names = append $names . }}{{ end -}}
{{- end -}}

{{- $data := dict -}}
{{- range $file, $pair := dict
  "serving" (genSignedCert "kube-apiserver" $addresses $names $days $ca)
  "kubelet-client" (genSignedCert "kube-apiserver-kubelet-client" nil nil $days $ca)
  "etcd" (genSignedCert "etcd" (list "127.0.0.1") nil $days $etcdCA)
  "etcd-client" (genSignedCert "kube-apiserver-etcd-client" nil nil $days $etcdCA)
  "front-proxy-client" (genSignedCert "front-proxy-client" nil nil $days $proxyCA)
-}}
  {{- $_ := set $data (printf "%s.crt" $file) (b64enc $pair.Cert) -}}
  {{- $_ := set $data (printf "%s.key" $file) (b64enc $pair.Key) -}}
{{- end -}}

{{- $inside := printf "https://%s" (include "podsyncer.address" (list . "api")) -}}
{{- range list
  (list "admin" "admin" .Values.controlPlane.url)
  (list "syncer" "podsyncer" $inside)
  (list "controller-manager" "system:kube-controller-manager" "https://127.0.0.1:6443")
-}}
  {{- $pair := genSignedCert (index . 1) nil nil $days $ca -}}
  {{- $user := dict "client-certificate-data" (b64enc $pair.Cert) "client-key-data" (b64enc $pair.Key) -}}
  {{- $_ := set $data (printf "%s.kubeconfig" (first .)) (include "podsyncer.kubeconfig" (list $ (last .) $user) | b64enc) -}}
{{- end -}}

{{- /* A new cluster obeys only system:masters, and Helm's certificates can name no group. So the Job has a token. */ -}}
{{- $token := randAlphaNum 48 -}}
{{- $_ := set $data "tokens.csv" (printf "%s,podsyncer-setup,podsyncer-setup,system:masters\n" $token | b64enc) -}}
{{- $_ := set $data "setup.kubeconfig" (include "podsyncer.kubeconfig" (list . $inside (dict "token" $token)) | b64enc) -}}
{{- $_ := set . "credentials" $data -}}
{{- end }}

{{/* Takes the root, a server and a user. */}}
{{- define "podsyncer.kubeconfig" -}}
{{- $root := first . -}}
{{- $name := include "podsyncer.cluster" $root | quote -}}
apiVersion: v1
kind: Config
clusters:
- name: {{ $name }}
  cluster:
    server: {{ index . 1 | quote }}
    certificate-authority-data: {{ get $root.authority "ca.crt" }}
users:
- name: {{ $name }}
  user: {{- last . | toYaml | nindent 4 }}
contexts:
- name: {{ $name }}
  context: {cluster: {{ $name }}, user: {{ $name }}}
current-context: {{ $name }}
{{ end }}

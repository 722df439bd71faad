{{- /* Both pass TLS through, because users sign in with client certificates. */}}
{{- $plane := .Values.controlPlane }}
{{- if and (or ($plane.ingress).enabled ($plane.tlsRoute).enabled) (not .Values.existingCluster.secretName) }}
{{- $name := include "podsyncer.name" . }}
{{- $metadata := include "podsyncer.metadata" (list . "control-plane" "api") }}
{{- $host := (urlParse $plane.url).hostname }}
{{- if regexMatch "^localhost$|^[0-9.]+$|:" $host }}
{{- fail "controlPlane.ingress and controlPlane.tlsRoute need a DNS name in controlPlane.url" }}
{{- end }}
{{- if ($plane.ingress).enabled }}
{{- $passthrough := dict "nginx.ingress.kubernetes.io/ssl-passthrough" "true" "nginx.ingress.kubernetes.io/backend-protocol" "HTTPS" }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- $metadata | nindent 2 }}
  annotations: {{ merge (deepCopy ($plane.ingress.annotations | default dict)) $passthrough | toJson }}
spec:
  {{- with $plane.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  rules:
  - host: {{ quote $host }}
    http:
      paths:
      - path: /
        pathType: Prefix
        backend:
          service: {name: {{ $name }}-api, port: {name: https}}
{{- end }}
{{- if ($plane.tlsRoute).enabled }}
---
apiVersion: gateway.networking.k8s.io/{{ ternary "v1" "v1alpha2" (.Capabilities.APIVersions.Has "gateway.networking.k8s.io/v1/TLSRoute") }}
kind: TLSRoute
metadata: {{- $metadata | nindent 2 }}
spec:
  parentRefs: {{ $plane.tlsRoute.parentRefs | default nil | required "controlPlane.tlsRoute.parentRefs must name a Gateway" | toJson }}
  hostnames: [{{ quote $host }}]
  rules:
  - backendRefs: [{name: {{ $name }}-api, port: 443}]
{{- end }}
{{- end }}

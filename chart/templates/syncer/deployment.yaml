{{- $name := include "podsyncer.name" . }}
{{- $self := list . "syncer" }}
{{- $config := dict "podsyncer.dev/config" (include "podsyncer.config" .) }}
{{- $metadata := include "podsyncer.metadata" (append $self "syncer") | fromYaml }}
{{- range $key, $value := .Values.labels }}
{{- if or (hasKey $metadata.labels $key) (hasPrefix "podsyncer.dev/" $key) }}
{{- fail (printf "labels can't have the key %s, which is podsyncer's own" $key) }}
{{- end }}
{{- $_ := set $metadata.labels $key (ternary $value (toJson $value) (kindIs "string" $value)) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  replicas: {{ .Values.syncer.replicas }}
  # A replica that refuses a new configuration never takes a working one's place.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "podsyncer.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "podsyncer.labels" $self | nindent 8 }}
      annotations: {{- merge $config .Values.syncer.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}-syncer
      {{- include "podsyncer.podSettings" (list . .Values.syncer) | nindent 6 }}
      {{- include "podsyncer.spread" $self | nindent 6 }}
      containers:
      - name: syncer
        args: [run]
        {{- include "podsyncer.ownContainer" (list . .Values.syncer.resources) | nindent 8 }}
        env:
        # Not a flag, so that `kubectl exec … podsyncer doctor` finds the file too.
        - {name: PODSYNCER_CONFIG, value: /etc/podsyncer/config/podsyncer.yaml}
        {{- if and ((.Values.syncer.resources).limits).memory (not .Values.config.memoryLimit) }}
        - {name: PODSYNCER_MEMORY_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
        {{- end }}
        {{- if include "podsyncer.audits" . }}
        - {name: PODSYNCER_AUDIT_CLIENT_CA_FILE, value: /etc/podsyncer/audit/ca.crt}
        {{- end }}
        ports:
        - {name: kubelet, containerPort: {{ include "podsyncer.kubeletPort" . }}}
        - {name: metrics, containerPort: {{ include "podsyncer.metricsPort" . }}}
        {{- if not .Values.existingCluster.secretName }}
        - {name: wake, containerPort: 6443}
        {{- end }}
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 1
          failureThreshold: 9
          timeoutSeconds: 2
        livenessProbe: {{- include "podsyncer.liveness" (dict "path" "/healthz" "port" "metrics") | nindent 10 }}
        volumeMounts:
        - {name: config, mountPath: /etc/podsyncer/config, readOnly: true}
        - {name: virtual, mountPath: /etc/podsyncer/virtual, readOnly: true}
        {{- if include "podsyncer.audits" . }}
        - {name: podsyncer-audit, mountPath: /etc/podsyncer/audit, readOnly: true}
        {{- end }}
        {{- if include "podsyncer.verifiesSyncer" . }}
        - {name: podsyncer-serving, mountPath: /etc/podsyncer/serving, readOnly: true}
        {{- end }}
        {{- include "podsyncer.items" .Values.syncer.volumeMounts | indent 8 }}
      volumes:
      # From the pod itself, so that a running one keeps its file when an upgrade brings a bad one.
      - name: config
        downwardAPI:
          items:
          - {path: podsyncer.yaml, fieldRef: {fieldPath: "metadata.annotations['podsyncer.dev/config']"}}
      - name: virtual
        secret:
          {{- if .Values.existingCluster.secretName }}
          secretName: {{ .Values.existingCluster.secretName | quote }}
          items: [{key: {{ .Values.existingCluster.key | quote }}, path: kubeconfig}]
          {{- else }}
          secretName: {{ $name }}-credentials
          items: [{key: syncer.kubeconfig, path: kubeconfig}]
          {{- end }}
      {{- if include "podsyncer.audits" . }}
      - name: podsyncer-audit
        secret:
          secretName: {{ $name }}-authority
          items: [{key: etcd-ca.crt, path: ca.crt}]
      {{- end }}
      {{- if include "podsyncer.verifiesSyncer" . }}
      - name: podsyncer-serving
        secret:
          secretName: {{ $name }}-credentials
          items: [{key: syncer-serving.crt, path: tls.crt}, {key: syncer-serving.key, path: tls.key}]
      {{- end }}
      {{- include "podsyncer.items" .Values.syncer.volumes | indent 6 }}
{{- if gt (int .Values.syncer.replicas) 1 }}
---
{{ include "podsyncer.disruptionBudget" $self }}
{{- end }}

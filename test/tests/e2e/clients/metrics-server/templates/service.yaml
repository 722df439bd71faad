apiVersion: v1
kind: Service
metadata: {name: metrics-server}
spec:
  selector: {app: metrics-server}
  ports: [{name: https, port: {{ .Values.port | default 443 }}, targetPort: 8443}]

apiVersion: v1
kind: ConfigMap
metadata: {name: shop}
data: {index.html: {{ .Values.greeting }}}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec:
  type: {{ .Values.type }}
  selector: {app: shop}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop, greeting: {{ .Values.greeting }}}
    spec:
      containers:
      - name: app
        image: {{ .Values.image }}
        command: [sh, -c, "trap 'exit 0' TERM; httpd -f -p 8080 -h /www & wait"]
        volumeMounts: [{name: pages, mountPath: /www}]
      volumes: [{name: pages, configMap: {name: shop}}]

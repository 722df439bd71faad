apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: {helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-succeeded}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: migrate, image: {{ .Values.image | quote }}, command: ["true"]}]
---
apiVersion: v1
kind: Pod
metadata:
  name: check
  annotations: {helm.sh/hook: test}
spec:
  restartPolicy: Never
  containers:
  - name: check
    image: {{ .Values.image }}
    command:
    - sh
    - -c
    - 'until page=$(curl -sf --max-time 2 "http://${SHOP_PORT#tcp://}"); do sleep 0.2; done; echo "answer: $page"'

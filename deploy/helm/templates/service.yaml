apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "kvouch.labels" . | nindent 4 }}
spec:
  selector: {{- include "kvouch.labels" . | nindent 4 }}
  ports:
    - { name: http, port: 9380, targetPort: http }

apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "kvouch.labels" . | nindent 4 }}
data:
  kvouch.yaml: {{ toYaml .Values.config | quote }}

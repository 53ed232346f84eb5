{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name | quote }}
  labels:
    {{- include "kvouch.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  # The shipped rules expect job="kvouch".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "kvouch.labels" . | nindent 6 }}
  endpoints:
    - port: http
      scheme: {{ ternary "https" "http" (hasKey .Values.config "tls") }}
      {{- with .Values.serviceMonitor.tlsConfig }}
      tlsConfig: {{ toJson . }}
      {{- end }}
      honorLabels: true
      authorization:
        credentials: { name: {{ .Values.secret | quote }}, key: KVOUCH_READ_TOKEN }
      # Every replica tells of every alert, and the rules take those that differ only in `instance` for one.
      relabelings:
        - { action: labeldrop, regex: pod }
{{- end }}

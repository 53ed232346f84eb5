{{- define "kvouch.labels" -}}
app.kubernetes.io/name: kvouch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- if and (gt (int .Values.replicas) 1) (not .Values.config.share) }}
{{- fail "more than one replica needs config.share, and a PostgreSQL store" }}
{{- end }}
{{- if and .Values.config.share (not .Values.config.key_hash_secret) }}
{{- fail "config.share needs config.key_hash_secret, such as ${KEY_HASH_SECRET} with that variable in the secret" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "kvouch.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: {{ if .Values.config.share }}RollingUpdate{{ else }}Recreate{{ end }}
  selector:
    matchLabels: {{- include "kvouch.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "kvouch.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ toYaml .Values.config | sha256sum | quote }}
    spec:
      serviceAccountName: {{ .Values.serviceAccountName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      automountServiceAccountToken: false
      # A Service named kvouch would fill the environment with KVOUCH_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: kvouch
          image: {{ required "image must name one that you have built" .Values.image | quote }}
          args: [serve, --config, /etc/kvouch/kvouch.yaml, --listen, "0.0.0.0:9380", --log-format, json]
          envFrom:
            - secretRef: { name: {{ .Values.secret | quote }} }
          ports:
            - { name: http, containerPort: 9380 }
          {{- $scheme := ternary "HTTPS" "HTTP" (hasKey .Values.config "tls") }}
          # A store's migration comes before the first answer.
          startupProbe:
            httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http, scheme: {{ $scheme }} }
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/kvouch, readOnly: true }
            - { name: state, mountPath: /var/lib/kvouch }
            - { name: spill, mountPath: /tmp }
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap: { name: {{ .Release.Name | quote }} }
        - name: state
          {{- if .Values.config.share }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: { claimName: {{ .Release.Name | quote }} }
          {{- end }}
        - { name: spill, emptyDir: {} }
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}

# One that you have built from deploy/Dockerfile.
image: ""
imagePullSecrets: []

# For example, one with a role for MSK.
serviceAccountName: default

# More than one needs `share` and `key_hash_secret` in the config, and a PostgreSQL store.
replicas: 1

# The contents of kvouch.yaml.
config: {}

# A Secret whose keys become variables: KVOUCH_READ_TOKEN, perhaps KVOUCH_WRITE_TOKEN and KVOUCH_STORE, and those that the
# config names.
secret: kvouch

# For a SQLite store. With `share` there is no volume.
storage:
  size: 5Gi
  className: ""

serviceMonitor:
  enabled: false
  labels: {}
  # With `tls` in the config: at least the `serverName` on its certificate.
  tlsConfig: {}

resources:
  requests: { cpu: 100m, memory: 256Mi }
  limits: { memory: 1Gi }

# For example, for a client.properties and its key stores.
volumes: []
volumeMounts: []

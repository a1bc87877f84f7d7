image:
  # No image is published: build deploy/Dockerfile, and name the result here.
  # The default names one that was loaded into the nodes, and can never be pulled.
  repository: localhost/calibrant
  tag: ""  # the chart's appVersion
  digest: ""  # sha256:..., in place of the tag
  pullPolicy: IfNotPresent
  pullSecrets: []  # names of Secrets

fullnameOverride: ""

# More than one needs PostgreSQL.
replicas: 1

# The volume of the SQLite file. It outlives the release.
persistence:
  size: 20Gi
  storageClass: ""  # the cluster's default
  existingClaim: ""

# Naming hosts puts the data in an existing PostgreSQL in place of the volume.
postgresql:
  hosts: []  # HOST or HOST:PORT; the daemon uses the one that takes writes
  database: calibrant
  user: calibrant
  passwordSecret: {name: "", key: password}
  sslMode: verify-full
  caSecret: {name: "", key: ca.crt}  # without it, the image's public authorities

tokens:
  # A Secret whose key "tokens" is the daemon's token file. Without it, the chart makes the
  # tokens admin, writer, reader and metrics, once.
  existingSecret: ""

tls:
  # A Secret with tls.crt and tls.key, and ca.crt unless a public authority signed it.
  # Without it, the chart makes a certificate, once.
  existingSecret: ""
  extraNames: []  # more DNS names or IP addresses for the chart's certificate
  external: false  # a mesh encrypts all traffic, so the daemon speaks no TLS

# Options of calibrantd, without the dashes. For example, retention: 90d.
settings:
  memory-budget: 2GiB
  max-scratch: 5GiB  # leaves the rest of scratchSize to admins

resources:
  requests: {cpu: "1", memory: 1Gi}
  limits: {memory: 4Gi}

# How long a start may take. The daemon reads the whole SQLite file before it listens.
startupSeconds: 3600

# For /tmp, which holds exports and imports on their way.
scratchSize: 10Gi

service:
  type: ClusterIP
  annotations: {}
clusterDomain: cluster.local
ipv6: false  # listens on IPv6 as well as IPv4

# Each list but the last holds NetworkPolicy peers.
networkPolicy:
  enabled: true
  clients:  # may reach both ports
    - podSelector: {}
  scrapers:  # may reach the HTTP port, if metrics.serviceMonitor is on
    - namespaceSelector: {}
      podSelector:
        matchLabels: {app.kubernetes.io/name: prometheus}
  database: []  # where PostgreSQL is; if empty, any address on its ports
  extraEgress: []  # whole rules, as for a mesh's control plane

# Both kinds need the Prometheus Operator.
metrics:
  serviceMonitor: false
  rules: false
  labels: {}  # by which your Prometheus selects them
  interval: 30s
  serverName: ""  # a name in the certificate; by default the Service's, NAME.NAMESPACE.svc
  publicAuthority: false  # the Secret of tls.existingSecret has no ca.crt

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Set the three ids to null where the platform assigns them.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

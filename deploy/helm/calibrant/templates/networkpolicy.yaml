{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "calibrant.metadata" (list . (include "calibrant.name" .)) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "calibrant.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- /* A rule without peers would admit everyone, so it is left out. */}}
  ingress:
    {{- with $policy.clients }}
    - from: {{ toJson . }}
      ports: [{port: 7341}, {port: 7342}]
    {{- end }}
    {{- if and .Values.metrics.serviceMonitor $policy.scrapers }}
    - from: {{ toJson $policy.scrapers }}
      ports: [{port: 7342}]
    {{- end }}
  egress:
    {{- with .Values.postgresql.hosts }}
    {{- $ports := list }}
    {{- range . }}
    {{- $ports = append $ports (dict "port" (regexFind ":[0-9]+$" . | trimPrefix ":" | default "5432" | atoi)) }}
    {{- end }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: {{ uniq $ports | toJson }}
      {{- with $policy.database }}
      to: {{ toJson . }}
      {{- end }}
    {{- end }}
    {{- range $policy.extraEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{- $metrics := .Values.metrics }}
{{- $metadata := include "calibrant.metadata" (list . (include "calibrant.name" .)) | fromYaml }}
{{- $_ := merge $metadata.labels $metrics.labels }}
{{- if $metrics.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  # Gives job="calibrant", which the alert rules expect, under any release name.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "calibrant.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ $metrics.interval }}
      authorization:
        credentials: {name: {{ include "calibrant.tokensSecret" . | quote }}, key: metrics}
      {{- if not .Values.tls.external }}
      scheme: https
      tlsConfig:
        serverName: {{ $metrics.serverName | default (include "calibrant.host" .) | quote }}
        {{- if not $metrics.publicAuthority }}
        ca:
          secret: {name: {{ include "calibrant.tlsSecret" . | quote }}, key: ca.crt}
        {{- end }}
      {{- end }}
{{- end }}
{{- if $metrics.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}

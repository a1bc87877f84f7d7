{{- /* Values that are wrong together. The schema could refuse them too, but could not say why. */}}

{{- define "calibrant.bytes" -}}
{{- $text := toString . | replace " " "" | trimSuffix "B" }}
{{- $unit := regexFind "[kKMGT]i?$" $text }}
{{- $factors := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- mulf (trimSuffix $unit $text) (get $factors $unit) | int64 }}
{{- end }}

{{- with .Values }}
{{- if .postgresql.hosts }}
  {{- if not .postgresql.passwordSecret.name }}
    {{- fail "postgresql.hosts needs postgresql.passwordSecret.name, a Secret that holds the password" }}
  {{- end }}
  {{- if .persistence.existingClaim }}
    {{- fail "persistence.existingClaim is for SQLite; give it or postgresql.hosts, not both" }}
  {{- end }}
  {{- if and (eq .postgresql.sslMode "verify-ca") (not .postgresql.caSecret.name) }}
    {{- fail "postgresql.sslMode verify-ca needs postgresql.caSecret.name; without it, any public certificate would pass" }}
  {{- end }}
{{- else if gt (int .replicas) 1 }}
  {{- fail (printf "replicas is %d, but only one daemon can use a SQLite file; set postgresql.hosts, or replicas to 1" (int .replicas)) }}
{{- else if or .postgresql.passwordSecret.name .postgresql.caSecret.name }}
  {{- fail "postgresql has a Secret but no hosts, so the data would go to SQLite; set postgresql.hosts" }}
{{- end }}

{{- if and .tls.external .tls.existingSecret }}
  {{- fail "with tls.external the daemon speaks no TLS; give it or tls.existingSecret, not both" }}
{{- end }}
{{- if and .tls.extraNames (or .tls.external .tls.existingSecret) }}
  {{- fail "tls.extraNames is for the chart's own certificate, which tls.external and tls.existingSecret turn off" }}
{{- end }}
{{- if and .tls.external (ne .service.type "ClusterIP") }}
  {{- fail (printf "with tls.external, a %s Service would carry tokens in the clear; use ClusterIP behind the mesh's gateway" .service.type) }}
{{- end }}
{{- if and .metrics.publicAuthority (not .tls.existingSecret) }}
  {{- fail "metrics.publicAuthority needs tls.existingSecret; no public authority signs the chart's own certificate" }}
{{- end }}

{{- $budget := get .settings "memory-budget" | default "2GiB" }}
{{- with dig "limits" "memory" "" .resources }}
  {{- if lt (include "calibrant.bytes" . | int64) (include "calibrant.bytes" $budget | int64 | add 402653184) }}
    {{- fail (printf "resources.limits.memory is %v, so a busy daemon would be killed before it reached settings.memory-budget, %s; make the limit about twice the budget, and at least 384Mi above it" . $budget) }}
  {{- end }}
{{- end }}

{{- range $label, $_ := include "calibrant.labels" $ | fromYaml }}
  {{- if or (hasKey $.Values.podLabels $label) (hasKey $.Values.metrics.labels $label) }}
    {{- fail (printf "the chart sets the label %s itself; take it out of podLabels and metrics.labels" $label) }}
  {{- end }}
{{- end }}
{{- end }}

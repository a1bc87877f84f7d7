{{/* A Service's name may hold no dot, and must start with a letter. */}}
{{- define "calibrant.name" -}}
{{- $release := .Release.Name | replace "." "-" -}}
{{- $name := ternary $release (print $release "-calibrant") (contains "calibrant" $release) -}}
{{- if regexMatch "^[0-9]" $name }}{{ $name = print "calibrant-" $release }}{{ end -}}
{{- .Values.fullnameOverride | default $name -}}
{{- end }}

{{- define "calibrant.host" -}}
{{ include "calibrant.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "calibrant.tokensSecret" -}}
{{ .Values.tokens.existingSecret | default (print (include "calibrant.name" .) "-tokens") }}
{{- end }}

{{- define "calibrant.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (print (include "calibrant.name" .) "-tls") }}
{{- end }}

{{- define "calibrant.selector" -}}
app.kubernetes.io/name: calibrant
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "calibrant.labels" -}}
{{ include "calibrant.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the root and the object's name. It ends in the labels, so that more may follow. */}}
{{- define "calibrant.metadata" -}}
{{- $root := first . -}}
name: {{ last . | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "calibrant.labels" $root | nindent 2 }}
{{- end }}

{{- define "calibrant.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* libpq does not read + as a space. */}}
{{- define "calibrant.escape" }}{{ urlquery . | replace "+" "%20" }}{{ end }}

{{- define "calibrant.database" -}}
{{- with .Values.postgresql -}}
{{- if .hosts -}}
{{ printf "postgresql://%s@%s/%s?sslmode=%s&target_session_attrs=read-write"
  (include "calibrant.escape" .user) (join "," .hosts) (include "calibrant.escape" .database) .sslMode }}
{{- else -}}
/var/lib/calibrant/calibrant.db
{{- end }}
{{- end }}
{{- end }}

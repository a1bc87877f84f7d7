{{- /*
Both are immutable. Where lookup sees no cluster, as in helm template, each rendering has new
values, and the API server must refuse those rather than lock out every client.
Both are kept, or naming one as an existingSecret would make Helm delete it.
*/}}
{{- if not .Values.tokens.existingSecret }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "calibrant.metadata" (list . (include "calibrant.tokensSecret" .)) | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
immutable: true
data:
  {{- include "calibrant.tokensData" . | nindent 2 }}
{{- end }}
{{- if not (or .Values.tls.existingSecret .Values.tls.external) }}
{{- $data := include "calibrant.tlsData" . }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "calibrant.metadata" (list . (include "calibrant.tlsSecret" .)) | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
    calibrant/names: {{ .tlsNames | quote }}
type: kubernetes.io/tls
immutable: true
data:
  {{- $data | nindent 2 }}
{{- end }}

apiVersion: v1
kind: Service
metadata:
  {{- include "calibrant.metadata" (list . (include "calibrant.name" .)) | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- if .Values.ipv6 }}
  ipFamilyPolicy: PreferDualStack
  {{- end }}
  selector:
    {{- include "calibrant.selector" . | nindent 4 }}
  ports:
    - {name: rpc, port: 7341, targetPort: rpc, appProtocol: tcp}
    - {name: http, port: 7342, targetPort: http, appProtocol: {{ ternary "http" "https" .Values.tls.external }}}

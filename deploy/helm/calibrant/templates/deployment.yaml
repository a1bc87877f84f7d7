{{- $name := include "calibrant.name" . }}
{{- $postgresql := .Values.postgresql }}
{{- $tls := not .Values.tls.external }}
{{- $scheme := ternary "HTTPS" "HTTP" $tls }}
{{- $everywhere := ternary "[::]" "0.0.0.0" .Values.ipv6 }}
{{- $annotations := deepCopy .Values.podAnnotations }}
{{- if not .Values.tokens.existingSecret }}
{{- $_ := set $annotations "checksum/tokens" (include "calibrant.tokensData" . | sha256sum) }}
{{- end }}
{{- if and $tls (not .Values.tls.existingSecret) }}
{{- $_ := set $annotations "checksum/tls" (include "calibrant.tlsData" . | sha256sum) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "calibrant.metadata" (list . $name) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if $postgresql.hosts }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- else }}
    # A new daemon cannot start while the old one holds the file.
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "calibrant.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "calibrant.labels" . | fromYaml | merge (dict) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- toYaml $annotations | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # They would add variables that start with CALIBRANT_, as the daemon's settings do.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        fsGroupChangePolicy: OnRootMismatch
        {{- range $key, $value := .Values.podSecurityContext }}
        {{- if $value }}
        {{ $key }}: {{ toJson $value }}
        {{- end }}
        {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      {{- if $postgresql.hosts }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "calibrant.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: calibrantd
          image: {{ include "calibrant.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [calibrantd]
          args:
            - {{ print "--db=" (include "calibrant.database" .) | quote }}
            - "--listen={{ $everywhere }}:7341"
            - "--http={{ $everywhere }}:7342"
            - --tokens=/etc/calibrant/tokens/tokens
            - --watch-files
            {{- if $tls }}
            - --tls-cert=/etc/calibrant/tls/tls.crt
            - --tls-key=/etc/calibrant/tls/tls.key
            {{- else }}
            - --external-tls
            {{- end }}
            {{- range $flag, $value := .Values.settings }}
            {{- /* A number from a values file is a float, and a million would print as 1e+06. */}}
            - --{{ $flag }}={{ ternary $value (int64 $value) (kindIs "string" $value) }}
            {{- end }}
          {{- if $postgresql.hosts }}
          env:
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {{ toJson $postgresql.passwordSecret }}
            {{- if $postgresql.caSecret.name }}
            - {name: PGSSLROOTCERT, value: /etc/calibrant/postgresql/ca.crt}
            {{- else if eq $postgresql.sslMode "verify-full" }}
            - {name: PGSSLROOTCERT, value: /etc/ssl/certs/ca-certificates.crt}
            {{- end }}
          {{- end }}
          ports:
            - {name: rpc, containerPort: 7341}
            - {name: http, containerPort: 7342}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ div .Values.startupSeconds 2 }}
          # It leaves the database out, since a restart would not bring that back.
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          {{- if $postgresql.hosts }}
          # So that the Service has dropped this pod before its clients reconnect.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: tokens, mountPath: /etc/calibrant/tokens, readOnly: true}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/calibrant/tls, readOnly: true}
            {{- end }}
            {{- if not $postgresql.hosts }}
            - {name: data, mountPath: /var/lib/calibrant}
            {{- else if $postgresql.caSecret.name }}
            - {name: postgresql, mountPath: /etc/calibrant/postgresql, readOnly: true}
            {{- end }}
      volumes:
        - name: scratch
          emptyDir: {sizeLimit: {{ .Values.scratchSize }}}
        - name: tokens
          secret:
            secretName: {{ include "calibrant.tokensSecret" . | quote }}
            defaultMode: 288  # 0440
            items: [{key: tokens, path: tokens}]
        {{- if $tls }}
        - name: tls
          secret:
            secretName: {{ include "calibrant.tlsSecret" . | quote }}
            defaultMode: 288
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
        {{- end }}
        {{- if not $postgresql.hosts }}
        - name: data
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default $name | quote }}
        {{- else if $postgresql.caSecret.name }}
        - name: postgresql
          secret:
            secretName: {{ $postgresql.caSecret.name | quote }}
            items: [{key: {{ $postgresql.caSecret.key | quote }}, path: ca.crt}]
        {{- end }}

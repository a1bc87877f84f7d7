{{/*
Each gives a Secret's data: what the cluster has, or else new values. Those are remembered in the
root, so that the Secret and the pods' checksum of it agree.
*/}}

{{- define "calibrant.tokensData" -}}
{{- if not .tokensData }}
  {{- $data := (lookup "v1" "Secret" .Release.Namespace (include "calibrant.tokensSecret" .)).data }}
  {{- if not $data }}
    {{- $data = dict }}
    {{- $file := "" }}
    {{- range $name, $scopes := dict "admin" "admin" "writer" "read,write" "reader" "read" "metrics" "read" }}
      {{- $secret := randAlphaNum 40 }}
      {{- $_ := set $data $name (b64enc $secret) }}
      {{- $file = printf "%s%s %s %s\n" $file $name $scopes $secret }}
    {{- end }}
    {{- $_ := set $data "tokens" (b64enc $file) }}
  {{- end }}
  {{- $_ := set . "tokensData" $data }}
{{- end }}
{{- toYaml .tokensData }}
{{- end }}

{{/* Loopback is among them for kubectl port-forward. */}}
{{- define "calibrant.certificateNames" -}}
{{- $name := include "calibrant.name" . }}
{{- $host := include "calibrant.host" . }}
{{- list $name (print $name "." .Release.Namespace) $host (print $host "." .Values.clusterDomain)
  "localhost" "127.0.0.1" | concat .Values.tls.extraNames | uniq | sortAlpha | join "," }}
{{- end }}

{{/* The authority's key is thrown away, so whoever trusts ca.crt trusts this certificate alone. */}}
{{- define "calibrant.tlsData" -}}
{{- if not .tlsData }}
  {{- $secretName := include "calibrant.tlsSecret" . }}
  {{- $names := include "calibrant.certificateNames" . | splitList "," }}
  {{- $secret := lookup "v1" "Secret" .Release.Namespace $secretName }}
  {{- $data := $secret.data }}
  {{- if $data }}
    {{- $held := dig "metadata" "annotations" "calibrant/names" "" $secret | splitList "," }}
    {{- range $names }}
      {{- if not (has . $held) }}
        {{- fail (printf "the certificate in Secret %s was not made for %s; if it is yours, name it in tls.existingSecret, or else delete it, upgrade, and give clients the new ca.crt" $secretName .) }}
      {{- end }}
    {{- end }}
    {{- $names = $held }}
  {{- else }}
    {{- $addresses := list }}
    {{- $hosts := list }}
    {{- range $names }}
      {{- if regexMatch "^[0-9.]+$|:" . }}
        {{- $addresses = append $addresses . }}
      {{- else }}
        {{- $hosts = append $hosts . }}
      {{- end }}
    {{- end }}
    {{- $authority := genCAWithKey "calibrant authority" 3650 (genPrivateKey "ecdsa") }}
    {{- $own := genSignedCertWithKey "calibrant" $addresses $hosts 3650 $authority (genPrivateKey "ecdsa") }}
    {{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) }}
  {{- end }}
  {{- $_ := set . "tlsData" $data }}
  {{- $_ := set . "tlsNames" (join "," $names) }}
{{- end }}
{{- toYaml .tlsData }}
{{- end }}

{{- if not (and .Values.settings.manifest .Values.publicKeys) }}
{{- fail "set settings.manifest and publicKeys, as the values.yaml of `gpubake extension-build` does" }}
{{- end }}
{{- $keyFiles := list }}
# A Secret, since the store's address may hold a password.
apiVersion: v1
kind: Secret
metadata:
  {{- include "gpubake.metadata" . | nindent 2 }}
data:
  {{- range $index, $key := .Values.publicKeys }}
  {{- $keyFiles = append $keyFiles (printf "key-%d.pub" $index) }}
  key-{{ $index }}.pub: {{ $key | b64enc }}
  {{- end }}
  extension.yaml: {{ merge (dict "schema" 1 "public_keys" $keyFiles) .Values.settings | toJson | b64enc }}
---
apiVersion: v1
kind: Secret
metadata:
  name: gpubake-extension-environment
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpubake.labels" . | nindent 4 }}
{{- with .Values.secretEnvironment }}
data:
  {{- range $name, $value := . }}
  {{ $name | quote }}: {{ $value | toString | b64enc | quote }}
  {{- end }}
{{- end }}

{{- define "gpubake.labels" -}}
app.kubernetes.io/name: gpubake-extension
{{- end -}}

{{- define "gpubake.metadata" -}}
name: gpubake-extension
namespace: {{ .Release.Namespace }}
labels:
  {{- include "gpubake.labels" . | nindent 2 }}
{{- end -}}

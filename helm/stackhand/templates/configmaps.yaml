{{- range include "stackhand.workloads" . | fromJsonArray }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "stackhand.metadata" (list $ .name .labels) | nindent 2 }}
data:
  stackhand.yaml: | {{- include "stackhand.config" (list $ .) | nindent 4 }}
  {{- range $name, $text := .files }}
  {{ quote $name }}: {{ toJson $text }}
  {{- end }}
{{- end }}

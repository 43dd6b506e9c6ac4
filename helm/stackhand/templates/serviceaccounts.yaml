{{- range include "stackhand.workloads" . | fromJsonArray }}
{{- if not .serviceAccount.existing }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "stackhand.metadata" (list $ .name .labels) | nindent 2 }}
  {{- with .serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
{{- end }}

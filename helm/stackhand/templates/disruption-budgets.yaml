{{- if ne .Values.mode "trial" }}
{{- range include "stackhand.workloads" . | fromJsonArray }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "stackhand.metadata" (list $ .name .labels) | nindent 2 }}
spec:
  maxUnavailable: {{ .maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "stackhand.selector" (list $ .) | nindent 6 }}
{{- end }}
{{- end }}

{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $release := dict "podSelector" (dict "matchLabels" (include "stackhand.releaseLabels" $ | fromYaml)) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "stackhand.metadata" (list $ (include "stackhand.fullname" $)) | nindent 2 }}
spec:
  {{- toYaml $release | nindent 2 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: http}]
      from: {{- prepend .metricsFrom $release | toYaml | nindent 8 }}
  {{- with .egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to: {{- list $release | toYaml | nindent 8 }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- with .apiFrom }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "stackhand.metadata" (list $ (printf "%s-api" (include "stackhand.fullname" $))) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "stackhand.releaseLabels" $ | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [dispatcher, trial]}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
      from: {{- toYaml . | nindent 8 }}
{{- end }}
{{- end }}
{{- end }}

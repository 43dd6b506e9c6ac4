{{- $fullname := include "stackhand.fullname" . }}
{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor }}
{{- $metrics := dict "app.kubernetes.io/component" "metrics" }}
---
apiVersion: v1
kind: Service
metadata: {{- include "stackhand.metadata" (list . (printf "%s-metrics" $fullname) $metrics) | nindent 2 }}
spec:
  clusterIP: None
  # A pod that is not ready has the metrics that say why.
  publishNotReadyAddresses: true
  selector: {{- include "stackhand.releaseLabels" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9090, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "stackhand.metadata" (list . $fullname $monitoring.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "stackhand.selector" (list . (dict "labels" $metrics)) | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $monitoring.interval }}
      relabelings:
        - {targetLabel: job, replacement: {{ $fullname }}}
        - {targetLabel: pool, sourceLabels: [__meta_kubernetes_pod_label_stackhand_pool]}
{{- end }}
{{- if $monitoring.prometheusRule }}
{{- $rules := .Files.Get "files/alerts.yaml" | replace `job="stackhand"` (include "stackhand.series" .) }}
{{- $resting := list "scaled-to-zero" }}
{{- range include "stackhand.workloads" . | fromJsonArray }}
{{- if and (eq .autoscaling.kind "keda") (not .autoscaling.minReplicas) }}{{ $resting = append $resting .pool }}{{ end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "stackhand.metadata" (list . $fullname $monitoring.labels) | nindent 2 }}
spec: {{- replace "scaled-to-zero" (join "|" $resting) $rules | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "stackhand.metadata" (list . (printf "%s-dashboard" $fullname) (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  stackhand.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}

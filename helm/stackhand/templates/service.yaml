{{- $component := get (dict "trial" "trial" "fleet" "dispatcher" "workers" "test") .Values.mode }}
apiVersion: v1
kind: Service
metadata:
  {{- include "stackhand.metadata" (list . (include "stackhand.fullname" .)) | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "stackhand.releaseLabels" . | nindent 4 }}
    app.kubernetes.io/component: {{ $component }}
  ports:
    - {name: http, port: {{ int .Values.service.port }}, targetPort: 8080}

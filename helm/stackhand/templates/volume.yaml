{{- with .Values.trial.persistence }}
{{- if and .enabled (eq $.Values.mode "trial") }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "stackhand.metadata" (list $ (include "stackhand.fullname" $)) | nindent 2 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .size }}}
{{- end }}
{{- end }}

{{- range $service := list "rabbitmq" "redis" }}
{{- $values := get $.Values $service }}
{{- if and $values.enabled (not $values.existingSecret) }}
{{- $name := printf "%s-%s" (include "hallusweep.name" $) $service }}
{{- $password := lookup "v1" "Secret" $.Release.Namespace $name | dig "data" "password" "" | b64dec | default (randAlphaNum 32) }}
{{- /* With its namespace, since KEDA calls from another. */}}
{{- $host := printf "%s.%s.svc" $name $.Release.Namespace }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "hallusweep.metadata" (list $ $service) | nindent 2 }}
  annotations:
    # The volumes outlive the release, and RabbitMQ's holds its first password.
    helm.sh/resource-policy: keep
data:
  password: {{ b64enc $password | quote }}
  {{- if eq $service "rabbitmq" }}
  url: {{ printf "amqp://hallusweep:%s@%s:5672" $password $host | b64enc | quote }}
  management-url: {{ printf "http://hallusweep:%s@%s:15672" $password $host | b64enc | quote }}
  {{- else }}
  url: {{ printf "redis://:%s@%s:6379" $password $host | b64enc | quote }}
  {{- end }}
{{- end }}
{{- end }}

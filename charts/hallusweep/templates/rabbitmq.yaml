{{- define "hallusweep.rabbitmq.conf" -}}
# RabbitMQ would otherwise set its memory alarm by the node's memory.
total_memory_available_override_value = {{ mul .memoryMiB 1048576 }}
# The default log of 512 MB is mirrored in memory, and would raise that alarm.
raft.wal_max_size_bytes = 64000000
disk_free_limit.absolute = 500MB
distribution.listener.interface = 127.0.0.1
{{ .config }}
{{- end -}}

{{- with .Values.rabbitmq }}
{{- if .enabled }}
{{- $this := list $ "rabbitmq" }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "hallusweep.metadata" $this | nindent 2 }}
data:
  50-hallusweep.conf: |
    {{- include "hallusweep.rabbitmq.conf" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "hallusweep.metadata" $this | nindent 2 }}
spec:
  selector: {{- include "hallusweep.selector" $this | nindent 4 }}
  ports:
    - {name: amqp, port: 5672, targetPort: amqp}
    - {name: management, port: 15672, targetPort: management}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "hallusweep.metadata" $this | nindent 2 }}
spec:
  {{- include "hallusweep.stateful" $this | nindent 2 }}
  template:
    metadata:
      labels: {{- include "hallusweep.selector" $this | nindent 8 }}
      annotations: {{ merge (dict "checksum/config" (include "hallusweep.rabbitmq.conf" . | sha256sum)) .podAnnotations | toJson }}
    spec:
      {{- include "hallusweep.pod" (list $ . 999) | nindent 6 }}
      terminationGracePeriodSeconds: 60
      containers:
        - name: rabbitmq
          image: {{ quote .image }}
          {{- include "hallusweep.container" $ | nindent 10 }}
          env:
            # Keeps Erlang's cookie off the claim, where fsGroup can widen its mode until Erlang refuses it.
            - {name: HOME, value: /tmp}
            - {name: ERL_EPMD_ADDRESS, value: 127.0.0.1}
            - {name: RABBITMQ_NODENAME, value: rabbit@localhost}
            - {name: RABBITMQ_DEFAULT_USER, value: hallusweep}
            - name: RABBITMQ_DEFAULT_PASS
              valueFrom:
                secretKeyRef: {name: {{ include "hallusweep.secret" $this }}, key: password}
          ports:
            - {name: amqp, containerPort: 5672}
            - {name: management, containerPort: 15672}
          readinessProbe:
            tcpSocket: {port: amqp}
            periodSeconds: 5
          resources:
            requests: {cpu: 250m, memory: {{ int .memoryMiB }}Mi}
            limits: {memory: {{ int .memoryMiB }}Mi}
          volumeMounts:
            - {name: data, mountPath: /var/lib/rabbitmq}
            - {name: tmp, mountPath: /tmp}
            - {name: log, mountPath: /var/log/rabbitmq}
            - {name: config, mountPath: /etc/rabbitmq/conf.d/50-hallusweep.conf, subPath: 50-hallusweep.conf}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: log, emptyDir: {}}
        - name: config
          configMap: {name: {{ include "hallusweep.name" $ }}-rabbitmq}
{{- end }}
{{- end }}

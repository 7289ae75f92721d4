# The image holds evalpipe, and in /evals the pipeline and its files. The Secret holds the model's
# key, MLFLOW_TRACKING_URI and EVALPIPE_WEBHOOK. The baseline comes from the tracking server.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: evalpipe-nightly
spec:
  schedule: "17 3 * * *"
  timeZone: Europe/Berlin
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 21600
  jobTemplate:
    spec:
      # evalpipe confirms a failure by itself. Retrying until a run passes would hide regressions.
      backoffLimit: 0
      activeDeadlineSeconds: 7200
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            fsGroup: 10001
          containers:
            - name: evalpipe
              image: registry.example.com/evals:1.0
              workingDir: /evals
              command: [evalpipe, run, pipeline.toml, --scheduled]
              env:
                - name: EVALPIPE_STORE
                  value: /store
              envFrom:
                - secretRef:
                    name: evalpipe
              resources:
                requests: { cpu: 500m, memory: 256Mi }
                limits: { memory: 1Gi }
              securityContext:
                allowPrivilegeEscalation: false
              volumeMounts:
                - name: store
                  mountPath: /store
          volumes:
            # A PersistentVolumeClaim would also keep judges' replies, and runs that the server missed.
            - name: store
              emptyDir: {}

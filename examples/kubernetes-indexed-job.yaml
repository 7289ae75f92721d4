# Eight shards of one pipeline, and a job that merges them. docs/scaling.md explains the steps.
#
#   kubectl create configmap evalpipe-project --from-file=project/
#   kubectl create secret generic evalpipe-keys --from-env-file=.env
#   kubectl apply -f kubernetes-indexed-job.yaml
#   kubectl wait --for=condition=complete --timeout=12h job/evalpipe-shards
#   kubectl patch job evalpipe-merge -p '{"spec": {"suspend": false}}'
#
# The pipeline's data is a URL. Use your own image, and a new RESULTS for each run.
apiVersion: v1
kind: ConfigMap
metadata:
  name: evalpipe-run
data:
  RESULTS: s3://my-bucket/evals/run-1
  EVALPIPE_STORE: /store
---
apiVersion: batch/v1
kind: Job
metadata:
  name: evalpipe-shards
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  backoffLimit: 16
  template:
    spec:
      # A restarted container keeps the pod's store, so --resume pays for nothing twice.
      restartPolicy: OnFailure
      containers:
        - name: shard
          image: evalpipe:0.1.0
          workingDir: /project
          command: [bash, -c]
          # 3 means failed rows or a spent budget, and `merge` decides whether that matters.
          # The 8 is `completions`.
          args:
            - |
              shard=$((JOB_COMPLETION_INDEX + 1))
              evalpipe run pipeline.toml --shard "$shard/8" --resume --out "$RESULTS/shards/$shard" || [ $? = 3 ]
          envFrom: [{ configMapRef: { name: evalpipe-run } }, { secretRef: { name: evalpipe-keys } }]
          resources:
            requests: { cpu: "2", memory: 2Gi }
          volumeMounts: [{ name: project, mountPath: /project }, { name: store, mountPath: /store }]
      volumes: [{ name: project, configMap: { name: evalpipe-project } }, { name: store, emptyDir: {} }]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: evalpipe-merge
spec:
  suspend: true
  # A failed gate is a result, which a second try would only repeat.
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: merge
          image: evalpipe:0.1.0
          workingDir: /project
          args: [merge, $(RESULTS)/shards, --out, $(RESULTS)/merged]
          envFrom: [{ configMapRef: { name: evalpipe-run } }, { secretRef: { name: evalpipe-keys } }]
          resources:
            requests: { cpu: "2", memory: 4Gi }
          volumeMounts: [{ name: project, mountPath: /project }, { name: store, mountPath: /store }]
      volumes: [{ name: project, configMap: { name: evalpipe-project } }, { name: store, emptyDir: {} }]

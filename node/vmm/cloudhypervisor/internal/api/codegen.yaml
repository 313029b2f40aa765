package: api
output: api.gen.go
generate:
  client: true
  models: true
output-options:
  include-operation-ids: [createVM, bootVM, pauseVM, resumeVM, infoVM, snapshotVM, restoreVM, addDisk, addPmem]
  overlay:
    path: overlay.yaml

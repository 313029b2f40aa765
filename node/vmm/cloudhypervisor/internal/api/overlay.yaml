overlay: 1.0.0
info:
  title: Leave out the prose, and name the operations that have no name
  version: "1"
actions:
  - target: $..description
    remove: true
  - target: $..summary
    remove: true
  - target: $.paths['/vm.info'].get
    update: {operationId: infoVM}
  - target: $.paths['/vm.snapshot'].put
    update: {operationId: snapshotVM}
  - target: $.paths['/vm.restore'].put
    update: {operationId: restoreVM}
  - target: $.paths['/vm.add-disk'].put
    update: {operationId: addDisk}
  - target: $.paths['/vm.add-pmem'].put
    update: {operationId: addPmem}

version: "2"

linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nolintlint, revive, unconvert]
  exclusions:
    generated: lax
    presets: [std-error-handling, common-false-positives]
    rules:
      # One function there closes every response.
      - path: node/vmm/cloudhypervisor/
        linters: [bodyclose]

formatters:
  enable: [gofmt, goimports]

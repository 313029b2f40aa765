version: "2"

linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nolintlint, revive, unconvert]
  exclusions:
    generated: lax
    presets: [std-error-handling, common-false-positives]

formatters:
  enable: [gofmt, goimports]

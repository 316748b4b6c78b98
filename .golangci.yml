version: "2"
run:
  timeout: 15m
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, ginkgolinter, gocritic, misspell, nilerr, nolintlint, unconvert, unparam, usestdlibvars]
  settings:
    staticcheck:
      dot-import-whitelist: [github.com/onsi/ginkgo/v2, github.com/onsi/gomega, github.com/onsi/gomega/gstruct]
    gocritic:
      disabled-checks: [appendAssign]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]

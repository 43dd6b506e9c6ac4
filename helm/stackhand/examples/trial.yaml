# One pod that needs no other service, with a handler written in place.
mode: trial

pools:
  default:
    handlers:
      - {type: Custom::Greeting, kind: exec, code: ., command: [sh, greeting.sh], timeout: 10s}
    files:
      greeting.sh: |
        cat >/dev/null
        echo '{"Data": {"Text": "Hello"}}'

# A Python process with pandas already imported, which runs the code that it is sent.
#
#   warren blueprint apply
#   warren run --snapshot pandas -- analyze 'print(sales.groupby("region").units.sum())'
name: pandas
description: Python with pandas loaded. Send it code with `analyze CODE`.
resources:
  memory: 1GiB
  disk: 4GiB
work_dir: /srv
setup:
  - pip install --no-compile --no-cache-dir pandas
  # These come after the slow step, so a change to them doesn't repeat it.
  - path: /srv/
    source: server.py
  - path: /srv/sales.csv
    content: |
      region,units
      north,12
      south,7
      north,30
  - path: /usr/local/bin/analyze
    mode: 755
    content: |
      #!/bin/sh
      printf %s "$1" | curl -sS --fail-with-body --data-binary @- 127.0.0.1:8000
start: python3 server.py
ready: analyze 'sales.groupby("region").units.sum()'
pool: 2

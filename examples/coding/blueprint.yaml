# A workspace with Node, a C compiler and git, and a server that is already running.
#
#   warren blueprint apply
#   warren run --snapshot coding -- curl -s 127.0.0.1:3000/100
name: coding
description: Node, gcc, make and git, with a project in /workspace.
image: node:22-bookworm
resources:
  memory: 2GiB
  disk: 8GiB
user: node
work_dir: /workspace
files:
  - path: /workspace
    source: project
setup:
  - make primes
  - |
    git init --quiet --initial-branch main
    echo primes >.gitignore
    chown -R node: .
start: node server.mjs
ready: curl -fsS 127.0.0.1:3000/10
pool: 2

openapi: 3.0.3
info:
  title: Warren
  version: '1'
  description: The LangSmith Sandboxes protocol, and Warren's additions. Every path under /api/v2/sandboxes is also served under /v2/sandboxes.
    Each reply has an X-Request-Id, which is the request's own if that is up to 128 letters, digits, dots, colons, hyphens and underscores.
  license: {name: Apache-2.0}
security:
- key: []
- bearer: []
paths:
  /api/v2/sandboxes/boxes:
    post:
      operationId: createSandbox
      summary: Create a sandbox
      description: A create that waits, with no Idempotency-Key, returns a ready sandbox or leaves nothing. It is 408 if the timeout passes, 422 for a bad field or a failed boot,
        429 over a quota, and 503 if the node is full.
      parameters:
      - name: Idempotency-Key
        in: header
        schema: {type: string, maxLength: 255}
        description: While the sandbox exists, a create with the same key and settings returns it.
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/NewSandbox'}
      responses:
        '201':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Sandbox'}
        default: {$ref: '#/components/responses/Error'}
    get:
      operationId: listSandboxes
      summary: List sandboxes
      description: With no page size it returns all of them.
      parameters:
      - {$ref: '#/components/parameters/name_contains'}
      - {$ref: '#/components/parameters/sort_by'}
      - {$ref: '#/components/parameters/sort_order'}
      - {$ref: '#/components/parameters/sort_direction'}
      - {$ref: '#/components/parameters/page_size'}
      - {$ref: '#/components/parameters/cursor'}
      - {$ref: '#/components/parameters/limit'}
      - {$ref: '#/components/parameters/offset'}
      - {$ref: '#/components/parameters/status'}
      - {$ref: '#/components/parameters/label'}
      - {$ref: '#/components/parameters/created_by'}
      - {$ref: '#/components/parameters/all'}
      - name: shared
        in: query
        schema: {type: boolean}
        description: List those that others have shared with you, in place of your own.
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  items:
                    type: array
                    items: {$ref: '#/components/schemas/Sandbox'}
                  sandboxes:
                    type: array
                    items: {$ref: '#/components/schemas/Sandbox'}
                  next_cursor: {type: string, nullable: true, description: Null on the last page.}
                  offset: {type: integer, description: 'The next offset, or 0 on the last page.'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/boxes/batch-delete:
    post:
      operationId: deleteSandboxes
      summary: Delete several sandboxes
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                names:
                  type: array
                  items: {type: string}
                  maxItems: 1000
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  deleted:
                    type: array
                    items: {type: string}
                  skipped:
                    type: array
                    items:
                      type: object
                      properties:
                        name: {type: string}
                        reason: {type: string}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/boxes/{box}:
    parameters:
    - {$ref: '#/components/parameters/box'}
    get:
      operationId: getSandbox
      summary: Get a sandbox
      parameters:
      - {$ref: '#/components/parameters/wait_replicated'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Sandbox'}
        default: {$ref: '#/components/responses/Error'}
    patch:
      operationId: updateSandbox
      summary: Change a sandbox
      description: A new name reaches the guest at its next start, and a new size at its next boot. A name that is taken is 409. An admin
        may send, for any sandbox, a proxy_config with only a deny_list of "*", which keeps its rules.
      requestBody:
        content:
          application/json:
            schema:
              allOf:
              - {$ref: '#/components/schemas/Settings'}
              - type: object
                properties:
                  start: {type: boolean, description: Also start it.}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Sandbox'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: deleteSandbox
      summary: Delete a sandbox and its disk
      description: It is 409 if that would lose what the sandbox has written to a volume or a bucket.
      parameters:
      - name: force
        in: query
        schema: {type: boolean}
        description: Delete it even so.
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/boxes/{box}/status:
    parameters:
    - {$ref: '#/components/parameters/box'}
    get:
      operationId: getSandboxStatus
      summary: Get a sandbox's status
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  status: {$ref: '#/components/schemas/SandboxStatus'}
                  status_message: {type: string}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/boxes/{box}/start:
    parameters:
    - {$ref: '#/components/parameters/box'}
    post:
      operationId: startSandbox
      summary: Resume or boot a sandbox, unless it is running
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                restore_memory: {type: boolean, description: 'False drops a paused sandbox''s memory, and boots from its disk.'}
      responses:
        '202':
          description: It is ready or provisioning.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Sandbox'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/boxes/{box}/stop:
    parameters:
    - {$ref: '#/components/parameters/box'}
    post:
      operationId: stopSandbox
      summary: Shut a sandbox down, or pause it if it has preserve_memory_on_stop
      description: An admin may, for any sandbox. Its own node does this without a quorum too.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                preserve_memory: {type: boolean, description: Overrides preserve_memory_on_stop for this stop.}
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/boxes/{box}/pause:
    parameters:
    - {$ref: '#/components/parameters/box'}
    post:
      operationId: pauseSandbox
      summary: Save a sandbox to disk, and end its machine
      description: It answers once the memory and disk are safe. After an error the sandbox keeps running. An admin may, for any sandbox.
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/boxes/{box}/fork:
    parameters:
    - {$ref: '#/components/parameters/box'}
    post:
      operationId: forkSandbox
      summary: Clone a running or paused sandbox
      description: It returns ready sandboxes, or leaves none.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                count: {type: integer, minimum: 1, maximum: 256, default: 1}
      responses:
        '201':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  items:
                    type: array
                    items: {$ref: '#/components/schemas/Sandbox'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/boxes/{box}/move:
    parameters:
    - {$ref: '#/components/parameters/box'}
    post:
      operationId: moveSandbox
      summary: Hand a sandbox to another node
      description: One that runs keeps its processes and URLs, and loses its open connections. If the move fails, it runs on where it was.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                node: {type: string, description: 'By default, the one with most room.'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Sandbox'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/boxes/{box}/restore:
    parameters:
    - {$ref: '#/components/parameters/box'}
    post:
      operationId: restoreSandbox
      summary: Roll a sandbox back to a snapshot
      description: It keeps its id, name and URLs, and loses all that it held. It is returned ready. After an error it is as it was.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [snapshot]
              properties:
                snapshot: {type: string, description: 'An id, or name[:tag].'}
                restore_memory: {$ref: '#/components/schemas/RestoreMemory'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Sandbox'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/boxes/{box}/snapshot:
    parameters:
    - {$ref: '#/components/parameters/box'}
    post:
      operationId: captureSnapshot
      summary: Make a snapshot of a sandbox
      description: The snapshot is ready, or else building if that takes over 7 seconds.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties:
                name: {type: string}
                tag: {type: string, default: latest}
                include_memory: {type: boolean, description: 'Take the running processes too. The sandbox must be running or paused.'}
                include:
                  type: array
                  description: The sandbox's settings that become the snapshot's defaults.
                  items:
                    type: string
                    enum: [all, env_vars, resources, lifecycle, labels, mounts, proxy_config]
                confirm_allow_snapshot_secret_values: {type: boolean, description: 'Needed to include env_vars, or opaque values.'}
                fs_capacity_bytes: {type: integer, format: int64, description: A larger disk for its sandboxes. Not with include_memory.}
                description: {type: string}
                shared: {type: boolean}
                throwaway: {type: boolean, description: Copy it only to the nodes that use it.}
                labels:
                  type: object
                  additionalProperties: {type: string}
                run_config: {$ref: '#/components/schemas/RunConfig'}
                startup_command:
                  allOf: [{$ref: '#/components/schemas/StartupCommand'}]
                  description: By default it is the sandbox's, or with docker_image none.
                docker_image: {type: string, description: 'An image that Docker has in the sandbox, to take in place of its disk. The snapshot is then building.'}
                image_config:
                  type: object
                  description: Each list that is given replaces the image's.
                  properties:
                    entrypoint:
                      type: array
                      items: {type: string}
                    cmd:
                      type: array
                      items: {type: string}
                    exposed_ports:
                      type: array
                      items: {type: integer}
      responses:
        '201':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Snapshot'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/boxes/{box}/service-url:
    parameters:
    - {$ref: '#/components/parameters/box'}
    post:
      operationId: createServiceURL
      summary: Make a URL and a token for one port
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [port]
              properties:
                port: {type: integer, minimum: 1, maximum: 65535}
                expires_in_seconds: {type: integer, minimum: 1, maximum: 86400, default: 600}
                preserve_host: {type: boolean, description: 'Show the server each request''s own Host, in place of localhost.'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ServiceURL'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/boxes/{box}/service-urls:
    parameters:
    - {$ref: '#/components/parameters/box'}
    get:
      operationId: listServices
      summary: List the ports whose tokens are still good
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  items:
                    type: array
                    items: {$ref: '#/components/schemas/Service'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: revokeURLs
      summary: Revoke a port's tokens, or with no port all of the sandbox's, download links too
      description: An admin may, for any sandbox. A user that it is shared with revokes only their own.
      parameters:
      - name: port
        in: query
        schema: {type: integer}
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/boxes/{box}/download-url:
    parameters:
    - {$ref: '#/components/parameters/box'}
    post:
      operationId: createDownloadURL
      summary: Make a link to one file
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [path]
              properties:
                path: {type: string, description: An absolute path.}
                expires_in_seconds: {type: integer, minimum: 1, description: 'Left out, it lasts until it is revoked.'}
                content_type: {type: string, default: application/octet-stream}
                content_disposition:
                  type: string
                  enum: [attachment, inline]
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/DownloadURL'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/boxes/{box}/users/{user}:
    parameters:
    - {$ref: '#/components/parameters/box'}
    - name: user
      in: path
      schema: {type: string}
      required: true
    put:
      operationId: shareSandbox
      summary: Let another user inside a sandbox
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: unshareSandbox
      summary: Take that back, with the user's connections and URLs
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/boxes/{box}/console:
    parameters:
    - {$ref: '#/components/parameters/box'}
    get:
      operationId: getConsole
      summary: Read the last mebibyte of a sandbox's console
      parameters:
      - name: offset
        in: query
        schema: {type: integer, format: int64}
      responses:
        '200':
          description: The bytes from the offset on.
          headers:
            X-Warren-Next-Offset:
              schema: {type: integer, format: int64}
          content:
            application/octet-stream:
              schema: {type: string, format: binary}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/{id}/execute:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: execute
      summary: Run a command to its end
      requestBody:
        content:
          application/json:
            schema:
              allOf:
              - {$ref: '#/components/schemas/Program'}
              - type: object
                properties:
                  timeout: {type: number, default: 60, description: 'Seconds, or 0 for none.'}
      responses:
        '200':
          description: It ended, with any exit code.
          content:
            application/json:
              schema:
                type: object
                properties:
                  stdout: {type: string}
                  stderr: {type: string}
                  exit_code: {type: integer}
                  cause:
                    type: string
                    enum: [out_of_memory, timeout, disconnected, killed, stopped]
                    description: What ended the command, if it didn't end by itself. The last line of stderr says the same.
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/{id}/execute/ws:
    parameters:
    - {$ref: '#/components/parameters/id'}
    get:
      operationId: executeSocket
      summary: Run or follow a command over a WebSocket
      description: A browser, which can't set a header, offers the subprotocols warren and warren.key.KEY.
      responses:
        '101': {description: docs/api.md lists the messages.}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/{id}/execute/stream/start:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: startStream
      summary: Run a command, with its output as server-sent events
      requestBody:
        content:
          application/json:
            schema:
              allOf:
              - {$ref: '#/components/schemas/Program'}
              - {$ref: '#/components/schemas/Lifetime'}
              - type: object
                properties:
                  stdin_open: {type: boolean, description: Keep stdin open for the stdin route.}
      responses:
        '200':
          description: 'Events: started, stdout, stderr, stream_end, exit and error. Output is base64.'
          content:
            text/event-stream:
              schema: {type: string}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/{id}/execute/stream/resume:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: resumeStream
      summary: Follow a command from given offsets
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [command_id]
              properties:
                command_id: {type: string}
                stdout_offset: {type: integer, format: int64}
                stderr_offset: {type: integer, format: int64}
      responses:
        '200':
          description: 'Events: started, stdout, stderr, stream_end, exit and error. Output is base64.'
          content:
            text/event-stream:
              schema: {type: string}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/{id}/execute/stream/stdin:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: writeStdin
      summary: Write to a command's stdin
      parameters:
      - name: command_id
        in: query
        schema: {type: string}
        required: true
      - name: close
        in: query
        schema: {type: boolean}
        description: Close stdin afterwards.
      requestBody:
        content:
          application/octet-stream:
            schema: {type: string, format: binary}
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/{id}/execute/stream/kill:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: killCommand
      summary: Kill a command
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [command_id]
              properties:
                command_id: {type: string}
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/{id}/tunnel:
    parameters:
    - {$ref: '#/components/parameters/id'}
    get:
      operationId: tunnel
      summary: Carry TCP connections to the sandbox's ports over a WebSocket
      responses:
        '101': {description: docs/services.md has the protocol.}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/{id}/upload:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: upload
      summary: Write a file, and make its parents
      parameters:
      - name: path
        in: query
        schema: {type: string}
        required: true
        description: Absolute, or under the working directory.
      - name: mode
        in: query
        schema: {type: string}
        description: Octal permissions. By default those of the old file, or 0644.
      requestBody:
        content:
          multipart/form-data:
            schema:
              type: object
              required: [file]
              properties:
                file: {type: string, format: binary}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  path: {type: string}
                  size_bytes: {type: integer, format: int64}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/{id}/download:
    parameters:
    - {$ref: '#/components/parameters/id'}
    - name: path
      in: query
      schema: {type: string}
      required: true
      description: Absolute, or under the working directory.
    get:
      operationId: download
      summary: Read a file
      parameters:
      - name: Range
        in: header
        schema: {type: string}
      - name: If-Range
        in: header
        schema: {type: string}
      - name: If-None-Match
        in: header
        schema: {type: string}
      responses:
        '200':
          description: The file, with a strong ETag, and its permissions in octal in X-Warren-Mode.
          content:
            application/octet-stream:
              schema: {type: string, format: binary}
        '206': {description: The range.}
        '304': {description: It has not changed.}
        '416': {description: The range is outside the file.}
        default: {$ref: '#/components/responses/Error'}
    head:
      operationId: stat
      summary: Describe a file
      responses:
        '200': {description: 'Content-Length, ETag and Last-Modified.'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/{id}/glob:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: glob
      summary: Find files by name
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [pattern]
              properties:
                pattern: {type: string, description: 'Relative to path, with **, *, ?, [a-z] and {a,b}.'}
                path: {type: string}
                limit: {type: integer, default: 1000}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  matches:
                    type: array
                    items:
                      type: object
                      properties:
                        path: {type: string}
                        is_dir: {type: boolean}
                        size_bytes: {type: integer, format: int64}
                        modified_at: {type: string, format: date-time}
                  truncated: {type: boolean}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/{id}/grep:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: grep
      summary: Find lines that hold a literal text
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [pattern]
              properties:
                pattern: {type: string}
                path: {type: string}
                glob: {type: string, description: 'Tests base names, or relative paths if it has / or **.'}
                limit: {type: integer, default: 1000}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  matches:
                    type: array
                    items:
                      type: object
                      properties:
                        path: {type: string}
                        line: {type: integer}
                        text: {type: string}
                  truncated: {type: boolean}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/{id}/code:
    parameters:
    - {$ref: '#/components/parameters/id'}
    post:
      operationId: runCode
      summary: Run code in a Jupyter kernel of a sandbox that was created from system/jupyter
      description: The kernel keeps its variables between requests. Closing the request interrupts the code.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [code]
              properties:
                code: {type: string}
                language: {type: string, default: python, description: 'Or bash, javascript, typescript, or that of an installed kernel.'}
                context_id: {type: string, description: "A kernel that was made through E2B's protocol, in place of language."}
                env_vars: {type: object, additionalProperties: {type: string}, description: They last for this execution.}
                timeout_seconds: {type: integer, minimum: 0, description: When to interrupt the code. Zero is never.}
      responses:
        '200':
          description: One event on each line. The last is end_of_execution. Skip a type that you don't know.
          content:
            application/x-ndjson:
              schema:
                type: object
                properties:
                  type: {type: string, description: 'stdout, stderr, result, error or end_of_execution.'}
                  text: {type: string, description: 'Output, or a result as plain text.'}
                  is_main_result: {type: boolean, description: The result is the value of the last line.}
                  html: {type: string}
                  markdown: {type: string}
                  svg: {type: string}
                  png: {type: string, format: byte}
                  jpeg: {type: string, format: byte}
                  data: {type: object, description: "A table's columns, by their names."}
                  name: {type: string, description: An error's class.}
                  value: {type: string, description: An error's message.}
                  traceback: {type: string}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/snapshots:
    post:
      operationId: createSnapshot
      summary: Make a snapshot from an image
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/NewSnapshot'}
      responses:
        '201':
          description: It is building.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Snapshot'}
        default: {$ref: '#/components/responses/Error'}
    get:
      operationId: listSnapshots
      summary: List your snapshots and the shared ones
      parameters:
      - {$ref: '#/components/parameters/name_contains'}
      - {$ref: '#/components/parameters/sort_by'}
      - {$ref: '#/components/parameters/sort_order'}
      - {$ref: '#/components/parameters/sort_direction'}
      - {$ref: '#/components/parameters/page_size'}
      - {$ref: '#/components/parameters/cursor'}
      - {$ref: '#/components/parameters/limit'}
      - {$ref: '#/components/parameters/offset'}
      - {$ref: '#/components/parameters/status'}
      - {$ref: '#/components/parameters/label'}
      - {$ref: '#/components/parameters/created_by'}
      - {$ref: '#/components/parameters/all'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  items:
                    type: array
                    items: {$ref: '#/components/schemas/Snapshot'}
                  snapshots:
                    type: array
                    items: {$ref: '#/components/schemas/Snapshot'}
                  next_cursor: {type: string, nullable: true, description: Null on the last page.}
                  offset: {type: integer, description: 'The next offset, or 0 on the last page.'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/snapshots/import:
    post:
      operationId: importSnapshot
      summary: Make a snapshot from an OCI or `docker save` archive
      parameters:
      - name: name
        in: query
        schema: {type: string}
        required: true
      - name: tag
        in: query
        schema: {type: string}
      - name: fs_capacity_bytes
        in: query
        schema: {type: integer, format: int64}
      - name: throwaway
        in: query
        schema: {type: boolean}
      - name: shared
        in: query
        schema: {type: boolean}
      requestBody:
        content:
          application/x-tar:
            schema: {type: string, format: binary}
      responses:
        '201':
          description: It is building.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Snapshot'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/snapshots/{ref}:
    parameters:
    - name: ref
      in: path
      schema: {type: string}
      required: true
      description: An id, or name[:tag].
    get:
      operationId: getSnapshot
      summary: Get a snapshot
      parameters:
      - {$ref: '#/components/parameters/wait_replicated'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Snapshot'}
        default: {$ref: '#/components/responses/Error'}
    patch:
      operationId: updateSnapshot
      summary: Change who may use a snapshot, or whether its image may be evicted
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                shared: {type: boolean}
                evictable: {type: boolean}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Snapshot'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: deleteSnapshot
      summary: Delete a snapshot; 409 while a sandbox uses it
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/snapshots-by-name/{name}:
    parameters:
    - {$ref: '#/components/parameters/name'}
    get:
      operationId: listSnapshotTags
      summary: List a name's tags
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  name: {type: string}
                  tags:
                    type: array
                    items:
                      type: object
                      properties:
                        tag: {type: string}
                        snapshot_id: {type: string, format: uuid}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/volumes:
    post:
      operationId: createVolume
      summary: Create an empty volume
      requestBody:
        content:
          application/json:
            schema:
              allOf:
              - {$ref: '#/components/schemas/VolumeSettings'}
              - type: object
                required: [name, size_bytes]
                properties:
                  name: {type: string}
                  size_bytes: {type: integer, format: int64, minimum: 1, description: Rounded up to a whole GiB.}
      responses:
        '201':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Volume'}
        default: {$ref: '#/components/responses/Error'}
    get:
      operationId: listVolumes
      summary: List your volumes
      parameters:
      - {$ref: '#/components/parameters/name_contains'}
      - {$ref: '#/components/parameters/sort_by'}
      - {$ref: '#/components/parameters/sort_order'}
      - {$ref: '#/components/parameters/sort_direction'}
      - {$ref: '#/components/parameters/page_size'}
      - {$ref: '#/components/parameters/cursor'}
      - {$ref: '#/components/parameters/limit'}
      - {$ref: '#/components/parameters/offset'}
      - {$ref: '#/components/parameters/status'}
      - {$ref: '#/components/parameters/label'}
      - {$ref: '#/components/parameters/created_by'}
      - {$ref: '#/components/parameters/all'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  items:
                    type: array
                    items: {$ref: '#/components/schemas/Volume'}
                  volumes:
                    type: array
                    items: {$ref: '#/components/schemas/Volume'}
                  next_cursor: {type: string, nullable: true, description: Null on the last page.}
                  offset: {type: integer, description: 'The next offset, or 0 on the last page.'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/volumes/{volume}:
    parameters:
    - {$ref: '#/components/parameters/volume'}
    get:
      operationId: getVolume
      summary: Get a volume
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Volume'}
        default: {$ref: '#/components/responses/Error'}
    patch:
      operationId: updateVolume
      summary: Change a volume's description, or replace its labels
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/VolumeSettings'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Volume'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: deleteVolume
      summary: Delete a volume and its files
      description: It is 409 while a sandbox has it.
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/volumes/{volume}/clone:
    parameters:
    - {$ref: '#/components/parameters/volume'}
    post:
      operationId: cloneVolume
      summary: Make a volume that has all that this has now
      requestBody:
        content:
          application/json:
            schema:
              allOf:
              - {$ref: '#/components/schemas/VolumeSettings'}
              - type: object
                required: [name]
                properties:
                  name: {type: string}
      responses:
        '201':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Volume'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/volumes/{volume}/content:
    parameters:
    - {$ref: '#/components/parameters/volume'}
    - {$ref: '#/components/parameters/volume_path'}
    get:
      operationId: downloadFromVolume
      summary: Read a file
      description: It takes Range and the conditional headers.
      responses:
        '200':
          description: Done.
          content:
            application/octet-stream:
              schema: {type: string, format: binary}
        default: {$ref: '#/components/responses/Error'}
    put:
      operationId: uploadToVolume
      summary: Write a file, and make its parents
      description: It returns once the file is on disk. If it fails, a file that was there is unchanged.
      parameters:
      - {$ref: '#/components/parameters/uid'}
      - {$ref: '#/components/parameters/gid'}
      - {$ref: '#/components/parameters/mode'}
      - {$ref: '#/components/parameters/exclusive'}
      requestBody:
        content:
          application/octet-stream:
            schema: {type: string, format: binary}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/VolumeFile'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/volumes/{volume}/files:
    parameters:
    - {$ref: '#/components/parameters/volume'}
    - {$ref: '#/components/parameters/volume_path'}
    get:
      operationId: listVolumeFiles
      summary: List a directory
      parameters:
      - name: depth
        in: query
        schema: {type: integer, minimum: 1, maximum: 1000, default: 1}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  files:
                    type: array
                    items: {$ref: '#/components/schemas/VolumeFile'}
                  truncated: {type: boolean}
        default: {$ref: '#/components/responses/Error'}
    patch:
      operationId: changeVolumeFile
      summary: Change a file's owner or mode
      parameters:
      - {$ref: '#/components/parameters/uid'}
      - {$ref: '#/components/parameters/gid'}
      - {$ref: '#/components/parameters/mode'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/VolumeFile'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: removeFromVolume
      summary: Remove a file, or a directory with all that is in it
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/VolumeFile'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/volumes/{volume}/stat:
    parameters:
    - {$ref: '#/components/parameters/volume'}
    - {$ref: '#/components/parameters/volume_path'}
    get:
      operationId: getVolumeFile
      summary: Describe a file, or a link itself
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/VolumeFile'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/volumes/{volume}/dirs:
    parameters:
    - {$ref: '#/components/parameters/volume'}
    - {$ref: '#/components/parameters/volume_path'}
    post:
      operationId: makeVolumeDir
      summary: Make a directory and its parents
      parameters:
      - {$ref: '#/components/parameters/uid'}
      - {$ref: '#/components/parameters/gid'}
      - {$ref: '#/components/parameters/mode'}
      - {$ref: '#/components/parameters/exclusive'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/VolumeFile'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/volumes/{volume}/links:
    parameters:
    - {$ref: '#/components/parameters/volume'}
    - {$ref: '#/components/parameters/volume_path'}
    post:
      operationId: makeVolumeLink
      summary: Make a symbolic link
      parameters:
      - {$ref: '#/components/parameters/uid'}
      - {$ref: '#/components/parameters/gid'}
      - {$ref: '#/components/parameters/exclusive'}
      - name: target
        in: query
        schema: {type: string}
        required: true
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/VolumeFile'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/registries:
    post:
      operationId: createRegistry
      summary: Store a registry login
      requestBody:
        content:
          application/json:
            schema:
              allOf:
              - {$ref: '#/components/schemas/RegistrySettings'}
              - required: [name, url, username, password]
      responses:
        '201':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Registry'}
        default: {$ref: '#/components/responses/Error'}
    get:
      operationId: listRegistries
      summary: List your logins
      parameters:
      - {$ref: '#/components/parameters/name_contains'}
      - {$ref: '#/components/parameters/sort_by'}
      - {$ref: '#/components/parameters/sort_order'}
      - {$ref: '#/components/parameters/sort_direction'}
      - {$ref: '#/components/parameters/page_size'}
      - {$ref: '#/components/parameters/cursor'}
      - {$ref: '#/components/parameters/limit'}
      - {$ref: '#/components/parameters/offset'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  items:
                    type: array
                    items: {$ref: '#/components/schemas/Registry'}
                  registries:
                    type: array
                    items: {$ref: '#/components/schemas/Registry'}
                  next_cursor: {type: string, nullable: true, description: Null on the last page.}
                  offset: {type: integer, description: 'The next offset, or 0 on the last page.'}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/registries/{name}:
    parameters:
    - {$ref: '#/components/parameters/name'}
    get:
      operationId: getRegistry
      summary: Get a login, without its credentials
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Registry'}
        default: {$ref: '#/components/responses/Error'}
    patch:
      operationId: updateRegistry
      summary: Change a login; a new host needs the password again
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/RegistrySettings'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Registry'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: deleteRegistry
      summary: Delete a login
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
  /v1/keys:
    post:
      operationId: createKey
      summary: Make a key (admins only)
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [user]
              properties:
                user: {type: string}
                role: {$ref: '#/components/schemas/Role'}
                no_approve: {type: boolean, description: 'The key can''t decide approvals, or change the proxy_config of a sandbox that uses them.'}
      responses:
        '201':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Key'}
        default: {$ref: '#/components/responses/Error'}
    get:
      operationId: listKeys
      summary: List your keys, or for an admin everyone's
      parameters:
      - {$ref: '#/components/parameters/name_contains'}
      - {$ref: '#/components/parameters/sort_by'}
      - {$ref: '#/components/parameters/sort_order'}
      - {$ref: '#/components/parameters/sort_direction'}
      - {$ref: '#/components/parameters/page_size'}
      - {$ref: '#/components/parameters/cursor'}
      - {$ref: '#/components/parameters/limit'}
      - {$ref: '#/components/parameters/offset'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  items:
                    type: array
                    items: {$ref: '#/components/schemas/Key'}
                  next_cursor: {type: string, nullable: true, description: Null on the last page.}
                  offset: {type: integer, description: 'The next offset, or 0 on the last page.'}
        default: {$ref: '#/components/responses/Error'}
  /v1/keys/{id}:
    parameters:
    - name: id
      in: path
      schema: {type: string, format: uuid}
      required: true
    delete:
      operationId: revokeKey
      summary: Revoke a key; 409 for the last admin key
      description: Its open requests, service tokens and download links end with it. On a node without a quorum the reply is 503, and the key is shut out
        on that node alone until the node can commit that.
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
  /v1/builds:
    post:
      operationId: buildDockerfile
      summary: Build a Dockerfile, and make a snapshot of its image
      description: The build ends if the caller hangs up.
      parameters:
      - name: fresh
        in: query
        schema: {type: boolean}
        description: Run every step again.
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/BuildSpec'}
          multipart/form-data:
            schema:
              type: object
              description: The parts come in this order.
              properties:
                build: {$ref: '#/components/schemas/BuildSpec'}
                context: {type: string, format: binary, description: A tar of the files that the Dockerfile can copy.}
      responses:
        '200':
          description: The build has begun. Each line is an event, and the last has snapshot or error. An empty one keeps the connection open.
          content:
            application/x-ndjson:
              schema:
                type: object
                properties:
                  log: {type: string}
                  snapshot: {$ref: '#/components/schemas/Snapshot'}
                  error:
                    type: object
                    properties:
                      status: {type: integer}
                      error: {type: string}
                      message: {type: string}
        default: {$ref: '#/components/responses/Error'}
  /v1/blueprints:
    post:
      operationId: applyBlueprint
      summary: Build a blueprint, and publish its snapshot
      description: The build ends if the caller hangs up.
      parameters:
      - name: fresh
        in: query
        schema: {type: boolean}
        description: Run every step again.
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/BlueprintSpec'}
          multipart/form-data:
            schema:
              type: object
              description: The parts come in this order.
              properties:
                blueprint: {$ref: '#/components/schemas/BlueprintSpec'}
                files: {type: string, format: binary, description: A tar of the regular files that its sources name.}
                context: {type: string, format: binary, description: A tar of its Dockerfile's context.}
      responses:
        '200':
          description: The build has begun. Each line is an event, and the last has blueprint or error. An empty one keeps the connection open.
          content:
            application/x-ndjson:
              schema:
                type: object
                properties:
                  log: {type: string}
                  blueprint: {$ref: '#/components/schemas/Blueprint'}
                  error:
                    type: object
                    properties:
                      status: {type: integer}
                      error: {type: string}
                      message: {type: string}
        default: {$ref: '#/components/responses/Error'}
    get:
      operationId: listBlueprints
      summary: List your blueprints
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  items:
                    type: array
                    items: {$ref: '#/components/schemas/Blueprint'}
        default: {$ref: '#/components/responses/Error'}
  /v1/blueprints/{name}:
    parameters:
    - name: name
      in: path
      schema: {type: string}
      required: true
    get:
      operationId: getBlueprint
      summary: Get a blueprint
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Blueprint'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: deleteBlueprint
      summary: End a blueprint's pool, and free its name
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
  /v1/secrets:
    get:
      operationId: listSecrets
      summary: List your secrets, without their values
      parameters:
      - {$ref: '#/components/parameters/name_contains'}
      - {$ref: '#/components/parameters/sort_by'}
      - {$ref: '#/components/parameters/sort_order'}
      - {$ref: '#/components/parameters/sort_direction'}
      - {$ref: '#/components/parameters/page_size'}
      - {$ref: '#/components/parameters/cursor'}
      - {$ref: '#/components/parameters/limit'}
      - {$ref: '#/components/parameters/offset'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  items:
                    type: array
                    items: {$ref: '#/components/schemas/Secret'}
                  next_cursor: {type: string, nullable: true, description: Null on the last page.}
                  offset: {type: integer, description: 'The next offset, or 0 on the last page.'}
        default: {$ref: '#/components/responses/Error'}
  /v1/secrets/{name}:
    parameters:
    - {$ref: '#/components/parameters/name'}
    put:
      operationId: putSecret
      summary: Store or rotate a secret
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [value, hosts]
              properties:
                value: {type: string, description: Never returned.}
                hosts:
                  type: array
                  items: {type: string}
                  description: The hosts and *.domains that it may be sent to.
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Secret'}
        default: {$ref: '#/components/responses/Error'}
    get:
      operationId: getSecret
      summary: Describe a secret
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Secret'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: deleteSecret
      summary: Delete a secret
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
  /v1/approvals:
    get:
      operationId: listApprovals
      summary: List what your sandboxes and interpreters have asked for
      parameters:
      - name: interpreter
        in: query
        schema: {type: string}
        description: Its name or id.
      - name: sandbox
        in: query
        schema: {type: string}
        description: Its name or id.
      - {$ref: '#/components/parameters/status'}
      - {$ref: '#/components/parameters/all'}
      - {$ref: '#/components/parameters/name_contains'}
      - {$ref: '#/components/parameters/sort_by'}
      - {$ref: '#/components/parameters/sort_order'}
      - {$ref: '#/components/parameters/sort_direction'}
      - {$ref: '#/components/parameters/page_size'}
      - {$ref: '#/components/parameters/cursor'}
      - {$ref: '#/components/parameters/limit'}
      - {$ref: '#/components/parameters/offset'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  items:
                    type: array
                    items: {$ref: '#/components/schemas/Approval'}
                  next_cursor: {type: string, nullable: true, description: Null on the last page.}
                  offset: {type: integer, description: 'The next offset, or 0 on the last page.'}
        default: {$ref: '#/components/responses/Error'}
  /v1/approvals/{id}:
    parameters:
    - name: id
      in: path
      schema: {type: string, format: uuid}
      required: true
    get:
      operationId: getApproval
      summary: Show an approval
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Approval'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: deleteApproval
      summary: Take back a decision, so that the sandbox asks again
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
  /v1/approvals/{id}/approve:
    parameters:
    - name: id
      in: path
      schema: {type: string, format: uuid}
      required: true
    post:
      operationId: approve
      summary: Let a request through, by default once
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                scope: {$ref: '#/components/schemas/ApprovalScope'}
                if_pending: {type: boolean, description: Return one that has been decided as it is.}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Approval'}
        default: {$ref: '#/components/responses/Error'}
  /v1/approvals/{id}/deny:
    parameters:
    - name: id
      in: path
      schema: {type: string, format: uuid}
      required: true
    post:
      operationId: deny
      summary: Refuse a request, by default once
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                scope: {$ref: '#/components/schemas/ApprovalScope'}
                if_pending: {type: boolean, description: Return one that has been decided as it is.}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Approval'}
        default: {$ref: '#/components/responses/Error'}
  /v1/interpreters:
    post:
      operationId: createInterpreter
      summary: Make an interpreter
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/InterpreterSpec'}
      responses:
        '201':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Interpreter'}
        default: {$ref: '#/components/responses/Error'}
    get:
      operationId: listInterpreters
      summary: List your interpreters
      parameters:
      - {$ref: '#/components/parameters/status'}
      - {$ref: '#/components/parameters/all'}
      - {$ref: '#/components/parameters/name_contains'}
      - {$ref: '#/components/parameters/sort_by'}
      - {$ref: '#/components/parameters/sort_order'}
      - {$ref: '#/components/parameters/sort_direction'}
      - {$ref: '#/components/parameters/page_size'}
      - {$ref: '#/components/parameters/cursor'}
      - {$ref: '#/components/parameters/limit'}
      - {$ref: '#/components/parameters/offset'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  items:
                    type: array
                    items: {$ref: '#/components/schemas/Interpreter'}
                  next_cursor: {type: string, nullable: true, description: Null on the last page.}
                  offset: {type: integer, description: 'The next offset, or 0 on the last page.'}
        default: {$ref: '#/components/responses/Error'}
  /v1/interpreters/{id}:
    parameters:
    - {$ref: '#/components/parameters/interpreter'}
    get:
      operationId: getInterpreter
      summary: Describe an interpreter
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Interpreter'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: deleteInterpreter
      summary: Delete an interpreter, and not the sandboxes that it made
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
  /v1/interpreters/{id}/eval:
    parameters:
    - {$ref: '#/components/parameters/interpreter'}
    post:
      operationId: evaluate
      summary: Run code
      description: It returns when the code has ended, has a pending call, or waits only for approvals. It is a 409 while the last evaluation waits.
      parameters:
      - {$ref: '#/components/parameters/evaluation_wait'}
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [code]
              properties:
                code: {type: string}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Evaluation'}
        default: {$ref: '#/components/responses/Error'}
  /v1/interpreters/{id}/resume:
    parameters:
    - {$ref: '#/components/parameters/interpreter'}
    post:
      operationId: resumeEvaluation
      summary: Answer pending calls
      description: It returns as eval does. A call that has been answered ignores a second answer. The body may take 16 MiB.
      parameters:
      - {$ref: '#/components/parameters/evaluation_wait'}
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                results:
                  type: array
                  items: {$ref: '#/components/schemas/ToolResult'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Evaluation'}
        default: {$ref: '#/components/responses/Error'}
  /v1/interpreters/{id}/cancel:
    parameters:
    - {$ref: '#/components/parameters/interpreter'}
    post:
      operationId: cancelEvaluation
      summary: End an evaluation that is waiting
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Evaluation'}
        default: {$ref: '#/components/responses/Error'}
  /v1/interpreters/{id}/evaluation:
    parameters:
    - {$ref: '#/components/parameters/interpreter'}
    get:
      operationId: getEvaluation
      summary: Get the latest evaluation
      parameters:
      - name: wait_seconds
        in: query
        schema: {type: integer, minimum: 0, maximum: 600, default: 0}
        description: How long to wait for it to end or have a pending call.
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Evaluation'}
        default: {$ref: '#/components/responses/Error'}
  /v1/interpreters/{id}/fork:
    parameters:
    - {$ref: '#/components/parameters/interpreter'}
    post:
      operationId: forkInterpreter
      summary: Copy an interpreter as it is now
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                name: {type: string}
      responses:
        '201':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Interpreter'}
        default: {$ref: '#/components/responses/Error'}
  /v1/interpreters/{id}/declarations:
    parameters:
    - {$ref: '#/components/parameters/interpreter'}
    get:
      operationId: getDeclarations
      summary: Get TypeScript for all that its scripts can call
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  typescript: {type: string}
        default: {$ref: '#/components/responses/Error'}
  /v1/quotas:
    get:
      operationId: listQuotas
      summary: List your quota, or for an admin everyone's
      parameters:
      - {$ref: '#/components/parameters/name_contains'}
      - {$ref: '#/components/parameters/sort_by'}
      - {$ref: '#/components/parameters/sort_order'}
      - {$ref: '#/components/parameters/sort_direction'}
      - {$ref: '#/components/parameters/page_size'}
      - {$ref: '#/components/parameters/cursor'}
      - {$ref: '#/components/parameters/limit'}
      - {$ref: '#/components/parameters/offset'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  items:
                    type: array
                    items: {$ref: '#/components/schemas/Quota'}
                  next_cursor: {type: string, nullable: true, description: Null on the last page.}
                  offset: {type: integer, description: 'The next offset, or 0 on the last page.'}
        default: {$ref: '#/components/responses/Error'}
  /v1/quotas/{user}:
    parameters:
    - name: user
      in: path
      schema: {type: string}
      required: true
      description: A user, or * for all who have no limits of their own.
    get:
      operationId: getQuota
      summary: Show a quota, and what is used of it
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Quota'}
        default: {$ref: '#/components/responses/Error'}
    put:
      operationId: setQuota
      summary: Replace a user's limits (admins only)
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/QuotaLimits'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Quota'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: deleteQuota
      summary: Remove a user's own limits (admins only)
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
  /v1/events:
    get:
      operationId: listEvents
      summary: Read the audit log, the oldest first
      parameters:
      - name: interpreter
        in: query
        schema: {type: string}
        description: Its name or id.
      - name: sandbox
        in: query
        schema: {type: string}
        description: Its id, or the name that it had.
      - name: type
        in: query
        schema: {type: string}
        description: A type like connection.refused, or its subject.
      - name: cursor
        in: query
        schema: {type: string}
        description: An earlier next_cursor, or "oldest". Without one, the newest events come.
      - name: page_size
        in: query
        schema: {type: integer, minimum: 1, maximum: 1000, default: 100}
        description: The most to return.
      - name: wait_seconds
        in: query
        schema: {type: integer, minimum: 0, maximum: 60}
        description: How long to wait if there are none.
      - {$ref: '#/components/parameters/all'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  items:
                    type: array
                    items: {$ref: '#/components/schemas/Event'}
                  next_cursor: {type: string, description: 'Always set, since more events can come.'}
        default: {$ref: '#/components/responses/Error'}
  /.well-known/jwks.json:
    get:
      operationId: publicKeys
      summary: The public keys that check the signatures of callbacks and webhooks
      security: []
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {type: object, description: A JSON Web Key Set.}
        default: {$ref: '#/components/responses/Error'}
  /api/v2/sandboxes/jwks.json:
    get:
      operationId: callbackKeys
      summary: The public keys that check the signatures of callbacks and webhooks
      security: []
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {type: object, description: A JSON Web Key Set.}
        default: {$ref: '#/components/responses/Error'}
  /v1/prefetch:
    post:
      operationId: prefetch
      summary: Wait until the node has all that a snapshot's sandboxes start from
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                snapshot: {type: string, description: 'An id, or name[:tag].'}
                node: {type: string, description: 'By default, the one that answers.'}
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
  /v1/storage:
    get:
      operationId: getStorage
      summary: Measure a node's disk; admins only
      parameters:
      - name: node
        in: query
        schema: {type: string}
        description: By default, the one that answers.
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Storage'}
        default: {$ref: '#/components/responses/Error'}
  /v1/usage:
    get:
      operationId: getUsage
      summary: Measure running sandboxes, on every node
      description: Those that are the caller's, or shared with the caller. It wakes none, and keeps none awake.
      parameters:
      - {$ref: '#/components/parameters/all'}
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/UsageReport'}
        default: {$ref: '#/components/responses/Error'}
  /v1/download:
    get:
      operationId: followDownloadURL
      summary: Read the file that a link leads to, or one range of it
      security: []
      parameters:
      - name: token
        in: query
        schema: {type: string}
        required: true
      responses:
        '200': {description: The file.}
        default: {$ref: '#/components/responses/Error'}
  /v1/nodes:
    get:
      operationId: listNodes
      summary: List the nodes
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  items:
                    type: array
                    items: {$ref: '#/components/schemas/Node'}
        default: {$ref: '#/components/responses/Error'}
  /v1/nodes/{name}:
    parameters:
    - {$ref: '#/components/parameters/node'}
    get:
      operationId: getNode
      summary: Get a node
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Node'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      operationId: removeNode
      summary: Lock a node out of the cluster for good, and revoke every join token; admins only
      parameters:
      - name: force
        in: query
        schema: {type: boolean}
        description: Without it, a node that has sandboxes or needed copies is 409.
      responses:
        '204': {description: Done.}
        default: {$ref: '#/components/responses/Error'}
  /v1/nodes/{name}/cordon:
    parameters:
    - {$ref: '#/components/parameters/node'}
    post:
      operationId: cordonNode
      summary: Have a node take no new sandboxes, and end any drain; admins only
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Node'}
        default: {$ref: '#/components/responses/Error'}
  /v1/nodes/{name}/uncordon:
    parameters:
    - {$ref: '#/components/parameters/node'}
    post:
      operationId: uncordonNode
      summary: End a cordon or a drain; admins only
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Node'}
        default: {$ref: '#/components/responses/Error'}
  /v1/nodes/{name}/drain:
    parameters:
    - {$ref: '#/components/parameters/node'}
    post:
      operationId: drainNode
      summary: Cordon a node and begin to move all that it has, until its status is drained; admins only
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Node'}
        default: {$ref: '#/components/responses/Error'}
  /v1/cluster/tokens:
    post:
      operationId: createJoinToken
      summary: Make a token with which nodes can join; admins only
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                expires_in_seconds: {type: integer, default: 3600, maximum: 604800}
      responses:
        '201':
          description: Done.
          content:
            application/json:
              schema: {$ref: '#/components/schemas/JoinToken'}
        default: {$ref: '#/components/responses/Error'}
  /v1/cluster/backup:
    post:
      operationId: backUpCatalog
      summary: Get the catalog, sealed under the nodes' seal.key; admins only
      responses:
        '200': {description: The backup.}
        default: {$ref: '#/components/responses/Error'}
  /v1/whoami:
    get:
      operationId: getCaller
      summary: Say whose key this is, and what it may do
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  user: {type: string}
                  role:
                    type: string
                    enum: [admin, member]
                  no_approve: {type: boolean}
        default: {$ref: '#/components/responses/Error'}
  /v1/version:
    get:
      operationId: getVersion
      summary: Get the node's version
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  version: {type: string}
        default: {$ref: '#/components/responses/Error'}
  /mcp:
    post:
      operationId: mcp
      summary: Send a message of the Model Context Protocol
      description: Streamable HTTP with no sessions. The body is one JSON-RPC message of up to 4 MiB, and Accept must have both application/json and text/event-stream.
      parameters:
      - name: snapshot
        in: query
        schema: {type: array, items: {type: string}}
        description: The only snapshots that the tools may create sandboxes from, the first by default.
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object}
      responses:
        '200':
          description: Any notifications of progress, and then the response.
          content:
            text/event-stream:
              schema: {type: string}
        '202': {description: A notification was taken.}
        default: {$ref: '#/components/responses/Error'}
  /healthz:
    get:
      operationId: health
      summary: Check that the node answers
      security: []
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  status: {type: string}
        default: {$ref: '#/components/responses/Error'}
  /readyz:
    get:
      operationId: readiness
      summary: Check that the default template is built; 503 says why not
      security: []
      responses:
        '200':
          description: Done.
          content:
            application/json:
              schema:
                type: object
                properties:
                  status: {type: string}
        default: {$ref: '#/components/responses/Error'}
  /metrics:
    get:
      operationId: metrics
      summary: Read Prometheus metrics
      security: []
      responses:
        '200': {description: The text format.}
        default: {$ref: '#/components/responses/Error'}
  /console/{file}:
    get:
      operationId: webConsole
      summary: Read the web console, which begins at /console/
      description: The names of its files may change with any release.
      security: []
      parameters:
      - name: file
        in: path
        schema: {type: string}
        required: true
      responses:
        '200': {description: The file.}
        default: {$ref: '#/components/responses/Error'}
  /openapi.yaml:
    get:
      operationId: description
      summary: Read this file
      security: []
      responses:
        '200': {description: YAML.}
        default: {$ref: '#/components/responses/Error'}
components:
  securitySchemes:
    key: {type: apiKey, in: header, name: X-Api-Key}
    bearer: {type: http, scheme: bearer}
  parameters:
    interpreter:
      name: id
      in: path
      schema: {type: string}
      required: true
      description: Its id or name.
    evaluation_wait:
      name: wait_seconds
      in: query
      schema: {type: integer, minimum: 0, maximum: 600, default: 600}
      description: How long to wait for the calls that the node makes.
    box:
      name: box
      in: path
      schema: {type: string}
      required: true
      description: The name or the id.
    id:
      name: id
      in: path
      schema: {type: string, format: uuid}
      required: true
      description: The sandbox's id. A request wakes it if it is stopped.
    name:
      name: name
      in: path
      schema: {type: string}
      required: true
    volume:
      name: volume
      in: path
      schema: {type: string}
      required: true
      description: The name or the id.
    volume_path:
      name: path
      in: query
      schema: {type: string, maxLength: 4096}
      required: true
      description: From the top of the volume. It can't have "..", or pass through a link that is absolute or leads out.
    uid:
      name: uid
      in: query
      schema: {type: integer, minimum: 0}
      description: By default that of the file that is there, or else of its directory.
    gid:
      name: gid
      in: query
      schema: {type: integer, minimum: 0}
    mode:
      name: mode
      in: query
      schema: {type: string, example: '0644'}
      description: In octal.
    exclusive:
      name: exclusive
      in: query
      schema: {type: boolean}
      description: Answer 409 if something has the name.
    name_contains:
      name: name_contains
      in: query
      schema: {type: string}
      description: Ignores case.
    sort_by:
      name: sort_by
      in: query
      schema: {type: string, default: created_at}
      description: name, status or created_at; for sandboxes also stopped_at or either TTL.
    sort_order:
      name: sort_order
      in: query
      schema:
        type: string
        enum: [asc, desc]
        default: desc
    sort_direction:
      name: sort_direction
      in: query
      schema:
        type: string
        enum: [asc, desc]
        default: desc
      description: The older name of sort_order.
    page_size:
      name: page_size
      in: query
      schema: {type: integer, minimum: 1, maximum: 500}
      description: 50 for snapshots, volumes and registries, and otherwise no limit.
    node:
      name: name
      in: path
      schema: {type: string}
      required: true
    wait_replicated:
      name: wait_replicated
      in: query
      schema: {type: integer, minimum: 0, maximum: 60}
      description: The seconds to wait for replicated to be true. It is then returned either way.
    cursor:
      name: cursor
      in: query
      schema: {type: string}
    limit:
      name: limit
      in: query
      schema: {type: integer, minimum: 1, maximum: 500}
      description: The older name of page_size.
    offset:
      name: offset
      in: query
      schema: {type: integer, minimum: 0}
    status:
      name: status
      in: query
      schema: {type: string}
    label:
      name: label
      in: query
      schema:
        type: array
        items: {type: string}
      description: key or key=value. All must hold.
    created_by:
      name: created_by
      in: query
      schema:
        type: string
        enum: [me]
    all:
      name: all
      in: query
      schema: {type: boolean}
      description: Every user's. Admins only.
  responses:
    Error:
      description: The cause. A bad field is a 422 with a list. A 429 of the type RateLimited has a Retry-After, and is safe to repeat.
      content:
        application/json:
          schema: {$ref: '#/components/schemas/Error'}
  schemas:
    RunConfig:
      type: object
      description: Layers, lowest first, are the image's, the snapshot's, the sandbox's and the command's. Variables merge, and the rest replace.
      properties:
        user: {type: string, description: 'A name or uid, with an optional :group.'}
        work_dir: {type: string, description: An absolute path.}
        env_vars:
          type: object
          additionalProperties: {type: string}
    StartupCommand:
      description: A command that is kept running in the background. A string is run by the shell, and an array with none. An empty one is no command.
      oneOf:
      - {type: string}
      - type: array
        items: {type: string}
    Settings:
      type: object
      properties:
        name: {type: string, pattern: '^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$', description: 'Unique among the user''s sandboxes, and not a UUID.'}
        vcpus: {type: integer, minimum: 1}
        cpu_millicores: {type: integer, minimum: 100, description: 'Caps CPU time, and sets vcpus to the next whole number.'}
        mem_bytes: {type: integer, format: int64, minimum: 134217728, description: Rounded up to 2 MiB.}
        fs_capacity_bytes: {type: integer, format: int64, minimum: 67108864, description: 'The writable disk, rounded up to 2 MiB. It only grows.'}
        idle_ttl_seconds:
          type: integer
          minimum: 0
          description: Pause after this long with no request, no running command and no work; 0 is never. The default is the node's, 600 unless it is set.
        delete_after_stop_seconds:
          type: integer
          minimum: 0
          description: Delete this long after a stop or a pause; 0 is never. The default is the node's, never unless it is set.
        preserve_memory_on_stop: {type: boolean, description: Make every stop a pause. It needs a persistent sandbox.}
        throwaway: {type: boolean, description: Keep no copy on other nodes.}
        failover_checkpoint_seconds: {type: integer, description: 'Save it this often, and restart it from that if its node is lost. At least 5, or 0 for no failover.'}
        node_labels: {$ref: '#/components/schemas/NodeLabels'}
        run_config: {$ref: '#/components/schemas/RunConfig'}
        startup_command: {$ref: '#/components/schemas/StartupCommand'}
        proxy_config: {$ref: '#/components/schemas/ProxyConfig'}
    NewSandbox:
      description: A field that Warren lacks is refused by name. docs/api.md lists them.
      allOf:
      - {$ref: '#/components/schemas/Settings'}
      - type: object
        properties:
          snapshot_id: {type: string, format: uuid}
          volumes:
            type: array
            maxItems: 4
            items: {$ref: '#/components/schemas/VolumeMount'}
          mount_config: {$ref: '#/components/schemas/MountConfig'}
          snapshot_name: {type: string, description: 'name[:tag]. With no snapshot, it is system/default.'}
          snapshot: {type: string, description: 'An id, or name[:tag].'}
          architecture:
            type: string
            enum: [amd64]
          env_vars:
            type: object
            additionalProperties: {type: string}
            description: Laid under run_config.env_vars.
          labels:
            type: object
            additionalProperties: {type: string}
            description: Laid over the snapshot's.
          persistent: {type: boolean, default: true, description: False drops all writes at each stop.}
          restore_memory: {$ref: '#/components/schemas/RestoreMemory'}
          run_entrypoint: {type: boolean, description: Make the image's ENTRYPOINT and CMD the startup_command.}
          node: {type: string, description: The node to start on. It may move later.}
          wait_for_ready: {type: boolean, default: true}
          timeout: {type: number, default: 300, description: Seconds to wait.}
    RestoreMemory:
      type: boolean
      description: Left out, a snapshot's memory is resumed if it has any. True insists on that. False boots a kernel, in place of any memory or template.
    SandboxStatus:
      type: string
      enum: [provisioning, ready, stopped, failed, deleting, unreachable]
      description: Unreachable means that its node doesn't answer, its machine is held for lack of disk space, or its hypervisor is frozen. status_message says which.
    Sandbox:
      type: object
      properties:
        id: {type: string, format: uuid}
        name: {type: string}
        status: {$ref: '#/components/schemas/SandboxStatus'}
        status_message: {type: string, description: 'Why it failed, or stopped unasked.'}
        dataplane_url: {type: string, description: The base of the command and file routes. It outlasts a stop or a rename.}
        snapshot_id: {type: string, format: uuid}
        shared_with:
          type: array
          items: {type: string}
        forked_from: {type: string, format: uuid}
        interpreter_id: {type: string, format: uuid, description: The interpreter whose script made it.}
        timeout:
          type: object
          description: The deadline that it was given through E2B's protocol. It holds however busy the sandbox is.
          properties:
            action: {type: string, enum: [delete, pause, stop]}
            at: {type: string, format: date-time, description: Absent while no time is being counted.}
            seconds: {type: integer, description: The time that it gets when it is next ready and has no deadline.}
            auto_resume: {type: boolean, description: Traffic to its E2B address wakes it from a pause.}
        public_ports: {type: boolean, description: Whoever knows its E2B address can reach its ports with no token.}
        node: {type: string}
        replicas: {type: integer, description: Copies of its disk that are now safe.}
        replicated: {type: boolean, description: 'It is stopped or paused, and has all the copies that it should.'}
        throwaway: {type: boolean}
        node_labels: {$ref: '#/components/schemas/NodeLabels'}
        failover_checkpoint_seconds: {type: integer}
        checkpoint_at: {type: string, format: date-time, description: The moment that a failover would now go back to.}
        last_failover: {$ref: '#/components/schemas/Failover'}
        architecture: {type: string}
        vcpus: {type: integer}
        cpu_millicores: {type: integer}
        mem_bytes: {type: integer, format: int64}
        fs_capacity_bytes: {type: integer, format: int64}
        idle_ttl_seconds: {type: integer}
        delete_after_stop_seconds: {type: integer}
        persistent: {type: boolean}
        preserve_memory_on_stop: {type: boolean}
        paused: {type: boolean, description: 'Its memory is safe on disk, and its next start resumes it.'}
        labels:
          type: object
          additionalProperties: {type: string}
        run_config: {$ref: '#/components/schemas/RunConfig'}
        startup_command: {$ref: '#/components/schemas/StartupCommand'}
        volumes:
          type: array
          items: {$ref: '#/components/schemas/SandboxVolume'}
        mount_config: {$ref: '#/components/schemas/MountConfig'}
        stopped_at: {type: string, format: date-time, nullable: true}
        created_at: {type: string, format: date-time}
        updated_at: {type: string, format: date-time}
        created_by: {type: string}
        updated_by: {type: string}
        proxy_config: {$ref: '#/components/schemas/ProxyConfig'}
        rule_of_two: {$ref: '#/components/schemas/RuleOfTwo'}
    Program:
      type: object
      description: run_config can't be combined with env or cwd.
      properties:
        command: {type: string, description: A line for the shell.}
        argv:
          type: array
          items: {type: string}
          description: A program and its arguments, in place of command.
        shell: {type: string, default: /bin/bash}
        env:
          type: object
          additionalProperties: {type: string}
        cwd: {type: string}
        run_config: {$ref: '#/components/schemas/RunConfig'}
    Lifetime:
      type: object
      properties:
        command_id: {type: string, description: 'A known id follows that command, and never runs it again.'}
        timeout_seconds: {type: number, default: 60, description: 0 is none.}
        idle_timeout_seconds: {type: number, default: 300, description: Kill after this long with no client; -1 is never.}
        ttl_seconds: {type: number, default: 600, description: How long it can be replayed after its end; -1 is no limit.}
        kill_on_disconnect: {type: boolean, default: false}
    NewSnapshot:
      type: object
      required: [name, docker_image]
      properties:
        name: {type: string, maxLength: 255, description: 'Lowercase, and may hold slashes.'}
        tag: {type: string, default: latest, description: Moves to this snapshot once it is ready.}
        docker_image: {type: string}
        registry_id: {type: string, description: The login to pull with.}
        evictable: {type: boolean, default: false, description: 'True lets a full cache drop the image while nothing uses it, and pull it again.'}
        throwaway: {type: boolean, description: Copy it only to the nodes that use it.}
        fs_capacity_bytes: {type: integer, format: int64, description: 'The default, and least, writable disk of its sandboxes.'}
        architecture:
          type: string
          enum: [amd64]
        description: {type: string}
        shared: {type: boolean}
        labels:
          type: object
          additionalProperties: {type: string}
        run_config: {$ref: '#/components/schemas/RunConfig'}
        startup_command: {$ref: '#/components/schemas/StartupCommand'}
    Snapshot:
      type: object
      properties:
        id: {type: string, format: uuid}
        name: {type: string}
        tags:
          type: array
          items: {type: string}
        status:
          type: string
          enum: [building, ready, failed]
        status_message: {type: string, description: 'Progress, or why it failed.'}
        description: {type: string}
        shared: {type: boolean}
        replicas: {type: integer}
        architecture: {type: string}
        docker_image: {type: string}
        image_digest: {type: string}
        registry_id: {type: string}
        image_config:
          type: object
          description: A create with run_entrypoint runs it.
          properties:
            entrypoint:
              type: array
              items: {type: string}
            cmd:
              type: array
              items: {type: string}
            exposed_ports:
              type: array
              items: {type: string}
        fs_capacity_bytes: {type: integer, format: int64}
        fs_used_bytes: {type: integer, format: int64, description: 'The size of the image as if it shared nothing, and of what a captured disk holds.'}
        replicated: {type: boolean, description: It has all the copies that it should.}
        throwaway: {type: boolean}
        evictable: {type: boolean, description: 'The node may drop the image while nothing uses it, and pull it again by its digest.'}
        source_sandbox_id: {type: string, format: uuid}
        memory_snapshot_size_bytes: {type: integer, format: int64, description: Only if it holds memory.}
        vcpus: {type: integer, description: 'With cpu_millicores and mem_bytes, the default of its sandboxes, if it has one.'}
        cpu_millicores: {type: integer}
        mem_bytes: {type: integer, format: int64}
        labels:
          type: object
          additionalProperties: {type: string}
        run_config: {$ref: '#/components/schemas/RunConfig'}
        startup_command: {$ref: '#/components/schemas/StartupCommand'}
        created_at: {type: string, format: date-time}
        updated_at: {type: string, format: date-time}
        created_by: {type: string}
        proxy_config: {$ref: '#/components/schemas/ProxyConfig'}
        sensitive: {type: boolean, description: It comes from a sandbox that was marked so. Its sandboxes count as marked.}
    ServiceURL:
      type: object
      properties:
        service_url: {type: string, description: 'For programs, which send the token in X-Langsmith-Sandbox-Service-Token.'}
        token: {type: string}
        browser_url: {type: string, description: It lets in whoever opens it.}
        expires_at: {type: string, format: date-time}
    Service:
      type: object
      properties:
        port: {type: integer}
        access:
          type: string
          enum: [token]
        created_at: {type: string, format: date-time}
        created_by: {type: string}
        expires_at: {type: string, format: date-time}
    DownloadURL:
      type: object
      properties:
        download_url: {type: string}
        token: {type: string}
        expires_at: {type: string, format: date-time, nullable: true}
    Dockerfile:
      type: object
      properties:
        content: {type: string, description: Its text. The default is the file named Dockerfile in the context.}
        ignore: {type: string, description: The text of a .dockerignore that applies in place of the context's.}
        args:
          type: object
          additionalProperties: {type: string}
        target: {type: string, description: The stage to build. The default is the last.}
        secrets:
          type: object
          description: The values for RUN --mount=type=secret, by id.
          additionalProperties: {type: string, format: byte}
    BuildSpec:
      type: object
      description: docs/builds.md explains each field.
      required: [name]
      properties:
        name: {type: string}
        tag: {type: string, default: latest}
        description: {type: string}
        labels:
          type: object
          additionalProperties: {type: string}
        shared: {type: boolean}
        throwaway: {type: boolean}
        fs_capacity_bytes: {type: integer, format: int64}
        dockerfile: {$ref: '#/components/schemas/Dockerfile'}
        builder:
          type: object
          description: The size of the machine that builds it. The defaults are the node's.
          properties:
            vcpus: {type: integer}
            mem_bytes: {type: integer, format: int64}
            fs_capacity_bytes: {type: integer, format: int64}
        proxy_config: {$ref: '#/components/schemas/ProxyConfig'}
        pull: {type: boolean, description: Look up the tags of its base images even if nothing else has changed.}
    BlueprintFile:
      type: object
      required: [path]
      properties:
        path: {type: string}
        source: {type: string, description: A file or directory in the tar.}
        content: {type: string}
        mode: {type: integer, maximum: 511}
    BlueprintSpec:
      type: object
      description: docs/blueprints.md explains each field.
      required: [name]
      properties:
        name: {type: string}
        description: {type: string}
        image: {type: string}
        snapshot: {type: string}
        dockerfile: {$ref: '#/components/schemas/Dockerfile'}
        registry: {type: string}
        vcpus: {type: integer}
        mem_bytes: {type: integer, format: int64}
        fs_capacity_bytes: {type: integer, format: int64}
        run_config: {$ref: '#/components/schemas/RunConfig'}
        files:
          type: array
          items: {$ref: '#/components/schemas/BlueprintFile'}
        setup:
          type: array
          items:
            type: object
            properties:
              run: {type: string}
              file: {$ref: '#/components/schemas/BlueprintFile'}
        start: {type: string}
        ready: {type: string}
        ready_timeout_seconds: {type: integer, default: 300, maximum: 3600}
        pool: {type: integer, maximum: 256}
        proxy_config: {$ref: '#/components/schemas/ProxyConfig'}
    Blueprint:
      type: object
      properties:
        name: {type: string}
        snapshot_id: {type: string, format: uuid}
        pool: {type: integer, description: The running clones that are wanted.}
        warm: {type: integer, description: Those that there are now.}
        created_at: {type: string, format: date-time}
        created_by: {type: string}
    Storage:
      type: object
      properties:
        node: {type: string}
        reflinks: {type: boolean}
        total_bytes: {type: integer, format: int64}
        free_bytes: {type: integer, format: int64}
        used_bytes: {type: integer, format: int64, description: What the items take together.}
        cache_bytes: {type: integer, format: int64}
        cache_limit_bytes: {type: integer, format: int64}
        items:
          type: array
          items: {$ref: '#/components/schemas/StorageItem'}
    UsageReport:
      type: object
      properties:
        items:
          type: array
          items: {$ref: '#/components/schemas/SandboxUsage'}
        missing_nodes:
          type: array
          items: {type: string}
          description: Those that didn't answer, whose sandboxes are left out.
    SandboxUsage:
      type: object
      properties:
        id: {type: string}
        name: {type: string}
        created_by: {type: string}
        node: {type: string}
        vcpus: {type: integer}
        mem_bytes: {type: integer, format: int64}
        fs_capacity_bytes: {type: integer, format: int64}
        measured_at: {type: string, format: date-time, description: By its node's clock.}
        cpu_seconds: {type: number, description: With the hypervisor's own. It starts from zero with each machine.}
        mem_used_bytes: {type: integer, format: int64, description: 'What it shares with no other, with the hypervisor''s own.'}
        fs_used_bytes: {type: integer, format: int64, description: 'What its writable disk takes, with any blocks that it shares.'}
    StorageItem:
      type: object
      properties:
        kind:
          type: string
          enum: [sandbox, spare, snapshot, volume, replica, incoming, template, step, image, layer, user-copy, interpreter, set-aside]
        id: {type: string}
        name: {type: string}
        bytes: {type: integer, format: int64, description: What it would take alone.}
        shared_bytes: {type: integer, format: int64, description: The part of that which other items hold too.}
    VolumeSettings:
      type: object
      properties:
        description: {type: string, maxLength: 1024}
        labels:
          type: object
          additionalProperties: {type: string}
    Volume:
      type: object
      properties:
        id: {type: string, format: uuid}
        name: {type: string}
        status:
          type: string
          enum: [ready, unreachable, failed]
        status_message: {type: string}
        size_bytes: {type: integer, format: int64}
        description: {type: string}
        labels:
          type: object
          additionalProperties: {type: string}
        source_volume_id: {type: string, format: uuid, description: The volume that it is a clone of.}
        deleted_with: {type: string, format: uuid, description: The fork whose copy it is.}
        sensitive: {type: boolean, description: A sensitive sandbox has written it. It marks every sandbox that has it.}
        attachments:
          type: array
          items: {$ref: '#/components/schemas/VolumeAttachment'}
        saved_at: {type: string, format: date-time}
        replicas: {type: integer, description: The nodes that have its last save.}
        created_at: {type: string, format: date-time}
        updated_at: {type: string, format: date-time}
        created_by: {type: string}
        updated_by: {type: string}
    VolumeAttachment:
      type: object
      properties:
        sandbox_id: {type: string, format: uuid}
        sandbox_name: {type: string}
        mount_path: {type: string}
        read_only: {type: boolean}
    VolumeMount:
      type: object
      required: [volume, mount_path]
      properties:
        volume: {type: string, description: Its name or id.}
        mount_path: {type: string}
        read_only: {type: boolean, description: One sandbox can write a volume. Another is refused with 409.}
    SandboxVolume:
      type: object
      properties:
        volume_id: {type: string, format: uuid}
        volume_name: {type: string}
        mount_path: {type: string}
        read_only: {type: boolean}
    VolumeFile:
      type: object
      properties:
        path: {type: string}
        type:
          type: string
          enum: [file, directory, symlink, other]
        size_bytes: {type: integer, format: int64}
        mode: {type: integer}
        uid: {type: integer}
        gid: {type: integer}
        target: {type: string, description: Where a link leads.}
        modified_at: {type: string, format: date-time}
        accessed_at: {type: string, format: date-time}
        changed_at: {type: string, format: date-time}
    MountConfig:
      type: object
      description: The buckets and repositories that a sandbox shows as directories. It is fixed at the create, and only the creator sees it.
      properties:
        auth:
          type: object
          description: The node uses these only within each mount's bucket, prefix and mode. An aws rule in proxy_config can stand in for aws.
          properties:
            aws: {$ref: '#/components/schemas/AWSAuth'}
            gcp: {$ref: '#/components/schemas/GCPAuth'}
        mounts:
          type: array
          maxItems: 8
          items: {$ref: '#/components/schemas/Mount'}
    Mount:
      type: object
      required: [id, type, mount_path]
      properties:
        id: {type: string, pattern: '^[A-Za-z0-9_-]{1,64}$'}
        type:
          type: string
          enum: [s3, gcs, git]
          description: It names the one block that the mount has.
        mount_path: {type: string}
        read_only: {type: boolean, description: A repository always is.}
        refresh_interval_seconds: {type: integer, default: 300, description: The longest time before another client's change to a bucket shows.}
        cache:
          type: object
          properties:
            max_size_bytes: {type: integer, format: int64, description: By default the mounts share a quarter of the disk.}
            writeback_seconds: {type: integer, default: 5, description: From when a file is closed until it is uploaded.}
        s3: {$ref: '#/components/schemas/S3Mount'}
        gcs: {$ref: '#/components/schemas/GCSMount'}
        git: {$ref: '#/components/schemas/GitMount'}
    S3Mount:
      type: object
      required: [bucket]
      properties:
        bucket: {type: string}
        region: {type: string, default: us-east-1}
        prefix: {type: string}
        endpoint_url: {type: string, description: AWS's by default.}
        path_style: {type: boolean}
    GCSMount:
      type: object
      required: [bucket]
      properties:
        bucket: {type: string}
        prefix: {type: string}
        location: {type: string, description: The region whose endpoint is used.}
    GitMount:
      type: object
      required: [remote_url]
      properties:
        remote_url: {type: string, description: An https URL with no login.}
        ref:
          type: object
          description: The default branch if it is left out.
          properties:
            type:
              type: string
              enum: [branch, tag]
            name: {type: string}
        refresh_interval_seconds: {type: integer, description: Without it there is one fetch at each boot.}
    RegistrySettings:
      type: object
      properties:
        name: {type: string}
        url: {type: string, description: 'A host, or a URL.'}
        username: {type: string}
        password: {type: string, writeOnly: true}
        auth_type:
          type: string
          enum: [DOCKER_CONFIG]
    Registry:
      type: object
      properties:
        id: {type: string, format: uuid}
        name: {type: string}
        url: {type: string}
        created_at: {type: string, format: date-time}
        updated_at: {type: string, format: date-time}
        created_by: {type: string}
        updated_by: {type: string}
    ProxyConfig:
      type: object
      description: Where a sandbox may connect, and the credentials that the node adds. An update replaces it whole. Only the creator sees it.
      properties:
        description: {type: string, maxLength: 1024}
        access_control: {$ref: '#/components/schemas/AccessControl'}
        no_proxy:
          type: array
          items: {type: string}
          description: Hosts whose TLS an allow list or approvals leave unopened, for pinned and client certificates. It allows nothing, and a rule overrides it. Entries are those of AccessControl, or .domain.
        rules:
          type: array
          items: {$ref: '#/components/schemas/ProxyRule'}
          description: The first that matches applies.
        callbacks:
          type: array
          items: {$ref: '#/components/schemas/ProxyCallback'}
          description: Used where no rule matches.
        sensitive: {type: boolean, description: The sandbox holds data that must not leak.}
        approvals: {type: boolean, description: Hold whatever is outside the allow list for a person.}
    AccessControl:
      type: object
      description: One list or neither. An entry is a host, *.domain, * or an IP address, each with an optional :port, or a CIDR range or a ~regex.
      properties:
        allow_list:
          description: An empty list allows nothing. Leave it out for no list.
          type: array
          items: {type: string}
        deny_list:
          type: array
          items: {type: string}
    ProxyRule:
      type: object
      required: [name]
      properties:
        name: {type: string}
        description: {type: string, maxLength: 1024}
        type:
          type: string
          enum: [aws, gcp]
          description: Left out for a rule that sets headers.
        enabled: {type: boolean, default: true}
        match_hosts:
          type: array
          items: {type: string}
          description: Hosts and *.domains. An aws or gcp rule defaults to its provider's.
        match_paths:
          type: array
          items: {type: string}
          description: Exact paths, prefixes like /v1/* and suffixes like */runs.
        match_headers:
          type: array
          items: {type: string}
          description: 'Lines of "name: value", all of which a request must carry.'
        match_port: {type: integer}
        match_scheme:
          type: string
          enum: [https]
        headers:
          type: array
          items: {$ref: '#/components/schemas/ProxyHeader'}
        basic_auth: {$ref: '#/components/schemas/BasicAuth'}
        aws: {$ref: '#/components/schemas/AWSAuth'}
        gcp: {$ref: '#/components/schemas/GCPAuth'}
        env_vars:
          type: object
          additionalProperties: {type: string}
          description: Placeholders for every command.
    ValueType:
      type: string
      enum: [plaintext, opaque, workspace_secret]
      description: An opaque value is never returned, and left empty keeps the stored one. A workspace_secret is a template like "Bearer {NAME}".
    ProxyValue:
      type: object
      required: [type]
      properties:
        type: {$ref: '#/components/schemas/ValueType'}
        value: {type: string}
        is_set: {type: boolean, description: True in replies.}
    ProxyHeader:
      type: object
      required: [name, type]
      properties:
        name: {type: string}
        type: {$ref: '#/components/schemas/ValueType'}
        value: {type: string}
        is_set: {type: boolean, description: True in replies.}
    BasicAuth:
      type: object
      properties:
        username: {type: string}
        password: {$ref: '#/components/schemas/ProxyValue'}
    AWSAuth:
      type: object
      properties:
        access_key_id: {$ref: '#/components/schemas/ProxyValue'}
        secret_access_key: {$ref: '#/components/schemas/ProxyValue'}
    GCPAuth:
      type: object
      properties:
        service_account_json: {$ref: '#/components/schemas/ProxyValue'}
        scopes:
          type: array
          items: {type: string}
          description: By default, that of the whole Cloud Platform.
    ProxyCallback:
      type: object
      required: [match_hosts, url, ttl_seconds]
      properties:
        match_hosts:
          type: array
          items: {type: string}
        url: {type: string}
        ttl_seconds: {type: integer, minimum: 60, maximum: 3600}
        request_headers:
          type: array
          items: {$ref: '#/components/schemas/ProxyHeader'}
        full_request: {type: boolean, description: 'Send each request, and reuse no answer.'}
    RuleOfTwo:
      type: object
      properties:
        sensitive_data: {type: boolean}
        open_access: {type: boolean}
        no_person_in_loop: {type: boolean}
        warning: {type: string}
    Secret:
      type: object
      properties:
        name: {type: string}
        hosts:
          type: array
          items: {type: string}
          description: The hosts and *.domains that it may be sent to. One that was made through E2B's protocol may have "*", for any.
        labels: {type: object, additionalProperties: {type: string}, description: Its metadata in E2B's protocol.}
        updates: {type: integer, description: How many times it has been replaced.}
        created_at: {type: string, format: date-time}
        updated_at: {type: string, format: date-time}
        created_by: {type: string}
    ApprovalScope:
      type: string
      enum: [once, always]
      description: One such request, or all that the sandbox sends to that host and port.
    Approval:
      type: object
      description: Its host, method, url and body come from hostile code.
      properties:
        id: {type: string, format: uuid}
        status:
          type: string
          enum: [pending, approved, denied]
        scope: {$ref: '#/components/schemas/ApprovalScope'}
        used: {type: boolean, description: A decision for one request has had its effect.}
        user: {type: string}
        sandbox_id: {type: string, description: Empty for an interpreter's call.}
        sandbox_name: {type: string}
        interpreter_id: {type: string, format: uuid}
        interpreter_name: {type: string}
        tool: {type: string, description: What the interpreter calls.}
        host: {type: string}
        port: {type: integer}
        protocol:
          type: string
          enum: [http, https, tls, tcp, call]
          description: The first two are one request, the next two a whole connection, and the last a call other than fetch.
        method: {type: string}
        url: {type: string}
        body: {type: string, description: 'Its first 2 KiB, or up to 8 KiB of a call''s arguments.'}
        body_bytes: {type: integer, format: int64, description: -1 if the size isn't known.}
        created_at: {type: string, format: date-time}
        expires_at: {type: string, format: date-time}
        decided_at: {type: string, format: date-time}
        decided_by: {type: string}
    Event:
      type: object
      properties:
        id: {type: integer, format: int64}
        time: {type: string, format: date-time}
        type: {type: string}
        node: {type: string}
        user: {type: string, description: The owner of its subject.}
        actor: {type: string}
        sandbox_id: {type: string}
        sandbox_name: {type: string}
        snapshot_id: {type: string}
        volume_id: {type: string}
        approval_id: {type: string}
        key_id: {type: string}
        interpreter_id: {type: string}
        interpreter_name: {type: string}
        tool: {type: string}
        host: {type: string, description: As the guest named it.}
        port: {type: integer}
        address: {type: string, description: What the node dialled.}
        method: {type: string}
        path: {type: string}
        rule: {type: string}
        secrets:
          type: array
          items: {type: string}
          description: Names, not values.
        bytes_sent: {type: integer, format: int64}
        bytes_received: {type: integer, format: int64}
        message: {type: string}
    InterpreterSpec:
      type: object
      properties:
        name: {type: string}
        tools:
          type: array
          maxItems: 256
          items: {$ref: '#/components/schemas/Tool'}
        capabilities: {$ref: '#/components/schemas/Capabilities'}
        proxy_config: {$ref: '#/components/schemas/ProxyConfig'}
        limits: {$ref: '#/components/schemas/InterpreterLimits'}
        delete_after_idle_seconds: {type: integer, description: '0 means never. The default is the node''s --default-delete-after, which is never unless it is set.'}
    Tool:
      type: object
      description: A function that a script calls as tools.NAME(args), and that you answer.
      required: [name]
      properties:
        name: {type: string, description: 'Words of letters, digits, _, $ and -, with dots between them.'}
        description: {type: string}
        input_schema: {description: A JSON Schema that the arguments must match.}
        output_schema: {description: 'A JSON Schema for the declarations, which is not checked.'}
        needs_approval: {type: boolean}
    Capabilities:
      type: object
      description: The tools that the node answers. One that is left out is not granted.
      properties:
        fetch: {$ref: '#/components/schemas/FetchCapability'}
        sandbox: {$ref: '#/components/schemas/SandboxCapability'}
    FetchCapability:
      type: object
      properties:
        needs_approval: {type: boolean}
    SandboxCapability:
      type: object
      properties:
        needs_approval: {type: boolean}
        max_sandboxes: {type: integer, default: 8, description: Of those that it has made and that still exist.}
        snapshots:
          type: array
          items: {type: string}
          description: Those that it may create from, the first by default. With none it is system/default.
        sandboxes:
          type: array
          items: {type: string}
          description: Yours that it may run and fork, and not delete.
        vcpus: {type: integer}
        mem_bytes: {type: integer, format: int64}
    InterpreterLimits:
      type: object
      properties:
        mem_bytes: {type: integer, format: int64, default: 67108864, maximum: 268435456}
        running_seconds: {type: number, default: 5, maximum: 60}
        calls: {type: integer, default: 256, maximum: 100000}
        calls_in_flight: {type: integer, default: 32, maximum: 256}
        output_bytes: {type: integer, default: 1048576, maximum: 8388608}
    Interpreter:
      type: object
      properties:
        id: {type: string, format: uuid}
        name: {type: string}
        status:
          type: string
          enum: [idle, waiting]
        forked_from: {type: string, format: uuid}
        node: {type: string}
        replicas: {type: integer}
        replicated: {type: boolean}
        capabilities: {$ref: '#/components/schemas/Capabilities'}
        proxy_config: {$ref: '#/components/schemas/ProxyConfig'}
        rule_of_two: {$ref: '#/components/schemas/RuleOfTwo'}
        limits: {$ref: '#/components/schemas/InterpreterLimits'}
        delete_after_idle_seconds: {type: integer}
        created_at: {type: string, format: date-time}
        updated_at: {type: string, format: date-time, description: When its script last ran.}
        created_by: {type: string}
    Evaluation:
      type: object
      properties:
        status:
          type: string
          enum: [done, waiting, failed]
        result: {nullable: true, description: The value of the last expression.}
        pending:
          type: array
          items: {$ref: '#/components/schemas/ToolCall'}
          description: The calls that wait for your answers.
        held:
          type: array
          items: {$ref: '#/components/schemas/ToolCall'}
          description: Those that wait for a person.
        running:
          type: array
          items: {$ref: '#/components/schemas/ToolCall'}
          description: Those that the node is making.
        console: {type: string, description: All that the evaluation has logged.}
        error:
          nullable: true
          allOf:
          - {$ref: '#/components/schemas/ScriptError'}
    ToolCall:
      type: object
      properties:
        id: {type: string}
        name: {type: string}
        args: {nullable: true}
        approval_id: {type: string, format: uuid}
    ToolResult:
      type: object
      required: [id]
      properties:
        id: {type: string}
        value: {nullable: true}
        error: {type: string, description: Has the call reject.}
        kind:
          type: string
          enum: [tool_failed, bad_arguments, denied, outcome_unknown]
    ScriptError:
      type: object
      properties:
        kind: {type: string, description: docs/interpreters.md lists them.}
        name: {type: string}
        message: {type: string}
        line: {type: integer}
        column: {type: integer}
        stack: {type: string}
    Role:
      type: string
      enum: [member, admin]
      default: member
    Key:
      type: object
      properties:
        id: {type: string, format: uuid}
        user: {type: string}
        role: {$ref: '#/components/schemas/Role'}
        key: {type: string, description: Only in the reply that creates it.}
        created_at: {type: string, format: date-time}
        node: {type: string, description: The node that made it for its admin.key.}
        no_approve: {type: boolean, description: 'The key can''t decide approvals, or change the proxy_config of a sandbox that uses them.'}
    Node:
      type: object
      properties:
        name: {type: string}
        status:
          type: string
          enum: [ready, not_ready, cordoned, draining, drained, unreachable, lost]
        status_message: {type: string, description: 'Why it is not ready, or that its release is behind or ahead of the answering node''s.'}
        address: {type: string, description: Where other nodes reach it.}
        labels: {$ref: '#/components/schemas/NodeLabels'}
        version: {type: string}
        cordoned: {type: boolean}
        sandboxes: {type: integer, description: 'Those that it owns, running or not.'}
        leader: {type: boolean}
        voter: {type: boolean}
        vmm: {type: string}
        vmm_version: {type: string}
        vcpus: {type: integer}
        mem_bytes: {type: integer, format: int64}
        capacity: {$ref: '#/components/schemas/NodeCapacity'}
    NodeLabels:
      type: object
      description: Those of a node, or those that a node must have to own a sandbox. Every node also has node, with its name.
      additionalProperties: {type: string}
    JoinToken:
      type: object
      properties:
        token: {type: string}
        expires_at: {type: string, format: date-time}
    Failover:
      type: object
      properties:
        at: {type: string, format: date-time}
        from_node: {type: string}
        checkpoint_at: {type: string, format: date-time, description: The moment that it went back to.}
    NodeCapacity:
      type: object
      description: What its machines have been promised, the bounds on that, and what the host has free beyond what the node keeps back.
      properties:
        machines: {type: integer}
        vcpus: {type: integer, format: int64}
        mem_bytes: {type: integer, format: int64}
        max_vcpus: {type: integer, format: int64}
        max_mem_bytes: {type: integer, format: int64}
        free_mem_bytes: {type: integer, format: int64}
        free_disk_bytes: {type: integer, format: int64}
    Quota:
      type: object
      properties:
        user: {type: string}
        limits: {$ref: '#/components/schemas/QuotaLimits'}
        own: {type: boolean, description: 'False if the limits are those of *, or there are none.'}
        used: {$ref: '#/components/schemas/Usage'}
        used_by:
          type: object
          description: >-
            Splits used by kind: sandboxes, saved_memory, snapshots, volumes, interpreters, builds, pools and steps.
            The last two give way to the others, so they never have a request refused.
          additionalProperties: {$ref: '#/components/schemas/Usage'}
    QuotaLimits:
      type: object
      description: One that is null or left out sets no bound.
      properties:
        sandboxes: {type: integer, format: int64, minimum: 0, nullable: true}
        vcpus: {type: integer, format: int64, minimum: 0, nullable: true}
        mem_bytes: {type: integer, format: int64, minimum: 0, nullable: true}
        fs_capacity_bytes: {type: integer, format: int64, minimum: 0, nullable: true}
    Usage:
      type: object
      description: Only machines that run have vcpus and mem_bytes. fs_capacity_bytes is storage of every kind.
      properties:
        sandboxes: {type: integer, format: int64}
        vcpus: {type: integer, format: int64}
        mem_bytes: {type: integer, format: int64}
        fs_capacity_bytes: {type: integer, format: int64}
    Error:
      type: object
      required: [detail]
      properties:
        detail:
          oneOf:
          - type: object
            required: [error, message]
            properties:
              error: {type: string, description: 'The type, such as NotFound.'}
              message: {type: string}
          - type: array
            items:
              type: object
              properties:
                loc:
                  type: array
                  items: {type: string}
                msg: {type: string}
                type:
                  type: string
                  enum: [value_error]

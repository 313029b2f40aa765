package api

import (
	"fmt"
	"testing"
)

func TestBadVolumesAndPathsAreRefusedWithTheirCause(t *testing.T) {
	c := newAdmin(t, "")
	c.expect(201, "POST volumes", `{"name":"data","size_bytes":1073741825,"labels":{"a":"1"}}`, `"size_bytes":2147483648`, `"status":"ready"`)
	c.expect(409, "POST volumes", `{"name":"data","size_bytes":1}`, "already have")
	c.expect(422, "POST volumes", `{"name":"none"}`, `"size_bytes"`)
	c.expect(422, "POST volumes", `{"name":"a/b","size_bytes":1}`, `"name"`)
	c.expect(200, "PATCH volumes/data", `{"description":"text"}`, `"description":"text"`, `"labels":{"a":"1"}`)
	c.expect(200, "PATCH volumes/data", `{"labels":null}`, `"description":"text"`, `"labels":{}`)
	c.expect(422, "GET volumes/data/content?path=a/../../b", "", `"path"`)
	c.expect(422, "DELETE volumes/data/files?path=/", "", "the top of a volume")
	c.expect(422, "PUT volumes/data/content?path=a&mode=999", "", `"mode"`)

	for path, says := range map[string]string{"data": "absolute", "/": "would hide", "/mnt/../proc/x": "would hide", "/usr/": "would hide"} {
		c.expect(422, "POST boxes", fmt.Sprintf(`{"volumes":[{"volume":"data","mount_path":%q}]}`, path), says)
	}
	c.expect(422, "POST boxes", `{"volumes":[{"volume":"data","mount_path":"/a"},{"volume":"data","mount_path":"/b"}]}`, "given twice")
	const repository = `{"mounts":[{"id":"g","type":"git","mount_path":"/a/b","git":{"remote_url":"https://git.test/r"}}]}`
	c.expect(422, "POST boxes", `{"volumes":[{"volume":"data","mount_path":"/a"}],"mount_config":`+repository+`}`, "overlaps")
	c.expect(404, "POST boxes", `{"volumes":[{"volume":"other","mount_path":"/a"}]}`, "no volume")
	c.expect(200, "GET boxes", "", `"items":[]`)
	c.expect(204, "DELETE volumes/data", "")
	c.expect(200, "GET volumes", "", `"volumes":[]`)
}

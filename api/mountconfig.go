package api

import (
	"encoding/json"
	"fmt"

	"github.com/warren-sandbox/warren"
)

// mountConfig is that field of a request. Its pointer is nil if it is left out, or null.
type mountConfig struct{ config *warren.MountConfig }

func (m *mountConfig) UnmarshalJSON(data []byte) error {
	const field = "mount_config"
	fields, err := objectIn(field, data)
	if fields == nil {
		return err
	}
	if err := refuseForeign(field+".auth", fields["auth"]); err != nil {
		return err
	}
	mounts, _ := fields["mounts"].([]any)
	for i, item := range mounts {
		if err := refuseForeign(fmt.Sprint(field, ".mounts.", i), item); err != nil {
			return err
		}
	}
	m.config = new(warren.MountConfig)
	return decodeObject(field, fields, m.config)
}

// optional is a request's field for which null is not the same as leaving it out.
type optional[T any] struct{ value *T }

func (o *optional[T]) UnmarshalJSON(data []byte) error {
	o.value = new(T)
	return json.Unmarshal(data, o.value)
}

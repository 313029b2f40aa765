package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
)

const (
	useStaticKeys = "store a key with `warren secret set`, or have a callback supply headers"
	useMountTypes = "use a mount of the type s3, gcs or git"
)

// foreign has the parts of LangSmith's rules, callbacks and mounts that Warren refuses, and what to do instead.
var foreign = map[string]string{
	"role_arn": useStaticKeys, "session_tags": useStaticKeys, "subject_scope": useStaticKeys,
	"workload_identity_provider": useStaticKeys, "service_account_email": useStaticKeys, "azure": useStaticKeys,
	"rewrite":             "have the program call the other host",
	"relay_id":            "the node's operator can set --egress-proxy",
	"attribution_headers": "set the headers in a rule",
	"contexthub":          useMountTypes, "azure_blob": useMountTypes,
	"encryption": "give the bucket a default key",
}

// proxyConfig is that field of a request. Its pointer is nil if it is left out, or null.
type proxyConfig struct{ config *warren.ProxyConfig }

func (p *proxyConfig) UnmarshalJSON(data []byte) error {
	fields, err := objectIn("proxy_config", data)
	if fields == nil {
		return err
	}
	for _, list := range []string{"rules", "callbacks"} {
		items, _ := fields[list].([]any)
		for i, item := range items {
			if err := refuseForeign(fmt.Sprintf("proxy_config.%s.%d", list, i), item); err != nil {
				return err
			}
		}
	}
	p.config = new(warren.ProxyConfig)
	return decodeObject("proxy_config", fields, p.config)
}

// objectIn returns the fields of a request's object, or nil if it asks for nothing.
func objectIn(field string, data []byte) (fields map[string]any, _ error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if decoder.Decode(&fields) == nil && fields != nil {
		return fields, nil
	}
	var asked unsupported
	_ = asked.UnmarshalJSON(data)
	if asked {
		return nil, warren.Invalidf(field, "%s needs an object", field)
	}
	return nil, nil
}

// decodeObject reads those fields into v, strictly.
func decodeObject(field string, fields map[string]any, v any) error {
	data, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	err = reply.Unmarshal(data, v)
	if e, ok := errors.AsType[*warren.Error](err); ok {
		return warren.Invalidf(strings.TrimSuffix(field+"."+e.Field, "."), "%s: %w", field, e.Err)
	}
	return err
}

// refuseForeign also takes out those that ask for nothing.
func refuseForeign(path string, item any) error {
	fields, _ := item.(map[string]any)
	for name, value := range fields {
		var asked unsupported
		text, _ := json.Marshal(value)
		_ = asked.UnmarshalJSON(text)
		switch {
		case name == "aws" || name == "gcp":
			if err := refuseForeign(path+"."+name, value); err != nil {
				return err
			}
		case foreign[name] == "":
		case bool(asked):
			return refuseWith(path+"."+name, foreign[name])
		default:
			delete(fields, name)
		}
	}
	return nil
}

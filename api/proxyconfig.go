package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
)

const useStaticKeys = "store a key with `warren secret set`, or have a callback supply headers"

// foreign has the parts of LangSmith's rules and callbacks that Warren refuses, and what to do instead.
var foreign = map[string]string{
	"role_arn": useStaticKeys, "session_tags": useStaticKeys, "subject_scope": useStaticKeys,
	"workload_identity_provider": useStaticKeys, "service_account_email": useStaticKeys, "azure": useStaticKeys,
	"rewrite":             "have the program call the other host",
	"relay_id":            "the node's operator can set --egress-proxy",
	"attribution_headers": "set the headers in a rule",
}

// proxyConfig is that field of a request. Its pointer is nil if it is left out, or null.
type proxyConfig struct{ config *warren.ProxyConfig }

func (p *proxyConfig) UnmarshalJSON(data []byte) error {
	var fields map[string]any
	if json.Unmarshal(data, &fields) != nil || fields == nil {
		var asked unsupported
		_ = asked.UnmarshalJSON(data)
		if asked {
			return warren.Invalidf("proxy_config", "proxy_config needs an object")
		}
		return nil
	}
	for _, list := range []string{"rules", "callbacks"} {
		items, _ := fields[list].([]any)
		for i, item := range items {
			if err := refuseForeign(fmt.Sprintf("proxy_config.%s.%d", list, i), item); err != nil {
				return err
			}
		}
	}
	data, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	p.config = new(warren.ProxyConfig)
	err = reply.Unmarshal(data, p.config)
	if e, ok := errors.AsType[*warren.Error](err); ok {
		return warren.Invalidf(strings.TrimSuffix("proxy_config."+e.Field, "."), "proxy_config: %w", e.Err)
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

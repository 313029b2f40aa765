package quickjs

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
)

// machineKey finds the machine in the context of its calls.
type machineKey struct{}

// WASI's error numbers.
const (
	wasiOK      = 0
	wasiBadFile = 8
)

// imports is all that the module can reach. Each takes its arguments from the stack, and leaves its result there.
var imports = map[string]func(*Machine, []uint64){
	"host_interrupt": func(m *Machine, s []uint64) {
		m.tick()
		s[0] = 0
	},
	"host_call":              (*Machine).hostCall,
	"host_promise_rejection": (*Machine).rejection,
	// The time zone is UTC, and there are no modules and no files.
	"host_get_timezone_offset": returning(0),
	"host_module_normalize":    returning(0),
	"host_module_load":         returning(0),
	"fd_close":                 returning(wasiBadFile),
	"fd_fdstat_get":            returning(wasiBadFile),
	"fd_seek":                  returning(wasiBadFile),
	"fd_write":                 returning(wasiBadFile),
	// Every clock is the wall's, so it goes on in another process. It is too coarse to time a cache.
	"clock_time_get": func(m *Machine, s []uint64) {
		m.put64(uint32(s[2]), uint64(time.Now().Truncate(time.Millisecond).UnixNano()))
		s[0] = wasiOK
	},
	"random_get": func(m *Machine, s []uint64) {
		_, _ = rand.Read(m.view(uint32(s[0]), uint32(s[1])))
		s[0] = wasiOK
	},
}

func returning(result uint64) func(*Machine, []uint64) {
	return func(_ *Machine, s []uint64) { s[0] = result }
}

func (e *Engine) provideImports(ctx context.Context) error {
	modules := map[string]wazero.HostModuleBuilder{}
	for _, f := range e.compiled.ImportedFunctions() {
		module, name, _ := f.Import()
		if modules[module] == nil {
			modules[module] = e.runtime.NewHostModuleBuilder(module)
		}
		provided := imports[name]
		call := api.GoFunc(func(ctx context.Context, stack []uint64) { provided(ctx.Value(machineKey{}).(*Machine), stack) })
		modules[module].NewFunctionBuilder().WithGoFunction(call, f.ParamTypes(), f.ResultTypes()).Export(name)
	}
	for _, module := range modules {
		if _, err := module.Instantiate(ctx); err != nil {
			return err
		}
	}
	return nil
}

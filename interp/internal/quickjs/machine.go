package quickjs

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
)

// Errors that stop a machine.
var (
	ErrMemory = errors.New("memory limit")
	ErrStack  = errors.New("stack limit")
)

// Machine is one instance of the engine. After any error from it, it can only be closed.
type Machine struct {
	// Host is called while the machine runs.
	Host Host

	engine *Engine
	ctx    context.Context
	module api.Module
	memory *memory
	// idle has the functions that aren't running, by name. wazero's can't be re-entered.
	idle map[string][]*function
	// The addresses of the JSRuntime and the JSContext.
	runtime, context uint64
	dispatch         value
}

type function struct {
	api.Function
	stack [5]uint64
}

func (e *Engine) instantiate(reserve, limit uint64) (_ *Machine, err error) {
	m := &Machine{engine: e, memory: &memory{bytes: make([]byte, 0, reserve), limit: limit}, idle: map[string][]*function{}}
	m.ctx = context.WithValue(context.Background(), machineKey{}, m)
	allocator := experimental.MemoryAllocatorFunc(func(uint64, uint64) experimental.LinearMemory { return m.memory })
	config := wazero.NewModuleConfig().WithName("").WithStartFunctions()
	m.module, err = e.runtime.InstantiateModule(experimental.WithMemoryAllocator(m.ctx, allocator), e.compiled, config)
	return m, err
}

// Close frees the machine.
func (m *Machine) Close() { _ = m.module.Close(context.Background()) }

// call calls an export. Like all that is under [Machine.guard], it panics with its errors.
func (m *Machine) call(name string, args ...uint64) uint64 {
	var f *function
	if idle := m.idle[name]; len(idle) > 0 {
		f = idle[len(idle)-1]
		m.idle[name] = idle[:len(idle)-1]
	} else {
		f = &function{Function: m.module.ExportedFunction(name)}
	}
	copy(f.stack[:], args)
	if err := f.CallWithStack(m.ctx, f.stack[:]); err != nil {
		panic(err)
	}
	m.idle[name] = append(m.idle[name], f)
	return f.stack[0]
}

// address calls an export that returns 32 bits.
func (m *Machine) address(name string, args ...uint64) uint64 {
	return uint64(uint32(m.call(name, args...)))
}

// guard returns what stopped the work. A panic is the only way out of running WebAssembly.
func (m *Machine) guard(work func()) (err error) {
	defer func() {
		switch stopped := recover().(type) {
		case nil:
		case error:
			err = stopped
			// Recursion that QuickJS doesn't check runs out of wazero's stack, or off the bottom of its own.
			pointer := uint32(m.module.ExportedGlobal("__stack_pointer").Get())
			if pointer < scratchEnd || pointer > stackBytes || strings.HasPrefix(err.Error(), "stack overflow") {
				err = ErrStack
			}
		default:
			err = fmt.Errorf("%v", stopped)
		}
	}()
	work()
	return nil
}

func (m *Machine) findContext() {
	m.runtime = m.address("qjs_get_runtime_ptr")
	m.context = m.address("qjs_get_context_ptr")
}

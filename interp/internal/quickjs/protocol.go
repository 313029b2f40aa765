package quickjs

import (
	_ "embed"
	"errors"
	"strings"
)

// A saved machine holds the prelude that it began with. So the messages and requests here are
// part of the stored format: one may be added, and none changed.
//
//go:embed prelude.js
var prelude string

// Message is what the prelude tells the host.
type Message int

// The messages, each of which has one text.
const (
	// Log has a line for the console.
	Log Message = iota
	// Call has a tool's name, a space, and JSON. The reply is an ID, or a [Failure] as JSON.
	Call
	// Done has the result, as JSON.
	Done
	// Failed has a [Failure], as JSON.
	Failed
)

// Failure is an error on its way in or out.
type Failure struct {
	Kind    string `json:"kind"`
	Name    string `json:"name,omitempty"`
	Message string `json:"message"`
	Stack   string `json:"stack,omitempty"`
}

// What the host asks of the prelude.
const (
	requestGrant = iota
	requestBegin
	requestWatch
	requestFail
	requestFulfil
	requestReject
	requestTrack
	requestEnd
)

// Host is the other side of a machine. The script is hostile, and may control all that the machine says.
type Host interface {
	// Tick is called many times a second. An error stops the machine.
	Tick() error
	// Receive must not keep the text.
	Receive(message Message, text []byte) (reply string)
}

const evalAsync = 1 << 7

func (m *Machine) boot() error {
	return m.guard(func() {
		m.call("_initialize")
		m.call("qjs_init")
		m.findContext()
		m.call("qjs_set_max_stack_size", StackLimit)
		m.call("qjs_set_promise_rejection_handler", 1)
		var host value
		m.withText("host", func(name uint64) { host = value(m.get64(uint32(m.call("qjs_new_host_function", name, 4, 2)))) })
		setUp := m.must(m.eval(prelude, "prelude", 0))
		m.dispatch = m.must(m.apply(setUp, host, value(m.get64(uint32(m.context)+lexicalsOffset))))
		m.free(setUp)
	})
}

// must stops the machine if v stands for an exception.
func (m *Machine) must(v value) value {
	if v.thrown() {
		m.read(m.exception(), func(text []byte) { panic(errors.New(string(text[:min(len(text), 1024)]))) })
	}
	return v
}

// request gives the prelude its arguments to keep.
func (m *Machine) request(request int, args ...value) {
	m.free(m.must(m.apply(m.dispatch, append([]value{integer(request)}, args...)...)))
	m.free(args...)
}

// Grant makes `tools` have these names and no others.
func (m *Machine) Grant(names []string) error {
	return m.guard(func() { m.request(requestGrant, m.newString(strings.Join(names, " "))) })
}

// Begin runs code as far as its first await. In time the host gets Done or Failed.
func (m *Machine) Begin(code, name string) error {
	return m.guard(func() {
		m.request(requestBegin)
		if promise := m.eval(code, name, evalAsync); promise.thrown() {
			m.request(requestFail, m.exception(), m.newString("syntax"))
		} else {
			m.request(requestWatch, promise)
		}
	})
}

// Settle ends a call with the JSON of its value, or else of a [Failure].
func (m *Machine) Settle(id string, fulfilled bool, json string) error {
	request := requestReject
	if fulfilled {
		request = requestFulfil
	}
	return m.guard(func() { m.request(request, m.newString(id), m.newString(json)) })
}

// Drain runs all that is ready to run.
func (m *Machine) Drain() error {
	return m.guard(func() {
		for {
			ran := int32(m.call("JS_ExecutePendingJob", m.runtime, scratch))
			switch {
			case ran == 0:
				return
			case ran < 0:
				m.request(requestFail, m.exception())
			}
		}
	})
}

// End forgets the evaluation and its calls, and logs the rejections that nothing handled. It runs none of the script.
func (m *Machine) End() error { return m.guard(func() { m.request(requestEnd) }) }

func (m *Machine) tick() {
	if m.Host == nil {
		return
	}
	if err := m.Host.Tick(); err != nil {
		panic(err)
	}
}

// hostCall gets an array of handles, and returns one. A handle is the address of a value.
func (m *Machine) hostCall(stack []uint64) {
	m.tick()
	arg := func(i uint32) value { return value(m.get64(m.get32(uint32(stack[4]) + 4*i))) }
	message := Message(int32(arg(0)))
	var reply string
	m.read(arg(1), func(text []byte) { reply = m.Host.Receive(message, text) })
	m.tick()
	size := copy(m.view(scratch, scratchEnd-scratch), reply)
	stack[0] = m.address("qjs_new_string", scratch, uint64(size))
}

// rejection gets the handles of a promise and its reason to keep, and whether it now has a handler.
func (m *Machine) rejection(stack []uint64) {
	promise, reason, handled := uint32(stack[0]), uint32(stack[1]), int(int32(stack[2]))
	// This throws when the stack is full.
	result := m.apply(m.dispatch, integer(requestTrack), value(m.get64(promise)), value(m.get64(reason)), integer(handled))
	if result.thrown() {
		m.free(m.exception())
	}
	m.call("qjs_free_value", uint64(promise))
	m.call("qjs_free_value", uint64(reason))
}

package quickjs

// value is a JSValue: a tag in the upper half, and a number or an address in the lower.
type value uint64

const (
	undefined    value = 3 << 32
	tagException       = 6
)

func integer(n int) value    { return value(uint32(n)) }
func (v value) thrown() bool { return v>>32 == tagException }

// The far end of the stack is beyond a script's reach, so the host passes short-lived things there.
const (
	scratch    = 1 << 10
	scratchEnd = 64 << 10
)

// withText gives use the address of a copy of text that ends in NUL.
func (m *Machine) withText(text string, use func(address uint64)) {
	address := m.address("malloc", uint64(len(text))+1)
	if address == 0 || uint64(len(text)) > m.memory.limit {
		panic(ErrMemory)
	}
	to := m.view(uint32(address), uint32(len(text))+1)
	n := copy(to, text)
	to[n] = 0
	use(address)
	m.call("free", address)
}

func (m *Machine) newString(text string) (made value) {
	m.withText(text, func(address uint64) { made = value(m.call("JS_NewStringLen", m.context, address, uint64(len(text)))) })
	if made.thrown() {
		panic(ErrMemory)
	}
	return made
}

// read lends use the UTF-8 of a string, which it must not keep.
func (m *Machine) read(v value, use func(text []byte)) {
	address := m.address("JS_ToCStringLen2", m.context, scratch, uint64(v), 0)
	if address == 0 {
		panic(ErrMemory)
	}
	use(m.view(uint32(address), m.get32(scratch)))
	m.call("JS_FreeCString", m.context, address)
}

func (m *Machine) free(values ...value) {
	for _, v := range values {
		// Only those with negative tags are counted.
		if int64(v) < 0 {
			m.call("JS_FreeValue", m.context, uint64(v))
		}
	}
}

func (m *Machine) exception() value { return value(m.call("JS_GetException", m.context)) }

// apply calls a function, which borrows its arguments.
func (m *Machine) apply(f value, args ...value) (result value) {
	// The callee reads them for as long as it runs, so they can't be in the scratch space.
	address := m.address("malloc", uint64(8*len(args)))
	for i, arg := range args {
		m.put64(uint32(address)+uint32(8*i), uint64(arg))
	}
	result = value(m.call("JS_Call", m.context, uint64(f), uint64(undefined), uint64(len(args)), address))
	m.call("free", address)
	return result
}

func (m *Machine) eval(code, name string, flags uint64) (result value) {
	m.withText(code, func(codeAt uint64) {
		m.withText(name, func(nameAt uint64) {
			result = value(m.call("JS_Eval", m.context, codeAt, uint64(len(code)), nameAt, flags))
		})
	})
	return result
}

package wasm_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/interp/internal/wasm"
)

func TestAnUnchangedModuleIsWrittenAsItWas(t *testing.T) {
	for _, module := range [][]byte{[]byte(skeleton), randomModule(t, 1)} {
		testenv.Equal(t, "the module", decode(t, module).Encode(), module)
	}
}

func TestInliningChangesNoResult(t *testing.T) {
	for seed := range uint64(200) {
		original := randomModule(t, seed)
		want := results(t, original)
		for _, most := range []int{20, 1000} {
			m := decode(t, original)
			m.Inline(most)
			testenv.Equal(t, fmt.Sprintf("the results of seed %d, inlined up to %d", seed, most), results(t, m.Encode()), want)
		}
	}
}

func TestOnlySmallFunctionsAreInlinedAndOnlyOnce(t *testing.T) {
	m := decode(t, []byte(skeleton))
	call := func(callee uint32) wasm.Code {
		return wasm.Code{wasm.Const(0), wasm.Const(0), wasm.Call.With(callee), wasm.End.With()}
	}
	m.Functions[0].Code = call(0)
	m.Functions[1].Code = append(wasm.Code{wasm.Const(0)}, call(0)...)
	m.Functions[2].Code, m.Functions[3].Code = call(1), call(2)
	m.Inline(4)
	for caller, callee := range []uint32{0, 0, 1, 1} {
		calls := slices.DeleteFunc(m.Functions[caller].Code, func(i wasm.Instruction) bool { return i.Opcode() != wasm.Call })
		testenv.Equal(t, fmt.Sprint("the calls of function ", caller), calls, wasm.Code{wasm.Call.With(callee)})
	}
}

func TestWhatIsNotUnderstoodIsRefused(t *testing.T) {
	withCode := func(i wasm.Instruction) string {
		m := decode(t, []byte(skeleton))
		m.Functions[0].Code = wasm.Code{i}
		return string(m.Encode())
	}
	for says, module := range map[string]string{
		"not a WebAssembly module":   "#!/bin/sh\nexit",
		"lacks globals or code":      skeleton[:8],
		"a.b is not a function":      skeleton[:8] + section(2, "\x01\x01a\x01b\x03\x7f\x00"),
		"no type 0":                  skeleton[:8] + section(3, "\x01\x00"),
		"a number is too long":       skeleton[:8] + "\x01\xff\xff\xff\xff\xff\xff",
		"too many locals":            strings.Replace(withCode("\xff\xff\x7f\x7f"), "\x05\x00\xff\xff", "\x05\x01\xff\xff", 1),
		"unknown instruction 0xfd":   withCode("\xfd\x00"),
		"unknown instruction 0xfc 8": withCode("\xfc\x08\x00\x00"),
		// The meter wouldn't know this copy, whose first memory is spelled in two bytes.
		"unknown instruction 0xfc 10": withCode("\xfc\x0a\x80\x00\x00"),
		"no local 2":                  withCode(wasm.LocalGet.With(2)),
		"no function 6":               withCode(wasm.Call.With(functions)),
		"unexpected EOF":              withCode("\x44\x00"),
	} {
		_, err := wasm.Decode([]byte(module))
		testenv.Contains(t, fmt.Sprint(err), says)
	}
}

func TestAModuleThatIsCutShortIsRefused(t *testing.T) {
	module := randomModule(t, 2)
	for size := range module {
		// It is whole without its last section, the data.
		if _, err := wasm.Decode(module[:size]); err == nil && module[size] != 11 {
			t.Errorf("the first %d of %d bytes were read", size, len(module))
		}
	}
}

func TestDamageCausesNoPanic(t *testing.T) {
	module, random := randomModule(t, 3), rand.New(rand.NewPCG(1, 0))
	for range 5000 {
		damaged := slices.Clone(module)
		for range 1 + random.IntN(3) {
			damaged[random.IntN(len(damaged))] = byte(random.Uint32())
		}
		if m, err := wasm.Decode(damaged); err == nil {
			m.Inline(30)
			m.Memory(0, 16)
			m.Encode()
		}
	}
}

func TestMemoryIsGatheredFromTheData(t *testing.T) {
	m := decode(t, []byte(skeleton))
	testenv.Equal(t, "all of it", string(m.Memory(3, 9)), "\x00abc\x00\x00de\x00")
	testenv.Equal(t, "a part", string(m.Memory(5, 5)), "bc\x00\x00d")
}

func TestConstantsAreSigned(t *testing.T) {
	for n, want := range map[int32]wasm.Instruction{63: "\x41\x3f", 64: "\x41\xc0\x00", -64: "\x41\x40", -65: "\x41\xbf\x7f"} {
		testenv.Equal(t, fmt.Sprint(n), wasm.Const(n), want)
	}
}

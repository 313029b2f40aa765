package relay

import (
	"net/http/httputil"
	"sync"
)

const bufferBytes = 32 << 10

// Buffers serves every reverse proxy.
var Buffers httputil.BufferPool = &bufferPool{sync.Pool{New: func() any { return new([bufferBytes]byte) }}}

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte  { return p.pool.Get().(*[bufferBytes]byte)[:] }
func (p *bufferPool) Put(b []byte) { p.pool.Put((*[bufferBytes]byte)(b)) }

package images

import (
	"context"
	"io"
)

// Floor keeps writes from taking the disk's last free space.
type Floor interface {
	// AboveFloor runs write, and ends it with [warren.ErrNoCapacity] once too little is free.
	AboveFloor(ctx context.Context, write func(context.Context) error) error
	// Writer returns w, made to fail in the same way.
	Writer(w io.Writer) io.Writer
}

// noFloor is for a store that shares its disk with no sandbox.
type noFloor struct{}

func (noFloor) AboveFloor(ctx context.Context, write func(context.Context) error) error {
	return write(ctx)
}

func (noFloor) Writer(w io.Writer) io.Writer { return w }

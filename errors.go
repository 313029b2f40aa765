package warren

import (
	"errors"
	"fmt"
)

// Error classes. Test for one with [errors.Is].
var (
	// ErrInvalid means that the request is wrong and will stay wrong.
	ErrInvalid = errors.New("invalid request")
	// ErrTooLarge is the [ErrInvalid] of a request whose body is over its limit.
	ErrTooLarge = fmt.Errorf("%w: too large", ErrInvalid)
	// ErrUnsupported means that the request asks for something Warren doesn't do.
	ErrUnsupported = errors.New("unsupported")
	// ErrUnauthenticated means that the key is missing, unknown or revoked.
	ErrUnauthenticated = errors.New("unauthenticated")
	// ErrForbidden means that the caller can see the thing but may not do this to it.
	ErrForbidden = errors.New("forbidden")
	// ErrNotFound means that the thing doesn't exist, or is private to someone else.
	ErrNotFound = errors.New("not found")
	// ErrConflict means that a name is taken or the thing's state forbids the change.
	ErrConflict = errors.New("conflict")
	// ErrTimeout means that the work didn't finish in the time allowed.
	ErrTimeout = errors.New("timed out")
	// ErrNoCapacity means that the node lacks CPU, memory or disk right now.
	ErrNoCapacity = errors.New("no capacity")
	// ErrOverQuota means that it would take a sandbox's owner past their [Quota].
	ErrOverQuota = errors.New("over quota")
	// ErrBootFailed means that a sandbox's machine didn't come up.
	ErrBootFailed = errors.New("boot failed")
	// ErrUnavailable means that nothing was done and that trying again may work.
	ErrUnavailable = errors.New("unavailable")
)

// Error is an error of one class, with a message written for a person.
type Error struct {
	// Class is one of the error classes above.
	Class error
	// Field names the request field at fault, if one is.
	Field string
	// Err gives the message.
	Err error
}

// Errorf returns an [Error] of the given class. The class adds nothing to the message.
func Errorf(class error, format string, args ...any) error {
	return &Error{Class: class, Err: fmt.Errorf(format, args...)}
}

// Invalidf returns an [ErrInvalid] that blames one request field.
func Invalidf(field, format string, args ...any) error {
	return &Error{Class: ErrInvalid, Field: field, Err: fmt.Errorf(format, args...)}
}

func (e *Error) Error() string { return e.Err.Error() }

// Unwrap returns the class and the cause.
func (e *Error) Unwrap() []error { return []error{e.Class, e.Err} }

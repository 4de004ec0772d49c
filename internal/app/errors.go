package app

import "fmt"

// UsageError reports an invalid setting, as opposed to a failure at run time.
type UsageError struct{ Err error }

// UsageErrorf formats a [*UsageError].
func UsageErrorf(format string, args ...any) error { return &UsageError{fmt.Errorf(format, args...)} }

func (e *UsageError) Error() string { return e.Err.Error() }

func (e *UsageError) Unwrap() error { return e.Err }

//go:build !linux

package rawio

import (
	"io"
	"os"
)

// Reopen returns file: only Linux can open an inherited pipe again.
func Reopen(file *os.File, _ int) io.ReadWriter { return file }

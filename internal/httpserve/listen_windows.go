package httpserve

import "golang.org/x/sys/windows"

// errConnRefused is Winsock's code, which syscall.ECONNREFUSED does not match.
const errConnRefused = windows.WSAECONNREFUSED

//go:build !linux

package subprocess

import "os"

func enlargePipe(*os.File) {}

//go:build !linux

package main

// actAsInit does nothing: only Linux containers make a program PID 1.
func actAsInit() {}

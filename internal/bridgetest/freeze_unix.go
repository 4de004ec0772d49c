//go:build unix

package bridgetest

import "syscall"

// Freeze stalls the process until thaw is called or the test ends. It waits for
// the stop to take effect: on a busy machine, threads run on well after SIGSTOP.
func (p *Process) Freeze() (resume func()) {
	p.t.Helper()
	process := p.cmd.Process
	resume = func() { _ = process.Signal(syscall.SIGCONT) } // it may have ended by now
	p.t.Cleanup(resume)
	p.Signal(syscall.SIGSTOP)
	WaitUntil(p.t, "the bridge is stopped", func() bool {
		var status syscall.WaitStatus
		changed, err := syscall.Wait4(process.Pid, &status, syscall.WUNTRACED|syscall.WNOHANG, nil)
		Must(p.t, err)
		return changed == process.Pid
	})
	return resume
}

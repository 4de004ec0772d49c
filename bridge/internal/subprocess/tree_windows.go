package subprocess

import (
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// processTree is a child and its descendants: a job object, which ends them
// when its handle closes, as it does however the bridge dies.
type processTree windows.Handle

func startTree(cmd *exec.Cmd, _ *slog.Logger) (processTree, error) {
	// Ctrl-C is for the bridge, which drains calls before it ends its children.
	// The process is suspended until it is in the job, or one that it starts at
	// once, as a shim does, would be outside.
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP | windows.CREATE_SUSPENDED}
	if ext := strings.ToLower(filepath.Ext(cmd.Path)); ext == ".cmd" || ext == ".bat" {
		if err := runAsBatch(cmd); err != nil {
			return 0, err
		}
	}
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return 0, fmt.Errorf("create a job object: %w", err)
	}
	if err := startInJob(cmd, job); err != nil {
		return 0, errors.Join(err, windows.CloseHandle(job))
	}
	return processTree(job), nil
}

func startInJob(cmd *exec.Cmd, job windows.Handle) error {
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err := windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err != nil {
		return fmt.Errorf("set up a job object: %w", err)
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	var assigned error
	err = cmd.Process.WithHandle(func(process uintptr) { assigned = windows.AssignProcessToJobObject(job, windows.Handle(process)) })
	if err == nil && assigned == nil {
		err = resumeProcess(uint32(cmd.Process.Pid))
	}
	err = errors.Join(err, assigned)
	if err != nil {
		return errors.Join(fmt.Errorf("put the child in a job object: %w", err), cmd.Process.Kill(), cmd.Wait())
	}
	return nil
}

// resumeProcess resumes the only thread of a process that was created suspended.
// os/exec closes the handle that CreateProcess returned for it.
func resumeProcess(pid uint32) error {
	snapshot, err := windows.CreateToolhelp32Snapshot(windows.TH32CS_SNAPTHREAD, 0)
	if err != nil {
		return fmt.Errorf("list threads: %w", err)
	}
	defer windows.CloseHandle(snapshot) //nolint:errcheck // the handle is valid
	entry := windows.ThreadEntry32{Size: uint32(unsafe.Sizeof(windows.ThreadEntry32{}))}
	err = windows.Thread32First(snapshot, &entry)
	for err == nil && entry.OwnerProcessID != pid {
		err = windows.Thread32Next(snapshot, &entry)
	}
	if err != nil {
		return fmt.Errorf("find the thread of process %d: %w", pid, err)
	}
	thread, err := windows.OpenThread(windows.THREAD_SUSPEND_RESUME, false, entry.ThreadID)
	if err != nil {
		return fmt.Errorf("open thread %d: %w", entry.ThreadID, err)
	}
	_, err = windows.ResumeThread(thread)
	return errors.Join(err, windows.CloseHandle(thread))
}

// treeMemory needs no snapshot, since each job object does its own accounting.
type treeMemory struct{}

func measureTrees(map[processTree]bool) treeMemory { return treeMemory{} }

// getBytes returns the job's peak committed memory, or 0 if the job is closed.
func (treeMemory) getBytes(t processTree) int64 {
	var info windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	_ = windows.QueryInformationJobObject(windows.Handle(t), windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&info)), uint32(unsafe.Sizeof(info)), nil)
	return int64(info.PeakJobMemoryUsed)
}

// backslashesBeforeQuote are those that the program's own parser would halve.
var backslashesBeforeQuote = regexp.MustCompile(`(\\+)("|$)`)

// runAsBatch makes cmd run a script such as npx.cmd with its arguments intact.
// cmd.exe reads them by rules of its own, which os/exec does not apply.
func runAsBatch(cmd *exec.Cmd) error {
	system, err := windows.GetSystemDirectory()
	if err != nil {
		return err
	}
	// An empty substring of %cd% after each percent sign keeps it from naming a variable.
	escaper := strings.NewReplacer(`"`, `""`, `%`, `%%cd:~,%`)
	words := []string{`"` + cmd.Path + `"`}
	for _, arg := range cmd.Args[1:] {
		if strings.ContainsAny(arg, "\r\n") {
			return errors.New("an argument of a batch file cannot hold a line break")
		}
		words = append(words, `"`+escaper.Replace(backslashesBeforeQuote.ReplaceAllString(arg, "$1$1$2"))+`"`)
	}
	cmd.Path = filepath.Join(system, "cmd.exe")
	cmd.SysProcAttr.CmdLine = `cmd.exe /e:on /v:off /d /s /c "` + strings.Join(words, " ") + `"`
	return nil
}

// Windows has no SIGTERM: the closed stdin was the request to exit.
func (t processTree) terminate()  { t.kill() }
func (t processTree) kill()       { _ = windows.TerminateJobObject(windows.Handle(t), 1) }
func (processTree) isAlive() bool { return false }
func (t processTree) release()    { _ = windows.CloseHandle(windows.Handle(t)) }

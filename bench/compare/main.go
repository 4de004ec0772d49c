//go:build linux

// Command compare has the bridge, its peers and the Go SDK baselines alternate at
// the same work, checks every response, and prints tables. It needs Linux, and is
// run from the root of the repository; docs/performance.md has the method.
//
//	go run ./bench/compare --write
//	go run ./bench/compare --only small --subjects bridge --duration 2s
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"
)

type settings struct {
	only, subjects, peers []string
	duration              time.Duration
	smoke, list, write    bool
}

func main() {
	var s settings
	pflag.StringSliceVar(&s.only, "only", nil, "run only these `workloads` or sections; see --list")
	pflag.StringSliceVar(&s.subjects, "subjects", nil, "run only the subjects with these `names`, such as bridge")
	pflag.StringArrayVar(&s.peers, "peer", nil, "another peer as `NAME=COMMAND`: a shell command that serves the command $SERVER at http://127.0.0.1:$PORT/mcp")
	pflag.DurationVar(&s.duration, "duration", 4*time.Second, "how long each subject is measured beside its peers, in all its trials; other work gets less")
	pflag.BoolVar(&s.smoke, "smoke", false, "shrink the workloads of fixed size a hundredfold, only to see that they run")
	pflag.BoolVar(&s.list, "list", false, "list the workloads and their subjects")
	pflag.BoolVar(&s.write, "write", false, "put the tables and the chart into "+documentPath)
	pflag.Parse()
	log.SetFlags(0)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := s.run(ctx)
	stop()
	if err != nil {
		log.Fatal("compare: ", err)
	}
}

func (s *settings) run(ctx context.Context) error {
	sections, err := s.selectSections()
	if err != nil {
		return err
	}
	if s.list {
		printSections(sections)
		return nil
	}
	binaryCache, err := newBinaryCache(ctx)
	if err != nil {
		return err
	}
	defer os.RemoveAll(binaryCache.dir)

	var tables strings.Builder
	var failures []error
	for _, section := range sections {
		for _, w := range section.workloads {
			failures = append(failures, w.run(ctx, binaryCache))
			if ctx.Err() != nil {
				return errors.New("interrupted")
			}
		}
		tables.WriteString(section.formatMarkdown())
	}
	fmt.Print(&tables)
	if s.write {
		failures = append(failures, writeDocument(sections, tables.String(), s))
	}
	return errors.Join(failures...)
}

// selectSections returns the sections, less what the flags leave out.
func (s *settings) selectSections() ([]*section, error) {
	switch {
	case pflag.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q; choose workloads with --only", pflag.Arg(0))
	case s.duration < rounds*time.Millisecond:
		return nil, errors.New("--duration is too short to be split into trials")
	case s.smoke && s.write:
		return nil, errors.New("the figures of --smoke mean nothing, so they cannot go with --write")
	}
	var peers []subject // these come first, so that their trials are next to the bridge's
	for _, peer := range s.peers {
		name, command, _ := strings.Cut(peer, "=")
		if name == "" || command == "" {
			return nil, fmt.Errorf("--peer %q is not NAME=COMMAND", peer)
		}
		peers = append(peers, newShellPeer(name, command))
	}
	sections := s.listSections(peers)

	unknown := slices.Concat(s.only, s.subjects)
	isSelected := func(choice []string, names ...string) bool {
		unknown = slices.DeleteFunc(unknown, func(name string) bool { return slices.Contains(names, name) })
		return len(choice) == 0 || slices.ContainsFunc(names, func(name string) bool { return slices.Contains(choice, name) })
	}
	for _, section := range sections {
		section.workloads = slices.DeleteFunc(section.workloads, func(w *workload) bool {
			w.subjects = slices.DeleteFunc(slices.Clone(w.subjects), func(sub subject) bool { return !isSelected(s.subjects, sub.name) })
			return !isSelected(s.only, section.name, w.name) || len(w.subjects) == 0
		})
	}
	if len(unknown) > 0 {
		return nil, fmt.Errorf("nothing is named %q; see --list", unknown[0])
	}
	return slices.DeleteFunc(sections, func(s *section) bool { return len(s.workloads) == 0 }), nil
}

func printSections(sections []*section) {
	for _, section := range sections {
		fmt.Println(section.name)
		for _, w := range section.workloads {
			var names []string
			for _, subject := range w.subjects {
				names = append(names, subject.name)
			}
			fmt.Printf("  %-18s %s (%s)\n", w.name, w.title, strings.Join(names, ", "))
		}
	}
}

package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/agentbridge/agentbridge/internal/terminal"
)

// flagGroup is a section of --help.
type flagGroup struct {
	title    string
	contains func(*pflag.Flag) bool
}

// groupByName matches flags with the given names.
func groupByName(title string, names ...string) flagGroup {
	return flagGroup{title, func(flag *pflag.Flag) bool { return slices.Contains(names, flag.Name) }}
}

// groupByFunc matches the flags that register adds, and not others of the same name.
func groupByFunc[T any](title string, register func(*pflag.FlagSet, *T)) flagGroup {
	var flags pflag.FlagSet
	register(&flags, new(T))
	return flagGroup{title, func(flag *pflag.Flag) bool {
		own := flags.Lookup(flag.Name)
		return own != nil && strings.HasPrefix(flag.Usage, own.Usage)
	}}
}

// sectionTitles is the order of the sections. "Flags" has those of no group.
var sectionTitles = []string{"Flags", "Agents", "Agent card", "Listening", "Authentication", "Child processes", "Upstream credentials", "Tools", "Sessions and tasks", "Event store", "Limits", "Logging"}

// listFlagGroups returns the groups; a flag belongs to the first that contains it.
func listFlagGroups() []flagGroup {
	return []flagGroup{
		groupByName("Limits", "max-message", "max-in-flight", "max-rate", "max-concurrent", "read-timeout", "drain"),
		groupByName("Logging", "log-level", "log-format", "audit-log"),
		groupByName("Child processes", "cwd", "max-child-memory", "startup-probe"),
		groupByFunc("Child processes", registerChildFlags),
		groupByFunc("Agents", registerAgentFlags),
		groupByFunc("Agent card", registerCardFlags),
		groupByFunc("Agent card", registerA2AFlags),
		groupByFunc("Listening", registerListenFlags),
		groupByFunc("Authentication", registerAuthFlags),
		groupByFunc("Upstream credentials", registerUpstreamFlags),
		groupByFunc("Upstream credentials", registerSignInFlags),
		groupByFunc("Tools", registerPolicyFlags),
		groupByFunc("Sessions and tasks", registerEndpointFlags),
		groupByFunc("Event store", registerStoreFlags),
		groupByFunc("Event store", registerReplicaFlags),
	}
}

// The bounds of the width of --help, in columns.
const (
	minHelpWidth     = 40
	defaultHelpWidth = 100
	// usageColumn is where the description of a flag starts, if the terminal is wide enough.
	usageColumn = 32
)

func findHelpWidth() int {
	width, _, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || width == 0 {
		width, err = strconv.Atoi(os.Getenv("COLUMNS"))
	}
	if err != nil {
		return defaultHelpWidth
	}
	return min(max(width, minHelpWidth), defaultHelpWidth)
}

// printHelp is the help function of every command.
func printHelp(cmd *cobra.Command, _ []string) {
	out, width := cmd.OutOrStdout(), findHelpWidth()
	for paragraph := range strings.SplitSeq(cmp.Or(cmd.Long, cmd.Short), "\n\n") {
		if !strings.Contains("\n"+paragraph, "\n ") { // an indented one is preformatted
			paragraph = strings.Join(terminal.WrapText(paragraph, width), "\n")
		}
		fmt.Fprintf(out, "%s\n\n", paragraph)
	}
	if cmd.HasAvailableSubCommands() {
		fmt.Fprintf(out, "Usage:\n  %s COMMAND [flags]\n\nCommands:\n", cmd.CommandPath())
		for _, command := range cmd.Commands() {
			if command.IsAvailableCommand() {
				printHelpRow(out, "  "+command.Name(), command.Short, command.NamePadding()+4, width)
			}
		}
	} else {
		fmt.Fprintf(out, "Usage:\n  %s\n", cmd.UseLine())
	}
	if cmd.HasExample() {
		fmt.Fprintf(out, "\nExamples:\n%s\n", cmd.Example)
	}
	printFlags(out, cmd, width)
}

func printFlags(out io.Writer, cmd *cobra.Command, width int) {
	groups, sections := listFlagGroups(), map[string][]*pflag.Flag{}
	flags := cmd.Flags()
	flags.AddFlagSet(cmd.InheritedFlags())
	flags.SortFlags = false
	flags.VisitAll(func(flag *pflag.Flag) {
		title := "Flags"
		if i := slices.IndexFunc(groups, func(g flagGroup) bool { return g.contains(flag) }); i >= 0 {
			title = groups[i].title
		}
		if !flag.Hidden && flag.Name != "help" {
			sections[title] = append(sections[title], flag)
		}
	})
	column := usageColumn
	if width < 2*usageColumn {
		column = 6
	}
	for _, title := range sectionTitles {
		if len(sections[title]) > 0 {
			fmt.Fprintf(out, "\n%s:\n", title)
		}
		for _, flag := range sections[title] {
			placeholder, usage := pflag.UnquoteUsage(flag)
			if flag.NoOptDefVal != "" {
				placeholder = ""
			}
			usage = strings.TrimPrefix(usage, placeholder+": ")
			label := "  --" + flag.Name
			if flag.Shorthand != "" {
				label += ", -" + flag.Shorthand
			}
			printHelpRow(out, strings.TrimRight(label+" "+placeholder, " "), usage+formatDefault(flag), column, width)
		}
	}
}

// printHelpRow prints label, and text wrapped between column and width.
func printHelpRow(out io.Writer, label, text string, column, width int) {
	if len(label)+2 > column {
		fmt.Fprintln(out, label)
		label = ""
	}
	for _, line := range terminal.WrapText(text, width-column) {
		fmt.Fprintf(out, "%-*s%s\n", column, label, line)
		label = ""
	}
}

// formatDefault returns " (default VALUE)" as a user would write the value, or "" for a zero value.
func formatDefault(flag *pflag.Flag) string {
	value := flag.DefValue
	if slices.Contains([]string{"", "0", "0s", "0B", "false", "[]"}, value) {
		return ""
	}
	if _, err := time.ParseDuration(value); err == nil {
		value = strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(value)
	} else if number, err := strconv.ParseFloat(value, 64); err == nil {
		value = strconv.FormatFloat(number, 'f', -1, 64)
	}
	if value == "true" {
		return " (on by default; turn it off with --" + flag.Name + "=false)"
	}
	return " (default " + value + ")"
}

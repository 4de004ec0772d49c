// Package stored tests that the built binary opens what an earlier release
// stored. Each test has two halves: one that records a fixture in testdata, run
// once with that release, and one that opens a copy of the fixture. See
// testdata/README.md.
package stored

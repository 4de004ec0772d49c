package a2a

import (
	"reflect"
	"testing"
)

// visitByteFields calls visit with each []byte field within v, and gives every
// other slice one element.
func visitByteFields(v reflect.Value, visit func(field reflect.Value)) {
	switch {
	case v.Type() == reflect.TypeFor[[]byte]():
		visit(v)
	case v.Kind() == reflect.Slice:
		if v.Len() == 0 {
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		}
		visitByteFields(v.Index(0), visit)
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			visitByteFields(field, visit)
		}
	}
}

// A field that CloneFields misses would refer to memory that has been unmapped.
func TestCloneFieldsCoversEveryField(t *testing.T) {
	for maxValue, wantShared := range map[int]int{1: 0, 0: 5} { // an event has five lists of parts
		var e Event
		source, shared := []byte("a"), 0
		visitByteFields(reflect.ValueOf(&e).Elem(), func(field reflect.Value) { field.SetBytes(source) })
		e.CloneFields(maxValue)
		source[0] = 'b'
		visitByteFields(reflect.ValueOf(&e).Elem(), func(field reflect.Value) {
			if string(field.Bytes()) != "a" {
				shared++
			}
		})
		if shared != wantShared {
			t.Errorf("maxValue %d: %d fields refer to the source, want %d", maxValue, shared, wantShared)
		}
	}
}

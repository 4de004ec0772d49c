package jsonrpc

import "bytes"

// NewMember returns the member to set with [AppendObject]. A nil value removes the key.
func NewMember(key string, value []byte) Member { return Member{Key: key, Value: value} }

// NewField returns the field with which [Pick] stores the value of key in *value.
func NewField(key string, value *[]byte) Field { return Field{Key: key, Value: value} }

// Array returns a JSON array of the given raw values.
func Array(elements [][]byte) []byte {
	return append(append([]byte{'['}, bytes.Join(elements, []byte{','})...), ']')
}

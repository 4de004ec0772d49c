package mcp2a2a

import (
	"bytes"
	"context"
	"crypto/rand"
	"slices"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// pushConfig is a task's push notification configuration. Its exported fields are
// stored as JSON, and are immutable.
type pushConfig struct {
	a2a.PushConfig
	Task    eventstore.StreamID `json:"Task"`
	Dialect a2a.Dialect         `json:"Dialect"` // of its notifications

	deliveredSeq eventstore.Seq // the task's last event that a notification covered

	// outbox.mu guards these.
	entry     eventstore.StreamID // in the outbox's journal; 0 after the last notification
	isCounted bool                // in Front.inFlight
	stop      context.CancelFunc
}

func findPushConfig(configs []*pushConfig, id []byte) *pushConfig {
	if i := slices.IndexFunc(configs, func(c *pushConfig) bool { return isSameString(c.ID, id) }); i >= 0 {
		return configs[i]
	}
	return nil
}

var errPushConfigNotFound = jsonrpc.Errorf(a2a.CodeTaskNotFound, "the task has no such push configuration")

// The operations below are on the task in r.view.

func (r *a2aRequest) setPushConfig(ref taskRef) error {
	if err := r.frontend.pusher.validateConfig(r.frontend.ctx, &r.params.Push); err != nil {
		return err
	}
	if r.identity.reservedBytes.Load() > maxReservedBytes {
		return errOverloaded
	}
	config, err := r.addPushConfig(ref)
	if err != nil {
		return err
	}
	return r.writeResult(r.encodePushConfig(config))
}

// addPushConfig stores the request's validated configuration. It is notified of all
// that follows r.view, and of the task's end in any case.
func (r *a2aRequest) addPushConfig(ref taskRef) (*pushConfig, error) {
	c := r.params.Push
	if c.ID == nil {
		c.ID = r.choosePushConfigID(ref)
	}
	config := &pushConfig{Task: ref.stream, Dialect: r.envelope.dialect, deliveredSeq: r.view.seq,
		ID: bytes.Clone(c.ID), URL: bytes.Clone(c.URL), Token: bytes.Clone(c.Token),
		Scheme: bytes.Clone(c.Scheme), Credentials: bytes.Clone(c.Credentials)}
	return config, ref.journal.outbox.addConfig(config)
}

// choosePushConfigID returns the id for a configuration that came with none.
func (r *a2aRequest) choosePushConfigID(ref taskRef) []byte {
	if r.envelope.dialect != a2a.V1 {
		return r.view.task.ID // before 1.0, a task has one that needs no id
	}
	// A client may repeat its configuration with each message.
	for _, config := range ref.journal.outbox.listConfigs(ref.stream) {
		if r.params.Op != a2a.SetPush && bytes.Equal(config.URL, r.params.Push.URL) {
			return config.ID
		}
	}
	return jsonrpc.String(rand.Text())
}

// getPushConfig responds with the configuration that is named, or else with the latest.
func (r *a2aRequest) getPushConfig(ref taskRef) error {
	configs, id := ref.journal.outbox.listConfigs(ref.stream), r.params.Push.ID
	if id == nil && len(configs) > 0 {
		id = configs[len(configs)-1].ID
	}
	if config := findPushConfig(configs, id); config != nil {
		return r.writeResult(r.encodePushConfig(config))
	}
	return errPushConfigNotFound
}

func (r *a2aRequest) encodePushConfig(config *pushConfig) []byte {
	return config.AppendJSON(nil, r.view.task.ID, r.envelope.dialect)
}

func (r *a2aRequest) listPushConfigs(ref taskRef) error {
	var configs [][]byte
	for _, config := range ref.journal.outbox.listConfigs(ref.stream) {
		configs = append(configs, r.encodePushConfig(config))
	}
	list := jsonrpc.Array(configs)
	if r.envelope.dialect == a2a.V1 {
		list = jsonrpc.Object(jsonrpc.NewMember("configs", list), jsonrpc.NewMember("nextPageToken", []byte(`""`)))
	}
	return r.writeResult(list)
}

func (r *a2aRequest) deletePushConfig(ref taskRef) error {
	if err := ref.journal.outbox.deleteConfig(ref.stream, r.params.Push.ID); err != nil {
		return err
	}
	if r.envelope.dialect == a2a.V1 {
		return r.writeResult([]byte("{}"))
	}
	return r.writeResult([]byte("null"))
}

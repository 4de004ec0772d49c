package mcp2a2a

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/goccy/go-json"

	"github.com/agentbridge/agentbridge/bridge/internal/taskjournal"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	// outboxPrefix and a task journal's name make the name of its outbox.
	outboxPrefix = "push-"
	// outboxScanInterval is how often outboxes without an owner are looked for.
	outboxScanInterval = 10 * time.Second
	maxPushConfigs     = 8 // of one task
	// maxDelivered is how many configurations can be read back after their last notification.
	maxDelivered = 256
)

var errTooManyPushConfigs = jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "a task takes at most %d push configurations", maxPushConfigs)

// outbox holds the push configurations of a journal's tasks.
//
// Until its last notification, a configuration is the encrypted metadata of an
// unfinished stream, so that the next owner resumes it after a crash. Those streams
// have a journal of their own, which is deleted when it is closed with none unfinished.
// So its name alone says that notifications may be pending. It is open only while its
// task journal is.
type outbox struct {
	tasks  *journal
	cipher cipher.AEAD
	ctx    context.Context // ends at Close
	cancel context.CancelFunc

	createMu sync.Mutex // held while the journal is created; taken before mu

	mu        sync.Mutex                            // never held across a wait for the store
	journal   eventstore.Journal                    // nil until there is a configuration
	configs   map[eventstore.StreamID][]*pushConfig // by task
	delivered []*pushConfig                         // those whose last notification was sent, oldest first
}

func newOutbox(j *journal) *outbox {
	o := &outbox{tasks: j, configs: map[eventstore.StreamID][]*pushConfig{}}
	o.ctx, o.cancel = context.WithCancel(j.frontend.ctx)
	// Neither fails with a key of this size.
	block, _ := aes.NewCipher(j.frontend.deriveKey("hooks", j.Name()+string(j.generation[:])))
	o.cipher, _ = cipher.NewGCMWithRandomNonce(block)
	return o
}

// recoverOutboxes opens each task journal that has an outbox and no owner, since a
// client that waits for a notification makes no request that would.
func (f *Front) recoverOutboxes() error {
	names, err := f.store.List(f.ctx, outboxPrefix+f.journalPrefix())
	for _, name := range names {
		if open, ok := f.openOutboxes.Load(name); ok && open.(*outbox).tasks.Err() == nil {
			continue // a reference would keep its identity from ever becoming idle
		}
		prefix, slot := taskjournal.SplitName(strings.TrimPrefix(name, outboxPrefix))
		identity, err := f.acquireIdentityByPrefix(prefix)
		if err != nil {
			return err
		}
		_, err = identity.journals.OpenOrCreate(f.ctx, slot, identity.attach)
		identity.Release()
		if err != nil && f.ctx.Err() == nil && !taskjournal.IsNotOwner(err) && !errors.Is(err, eventstore.ErrUnavailable) {
			f.opts.Logger.Warn("cannot resume stored push notifications", "journal", name, "error", err)
		}
	}
	return err
}

func (o *outbox) name() string { return outboxPrefix + o.tasks.Name() }

// setJournal needs o.mu.
func (o *outbox) setJournal(journal eventstore.Journal) {
	o.journal = journal
	o.tasks.frontend.openOutboxes.Store(o.name(), o)
}

// resumeNotifications starts the configurations that the last owner left.
func (o *outbox) resumeNotifications(ctx context.Context) error {
	journal, err := o.tasks.frontend.store.Open(ctx, o.name())
	if errors.Is(err, eventstore.ErrNotFound) {
		return nil
	} else if err != nil {
		o.cancel()
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.setJournal(journal)
	for _, unfinished := range journal.Unfinished() {
		config := &pushConfig{entry: unfinished.Stream}
		if plain, err := o.cipher.Open(nil, nil, unfinished.Metadata, nil); err == nil && json.Unmarshal(plain, config) == nil {
			o.startNotifier(config)
		} else {
			o.removeEntry(config) // it belongs to an expired task journal of the same name
		}
	}
	return nil
}

// listConfigs returns a task's configurations, oldest first.
func (o *outbox) listConfigs(task eventstore.StreamID) []*pushConfig {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.configs[task])
}

func (o *outbox) getJournal() eventstore.Journal {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.journal
}

func (o *outbox) createJournal() (eventstore.Journal, error) {
	o.createMu.Lock()
	defer o.createMu.Unlock()
	if o.ctx.Err() != nil {
		return nil, eventstore.ErrClosed
	}
	if journal := o.getJournal(); journal != nil {
		return journal, nil
	}
	journal, err := o.tasks.frontend.store.Create(o.name(), eventstore.Tasks)
	if err == nil {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.setJournal(journal)
	}
	return journal, err
}

// addConfig stores a configuration, in place of any with the same id.
func (o *outbox) addConfig(config *pushConfig) error {
	journal, err := o.createJournal()
	if err == nil {
		err = o.beginEntry(config)
	}
	if err != nil {
		return err
	}
	return journal.Flush(o.ctx)
}

func (o *outbox) beginEntry(config *pushConfig) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ctx.Err() != nil {
		return eventstore.ErrClosed
	}
	if others := o.configs[config.Task]; len(others) == maxPushConfigs && findPushConfig(others, config.ID) == nil {
		return errTooManyPushConfigs
	}
	plain, _ := json.Marshal(config) // bytes and numbers
	entry, cursor, err := o.journal.Begin(eventstore.Finite, o.cipher.Seal(nil, nil, plain, nil))
	if err != nil {
		return err
	}
	cursor.Close()
	config.entry = entry
	o.startNotifier(config)
	return nil
}

// deleteConfig deletes a task's configuration, if it has one with that id.
func (o *outbox) deleteConfig(task eventstore.StreamID, id []byte) error {
	o.mu.Lock()
	o.removeConfig(findPushConfig(o.configs[task], id))
	journal := o.journal
	o.mu.Unlock()
	if journal == nil {
		return nil
	}
	return journal.Flush(o.ctx)
}

// markDelivered records that a configuration has had its last notification.
func (o *outbox) markDelivered(config *pushConfig) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.removeEntry(config)
	o.delivered = append(o.delivered, config)
	if len(o.delivered) > maxDelivered {
		o.removeConfig(o.delivered[0])
		o.delivered = slices.Delete(o.delivered, 0, 1)
	}
}

// removeConfig stops and removes a configuration, unless it is nil. The caller holds o.mu.
func (o *outbox) removeConfig(config *pushConfig) {
	if config == nil {
		return
	}
	config.stop()
	o.removeEntry(config)
	o.configs[config.Task] = slices.DeleteFunc(o.configs[config.Task], func(other *pushConfig) bool { return other == config })
	if len(o.configs[config.Task]) == 0 {
		delete(o.configs, config.Task)
	}
}

// removeEntry takes a configuration out of the journal. The caller holds o.mu.
func (o *outbox) removeEntry(config *pushConfig) {
	if config.entry != 0 {
		_ = o.journal.Finish(config.entry, nil) // at worst, the next owner repeats a notification
		config.entry = 0
	}
	o.setCounted(config, false)
}

// countFinalNotifications makes a drain wait for the notifications of a task that has just ended.
func (o *outbox) countFinalNotifications(task eventstore.StreamID) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, config := range o.configs[task] {
		o.setCounted(config, config.entry != 0 && o.ctx.Err() == nil)
	}
}

// setCounted needs o.mu.
func (o *outbox) setCounted(config *pushConfig, isCounted bool) {
	if isCounted && !config.isCounted {
		o.tasks.frontend.inFlight.Add(1)
	} else if !isCounted && config.isCounted {
		o.tasks.frontend.inFlight.Add(-1)
	}
	config.isCounted = isCounted
}

// Err returns why the outbox can no longer be written, or nil.
func (o *outbox) Err() error {
	if journal := o.getJournal(); journal != nil {
		return journal.Err()
	}
	return nil
}

// Close leaves the pending notifications to the next owner.
func (o *outbox) Close() error {
	o.cancel()
	o.createMu.Lock()
	defer o.createMu.Unlock()
	o.mu.Lock()
	for task := range o.configs {
		for _, config := range o.configs[task] {
			o.setCounted(config, false)
		}
	}
	journal := o.journal
	o.mu.Unlock()
	if journal == nil {
		return nil
	}
	defer o.tasks.frontend.openOutboxes.Delete(o.name())
	if journal.Err() == nil && len(journal.Unfinished()) == 0 {
		return journal.Delete()
	}
	return journal.Close()
}

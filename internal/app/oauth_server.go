package app

import (
	"fmt"
	"io"
	"path/filepath"

	"github.com/agentbridge/agentbridge/eventstore/redisstore"
	"github.com/agentbridge/agentbridge/internal/auth"
	"github.com/agentbridge/agentbridge/internal/oauthserver"
)

// StartOAuthServer starts the authorization server, if --oauth-server asks for
// one. Call it before [Service.Serve]. A generated token is shown on out, which
// may be nil, at the start that generates it, and never in the log.
func (s *Service) StartOAuthServer(out io.Writer) error {
	authenticator, ok := s.httpOptions.Auth.(*auth.Authenticator)
	if !ok || !s.config.Listen.Auth.Options.OAuthServer {
		return nil
	}
	switch token, err := authenticator.StartOAuthServer(s.ctx, s.URL(), s.newOAuthRecords()); {
	case err != nil || token == nil || out == nil:
		return err
	case token.Secret == "":
		fmt.Fprintf(out, "The token for the consent page is in %s\n\n", token.Location)
	default:
		fmt.Fprintf(out, "Paste this token on the consent page when a host connects:\n\n  %s\n\nIt is shown only now, and is kept in %s\n\n", token.Secret, token.Location)
	}
	return nil
}

// newOAuthRecords keeps the grants beside the event store.
func (s *Service) newOAuthRecords() oauthserver.Records {
	if redis, ok := s.Store.(*redisstore.Store); ok {
		return oauthserver.RedisRecords{Client: redis.Client(), Prefix: redis.Key("oauth:")}
	}
	return &oauthserver.FileRecords{Dir: filepath.Join(s.Store.(interface{ Dir() string }).Dir(), "oauth")}
}

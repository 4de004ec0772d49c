package app

import (
	"cmp"

	"github.com/agentbridge/agentbridge/internal/grpcserve"
)

// listenGRPC serves config.GRPCAddr, if there is one, and sets the address for the agent card.
func (s *Service) listenGRPC(config *Config) error {
	cardAddress := &config.Endpoint.A2A.Options.GRPCAddress
	if config.GRPCAddr == "" {
		if *cardAddress != "" {
			return UsageErrorf("--grpc-public-address needs --grpc-listen")
		}
		return nil
	}
	server, err := grpcserve.Listen(s.server, grpcserve.Options{Addr: config.GRPCAddr, Path: "/a2a", MaxMessage: s.MaxMessage, Budget: s.Budget})
	if err != nil {
		return err
	}
	s.OnClose(server.Close)
	*cardAddress = cmp.Or(*cardAddress, server.Address())
	return nil
}

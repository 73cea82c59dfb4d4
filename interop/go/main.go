// Command goclient runs Apache's Go client on command, one JSON line in and one out.
//
// Its argument is a name server's address. A reply is {result} or {error}.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
)

type command struct {
	Action   string
	Topic    string
	Group    string
	Bodies   []string
	Decision string // Of a local transaction: commit, rollback or unknown.
	Failures int32  // How many deliveries of each message fail before one succeeds.
}

type clients struct {
	namesrv string
	inbox   inbox
}

func (c *clients) run(order command) (any, error) {
	switch order.Action {
	case "sync", "async", "oneway", "batch":
		return nil, c.send(order)
	case "transact":
		return nil, c.transact(order)
	case "consume":
		return nil, c.consume(order)
	case "deliveries":
		return c.inbox.all(), nil
	}
	return nil, fmt.Errorf("unknown action %q", order.Action)
}

func main() {
	replies := json.NewEncoder(os.Stdout)
	os.Stdout = os.Stderr // What the library prints must not pass for a reply.
	running := clients{namesrv: os.Args[1]}
	for commands := json.NewDecoder(os.Stdin); commands.More(); {
		var order command
		if err := commands.Decode(&order); err != nil {
			log.Fatal(err)
		}
		result, err := running.run(order)
		reply := map[string]any{"result": result}
		if err != nil {
			reply = map[string]any{"error": err.Error()}
		}
		if err := replies.Encode(reply); err != nil {
			log.Fatal(err)
		}
	}
}

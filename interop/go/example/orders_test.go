// Package example is a Go suite that uses txrocket up and its control API.
package example

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

type cluster struct{ Namesrv, Control string }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start runs txrocket from the PATH on free ports, until the test ends.
func start(t *testing.T) (started cluster) {
	options := "up --temp --json --port 0 --broker-port 0 --control-port 0"
	command := exec.Command("txrocket", strings.Fields(options)...)
	output, err := command.StdoutPipe()
	must(t, err)
	must(t, command.Start())
	t.Cleanup(func() {
		command.Process.Signal(syscall.SIGTERM)
		command.Wait()
	})
	must(t, json.NewDecoder(output).Decode(&started))
	return started
}

func (c cluster) call(t *testing.T, method, path, body string) string {
	request, err := http.NewRequest(method, c.Control+path, strings.NewReader(body))
	must(t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	must(t, err)
	if response.StatusCode != http.StatusOK {
		t.Fatal(string(answer))
	}
	return string(answer)
}

func TestAReminderComesAfterTwoHours(t *testing.T) {
	mq := start(t)
	sender, err := rocketmq.NewProducer(producer.WithNameServer([]string{mq.Namesrv}))
	must(t, err)
	must(t, sender.Start())
	defer sender.Shutdown()

	reminder := primitive.NewMessage("Orders", []byte("pay now")).WithDelayTimeLevel(18)
	_, err = sender.SendSync(context.Background(), reminder)
	must(t, err)
	if held := mq.call(t, "GET", "/messages?topic=Orders", ""); strings.Contains(held, "pay now") {
		t.Fatal("it came at once:", held)
	}
	mq.call(t, "POST", "/advance", `{"seconds": 7200}`)
	mq.call(t, "GET", "/messages?topic=Orders&count=1&timeout=0", "")
}

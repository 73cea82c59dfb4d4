package main

import (
	"context"
	"fmt"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

var decisions = map[string]primitive.LocalTransactionState{
	"commit":   primitive.CommitMessageState,
	"rollback": primitive.RollbackMessageState,
	"unknown":  primitive.UnknowState,
}

// decider ends every local transaction in one way, and commits when the broker checks back.
type decider struct {
	decision primitive.LocalTransactionState
}

func (d decider) ExecuteLocalTransaction(*primitive.Message) primitive.LocalTransactionState {
	return d.decision
}

func (decider) CheckLocalTransaction(*primitive.MessageExt) primitive.LocalTransactionState {
	return primitive.CommitMessageState
}

func (c *clients) producerOptions(group string) []producer.Option {
	return []producer.Option{
		producer.WithNameServer([]string{c.namesrv}),
		producer.WithGroupName(group),
		producer.WithInstanceName(group),
		producer.WithSendMsgTimeout(10 * time.Second),
		producer.WithRetry(0),
	}
}

// send starts a producer, which lives as long as the process, and sends the bodies.
func (c *clients) send(order command) error {
	sender, err := rocketmq.NewProducer(c.producerOptions(order.Group)...)
	if err != nil {
		return err
	}
	if err := sender.Start(); err != nil {
		return err
	}
	if order.Action == "batch" {
		return stored(sender.SendSync(context.Background(), messages(order)...))
	}
	for _, message := range messages(order) {
		if err := sendOne(sender, order.Action, message); err != nil {
			return err
		}
	}
	return nil
}

func sendOne(sender rocketmq.Producer, way string, message *primitive.Message) error {
	switch way {
	case "oneway":
		return sender.SendOneWay(context.Background(), message)
	case "async":
		outcome := make(chan error, 1)
		report := func(_ context.Context, result *primitive.SendResult, err error) {
			outcome <- stored(result, err)
		}
		if err := sender.SendAsync(context.Background(), report, message); err != nil {
			return err
		}
		return <-outcome
	}
	return stored(sender.SendSync(context.Background(), message))
}

func (c *clients) transact(order command) error {
	listener := decider{decisions[order.Decision]}
	sender, err := rocketmq.NewTransactionProducer(listener, c.producerOptions(order.Group)...)
	if err != nil {
		return err
	}
	if err := sender.Start(); err != nil {
		return err
	}
	for _, message := range messages(order) {
		result, err := sender.SendMessageInTransaction(context.Background(), message)
		if err != nil {
			return err
		}
		if err := stored(result.SendResult, nil); err != nil {
			return err
		}
	}
	return nil
}

func messages(order command) []*primitive.Message {
	var all []*primitive.Message
	for _, body := range order.Bodies {
		all = append(all, primitive.NewMessage(order.Topic, []byte(body)))
	}
	return all
}

func stored(result *primitive.SendResult, err error) error {
	if err == nil && result.Status != primitive.SendOK {
		return fmt.Errorf("not stored: %v", result)
	}
	return err
}

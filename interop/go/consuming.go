package main

import (
	"context"
	"sync"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

type delivery struct {
	Topic          string `json:"topic"`
	Body           string `json:"body"`
	ReconsumeTimes int32  `json:"reconsume_times"`
}

type inbox struct {
	lock       sync.Mutex
	deliveries []delivery
}

func (i *inbox) add(message *primitive.MessageExt) {
	i.lock.Lock()
	defer i.lock.Unlock()
	i.deliveries = append(
		i.deliveries, delivery{message.Topic, string(message.Body), message.ReconsumeTimes})
}

func (i *inbox) all() []delivery {
	i.lock.Lock()
	defer i.lock.Unlock()
	return append([]delivery{}, i.deliveries...)
}

// consume starts a push consumer, which lives as long as the process.
func (c *clients) consume(order command) error {
	receiver, err := rocketmq.NewPushConsumer(
		consumer.WithNameServer([]string{c.namesrv}),
		consumer.WithGroupName(order.Group),
		consumer.WithInstance(order.Group),
	)
	if err != nil {
		return err
	}
	listener := func(
		_ context.Context, batch ...*primitive.MessageExt,
	) (consumer.ConsumeResult, error) {
		for _, message := range batch {
			c.inbox.add(message)
		}
		if batch[0].ReconsumeTimes < order.Failures {
			return consumer.ConsumeRetryLater, nil
		}
		return consumer.ConsumeSuccess, nil
	}
	if err := receiver.Subscribe(order.Topic, consumer.MessageSelector{}, listener); err != nil {
		return err
	}
	return receiver.Start()
}
